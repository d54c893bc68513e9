// The history of one of a cell's stages, metrics or other figures. `timeLines` are those of its time, with their marks.
function showFigure(data, timeLines, name) {
  const found = data.lines.map((line, i) => [line, line.figures.find((figure) => figure.name === name), timeLines[i]]).filter(([, figure]) => figure);
  const { title, unit } = found[0][1];
  const lines = found.filter(([, figure]) => figure.unit === unit).map(([line, figure, { marks }]) => ({
    machine: line.machine,
    marks: [...marks.filter((mark) => mark.kind !== "step"), ...figure.marks],
    points: (figure.run ?? line.run).map((run, i) => (
      { ...DATA["data/runs.js"][run], value: figure.value[i], golden: figure.golden[i], word: wordAt(figure.verdict, i) }
    )),
  }));
  const judged = (point) => point.word !== "unjudged" && verdict(point.word);

  function drawVerdicts(u, points) {
    for (const { time, value, word } of points.filter((point) => point.value != null && ["bad", "good"].includes(toneOf(point.word)))) {
      write(u.ctx, WORDS.get(word).glyph, u.valToPos(time, "x", true), u.valToPos(value, "y", true), toneOf(word), 12);
    }
  }

  showHistory({
    lines,
    level: (point) => point.value,
    noun: "run",
    plots: [{
      title: ["s", "B", ""].includes(unit) ? title : `${title}, in ${unit}`, hint: "the thin line is the golden in the same run",
      height: () => 280, format: (value) => tick(value, unit), draw: drawVerdicts,
      curves: [["golden", { stroke: () => colour("quiet"), width: 0.8, points: { show: false } }], ["value"]],
    }],
    describe: (point, several) => [
      [el("b", {}, runLink(point)), several && [" ", tag(point.machine)], " ", sourceOf(point)],
      [judged(point), " ", point.golden != null && `${amount(point.golden, unit)} → `, amount(point.value, unit)],
    ],
    columns: [
      ["started", "", runLink], ["source", "name wide", sourceOf], [title, "number", (point) => amount(point.value, unit)],
      ["golden", "number", (point) => point.golden != null && [el("small", { class: "narrow" }, "golden "), amount(point.golden, unit)]], ["verdict", "", judged],
    ],
  });
  const label = `${data.name} (${title})`;
  offerDownloads(label, "points", () => lines.flatMap((line) => line.points).map(({ time, value, commit, machine, id, golden, word }) => (
    { name: label, time: stamp(time), value, unit, commit, machine, run: id, golden, verdict: word }
  )));
}

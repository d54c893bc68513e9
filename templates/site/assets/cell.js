// A cell's history: its change against the golden, its time, and a strip of its output verdicts.
(() => {
  const data = JSON.parse($("#data").textContent), LANE = 20, RUNS = DATA["data/runs.js"];

  function pointAt(line, i) {
    const point = { ...RUNS[line.run[i]], interpreted: flagAt(line.interpreted, i) };
    for (const key of ["seconds", "golden_seconds", "change", "low", "high"]) point[key] = line[key][i];
    for (const key of ["word", "status", "latency", "outputs"]) point[key] = wordAt(line[key], i);
    // The paired interval, carried over to the time.
    const edge = (bound) => (bound == null || point.seconds == null ? null : (point.seconds * (1 + bound)) / (1 + point.change));
    return Object.assign(point, { least: edge(point.low), most: edge(point.high) });
  }

  const lines = data.lines.map((line) => {
    const points = line.run.map((_, i) => pointAt(line, i));
    const moves = RUNS.filter((run) => run.machine === line.machine && run.environment && run.time > points[0].time && run.time <= points.at(-1).time);
    const marks = [...line.marks, ...moves.map(({ time, commit, environment }) => ({ kind: "environment", time, commit, text: environment }))];
    return { machine: line.machine, threshold: line.threshold, points, marks };
  });
  const all = lines.flatMap((line) => line.points);
  const latency = (point) => verdict(point.status === "ok" ? point.latency : point.status);
  const trials = (point) => point.paged && point.seconds != null && el("a", { href: `${UP}runs/${point.id}.html?cell=${data.cell}` }, "Trials");
  const alsoWorse = (point) => toneOf(point.word) === "bad" && ![point.latency, point.outputs, point.status].includes(point.word);

  const titles = new Map(data.lines.flatMap((line) => line.figures.map(({ name, title }) => [name, title])));
  const chosen = titles.has(address.get("figure")) ? address.get("figure") : "";
  const tabs = [["", "time and outputs"], ...titles].map(([figure, title]) => (
    el("a", { href: `?${new URLSearchParams(figure && { figure })}#figures`, "aria-current": figure === chosen && "page" }, title)
  ));
  $("#figures").append(...tabs);
  $("#figures").hidden = !titles.size;
  if (chosen) return showFigure(data, lines, chosen);

  function drawVerdicts(u, points, shown) {
    rule(u, 0, "quiet");
    for (const sign of shown[0].threshold ? [-1, 1] : []) rule(u, sign * shown[0].threshold, "quiet", [2, 4]);
    for (const { time, change, latency } of points.filter((point) => point.change != null && toneOf(point.latency) !== "plain")) {
      const y = u.valToPos(change, "y", true) - px(latency === "inconclusive" ? 9 : 0);
      write(u.ctx, WORDS.get(latency).glyph, u.valToPos(time, "x", true), y, toneOf(latency), points.length > u.width / 8 ? 9 : 12);
    }
  }

  function drawStrip(u, inView, lanes) {
    const points = inView.filter((point) => !point.imported), shown = lanes.filter((line) => !imported.includes(line));
    const { ctx, bbox } = u, room = (bbox.width * shown.length) / points.length, roomy = room > px(18), ends = shown.map(() => 0);
    const wordOf = (point) => point.outputs || (point.status === "ok" ? "unchecked" : point.status);
    const middle = (lane) => bbox.top + ((lane + 0.5) * bbox.height) / shown.length;
    const box = (point, width, height, tone) => {
      const x = u.valToPos(point.time, "x", true), y = middle(shown.indexOf(point.line));
      Object.assign(ctx, { fillStyle: colour(tone) }).fillRect(x - width / 2, y - height / 2, width, height);
      return [x, y];
    };
    for (const point of points.filter((one) => toneOf(wordOf(one)) === "plain")) {
      if (roomy) write(ctx, WORDS.get(wordOf(point)).glyph, ...box(point, px(16), px(16), "faint"), "quiet", 10);
      else box(point, Math.max(px(1), 0.6 * room), px(point.outputs ? 6 : 2), "rule");
    }
    const loud = points.filter((one) => toneOf(wordOf(one)) !== "plain");
    const places = loud.map((point) => box(point, px(roomy ? 16 : 10), px(16), toneOf(wordOf(point))));
    loud.forEach((point, i) => {
      const lane = shown.indexOf(point.line);
      if (places[i][0] < ends[lane]) return;
      ends[lane] = places[i][0] + px(11);
      write(ctx, WORDS.get(wordOf(point)).glyph, ...places[i], "paper", 11);
    });
    if (shown.length === 1) return;
    ctx.save();
    shown.forEach(({ look }, lane) => {
      Object.assign(ctx, { strokeStyle: colour(look.tone), lineWidth: px(2) }).setLineDash(look.dash.map(px));
      ctx.stroke(new Path2D(`M${bbox.left - px(36)} ${middle(lane)}h${px(26)}`));
    });
    ctx.restore();
  }

  // What the benchmark's own tool measured before. These points belong to no run, and have only a time.
  const imported = (data.imported ?? []).map(({ machine, marks, time, value, commit }) => (
    { machine, marks, points: time.map((at, i) => ({ time: at, seconds: value[i], commit: commit[i], machine, imported: true })) }
  ));
  const either = (ofRun, ofImport) => (point, ...more) => (point.imported ? ofImport(point) : ofRun(point, ...more));
  const nothing = () => "";

  const interpreted = all.filter((point) => point.interpreted).length;
  const plots = [
    all.some((point) => point.change != null) && {
      title: "Change against the golden", hint: "paired, with its 95% interval; dotted lines are the threshold",
      height: () => 210, format: signed, range: changeRange, curves: [["change"]], band: ["low", "high"], draw: drawVerdicts,
    },
    all.some((point) => point.seconds != null) && {
      title: `Time a call${!interpreted ? "" : interpreted === all.length ? ", interpreted" : ", interpreted in some runs"}`,
      hint: "the thin line is the golden in the same run, so what moves both is the machine",
      height: () => 190, format: (time) => tick(time, "s"), band: ["least", "most"],
      curves: [["golden_seconds", { stroke: () => colour("quiet"), width: 0.8, points: { show: false } }], ["seconds"]],
    },
    { title: "Outputs", hint: "", height: (lanes) => 14 + LANE * Math.min(lanes, lines.length), range: () => [0, 1], curves: [["none"]], draw: drawStrip },
  ];
  const seen = new Set(all.flatMap((point) => [toneOf(point.latency) !== "plain" && point.latency, point.outputs || point.status]));

  showHistory({
    lines: [...lines, ...imported],
    level: (point) => point.seconds,
    noun: "run",
    plots: plots.filter(Boolean),
    legend: [...WORDS.keys()].filter((word) => word && word !== "ok" && seen.has(word)).map(verdict),
    describe: either((point, several) => [
      [el("b", {}, runLink(point)), several && [" ", tag(point.machine)], " ", sourceOf(point)],
      [
        latency(point), " ", changeOf(point), point.seconds != null && " · ", point.golden_seconds != null && `${amount(point.golden_seconds, "s")} → `,
        timeOf(point), point.outputs && [point.seconds != null && " · ", "outputs ", verdict(point.outputs)], alsoWorse(point) && [" · a stage or metric ", verdict(point.word)],
        trials(point) && [" · ", trials(point)],
      ],
    ], (point) => [[el("b", {}, amount(point.seconds, "s")), " · ", moment(point.time), " ", commitLink(point.commit), " ", tag(point.machine)]]),
    columns: [
      ["started", "", either(runLink, (point) => moment(point.time))], ["source", "name wide", either(sourceOf, (point) => commitLink(point.commit))],
      ["time", "number", either(timeOf, (point) => amount(point.seconds, "s"))], ["latency", "", either(latency, nothing)],
      ["change [95%]", "", either(changeOf, nothing)], ["outputs", "", either((point) => verdict(point.outputs), nothing)], ["", "", trials],
    ],
  });
  offerDownloads(data.name, "points", () => all.map((point) => ({
    name: data.name, time: stamp(point.time), value: point.seconds, unit: "s", commit: point.commit, machine: point.machine, run: point.id,
    status: point.status, latency: point.latency || null, golden_seconds: point.golden_seconds, change: point.change, low: point.low,
    high: point.high, outputs: point.outputs || null, interpreted: point.interpreted,
  })));
})();

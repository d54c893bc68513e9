// An imported series' history.
(() => {
  const { name, unit, better } = TREND;
  const lines = TREND.lines.map(({ machine, marks, time, value, commit }) => (
    { machine, marks, points: time.map((at, i) => ({ time: at, value: value[i], commit: commit[i], machine })) }
  ));
  const short = unit === "s" || unit === "B";
  showHistory({
    lines,
    level: (point) => point.value,
    noun: "point",
    plots: [{ title: unit === "s" ? "Time" : "Value", hint: short ? "" : unit, height: () => 320, format: (value) => tick(value, unit), curves: [["value"]] }],
    describe: (point, several) => [[el("b", {}, amount(point.value, unit)), " · ", moment(point.time), " ", commitLink(point.commit), several && point.machine && [" ", tag(point.machine)]]],
    columns: [["time", "", (point) => moment(point.time)], ["commit", "name", (point) => commitLink(point.commit)], ["value", "number", (point) => amount(point.value, unit)]],
  });
  offerDownloads(name, "points", () => lines.flatMap((line) => line.points).map(({ time, value, commit, machine }) => (
    { name, time: stamp(time), value, unit, commit, machine: machine || null, better }
  )));
})();

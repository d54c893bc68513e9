// A study's one line of history on each machine.
$$("#mean > script").forEach((script) => {
  const lines = JSON.parse(script.textContent).map(({ machine, cells, interpreted, run, seconds, timed }) => (
    { machine, marks: [], points: run.map((place, i) => ({ ...DATA["data/runs.js"][place], seconds: seconds[i], timed: timed[i], cells, interpreted })) }
  ));
  const share = ({ timed, cells }) => (timed < cells ? `of ${count(cells, "cell")}, of which this run timed ${timed}` : `of ${count(cells, "cell")}`);
  showHistory({
    lines,
    level: (point) => point.seconds,
    noun: "run",
    searched: false,
    plots: [{
      title: "Geometric mean of the cells' times", hint: "not paired, so it moves with the machine too",
      height: () => 150, format: (time) => tick(time, "s"), curves: [["seconds"]],
    }],
    describe: (point, several) => [[el("b", {}, timeOf(point)), ` ${share(point)} · `, runLink(point), several && [" ", tag(point.machine)], " ", sourceOf(point)]],
  });
});

// A study's scaling: one measure along one axis of its grid, with a line for each variant.
$$(".scaling").forEach((section) => {
  const cells = JSON.parse($("script", section).textContent), distinct = (values) => [...new Set(values)];
  const valuesOf = (key) => distinct(cells.map((cell) => cell.case[key])).filter((value) => value !== undefined);
  const numeric = (key) => valuesOf(key).every((value) => value.trim() && Number.isFinite(+value));
  const wide = (values) => Math.max(...values) > 20 * Math.min(...values);
  const axes = distinct(cells.flatMap((cell) => Object.keys(cell.case))).filter((key) => valuesOf(key).length > 1);
  axes.sort((a, b) => numeric(b) - numeric(a) || valuesOf(b).length - valuesOf(a).length);
  const measures = distinct(cells.flatMap((cell) => Object.keys(cell.measures))), variants = distinct(cells.map((cell) => cell.variant));
  if (!axes.length || !measures.length) return;
  const toolbar = el("div", { class: "toolbar" }), card = el("div", { class: "card plots" });
  section.append(toolbar, card);
  section.hidden = false;
  let u;

  function choice(name, label, options, usual = options[0]) {
    const chosen = options.includes(address.get(name)) ? address.get(name) : usual;
    const onchange = ({ target }) => {
      address.set({ [name]: target.value });
      draw();
      $$("select", toolbar).find((select) => select.name === name).focus();
    };
    const select = el("select", { name, onchange }, options.map((value) => el("option", { value, selected: value === chosen }, value)));
    if (options.length > 1) toolbar.append(el("label", {}, el("small", {}, `${label} `), select));
    return chosen;
  }

  function draw() {
    u?.destroy();
    toolbar.replaceChildren();
    card.replaceChildren();
    const measure = choice("y", "show", measures), axis = choice("x", "along", axes);
    const others = axes.filter((key) => key !== axis), rest = (cell) => others.filter((key) => key in cell.case).map((key) => `${key}=${cell.case[key]}`).join(" ");
    const placed = cells.filter((cell) => axis in cell.case), sizeOf = (at) => placed.filter((cell) => rest(cell) === at).length;
    const slices = distinct(placed.map(rest)), at = choice("at", "at", slices, [...slices].sort((a, b) => sizeOf(b) - sizeOf(a))[0]);
    const slice = placed.filter((cell) => rest(cell) === at), labels = distinct(slice.map((cell) => cell.case[axis]));
    if (numeric(axis)) labels.sort((a, b) => a - b);
    const drawn = variants.filter((variant) => slice.some((cell) => cell.variant === variant && cell.measures[measure]));
    const columns = drawn.map((variant) => labels.map((label) => slice.find((cell) => cell.variant === variant && cell.case[axis] === label)?.measures[measure]?.[0] ?? null));
    const all = columns.flat().filter((value) => value != null), unit = cells.find((cell) => cell.measures[measure]).measures[measure][1];
    const log = Math.min(...all) > 0 && choice("scale", "scale", ["linear", "log"], wide(all) || (numeric(axis) && wide(labels)) ? "log" : "linear") === "log";
    const xs = labels.map((label, i) => (!numeric(axis) ? i : log && labels[0] > 0 ? Math.log(label) : +label));
    const pad = 0.04 * (xs.at(-1) - xs[0]) || 1, look = (variant) => lookOf(variants.indexOf(variant)), format = (value) => amount(value, unit);
    const ticks = (u) => xs.reduce((kept, x) => (kept.length && ((x - kept.at(-1)) / (xs.at(-1) - xs[0])) * u.width < 50 ? kept : [...kept, x]), []);
    u = chart(card, `${measure} by ${axis}${["s", "B", "×", ""].includes(unit) ? "" : `, in ${unit}`}`, at, {
      height: 280,
      scales: {
        x: { time: false, range: () => [xs[0] - pad, xs.at(-1) + pad] },
        y: { distr: log ? 3 : 1, range: (u, low, high) => valueRange(log)(u, log ? low : Math.min(0, low), high) },
      },
      axes: [axisOf({ size: 28, splits: ticks, values: (_, at) => at.map((x) => labels[xs.indexOf(x)].slice(0, 16)) }), (log ? logAxis : valueAxis)((value) => tick(value, unit))],
      series: [{}, ...drawn.map((variant) => lineOf(look(variant), { width: 2, spanGaps: true }))],
    }, [xs, ...columns], (i) => [el("b", {}, `${axis}=${labels[i]}`), ...drawn.map((variant, v) => [lineKey(look(variant)), `${variant} ${format(columns[v][i])}`])]);
    card.append(el("p", { class: "legend" }, drawn.map((variant) => el("span", {}, lineKey(look(variant)), variant))));
  }
  draw();
});

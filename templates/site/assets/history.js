// Charts over time that zoom together, with their marks, the picked point and the tables below them.
// A line is a machine: { machine, points, marks }. Every point and mark has a time in seconds.
const MARKS = { golden: ["G", "s2", "golden moved"], step: ["S", "s3", "step"], environment: ["E", "s1", "environment changed"] };
const flag = (kind) => el("span", {}, el("b", { class: `flag ${MARKS[kind][1]}` }, MARKS[kind][0]), MARKS[kind][2]);

function showHistory({ lines, level, plots, describe, columns, noun, legend = [], searched = true }) {
  const several = lines.length > 1, DAY = 86400, box = $("#charts"), log = $("[name=log]");
  lines.forEach((line, i) => {
    line.look = lookOf(i);
    for (const item of [...line.points, ...line.marks]) item.line = line;
  });
  const byTime = (a, b) => a.time - b.time, everything = lines.flatMap((line) => [...line.points, ...line.marks]).sort(byTime);
  const [first, last] = [everything[0].time, everything.at(-1).time];
  const hidden = new Set(address.get("hide").split(",").filter(Boolean).map(decodeURIComponent));
  const asked = ["from", "to"].map((name) => Date.parse(address.get(name)) / 1e3);
  let [from, to] = asked[0] < (asked[1] || last) ? [asked[0], asked[1] || last] : [first, last];
  let charts = [], shown, times, picked = lines.flatMap((line) => line.points).find((point) => point.time === +address.get("point"));

  const inView = (kind) => shown.flatMap((line) => line[kind]).filter((item) => item.time >= from && item.time <= to).sort(byTime);
  const bounds = () => [from - ((to - from) * 0.02 || 3600), to + ((to - from) * 0.02 || 3600)];
  const machine = several ? [["machine", "name", (item) => item.line.machine]] : [];
  const listPoints = columns && pagedTable($("#points"), [columns[0], ...machine, ...columns.slice(1)], 10);
  const listMarks = columns && pagedTable($("#events"), [
    ["time", "", (mark) => moment(mark.time)], ...machine, ["event", "", (mark) => flag(mark.kind)],
    ["what", "name wide", (mark) => mark.text], ["commit", "", (mark) => commitLink(mark.commit)],
  ], 8);

  function pick(point) {
    picked = point;
    $("#picked").hidden = !point;
    if (point) $("#picked").replaceChildren(...describe(point, several).map((line) => el("p", {}, line)));
    for (const u of charts) u.redraw(false);
  }

  function zoom(start, end) {
    const width = Math.min(Math.max(end - start, 1), last - first);
    from = Math.min(Math.max(start, first), last - width);
    to = Math.min(from + width, last);
    if (width === last - first) [from, to] = [first, last];
    address.set({ from: (from > first || to < last) && stamp(Math.floor(from)), to: to < last && stamp(Math.ceil(to)) });
    refresh();
  }

  function refresh() {
    const points = inView("points"), marks = inView("marks"), [min, max] = bounds();
    for (const u of charts) u.setScale("x", { min, max });
    for (const button of $$("#ranges button")) button.ariaPressed = to === last && Math.abs(Math.min(button.value, last - first) - (to - from)) < 2;
    pick(points.includes(picked) ? picked : points.at(-1));
    if (!columns) return;
    listPoints(points.reverse());
    listMarks(marks.reverse());
    $("#events").hidden = !marks.length;
    $("#points h2 span").textContent = count(points.length, noun) + (from > first || to < last ? " in this range" : "");
  }

  function drawMarks(u, flagged) {
    const { ctx, bbox } = u, ends = [];
    const upright = (time, tone, dash) => {
      const x = Math.round(u.valToPos(time, "x", true)) + 0.5;
      Object.assign(ctx, { strokeStyle: colour(tone), lineWidth: px(1) }).setLineDash(dash.map(px));
      ctx.stroke(new Path2D(`M${x} ${bbox.top}v${bbox.height}`));
      return x;
    };
    ctx.save();
    ctx.globalAlpha = 0.35;
    if (picked) upright(picked.time, "ink", []);
    for (const mark of inView("marks")) {
      const [letter, tone] = MARKS[mark.kind];
      ctx.globalAlpha = 0.7;
      const x = upright(mark.time, tone, [3, 3]), row = [0, 1, 2].find((i) => !(ends[i] > x));
      if (!flagged || row == null) continue;
      ends[row] = x + px(16);
      Object.assign(ctx, { globalAlpha: 1, fillStyle: colour(tone) }).fillRect(x - px(7), bbox.top + px(16 * row - 7), px(14), px(14));
      write(ctx, letter, x, bbox.top + px(16 * row + 0.5), "paper", 10);
    }
    ctx.restore();
  }

  const dates = (_u, ticks, _axis, _space, step) => ticks.map((time) => {
    const [, day, month, year, clock] = new Date(time * 1e3).toUTCString().split(" ");
    return step >= 28 * DAY ? `${month} ${year}` : step >= DAY || clock === "00:00:00" ? `${month} ${+day}` : clock.slice(0, step >= 60 ? 5 : 8);
  });
  const pointsAt = (i) => shown.flatMap((line) => line.points.filter((point) => point.time === times[i]));

  // uPlot follows only a mouse. A finger that moves up or down still scrolls the page.
  function dragByTouch(u) {
    let start;
    const place = ({ clientX }) => Math.max(0, Math.min(u.over.clientWidth, clientX - u.over.getBoundingClientRect().left));
    const select = (event, done) => {
      if (start == null) return;
      const [left, right] = [start, place(event)].sort((a, b) => a - b);
      u.setSelect({ left, top: 0, width: right - left > 12 ? right - left : 0, height: u.over.clientHeight }, done);
      if (done) start = null;
    };
    u.over.onpointerdown = (event) => void (start = event.pointerType !== "mouse" && event.isPrimary ? place(event) : null);
    u.over.onpointermove = (event) => select(event, false);
    u.over.onpointerup = (event) => select(event, true);
    u.over.onpointercancel = () => [(start = null), u.setSelect({ width: 0, height: 0 }, false)];
  }

  // A plot gives, for each line, its curves as [key, options], and the keys of its band.
  function draw(plot, i, all) {
    const series = [{}], bands = [], logged = log.checked && plot.format && !plot.range;
    const tables = shown.map((line) => {
      const curves = plot.curves.map(([key, more]) => [key, lineOf(line.look, more)]);
      const edges = (plot.band ?? []).map((key) => [key, { width: 0, points: { show: false } }]);
      series.push(...[...edges, ...curves].map(([, options]) => options));
      const low = series.length - curves.length - 2;
      if (plot.band) bands.push({ series: [low + 1, low], fill: () => `${colour(line.look.tone)}30` });
      const column = (key) => line.points.map((point) => (logged && !(point[key] > 0) ? null : point[key] ?? null));
      return [line.points.map((point) => point.time), ...[...edges, ...curves].map(([key]) => column(key))];
    });
    const data = uPlot.join(tables), dated = i === all.length - 1;
    times = data[0];
    const setSelect = (u) => {
      const { left, width } = u.select;
      u.setSelect({ width: 0, height: 0 }, false);
      if (width > 4) zoom(u.posToVal(left, "x"), u.posToVal(left + width, "x"));
    };
    const values = logged ? logAxis(plot.format) : plot.format ? valueAxis(plot.format) : valueAxis(() => "", { grid: { show: false } });
    const u = chart(box, plot.title, plot.hint, {
      height: plot.height(shown.length) + (dated ? 22 : 0),
      tzDate: (time) => uPlot.tzDate(new Date(time * 1e3), "Etc/UTC"),
      cursor: { sync: { key: "history", filters: { pub: (type) => type === "mousemove" || type === "mouseleave" } }, drag: { x: true, setScale: false }, bind: { dblclick: () => () => zoom(first, last) } },
      scales: { x: { range: bounds }, y: { range: plot.range ?? valueRange(logged), distr: logged ? 3 : 1 } },
      axes: [axisOf({ space: 80, size: dated ? 28 : 6, values: dated ? dates : () => [] }), values],
      series,
      bands,
      hooks: { setSelect: [setSelect], draw: [(u) => drawMarks(u, i === 0 && plot.format), (u) => plot.draw?.(u, inView("points"), shown)] },
    }, data, (at) => pointsAt(at).flatMap((point) => describe(point, several)));
    dragByTouch(u);
    u.over.onclick = ({ clientX }) => {
      const time = u.posToVal(clientX - u.over.getBoundingClientRect().left, "x");
      pick(inView("points").sort((a, b) => Math.abs(a.time - time) - Math.abs(b.time - time))[0]);
    };
    return u;
  }

  function rebuild() {
    for (const u of charts) u.destroy();
    shown = lines.filter((line) => !hidden.has(line.machine));
    if (!shown.length) shown = lines;
    const kinds = Object.keys(MARKS).filter((kind) => shown.some((line) => line.marks.some((mark) => mark.kind === kind)));
    box.replaceChildren();
    charts = plots.map(draw);
    box.append(el("p", { class: "legend" }, legend, kinds.map(flag), el("span", {}, `Drag to zoom. Click, or use ← →, to pick a ${noun}.`)));
    for (const input of $$("#machines input")) input.checked = shown.some((line) => line.machine === input.value);
    refresh();
  }

  function press(key) {
    const centre = picked?.time ?? (from + to) / 2, by = { "+": 0.5, "=": 0.5, "-": 2 }[key], step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    const points = inView("points");
    if (by) zoom(centre - by * (centre - from), centre + by * (to - centre));
    else if (key === "0") zoom(first, last);
    else if (step) pick(points[points.indexOf(picked) + step] ?? picked);
    return by || step || key === "0";
  }

  box.onkeydown = (event) => void (!event.ctrlKey && !event.metaKey && !event.altKey && press(event.key) && event.preventDefault());
  for (const button of $$("[data-key]")) button.onclick = () => press(button.dataset.key);
  for (const [name, width] of [["Week", 7 * DAY], ["Month", 30 * DAY], ["Quarter", 91 * DAY], ["Year", 365 * DAY], ["All", Infinity]]) {
    if (width < last - first || name === "All") $("#ranges").append(el("button", { type: "button", value: width, onclick: () => zoom(Math.max(first, last - width), last) }, name));
  }
  for (const line of several ? lines : []) {
    const onchange = ({ target }) => {
      target.checked ? hidden.delete(line.machine) : hidden.add(line.machine);
      if (lines.every((one) => hidden.has(one.machine))) hidden.clear();
      address.set({ hide: [...hidden].map(encodeURIComponent).join() });
      rebuild();
    };
    $("#machines").append(el("label", {}, el("input", { type: "checkbox", value: line.machine, onchange }), lineKey(line.look), line.machine || "no machine"));
  }
  const lengthOf = (line) => line.points.filter((point) => level(point) != null).length;
  const short = searched ? lines.filter((line) => lengthOf(line) && lengthOf(line) < SITE.shortest) : [];
  const lengths = short.map((line) => count(lengthOf(line), noun) + (several && line.machine ? ` on ${line.machine}` : ""));
  Object.assign($("#short"), { hidden: !short.length, textContent: `Too short to judge for steps: ${lengths.join(", ")}. That takes ${SITE.shortest}.` });
  // On a linear scale, a slow machine would flatten the line of a fast one.
  const levels = lines.map((line) => line.points.map(level).findLast((value) => value > 0)).filter(Boolean);
  const apart = Math.max(...levels) > 4 * Math.min(...levels);
  log.checked = address.get("log") ? address.get("log") === "1" : apart;
  log.parentNode.hidden = !plots.some((plot) => plot.format && !plot.range);
  log.onchange = () => [address.set({ log: log.checked !== apart && `${+log.checked}` }), rebuild()];
  rebuild();
}

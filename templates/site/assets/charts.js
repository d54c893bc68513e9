// One look for all charts. Lines differ in their dashes as well as their colours.
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const DASHES = [[], [7, 3], [2, 3], [9, 3, 2, 3], [12, 4], [4, 4], [1, 5]];
const lookOf = (i) => ({ tone: `s${i % 6}`, dash: DASHES[i % DASHES.length] });
const FONT = getComputedStyle(document.body).fontFamily;
const px = (size) => size * devicePixelRatio;
const signed = (value) => `${value > 0 ? "+" : ""}${+(100 * value).toPrecision(3)}%`;

function lineKey({ tone, dash }) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  svg.setAttribute("class", `key ${tone}`);
  svg.innerHTML = `<path d="M0 5h26" stroke-dasharray="${dash}"/>`;
  return svg;
}

function lineOf({ tone, dash }, more = {}) {
  const stroke = () => colour(tone), show = (u) => u.series[0].idxs[1] - u.series[0].idxs[0] < u.width / 12;
  // A point between two gaps has no line to show it.
  const filter = (u, i, all) => (all ? null : u.data[i].flatMap((y, at, ys) => (y != null && ys[at - 1] === null && ys[at + 1] == null ? [at] : [])));
  return { stroke, width: 1.6, dash: dash.map(px), points: { show, filter, size: 5, fill: stroke }, ...more };
}

const axisOf = (more) => ({
  // uPlot scales the font by the pixel ratio, and can read only a whole number of pixels.
  stroke: () => colour("quiet"), font: `12px ${FONT}`, grid: { stroke: () => colour("faint"), width: 1 }, ticks: { show: false }, gap: 6, ...more,
});
const valueAxis = (format, more) => axisOf({ size: 68, space: 34, values: (_, ticks) => ticks.map((at) => (at == null ? "" : format(at))), ...more });

// Round ticks for a log scale, however few decades it spans.
function logAxis(format) {
  const splits = (_u, _axis, low, high) => {
    const decades = Math.log10(high / low);
    if (decades < 0.7) {
      const rough = (high - low) / 5, power = 10 ** Math.floor(Math.log10(rough)), step = power * [1, 2, 5, 10].find((m) => m * power >= rough);
      return Array.from({ length: 7 }, (_, i) => (Math.ceil(low / step) + i) * step).filter((at) => at <= high);
    }
    const ticks = [];
    for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power += Math.ceil(decades / 7)) {
      ticks.push(...(decades < 2.5 ? [1, 2, 5] : [1]).map((m) => m * 10 ** power));
    }
    return ticks.filter((at) => at >= low && at <= high);
  };
  return valueAxis(format, { splits, filter: (_, ticks) => ticks });
}

// Room around the values. A scale never magnifies less than a tenth of their size, or noise would look like news.
function valueRange(log) {
  return (_, low, high) => {
    if (low == null || !Number.isFinite(low)) return [1, 2];
    if (log) return [low / 1.08 / (high / low) ** 0.06, high * 1.08 * (high / low) ** 0.1];
    const pad = Math.max(0.12 * (high - low), 0.05 * Math.abs(high) - (high - low) / 2) || 1;
    return [low >= 0 ? Math.max(0, low - pad) : low - pad, high + pad];
  };
}
const changeRange = (_, low, high) => {
  const [from, to] = [Math.min(-0.02, low ?? 0), Math.max(0.02, high ?? 0)];
  return [from - 0.08 * (to - from), to + 0.14 * (to - from)];
};

function rule(u, value, tone, dash = []) {
  const { ctx, bbox } = u, y = Math.round(u.valToPos(value, "y", true));
  ctx.save();
  Object.assign(ctx, { strokeStyle: colour(tone), lineWidth: px(1), globalAlpha: 0.6 }).setLineDash(dash.map(px));
  ctx.stroke(new Path2D(`M${bbox.left} ${y + 0.5}h${bbox.width}`));
  ctx.restore();
}

function write(ctx, text, x, y, tone, size = 11) {
  Object.assign(ctx, { fillStyle: colour(tone), font: `bold ${px(size)}px ${FONT}`, textAlign: "center", textBaseline: "middle" });
  ctx.fillText(text, x, y);
}

// Adds a figure with a chart that follows its width and the colour scheme. `tip` gives the lines shown at the pointer.
function chart(parent, title, hint, options, data, tip) {
  const figure = el("figure", {}, el("figcaption", {}, title, " ", el("small", {}, hint))), box = el("div", { class: "tip", hidden: "" });
  parent.append(figure);
  const scheme = matchMedia("(prefers-color-scheme: dark)"), redraw = () => u.redraw(true, true);
  const resize = new ResizeObserver(() => figure.clientWidth && figure.clientWidth !== u.width && u.setSize({ width: figure.clientWidth, height: u.height }));
  const setCursor = ({ cursor, over }) => {
    const lines = tip && cursor.idx != null && over.matches(":hover") ? tip(cursor.idx) : [];
    box.hidden = !lines.length;
    box.replaceChildren(...lines.map((line) => el("div", {}, line)));
    box.style.left = `${cursor.left > over.clientWidth / 2 ? cursor.left - box.offsetWidth - 12 : cursor.left + 12}px`;
  };
  const destroy = () => [resize.disconnect(), scheme.removeEventListener("change", redraw), figure.remove()];
  const u = new uPlot({
    width: figure.clientWidth || 300,
    legend: { show: false },
    padding: [8, 14, 0, 0],
    ...options,
    cursor: { y: false, points: { show: false }, drag: { x: false }, ...options.cursor },
    hooks: { ...options.hooks, setCursor: [setCursor], destroy: [destroy] },
  }, data, figure);
  u.over.append(box);
  resize.observe(figure);
  scheme.addEventListener("change", redraw);
  return u;
}

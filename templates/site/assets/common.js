// What every page uses. Users' text only ever becomes text nodes.
const UP = document.documentElement.dataset.up;
const $ = (selector, within = document) => within.querySelector(selector);
const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];

function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

// Data that is read only when it is needed. A page opened from a file may load scripts, and nothing else.
const load = (path) => new Promise((resolve, reject) => {
  if (globalThis.DATA?.[path]) return resolve(DATA[path]);
  const onerror = () => reject(new Error(`${path} could not be loaded. Reload the page.`));
  document.head.append(el("script", { src: `${UP}${path}?${Date.parse(SITE.published)}`, onload: () => resolve(DATA[path]), onerror }));
});

// Choices live in the address, so that a link shows what its sender saw.
const address = {
  values: new URLSearchParams(location.search),
  get: (name) => address.values.get(name) ?? "",
  set(changes) {
    for (const [name, value] of Object.entries(changes)) value ? address.values.set(name, value) : address.values.delete(name);
    const url = new URL(location);
    url.search = address.values;
    try {
      history.replaceState(null, "", url);
    } catch {} // Safari refuses this for files, and when it comes too often
  },
};

// Numbers come out as watchd/text/phrases.py writes them: rounded from the exact value, and halves to even.
const formats = new Map();
function rounded(value, options) {
  const key = JSON.stringify(options);
  if (!formats.has(key)) formats.set(key, new Intl.NumberFormat("en", { roundingMode: "halfEven", ...options }));
  return formats.get(key).format(value.toPrecision(60));
}

function number(value) {
  if (Math.abs(value) >= 999.5 && Math.abs(value) < 1e15) return rounded(value, { maximumFractionDigits: 0 });
  const [digits, power] = rounded(value, { maximumSignificantDigits: 3, notation: "scientific" }).split("E");
  return power < -4 || power > 2 ? `${digits}e${power < 0 ? "-" : "+"}${`${Math.abs(power)}`.padStart(2, "0")}` : `${+`${digits}e${power}`}`;
}
const count = (many, noun) => `${many.toLocaleString("en")} ${noun}${many === 1 ? "" : "s"}`;
const SCALES = {
  s: [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]],
  B: [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]],
  other: [[1e12, "T"], [1e9, "G"], [1e6, "M"], [1, ""]],
};

const scaleOf = (value, scales) => scales.find(([step]) => Math.abs(value) >= step * 0.9995) ?? scales.at(-1);

function amount(value, unit) {
  if (value == null) return "–";
  const [scale, name] = scaleOf(value, unit === "s" || unit === "B" ? SCALES[unit] : [[1, unit]]);
  return `${number(value / scale)}${unit === "×" ? "" : " "}${name}`.trim();
}

// For an axis, whose ticks need a fourth digit and have little room.
function tick(value, unit) {
  const known = unit === "s" || unit === "B", [scale, name] = scaleOf(value, SCALES[known ? unit : "other"]);
  const figure = rounded(value / scale, { maximumSignificantDigits: 4 });
  return !value ? "0" : known ? `${figure} ${name}` : `${figure}${name}${unit === "×" ? unit : ""}`;
}

function percent(value) {
  if (value == null) return "";
  const places = Math.abs(value) >= 1 ? 0 : 1, figure = rounded(Math.abs(100 * value), { minimumFractionDigits: places, maximumFractionDigits: places });
  return `${value < 0 && +figure !== 0 ? "-" : "+"}${figure}%`;
}
const stamp = (seconds) => new Date(seconds * 1e3).toISOString().slice(0, 19) + "Z";
const moment = (seconds) => `${stamp(seconds).slice(0, 16).replace("T", " ")} UTC`;

function span(milliseconds) {
  const minutes = Math.max(1, Math.round(milliseconds / 6e4));
  return minutes < 90 ? count(minutes, "minute") : minutes < 2880 ? count(Math.round(minutes / 60), "hour") : count(Math.round(minutes / 1440), "day");
}

// A column of verdicts or flags is a string with one letter for each result.
const WORDS = new Map(SITE.words.map(([word, tone, glyph]) => [word, { tone, glyph }]));
const wordAt = (letters, i) => SITE.words[letters.charCodeAt(i) - 65][0];
const flagAt = (letters, i) => letters[i] === "B";
const toneOf = (word) => WORDS.get(word)?.tone ?? "plain";
const tag = (text) => el("span", { class: "tag" }, text);
const verdict = (word) => (word ? el("span", { class: `verdict ${toneOf(word)}` }, el("i", { "aria-hidden": "true" }, WORDS.get(word).glyph), word) : null);
const timeOf = (result) => result.seconds != null && [amount(result.seconds, "s"), result.interpreted && [" ", tag("interpreted")]];
const changeOf = ({ change, low, high }) => [percent(change), low != null && high != null && el("small", {}, ` [${percent(low)}, ${percent(high)}]`)];

function commitLink(commit) {
  if (!commit) return null;
  const href = SITE.commitUrl?.replaceAll("{commit}", encodeURIComponent(commit));
  return el(href ? "a" : "span", { class: "hash", href }, /^[0-9a-f]+$/.test(commit) ? commit.slice(0, 8) : commit);
}

const runLink = (run) => (run.paged ? el("a", { href: `${UP}runs/${run.id}.html` }, moment(run.time)) : moment(run.time));
const sourceOf = (run) => [commitLink(run.commit), run.dirty && " with edits", " ", run.subject];

// A table that shows its items a page at a time. Each column is [heading, class, what an item shows].
function pagedTable(parent, columns, page, extra = () => null) {
  const body = el("tbody"), more = el("button", { type: "button", class: "more", onclick: () => grow(4 * page) });
  const head = el("thead", {}, el("tr", {}, columns.map(([name, kind]) => el("th", { class: kind === "number" && kind }, name))));
  const card = el("div", { class: "card scroll", tabindex: 0 }, el("table", { class: "list" }, head, body));
  let items = [], shown = 0;
  function grow(by) {
    for (const item of items.slice(shown, (shown += by))) {
      body.append(el("tr", {}, columns.map(([, kind, show]) => el("td", { class: kind || null }, show(item)))), extra(item) ?? "");
    }
    more.hidden = shown >= items.length;
    more.textContent = `Show more (${(items.length - shown).toLocaleString("en")} left)`;
  }
  parent.append(card, more);
  return (all) => {
    [items, shown, card.hidden] = [all, 0, !all.length];
    body.replaceChildren();
    grow(page);
  };
}

function offerDownloads(name, key, makeRows) {
  const formula = new RegExp(SITE.formula);
  const field = (value) => (typeof value === "string" ? `"${(formula.test(value) ? `'${value}` : value).replaceAll('"', '""')}"` : value ?? "");
  for (const button of $$("[data-download]")) {
    button.onclick = () => {
      const rows = makeRows(), kind = button.dataset.download;
      const lines = () => [Object.keys(rows[0] ?? {}), ...rows.map((row) => Object.values(row).map(field))].map((line) => `${line}\r\n`);
      const href = URL.createObjectURL(new Blob(kind === "csv" ? ["\ufeff", ...lines()] : [JSON.stringify({ [key]: rows })]));
      el("a", { href, download: `${name.replace(/[^\w=-]+/g, "_").slice(0, 100)}.${kind}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 6e4);
    };
  }
}

// A watch that has died publishes nothing, so only the reader's clock can tell.
function tellTheTime() {
  const now = Date.now(), ago = (time) => `${span(now - Date.parse(time))} ago`;
  const warnings = SITE.dues.filter(({ late }) => now > Date.parse(late)).map(({ machine, schedule, due }) => (
    schedule == null
      ? `The last run on ${machine} started ${ago(due)}, and they used to come more often.`
      : `The run “${schedule}” on ${machine} was due ${ago(due)}, at ${moment(Date.parse(due) / 1e3)}.`
  ));
  const advice = [" These pages may be out of date: ", el("code", { class: "command" }, "watchd status"), " tells why."];
  const banner = warnings.length ? el("p", { class: "banner" }, el("b", {}, "! Overdue. "), warnings.join(" "), advice) : "";
  if ($("#overdue").textContent !== (banner && banner.textContent)) $("#overdue").replaceChildren(banner);
  $("#published").textContent = `, published ${ago(SITE.published)}`;
  for (const time of $$("[data-age] time")) time.textContent = `${ago(time.dateTime)}, at ${moment(Date.parse(time.dateTime) / 1e3)}`;
}
tellTheTime();
setInterval(tellTheTime, 6e4);

// A run's table of results, and the trials behind them.
(() => {
  const data = JSON.parse($("#data").textContent), order = [...WORDS.keys()];
  const results = resultsOf(DATA[data.table]).map((result) => ({ ...result, reason: data.reasons[data.reason[result.id]] ?? null }));

  const own = SITE.pages.filter(([, machine]) => machine === data.machine).map(([id]) => id), place = own.indexOf(data.run);
  for (const [step, text] of place < 0 ? [] : [[-1, "← Earlier"], [1, "Later →"]]) {
    if (own[place + step]) $("#neighbours").append(el("a", { href: `${own[place + step]}.html` }, text));
  }

  // Pages are kept from site to site, so which other runs have one is looked up here.
  for (const link of $$("[data-run]")) if (own.includes(link.dataset.run)) link.href = `${link.dataset.run}.html`;
  const requestOf = (id) => id.split(".")[0];
  const siblings = SITE.pages.filter(([id]) => id !== data.run && requestOf(id) === requestOf(data.run));
  const links = siblings.map(([id, machine], i) => [i ? ", " : "", el("a", { href: `${id}.html` }, machine)]);
  if (links.length) $("#siblings").append(" (also on ", ...links.flat(), ")");

  const median = (values) => {
    const sorted = [...values].sort((a, b) => a - b);
    return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
  };

  function plotTrials(parent, result) {
    const rounds = data.trials[result.id], box = el("div", { class: "pair" });
    parent.append(box);
    const trials = rounds.flatMap((round, r) => round.candidate.map((time, i) => (
      { x: r + 0.6 + (0.8 * (i + 0.5)) / round.candidate.length, ours: time * round.unit, theirs: round.golden ? round.golden[i] * round.unit : null, round: r + 1 }
    )));
    // One interrupted trial would flatten all the others, so the scale leaves the slowest few out, and says so.
    const times = trials.flatMap(({ ours, theirs }) => [ours, theirs ?? ours]).sort((a, b) => a - b), high = times[Math.floor(0.97 * (times.length - 1))];
    const top = Math.min(times.at(-1), high + 0.5 * (high - times[0])), range = valueRange(false)(null, times[0], top);
    const beyond = trials.flatMap(({ ours, theirs }) => [ours, theirs]).filter((time) => time > range[1]).length;
    const dots = (tone, fill, size) => ({ paths: () => null, stroke: () => colour(tone), points: { show: true, size, width: 1.5, fill: () => colour(fill) } });
    const x = { time: false, range: () => [0.5, rounds.length + 0.5] };
    const across = axisOf({ size: 26, space: 28, incrs: [1, 2, 5, 10, 20, 50, 100], grid: { show: false } });
    const shade = (u) => rounds.forEach((round, r) => {
      const [left, right] = [r + 0.52, r + 1.48].map((at) => u.valToPos(at, "x", true));
      if (round.confirming) Object.assign(u.ctx, { fillStyle: `${colour("quiet")}1c` }).fillRect(left, u.bbox.top, right - left, u.bbox.height);
      if (round.discarded) write(u.ctx, "✕", (left + right) / 2, u.bbox.top + px(8), "unsure");
    });
    chart(box, `Time a call${result.interpreted ? ", interpreted" : ""}`, "each trial, by round", {
      height: 200, scales: { x, y: { range: () => range } }, axes: [across, valueAxis((time) => tick(time, "s"))],
      series: [{}, dots("s1", "paper", 6.5), dots("s0", "s0", 4)], hooks: { drawAxes: [shade] },
    }, ["x", "theirs", "ours"].map((key) => trials.map((trial) => trial[key])), (i) => [
      el("b", {}, `round ${trials[i].round}`), `candidate ${amount(trials[i].ours, "s")}`, `golden ${amount(trials[i].theirs, "s")}`,
    ]);
    const changes = rounds.map(({ candidate, golden, discarded }) => (golden && !discarded ? median(candidate.map((time, i) => time / (golden[i] || 1))) - 1 : null));
    const interval = (u) => {
      const [upper, lower] = [result.high, result.low].map((bound) => u.valToPos(bound, "y", true));
      if (result.low != null) Object.assign(u.ctx, { fillStyle: `${colour("s0")}30` }).fillRect(u.bbox.left, upper, u.bbox.width, lower - upper);
      rule(u, 0, "quiet");
    };
    if (changes.some((change) => change != null)) {
      const y = { range: (u, low, high) => changeRange(u, Math.min(low, result.low ?? 0), Math.max(high, result.high ?? 0)) };
      chart(box, "Change", "each round's median pair, and the verdict's 95% interval", {
        height: 200, scales: { x, y }, axes: [across, valueAxis(signed, { size: 54 })], series: [{}, dots("s0", "s0", 7)], hooks: { drawAxes: [shade, interval] },
      }, [rounds.map((_, r) => r + 1), changes], (r) => [`round ${r + 1}: ${rounds[r].discarded ?? percent(changes[r])}`]);
    }
    const total = rounds.reduce((sum, round) => sum + round.trials, 0), discarded = [...new Set(rounds.map((round) => round.discarded).filter(Boolean))];
    const key = (glyph, tone, text) => el("span", {}, el("span", { style: `color: var(--${tone})` }, `${glyph} `), text);
    box.append(el("p", { class: "legend" }, key("●", "s0", "candidate"), rounds.some((round) => round.golden) && key("○", "s1", "golden"), [
      rounds.some((round) => round.confirming) && "shaded rounds confirmed a suspicion",
      discarded.length && `✕ discarded: ${discarded.join("; ")}`,
      total > trials.length && `${trials.length} of ${total} trials a side are shown`,
      beyond && `${count(beyond, "trial")} above the scale, up to ${amount(times.at(-1), "s")}`,
    ].filter(Boolean).map((text) => el("span", {}, text))));
  }

  for (const details of $$("[data-trials]")) {
    details.ontoggle = () => details.children.length === 1 && plotTrials(details, results.find(({ id }) => id === details.dataset.trials));
  }
  for (const details of $$("main > .finding [data-trials]").slice(0, 3)) details.open = true;
  if (!results.length) return;

  // A pale bar from zero to the change, and its interval solid. One huge change is cut off, or it would flatten the rest.
  const reach = Math.min(0.25, results.reduce((most, { change }) => Math.max(most, 1.2 * Math.abs(change ?? 0)), 0.03));
  function bar({ change, low, high, latency }) {
    const stretch = (...ends) => {
      const [left, right] = ends.map((end) => 50 + 48 * Math.max(-1, Math.min(1, end / reach))).sort((a, b) => a - b);
      return { style: `left: ${left}%; width: ${right - left}%` };
    };
    return change != null && el("span", { class: `interval ${toneOf(latency)}` }, el("b", stretch(0, change)), el("i", stretch(low ?? change, high ?? change)));
  }

  function toggleTrials(button, result) {
    const row = button.closest("tr"), open = button.ariaExpanded !== "true";
    button.ariaExpanded = open;
    if (!open) return row.nextElementSibling.remove();
    const cell = el("td", { colspan: row.cells.length });
    row.after(el("tr", { class: "under" }, cell));
    plotTrials(cell, result);
  }

  function againstReference({ seconds, speedup, speed, compared, bit_equal }) {
    if (speedup == null && !compared) return null;
    const time = speedup != null ? [amount(speedup, "×"), data.speeds[speed]].filter(Boolean).join(", ") : seconds == null ? "not timed" : "no speed-up measured";
    const bits = !compared ? "bits not compared" : bit_equal ? "bit-equal" : "not bit-equal";
    return [el("small", { class: "narrow" }, "against the reference: "), `${time}, ${bits}`];
  }

  // A cell's page links here for its trials. That cell comes first, and opens.
  const asked = (result) => result.id === address.get("cell");
  const unplotted = (result) => asked(result) && !data.trials[result.id] && [
    "This page plots the trials only of the cells that stand out. The database has these: ",
    el("code", { class: "command" }, `FROM rounds WHERE run = '${data.run}' AND cell = '${result.id}'`),
  ];
  const figures = (result) => toneOf(result.word) !== "plain" && ![result.latency, result.outputs, result.status].includes(result.word);
  const show = pagedTable($("#results"), [
    ["cell", "name wide", cellLink],
    ["time", "number", timeOf],
    ["latency", "", (result) => verdict(result.status === "ok" ? result.latency : result.status)],
    ["change [95%]", "", changeOf],
    ["", "roomy", bar],
    ["outputs", "", (result) => verdict(result.outputs)],
    ["against the reference", "name", againstReference],
    ["", "", (result) => data.trials[result.id] && el("button", { type: "button", class: "link", value: result.id, "aria-expanded": "false", onclick: ({ target }) => toggleTrials(target, result) }, "Trials")],
  ], 100, (result) => {
    const notes = [figures(result) && `a stage or metric is ${result.word}`, result.reason, ...(data.notes[result.id] ?? []), unplotted(result)].filter(Boolean);
    return notes.length ? el("tr", { class: "under" }, el("td", { colspan: 8 }, notes.map((note) => el("p", { class: "meta" }, note)))) : null;
  });

  const studies = [...new Set(results.map(({ study }) => study))];
  if (studies.length > 1) {
    const options = studies.map((value) => el("option", { value, selected: value === address.get("study") }, value));
    filter.controls.push(el("select", { name: "study", "aria-label": "Study", oninput: filter.changed }, el("option", { value: "" }, "All studies"), options));
    $("[role=search]").append(filter.controls.at(-1));
  }
  const rank = ({ word }) => (toneOf(word) === "plain" ? order.length : order.indexOf(word));
  const worstFirst = [...results].sort((a, b) => asked(b) - asked(a) || rank(a) - rank(b) || (rank(a) < order.length ? Math.abs(b.change) - Math.abs(a.change) : 0));
  filter.listeners.push((matches) => {
    const study = $("[name=study]")?.value;
    const found = worstFirst.filter((result) => (!study || result.study === study) && matches(nameOf(result), [result.word, result.latency, result.outputs]));
    show(found);
    return found.length;
  });
  addEventListener("DOMContentLoaded", () => {
    if (!results.some(asked)) return;
    $$("#results button").find((button) => button.value === address.get("cell"))?.click();
    $("#results").scrollIntoView();
  });
  offerDownloads(data.run, "results", () => results.map(({ study, at, variant, status, reason, latency, seconds, change, low, high, outputs, speedup, interpreted, advisory, speed, compared, bit_equal }) => ({
    study, case: at, variant: variant || null, machine: data.machine, run: data.run, status, reason, latency: latency || null, seconds, change, low, high,
    outputs: outputs || null, speedup, interpreted, advisory, speed: speed || null, bit_equal: compared ? bit_equal : null,
  })));
})();

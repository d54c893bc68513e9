// Two runs, or two machines' latest results, cell by cell. Each change says whether it was measured in pairs.
(() => {
  const runs = DATA["data/runs.js"], selects = $$(".sides select"), BASES = ["paired", "via the golden", "not paired"];
  const machines = JSON.parse($("#data").textContent).map(([machine, table]) => ({ key: `machine:${machine}`, machine, table, title: `latest on ${machine}` }));
  const made = runs.map((run) => ({
    key: run.id, machine: run.machine, table: `data/results/${run.id}.js`, run,
    title: `${moment(run.time)} on ${run.machine}${run.side ? ", side run" : ""}: ${run.commit?.slice(0, 8) ?? ""} ${run.subject}`.slice(0, 120),
  })).reverse();
  const sides = new Map([...machines, ...made].map((side) => [side.key, side]));
  let rows = [], asked = 0;

  const inverse = (change) => (change == null ? null : 1 / (1 + change) - 1);
  const OPPOSITE = { slower: "faster", faster: "slower" };

  // The two pairings are independent, so the half-widths of their intervals add in squares.
  function ratioOf(a, b) {
    const centre = Math.log1p(b.change) - Math.log1p(a.change), half = ({ low, high }) => (Math.log1p(high) - Math.log1p(low)) / 2;
    const reach = a.low != null && b.low != null ? Math.hypot(half(a), half(b)) : NaN;
    return { change: Math.expm1(centre), ...(Number.isFinite(reach) && { low: Math.expm1(centre - reach), high: Math.expm1(centre + reach) }) };
  }

  function changeBetween(a, b, oneMachine) {
    if (a?.seconds == null || b?.seconds == null) return {};
    if (oneMachine && b.change != null && b.against === a.build) return { basis: BASES[0], change: b.change, low: b.low, high: b.high, latency: b.latency };
    if (oneMachine && a.change != null && a.against === b.build) {
      return { basis: BASES[0], change: inverse(a.change), low: inverse(a.high), high: inverse(a.low), latency: OPPOSITE[a.latency] ?? a.latency };
    }
    if (oneMachine && a.change != null && b.change != null && a.against === b.against) return { basis: BASES[1], ...ratioOf(a, b) };
    return a.seconds > 0 ? { basis: BASES[2], change: b.seconds / a.seconds - 1 } : {};
  }

  // Bits are known only against a golden: so of the two sides, if one is the other's golden or has its bits.
  function bitsBetween(a, b, oneMachine) {
    const judged = (one) => oneMachine && one && ["exact", "close", "changed"].includes(one.outputs);
    if (judged(b) && a && b.against === a.build) return b.outputs;
    if (judged(a) && b && a.against === b.build) return a.outputs;
    if (!judged(a) || !judged(b) || a.against !== b.against) return "";
    return a.outputs === "exact" ? b.outputs : b.outputs === "exact" ? a.outputs : "";
  }

  const troubleOf = ({ status, outputs }) => (status !== "ok" ? status : ["wrong", "unstable"].includes(outputs) ? outputs : "");
  const side = (letter) => (row) => {
    const result = row[letter.toLowerCase()];
    const shown = result ? [timeOf(result), " ", verdict(troubleOf(result)), result.old && [" ", verdict("old")]] : row.variant && el("small", {}, "not run");
    return [el("small", { class: "narrow" }, `${letter} `), shown];
  };
  const show = pagedTable($("#cells"), [
    ["cell", "name wide", cellLink], ["time in A", "number", side("A")], ["time in B", "number", side("B")], ["B against A [95%]", "", changeOf],
    ["measured", "", (row) => row.basis && tag(row.basis)], ["latency", "", (row) => verdict(row.latency)], ["bits", "", (row) => verdict(row.bits)],
  ], 100);
  filter.listeners.push((matches) => {
    const found = rows.filter((row) => matches(`${nameOf(row)} ${row.latency ?? ""} ${row.bits}`, []));
    show(found);
    return found.length;
  });

  async function read({ table }) {
    const columns = await load(table);
    await load(columns.listing);
    return new Map(resultsOf(columns).map((result) => [result.id, result]));
  }

  function summary(a, b) {
    const about = (letter, { run, title }) => el("p", {}, el("b", {}, `${letter} `), run ? [runLink(run), ` on ${run.machine} `, sourceOf(run)] : `${title}: each cell's last result`);
    // A row with no variant is a study that did not load, and no cell.
    const cells = rows.filter((row) => row.variant), whole = rows.length - cells.length;
    const counts = BASES.map((basis) => [cells.filter((row) => row.basis === basis).length, basis]);
    counts.push([cells.filter((row) => !row.basis).length, "without a time on both sides"]);
    const said = counts.filter(([many]) => many).map(([many, what]) => `${many.toLocaleString("en")} ${what}`).join(", ");
    const parts = [whole && `${whole === 1 ? "1 study has" : `${whole.toLocaleString("en")} studies have`} no cells on a side.`, cells.length && `${count(cells.length, "cell")}: ${said}.`];
    return [about("A", a), about("B", b), el("p", { class: "meta" }, parts.filter(Boolean).join(" ") || "Neither has a result.")];
  }

  async function compare() {
    const turn = ++asked, keys = ["a", "b"].map(address.get), [a, b] = keys.map((key) => sides.get(key));
    selects.forEach((select, i) => (select.value = keys[i]));
    let said, found = [];
    try {
      if (!a || !b) throw new Error(keys.every(Boolean) ? `This site has no ${keys.filter((key) => !sides.has(key)).join(" and no ")}.` : "A comparison needs two runs.");
      const [ours, theirs] = await Promise.all([a, b].map(read)), oneMachine = a.machine === b.machine;
      found = [...new Map([...ours, ...theirs]).values()].map(({ id, study, at, variant, paged, advisory }) => {
        const pair = [ours.get(id), theirs.get(id)];
        return { id, study, at, variant, paged, advisory, a: pair[0], b: pair[1], bits: bitsBetween(...pair, oneMachine), ...changeBetween(...pair, oneMachine) };
      });
    } catch (error) {
      said = [el("p", { class: "banner" }, error.message)];
    }
    if (turn !== asked) return;
    const size = ({ change }) => (change == null ? -1 : Math.abs(Math.log1p(change)));
    const loud = (row) => [row.bits, row.latency, ...[row.a, row.b].filter(Boolean).map(troubleOf)].some((word) => toneOf(word) === "bad");
    rows = found.sort((one, other) => loud(other) - loud(one) || size(other) - size(one));
    $("#summary").replaceChildren(...(said ?? summary(a, b)));
    filter.apply();
  }

  for (const select of selects) {
    const group = (label, listed) => el("optgroup", { label }, listed.map(({ key, title }) => el("option", { value: key }, title)));
    select.append(group("Machines", machines), group("Runs", made));
    select.onchange = () => [address.set({ [select.name]: select.value }), compare()];
  }
  $("#swap").onclick = () => [address.set({ a: address.get("b"), b: address.get("a") }), compare()];
  offerDownloads("comparison", "cells", () => rows.map(({ study, at, variant, a, b, basis, change, low, high, latency, bits }) => ({
    study, case: at, variant: variant || null, a: address.get("a"), b: address.get("b"), seconds_a: a?.seconds ?? null, seconds_b: b?.seconds ?? null,
    measured: basis ?? null, change: change ?? null, low: low ?? null, high: high ?? null, latency: latency ?? null, bits: bits || null,
  })));

  // With nothing asked for: the last run, against the one before it on its machine.
  const b = address.get("b") || (made.find(({ run }) => !run.side) ?? made[0])?.key, later = made.findIndex(({ key }) => key === b);
  const earlier = made.slice(later + 1).find(({ run }) => !run.side && run.machine === sides.get(b)?.machine);
  address.set({ a: address.get("a") || (earlier ?? made.find(({ key }) => key !== b))?.key, b });
  compare();
})();

// All runs. Two that are ticked can be compared.
(() => {
  const runs = DATA["data/runs.js"];
  let chosen = [];

  function choose(run, wanted) {
    chosen = [...chosen.filter((one) => one !== run), ...(wanted ? [run] : [])].slice(-2);
    for (const box of $$("#runs input")) box.checked = chosen.some(({ id }) => id === box.value);
    const [a, b] = runs.filter((one) => chosen.includes(one));
    $("#chosen").replaceChildren(b ? el("a", { href: `compare.html?${new URLSearchParams({ a: a.id, b: b.id })}` }, "Compare the two ticked runs") : "Tick two runs to compare them.");
  }

  const tickBox = (run) => el("input", {
    type: "checkbox", value: run.id, checked: chosen.includes(run), "aria-label": `Compare run ${run.id}`, onchange: ({ target }) => choose(run, target.checked),
  });
  const show = pagedTable($("#runs"), [["", "", tickBox], ...runColumns(new Set(runs.map((run) => run.machine)).size > 1)], 100);
  filter.listeners.push((matches) => {
    const found = runsMatching(matches);
    show(found);
    return found.length;
  });
  choose(null, false);
})();

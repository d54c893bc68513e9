// The overview: search over every cell, step, series, run and commit, and the grid of nights.
(() => {
  const several = new Set(CELLS.map((cell) => cell[2])).size > 1, order = [...WORDS.keys()];
  const cells = CELLS.map(([id, label, machine, word, change]) => ({ id, label, machine, word, change }));
  cells.sort((a, b) => order.indexOf(a.word) - order.indexOf(b.word));
  const show = pagedTable($("#hits"), [
    ["cell", "name wide", (cell) => [el("a", { href: `cells/${cell.id}.html` }, cell.label), several && [" ", tag(cell.machine)]]],
    ["verdict", "", (cell) => verdict(cell.word)],
    ["change", "number", (cell) => cell.change],
  ], 25);
  filter.listeners.push((matches) => {
    const narrowed = address.get("q").trim() || address.get("show");
    const found = narrowed ? cells.filter((cell) => matches(cell.label, [cell.word], cell.machine)) : [];
    show(found);
    $("#hits").hidden = !found.length;
    $("#hits small").textContent = `${found.length.toLocaleString("en")} of ${cells.length.toLocaleString("en")}`;
    if ($("#imported")) $("#imported").search = new URLSearchParams(address.get("q") && { q: address.get("q") });
    return found.length;
  });

  // The page holds only the latest steps and runs. All the rest is loaded at the first search.
  const section = (title, columns) => {
    const heading = el("h2", {}, title, " ", el("small")), box = el("section", { hidden: "", "data-found": title }, heading), list = pagedTable(box, columns, 12);
    $("#found").append(box);
    return (found) => {
      list(found);
      box.hidden = !found.length;
      $("small", heading).textContent = `${found.length.toLocaleString("en")} found`;
      return found.length;
    };
  };
  const named = (one) => [el("a", { href: one.page }, one.name), one.machine && [" ", tag(one.machine)]];
  const showSteps = section("Steps", [
    ["series", "name wide", named], ["step", "number", (step) => step.size], ["", "", (step) => verdict(step.word)], ["level", "", (step) => step.level],
    ["from", "", (step) => moment(step.time)], ["commit", "", (step) => commitLink(step.commit)],
  ]);
  const showSeries = section("Imported series", [["series", "name wide", named], ["last value", "number", (one) => one.last], ["", "meta", (one) => count(one.points, "point")]]);
  const showRuns = section("Runs", runColumns(several));
  const holder = ([, , , run, place, time]) => {
    const series = DATA["data/search.js"].series[place];
    return series ? el("a", { href: `${series.page}?point=${time}` }, `${series.name}, ${moment(time)}`) : runLink(DATA["data/runs.js"][run]);
  };
  const showCommits = section("Commits", [
    ["commit", "name wide", ([commit, subject]) => [commitLink(commit), " ", subject]], ["author", "name", ([, , author]) => author], ["first in", "name", holder],
  ]);
  let loading, loaded;
  filter.listeners.push((matches) => {
    if (!filter.active()) return [showSteps, showSeries, showRuns, showCommits].reduce((sum, list) => sum + list([]), 0);
    loading ??= Promise.all(["data/search.js", "data/runs.js"].map(load)).then(
      () => [(loaded = true), filter.apply()],
      (error) => $("#found").append(el("p", { class: "banner" }, error.message)),
    );
    if (!loaded) return 1; // it is too early to say that nothing matches
    for (const recent of $$("[data-recent]")) recent.hidden = true;
    const { steps, series, commits } = DATA["data/search.js"];
    const machineOf = ([, , , run, place]) => (series[place] ?? DATA["data/runs.js"][run]).machine;
    return showSteps(steps.filter((step) => matches(`step ${step.name} ${step.commit ?? ""} ${moment(step.time)} ${step.word}`, ["step", step.word], step.machine)))
      + showSeries(series.filter((one) => matches(`${one.name} ${one.machine ?? ""}`, [], one.machine)))
      + showRuns(runsMatching(matches))
      + showCommits(address.get("q").trim() ? commits.filter((commit) => matches(commit.slice(0, 3).join(" "), [], machineOf(commit))) : []);
  });

  // The Tab key stops at the last square of each row, and the arrow keys move along it.
  for (const grid of $$(".nights")) {
    grid.parentNode.scrollLeft = grid.scrollWidth;
    for (const row of $$("[data-word]", grid)) {
      $$("td a", row).forEach((square, i, all) => {
        square.search = new URLSearchParams({ study: row.dataset.text });
        square.tabIndex = i === all.length - 1 ? 0 : -1;
        square.ariaLabel = `${row.dataset.text}, ${square.title}`;
      });
    }
    grid.onkeydown = (event) => {
      const squares = $$("a", event.target.closest("tr")), step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!step) return;
      event.preventDefault();
      squares[squares.indexOf(event.target) + step]?.focus();
    };
  }
})();

// How a table of runs looks, and what finds a run.
const runColumns = (several) => [
  ["started", "", runLink],
  ...(several ? [["machine", "", (run) => run.machine]] : []),
  ["worst", "", (run) => verdict(run.word)],
  ["source", "name wide", sourceOf],
  ["cells", "name meta", (run) => run.tally],
  ["origin", "meta", (run) => [run.origin, run.side && [" ", tag("side run")], !run.paged && [" ", tag("pruned")]]],
];
const runsMatching = (matches) => DATA["data/runs.js"]
  .filter((run) => matches(`${run.id} ${moment(run.time)} ${run.commit ?? ""} ${run.subject} ${run.origin}`, [run.word], run.machine))
  .reverse();

"""Bulk reads for the site. A year of results is too many for records, so they come out as columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from msgspec.json import decode

from watchd.records.alerts import Notice
from watchd.records.builds import grouped
from watchd.records.results import StudyReport
from watchd.records.site import Ledger, RunDetails
from watchd.store.database import AMONG, NUMBERED, Store
from watchd.store.goldens import golden_history
from watchd.store.runs import cell_from, find_runs, results_of

MOST_PAIRS = 48  # of a round's trials; a longer round is thinned evenly
_NUMBERS = ("seconds", "golden_seconds", "change", "low", "high", "speedup")
_CELLS = (
    "SELECT id, row_number() OVER (ORDER BY study, id) - 1 AS place, (dense_rank() OVER (ORDER BY study))::INT AS study"
    " FROM cells"
)


def load_ledger(store: Store, words: Sequence[str]) -> Ledger:
    """Verdicts come as places in `words`, whose last stands for none. `word` is the first that a result has."""
    runs = find_runs(store)[::-1]
    machines = store.column("SELECT DISTINCT machine FROM goldens ORDER BY machine")
    goldens = [golden for machine in machines for golden in golden_history(store, machine)]

    def code(column: str) -> str:
        listed = ", ".join(f"'{word}'" for word in words)
        return f"coalesce(enum_code(try_cast({column} AS ENUM ({listed}))), {len(words) - 1})::UTINYINT"

    numbers = ", ".join(f"coalesce({name}, 'nan') AS {name}" for name in _NUMBERS)
    status = f"if(vanished, {words.index('vanished')}::UTINYINT, {code('status')})"
    query = (
        "SELECT * EXCLUDE (figures), least(status, latency, outputs, figures) AS word FROM ("
        " SELECT r.place::INT AS run, c.place::INT AS cell, study, coalesce(g.place, -1)::INT AS golden, position,"
        f" {numbers}, interpreted, advisory, artefacts > 0 AS artefacts, {status} AS status,"
        f" {code('speed')} AS speed, coalesce(bit_equal, false) AS bit_equal, bit_equal IS NOT NULL AS compared,"
        f" {code('latency')} AS latency, {code('outputs')} AS outputs, {code('figures')} AS figures"
        f" FROM results JOIN ({NUMBERED}) r ON r.id = run JOIN ({_CELLS}) c ON c.id = cell"
        f" LEFT JOIN ({NUMBERED}) g ON g.id = golden)"
    )
    columns = store.execute(query, [run.id for run in runs], [golden.id for golden in goldens]).fetchnumpy()
    cells = [cell_from(*row) for row in store.rows("SELECT study, params, variant FROM cells ORDER BY study, id")]
    return Ledger(runs, cells, goldens, dict(columns))


def load_run_details(
    store: Store, wanted: Mapping[str, Collection[str]], plotted: Mapping[str, Collection[str]]
) -> dict[str, RunDetails]:
    """For some runs close in time. Both mappings give cells' ids by run."""
    found = {run: RunDetails([], [], {}, {}) for run in wanted}
    span = min(wanted), max(wanted)
    for run, result in results_of(store, wanted):
        found[run].results.append(result)
    within = f"run BETWEEN ? AND ? AND run IN ({AMONG})"
    query = f"SELECT run, study, record FROM study_runs WHERE {within} ORDER BY study"
    for run, study, text in store.rows(query, *span, [*wanted]):
        own = tuple(result for result in found[run].results if result.cell.study == study)
        found[run].studies.append(replace(decode(text, type=StudyReport), results=own))
    query = f"SELECT run, reason, list(cell) FROM results WHERE {within} AND reason <> '' GROUP BY ALL"
    for run, reason, cells in store.rows(query, *span, [*wanted]):
        found[run].reasons.update(dict.fromkeys(cells, reason))
    for run, cell, text in _trials(store, span, [run + cell for run, cells in plotted.items() for cell in cells]):
        found[run].trials[cell] = text
    return found


def _trials(store: Store, span: tuple[str, str], keys: Sequence[str]) -> list[tuple[str, str, str]]:
    """Each round's trials are whole multiples of its `unit`, which keeps four digits in few bytes."""

    def side(name: str) -> str:
        return f"list_transform({name}[1:len({name}):stride], lambda t: round(t / unit)::BIGINT)"

    rows = store.rows(
        "SELECT run, cell, to_json({"
        f" unit: unit, candidate: {side('candidate')}, golden: {side('golden')}, trials: len(candidate),"
        " confirming: len(confirms) > 0, discarded: discarded"
        "}) FROM ("
        " SELECT *, 10 ** floor(log10(greatest(list_min(candidate), 1e-9)) - 3) AS unit,"
        f" greatest(1, ceil(len(candidate) / {MOST_PAIRS}))::INT AS stride"
        f" FROM rounds WHERE run BETWEEN ? AND ? AND run || cell IN ({AMONG})"
        ") ORDER BY run, cell, round",
        *span,
        keys,
    )
    # Joined here: an ordered aggregate of lists takes DuckDB twice as long as all the rest.
    by_cell = grouped(rows, lambda row: row[:2])
    return [(run, cell, f"[{','.join(row[2] for row in own)}]") for (run, cell), own in by_cell.items()]


def latest_studies(store: Store) -> dict[tuple[str, str], StudyReport]:
    """By machine and study: the notes and summaries of the last run that was no side run."""
    rows = store.rows(
        "SELECT machine, study, arg_max(record, sequence) FROM study_runs JOIN runs ON runs.id = run "
        "WHERE NOT side GROUP BY ALL"
    )
    return {(machine, study): decode(text, type=StudyReport) for machine, study, text in rows}


def first_runs(store: Store) -> dict[str, str]:
    """The run that first showed each open finding: the last to start on its machine before it opened."""
    rows = store.rows(
        "SELECT f.id, arg_max(runs.id, started) FROM findings f "
        "JOIN runs ON runs.machine = f.machine AND started <= opened AND NOT side WHERE closed IS NULL GROUP BY f.id"
    )
    return dict(rows)


def notices_with_pages(store: Store) -> list[Notice]:
    return store.records(Notice, "SELECT record FROM notices WHERE run IN (SELECT id FROM runs WHERE NOT pruned)")


def recent_notices(store: Store, runs: int) -> list[Notice]:
    """Of the last runs that had any, newest first."""
    query = (
        "SELECT record FROM notices JOIN ("
        " SELECT id AS run, sequence FROM runs WHERE id IN (SELECT run FROM notices) ORDER BY sequence DESC LIMIT ?"
        ") USING (run) ORDER BY sequence DESC, id"
    )
    return store.records(Notice, query, runs)

"""The steps that were last found in each series, and the columns in which a cell's are looked for."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from watchd.judge.steps.cell_steps import NO_GOLDEN, Track
from watchd.records.builds import Cell, digest_of
from watchd.records.history import SeriesSteps, Step
from watchd.records.results import Run
from watchd.store.database import AMONG, NUMBERED, Store
from watchd.store.runs import cell_from, find_runs
from watchd.store.spool import Entry

# Numbers only: as Python objects, a year of 2,000 cells would take longer to fetch than to judge.
# A verdict may rest on the mean, and then its change is not that of the times.
_POINTS = f"""
    WITH wanted AS ({NUMBERED}), main AS ({NUMBERED}), origins AS (
        SELECT goldens.id, coalesce(main.place, {NO_GOLDEN} - sequence) AS number
        FROM goldens LEFT JOIN main ON main.id = goldens.run
    )
    SELECT wanted.place AS cell, main.place AS run, seconds,
        1 + coalesce(CASE WHEN abs(ln((1 + change) * golden_seconds / seconds)) > 0.005 AND latency <> 'same'
            THEN CASE WHEN record ->> '$.latency.statistic' = 'mean' THEN seconds / golden_seconds - 1 END
        END, change, 0) AS ratio,
        coalesce(golden_seconds, seconds) AS golden_seconds, coalesce(origins.number, {NO_GOLDEN}) AS golden,
        coalesce(latency = 'slower', false) AS slower
    FROM results JOIN wanted ON wanted.id = results.cell JOIN main ON main.id = results.run
        LEFT JOIN origins ON origins.id = results.golden
    WHERE seconds > 0 AND coalesce(golden_seconds, 1) > 0 AND coalesce(change, 0) > -1
"""


def known_steps(store: Store) -> dict[tuple[str | None, str], tuple[Step, ...]]:
    """By machine and series id."""
    return {key: found.steps for key, found in stored_steps(store).items() if found.steps}


def steps_on(store: Store, machine: str) -> dict[str, SeriesSteps]:
    """By series id. Chosen in SQL, since each machine's run asks, and a fleet has many."""
    stored = store.records(SeriesSteps, "SELECT record FROM steps WHERE (record ->> 'machine') = ?", machine)
    return {found.series: found for found in stored}


def stored_steps(store: Store) -> dict[tuple[str | None, str], SeriesSteps]:
    return {(found.machine, found.series): found for found in store.records(SeriesSteps, "SELECT record FROM steps")}


def add_steps(entry: Entry, found: Iterable[SeriesSteps]) -> None:
    for one in found:
        entry.add("steps", id=digest_of(one.machine, one.series)[:16], record=one)


def measuring_machines(store: Store) -> list[str]:
    return store.column("SELECT DISTINCT machine FROM runs WHERE NOT side ORDER BY machine")


def main_runs(store: Store, machine: str) -> list[Run]:
    """Oldest first."""
    return find_runs(store, "machine = ? AND NOT side AND build IS NOT NULL", machine)[::-1]


def timed_cells(store: Store, runs: Sequence[str]) -> list[tuple[Cell, float, bool]]:
    """The cells that these runs timed, each with its latest threshold and whether it was advisory then."""
    rows = store.rows(
        "SELECT study, params, variant, (record ->> '$.latency.threshold')::DOUBLE, (record ->> '$.advisory')::BOOLEAN "
        "FROM results JOIN cells ON cells.id = cell SEMI JOIN ("
        " SELECT cell, arg_max(run, sequence) AS run FROM results JOIN runs ON runs.id = run"
        f" WHERE run IN ({AMONG}) AND seconds > 0 GROUP BY cell"
        f") last USING (cell, run) WHERE run IN ({AMONG}) ORDER BY study, position, cell",
        runs,
        runs,
    )
    return [(cell_from(*cell), least, advisory) for *cell, least, advisory in rows]


def tracks(store: Store, runs: Sequence[Run], cells: Sequence[Cell]) -> list[Track]:
    """One for each cell. Their runs are positions in `runs`."""
    points = store.execute(_POINTS, [cell.id for cell in cells], [run.id for run in runs]).fetchnumpy()
    found = {name: np.asarray(column) for name, column in points.items()}
    order = np.argsort(found["cell"] * len(runs) + found["run"])
    starts = np.searchsorted(found.pop("cell")[order], np.arange(len(cells) + 1))
    columns = {name: column[order] for name, column in found.items()}
    return [Track(**{name: column[start:end] for name, column in columns.items()}) for start, end in pairwise(starts)]

"""Series: the imported ones, and the times of cells."""

from collections.abc import Collection, Iterable, Mapping

from watchd.records.builds import fields_of
from watchd.records.history import Series
from watchd.store.database import AMONG, Store
from watchd.store.runs import cell_from, utc
from watchd.store.spool import Entry


def imported_series(store: Store) -> list[Series]:
    """By name and machine. Points of one time keep the order in which they were imported."""
    rows = store.rows(
        "SELECT s.id, name, machine, unit, better, list(time ORDER BY time, position), "
        "list(value ORDER BY time, position), list(commit_hash ORDER BY time, position) "
        "FROM series s JOIN points p ON p.series = s.id GROUP BY ALL ORDER BY name, machine"
    )
    return [
        Series(key, name, machine, unit, better, tuple(map(utc, times)), tuple(values), tuple(commits))
        for key, name, machine, unit, better, times, values, commits in rows
    ]


def measured_series(store: Store, cells: Collection[str] | None = None) -> list[Series]:
    """The candidate's seconds for each machine and cell, over the runs that were no side run. By name and machine."""
    chosen = "true" if cells is None else f"cell IN ({AMONG})"
    rows = store.rows(
        "SELECT cell, study, params, variant, machine, times, seconds, commits FROM ("
        " SELECT cell, machine, list(started ORDER BY started, run) AS times,"
        " list(seconds ORDER BY started, run) AS seconds, list(commit_hash ORDER BY started, run) AS commits"
        " FROM results JOIN runs ON runs.id = run LEFT JOIN builds ON builds.key = runs.build"
        f" WHERE NOT side AND seconds IS NOT NULL AND {chosen} GROUP BY cell, machine"
        ") JOIN cells ON cells.id = cell",
        *([] if cells is None else [list(cells)]),
    )
    found = [
        Series(key, cell_from(*cell).label, machine, "s", "lower", tuple(map(utc, times)), (*seconds,), (*commits,))
        for key, *cell, machine, times, seconds, commits in rows
    ]
    return sorted(found, key=lambda series: (series.name, series.machine or ""))


def add_points(store: Store, additions: Iterable[Series]) -> None:
    """Each series holds only its new points, which keep their order."""
    entry = Entry()
    (position,) = store.column("SELECT coalesce(max(position), 0) FROM points")
    for series in additions:
        entry.add("series", **fields_of(series, "id", "name", "machine", "unit", "better"))
        for time, value, commit in zip(series.times, series.values, series.commits, strict=True):
            position += 1
            point = {"time": time, "commit_hash": commit, "value": value}
            entry.add("points", id=f"p{position}", series=series.id, **point, position=position)
    store.commit(entry)


def remove_points(store: Store, indices: Mapping[str, Collection[int]]) -> None:
    """By series id, and index in `imported_series`. A series goes with its last point."""
    store.require_own("undo an import")
    store.connection.begin()
    store.execute(
        "DELETE FROM points WHERE id IN (SELECT id FROM ("
        " SELECT id, series || ' ' || (row_number() OVER (PARTITION BY series ORDER BY time, position) - 1) AS place"
        f" FROM points) WHERE place IN ({AMONG}))",
        [f"{series} {index}" for series, listed in indices.items() for index in listed],
    )
    store.execute("DELETE FROM series WHERE id NOT IN (SELECT series FROM points)")
    store.connection.commit()

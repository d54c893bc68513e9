"""Goldens. Rows are only ever added or marked as undone, so every move can be read back and reversed."""

from collections.abc import Sequence

from msgspec.json import decode

from watchd.records.builds import Capture, Golden
from watchd.store.database import AMONG, Store
from watchd.store.runs import add_build, add_cell, add_machine, cell_from, rows_as_fields
from watchd.store.spool import Entry


def add_goldens(store: Store, entry: Entry, goldens: Sequence[Golden]) -> None:
    """A golden that is stored already keeps its place in the order."""
    if not goldens:
        return
    places = dict(store.rows(f"SELECT id, sequence FROM goldens WHERE id IN ({AMONG})", [g.id for g in goldens]))
    (last,) = store.column("SELECT coalesce(max(sequence), 0) FROM goldens")
    builds = {id(golden.build): golden.build for golden in goldens}
    keys = {identity: add_build(entry, build) for identity, build in builds.items()}
    for number, golden in enumerate(goldens, last + 1):
        row = vars(golden) | {"cell": add_cell(entry, golden.cell), "build": keys[id(golden.build)]}
        row |= {"machine": golden.machine.name, "machine_record": add_machine(entry, golden.machine)}
        entry.add("goldens", sequence=places.get(golden.id, number), **row)


def current_goldens(store: Store, machine: str | None = None) -> list[Golden]:
    """With no machine, those of each that the store covers."""
    return _load(store, "current_goldens", machine)


def golden_history(store: Store, machine: str | None = None) -> list[Golden]:
    """Every move, oldest first, with retirements and what was undone."""
    return _load(store, "goldens", machine)


def departed_machines(store: Store) -> list[str]:
    """Those that have goldens, but that the project no longer names."""
    return sorted(set(store.column("SELECT DISTINCT machine FROM current_goldens")) - set(store.project.machine_names))


def _load(store: Store, table: str, machine: str | None) -> list[Golden]:
    query = (
        "SELECT g.* EXCLUDE (sequence) REPLACE ([study, params::VARCHAR, variant] AS cell) "
        f"FROM {table} g JOIN cells ON cells.id = g.cell WHERE machine IN ({AMONG}) ORDER BY sequence"
    )
    rows = rows_as_fields(store, query, store.machines(machine))
    for row in rows:
        row.update(cell=cell_from(*row["cell"]), capture=decode(row["capture"], type=Capture))
    return [Golden(**row) for row in rows]

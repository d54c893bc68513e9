"""Goldens. Rows are only ever added or marked as undone, so every move can be read back and reversed."""

import json
from collections.abc import Sequence

from watchd.records.builds import Capture, Cell, Golden
from watchd.store.database import Store, among
from watchd.store.runs import add_build, add_cell, add_machine, catalogue, parse, utc
from watchd.store.spool import Entry, to_json


def add_goldens(store: Store, entry: Entry, goldens: Sequence[Golden]) -> None:
    """A golden that is stored already keeps its place in the order."""
    if not goldens:
        return
    places = dict(
        store.rows(f"SELECT id, sequence FROM goldens WHERE id IN ({among('?')})", to_json([g.id for g in goldens]))
    )
    (last,) = store.column("SELECT coalesce(max(sequence), 0) FROM goldens")
    builds = {id(golden.build): golden.build for golden in goldens}
    keys = {identity: add_build(entry, build) for identity, build in builds.items()}
    for number, golden in enumerate(goldens, last + 1):
        entry.add(
            "goldens",
            id=golden.id,
            sequence=places.get(golden.id, number),
            machine=golden.machine.name,
            cell=add_cell(entry, golden.cell),
            build=keys[id(golden.build)],
            machine_record=add_machine(entry, golden.machine),
            capture=golden.capture,
            time=golden.time,
            run=golden.run,
            who=golden.who,
            reason=golden.reason,
            action=golden.action,
            batch=golden.batch,
            undone=golden.undone,
        )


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
    rows = store.rows(
        "SELECT g.id, study, params, variant, build, machine_record, capture, "
        "time, run, who, reason, action, batch, undone "
        f"FROM {table} g JOIN cells ON cells.id = cell WHERE machine IN ({among('?')}) ORDER BY sequence",
        store.machines(machine),
    )
    known = catalogue(store, (row[4] for row in rows))
    return [
        Golden(
            name,
            Cell(study, json.loads(case), variant),
            known.builds[build],
            known.machines[record],
            parse(capture, Capture),
            utc(time),
            *rest,
        )
        for name, study, case, variant, build, record, capture, time, *rest in rows
    ]

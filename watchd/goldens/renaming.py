"""Goldens belong to a machine's name, so a machine that gets another name has to take them along."""

import shlex
from dataclasses import replace

from watchd.config.project import Project
from watchd.errors import BadInput, Failure, unknown
from watchd.host.control import Control, machine_turn
from watchd.site.publishing import republish
from watchd.store import alerts, runs
from watchd.store.database import Store, open_store
from watchd.store.goldens import add_goldens, departed_machines, golden_history
from watchd.store.spool import Entry
from watchd.store.steps import add_steps, steps_on


def renamed(store: Store, machine: str) -> Failure | None:
    """Under a new name every cell would get a first golden, regressions and all."""
    if (departed := departed_machines(store)) and not golden_history(store, machine):
        old, new = shlex.quote(departed[0]), shlex.quote(machine)
        return Failure(
            f"machine {machine} has no goldens, and those of {', '.join(departed)} belong to no machine now. "
            f"If it was renamed: `watchd baseline rename {old} {new}`. "
            f"If {departed[0]} is gone for good: `watchd baseline retire --machine {old}`"
        )
    return None


def rename(project: Project, control: Control, old: str, new: str) -> int:
    """Moves the goldens, runs, findings and steps in one transaction. Returns the number of cells."""
    project.machines([new])
    with (
        control.catching_signals(),
        machine_turn(project, control, "`watchd baseline rename`"),
        open_store(project) as store,
    ):
        if old not in (departed := departed_machines(store)):
            still_here = f"{old} is still one of the project's machines; give it its new name in watchd.toml first"
            raise BadInput(still_here if old in project.machine_names else unknown("former machine", old, departed))
        if golden_history(store, new):
            raise BadInput(f"{new} has goldens of its own, which those of {old} would replace")
        entry, goldens = Entry(), golden_history(store, old)
        add_goldens(store, entry, [replace(one, machine=replace(one.machine, name=new)) for one in goldens])
        for run in runs.find_runs(store, "machine = ?", old):
            runs.add_run(entry, replace(run, machine=replace(run.machine, name=new)))
        alerts.add_findings(entry, (replace(one, machine=new) for one in alerts.findings(store, old, closed_too=True)))
        steps = steps_on(store, old).values()
        add_steps(entry, [*(replace(one, machine=new) for one in steps), *(replace(one, steps=()) for one in steps)])
        store.commit(entry)
        republish(store, afresh=True)
    return len({golden.cell.id for golden in goldens})

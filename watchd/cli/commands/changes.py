"""watchd changes: steps in history."""

import sys
from dataclasses import replace
from typing import Annotated

from watchd.cli.options import AnyMachine, Json, ProjectOption, Threshold, argument, moment_from, option
from watchd.cli.printing import answer
from watchd.config.project import open_project

MOST_ROWS = 40


def changes(
    patterns: Annotated[
        list[str] | None,
        argument("[PATTERN]...", "STUDY, STUDY/VARIANT or a series' name; * matches anything. By default, all."),
    ] = None,
    machine: AnyMachine = None,
    since: Annotated[str | None, option("--since WHEN", "Only steps since then: 12h, 3d, 2w, or a date.")] = None,
    worse: Annotated[bool, option("--worse", "Only steps for the worse.")] = False,
    threshold: Threshold = None,
    everything: Annotated[bool, option("--all", f"Print more than the newest {MOST_ROWS}.")] = False,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Find steps in the history of measured cells and imported series."""
    from watchd.alerts.step_search import examine
    from watchd.report.changes import changes_json, changes_report
    from watchd.store.database import open_store

    opened, start = open_project(project), None if since is None else moment_from(since, ahead=False)
    with open_store(opened) as store:
        found = examine(store, patterns or (), machine, threshold)
    shown = [
        replace(one, steps=tuple(s for s in one.steps if (s.worse or not worse) and s.time >= (start or s.time)))
        for one in found
    ]
    lines = [] if as_json else changes_report(shown, sys.maxsize if everything else MOST_ROWS)
    answer(as_json, changes_json(shown), lines)

"""watchd calibrate and doctor."""

import typer

from watchd.cli.options import (
    AnyMachine,
    Budget,
    Cases,
    Json,
    OneMachine,
    Profile,
    ProfileOption,
    ProjectOption,
    Studies,
    Variants,
    selection,
)
from watchd.cli.printing import answer, progress
from watchd.config.project import find_root, open_project
from watchd.judge.findings.symptoms import exit_status
from watchd.records.requests import Options
from watchd.report import documents, terminal


def calibrate(
    studies: Studies = None,
    profile: ProfileOption = Profile.quick,
    budget: Budget = None,
    cases: Cases = None,
    variants: Variants = None,
    machine: OneMachine = None,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Pair the build with itself: each cell's noise, and the smallest change that the budget can catch."""
    from watchd.run import comparing

    options = Options(selection(studies, cases, variants), profile.value, budget)
    with progress() as control:
        report = comparing.calibrate(open_project(project), machine, control, options)
    answer(as_json, documents.request_json([report]), terminal.calibration(report))
    raise typer.Exit(exit_status(report, ()))


def doctor(machine: AnyMachine = None, project: ProjectOption = None, as_json: Json = False) -> None:
    """Name what makes each machine noisy, and what is missing."""
    from watchd.admin.doctor import check_up

    # The machine can be examined before there is a project.
    opened = open_project(project) if project or machine or find_root(None) else None
    with progress() as control, control.catching_signals():
        found = check_up(opened, control, machine)
    found.sort(key=lambda one: (one.machine or "", ("noisy", "missing", "ok").index(one.state)))
    named = [(one, one.subject + (f" on {one.machine}" if one.machine else "")) for one in found]
    noisy, missing = ([name for one, name in named if one.state == state] for state in ("noisy", "missing"))
    verdict = f"Noise: {', '.join(noisy) or 'none seen'}. Missing: {', '.join(missing) or 'nothing'}."
    rows = (
        (terminal.word(one.state), name, ": ".join(filter(None, (one.observed, one.advice)))) for one, name in named
    )
    answer(as_json, {"checks": found}, [terminal.line(verdict, "bold"), *terminal.table(("", "", ""), rows)])

"""Work on builds that stores nothing: `list`, `compare` and `calibrate`."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from watchd.builds.sources import freeze, freeze_edits, lender_of_studies, with_studies
from watchd.builds.studies import studies_of
from watchd.config.project import Project
from watchd.errors import BadInput, Failure, Stopped
from watchd.files import try_lock
from watchd.host.context import RunContext, borrowed_context, open_context
from watchd.host.control import Control, new_id, now
from watchd.judge.selection import NO_CELL
from watchd.measure import choosing
from watchd.records.builds import Machine, Source
from watchd.records.evidence import Description, Trouble
from watchd.records.requests import Options, Workload
from watchd.records.results import Run, RunReport, StudyReport
from watchd.remote.dispatch import answers_to
from watchd.remote.protocol import Describe, Described, Measure, Measured, Opened
from watchd.report.headline import tally
from watchd.upkeep.caches import tidy_caches


def list_studies(
    project: Project, machine: str | None, control: Control, studies: tuple[str, ...]
) -> dict[str, Description | Trouble]:
    """It times nothing, so it waits for no one. While the project's caches are in use, it makes its own."""
    with ExitStack() as stack:
        stack.enter_context(control.catching_signals())
        if lock := try_lock(project.state / "measure.lock", f"`watchd list` of {project.root} (pid {os.getpid()})"):
            stack.enter_context(lock)
        else:
            scratch = stack.enter_context(TemporaryDirectory(prefix="watchd-"))
            project = replace(project, cache_at=Path(scratch).resolve())
        locks = [lock] if lock else []
        context = stack.enter_context(open_context(project, project.machine(machine), control, new_id(), locks))
        source, _ = freeze(context)
        chosen = _studies(context, source, studies)
        (found,) = answers_to(context, Describe(source, chosen))
        assert isinstance(found, Described)
        if lock:
            tidy_caches(project)
        return {study: (found.studies | found.troubles)[study] for study in chosen}


def _studies(context: RunContext, source: Source, asked: tuple[str, ...]) -> tuple[str, ...]:
    """Those asked for by name, and those of the rest that the machine takes."""
    project = context.project
    for line in choosing.never_run(project, source):
        context.say(line)
    found = choosing.studies_matching(project, source, asked)
    if not set(asked) & set(found):
        choosing.refuse_untaken([context.machine], found)
    return tuple(study for study in found if study in asked or context.machine.takes([study]))


def compare(
    project: Project, machine: str | None, control: Control, options: Options, first: str, second: str | None
) -> RunReport:
    with borrowed_context(project, project.machine(machine), control, "`watchd compare`") as context:
        rival, _ = freeze(context, first)
        candidate = freeze(context, second)[0] if second else freeze_edits(context)
        lender = lender_of_studies(context, options.studies_from)
        rival, candidate = (with_studies(project, source, lender) for source in (rival, candidate))
        only_strays = candidate.strays and not candidate.dirty and candidate.commit == rival.commit
        if candidate.digest == rival.digest or only_strays:
            but = ", and untracked files that no code names" if candidate.digest != rival.digest else ""
            context.say(f"both sides are one source: {candidate.label} has the same code as {first}{but}")
        return _pair(context, options, "compare", candidate, rival)


def calibrate(project: Project, machine: str | None, control: Control, options: Options) -> RunReport:
    """Pairs the watched build with itself, and spends the whole budget on it."""
    with borrowed_context(project, project.machine(machine), control, "`watchd calibrate`") as context:
        source, _ = freeze(context)
        return _pair(context, options, "calibrate", source, source)


def _pair(context: RunContext, options: Options, origin: str, candidate: Source, rival: Source) -> RunReport:
    project = context.project
    studies = _studies(context, candidate, options.selection.studies)
    choosing.refuse_idle(project, candidate, options.selection.studies)
    workload = choosing.narrowed(
        project, Workload(options, studies, candidate, rival=rival, exhaust=origin == "calibrate")
    )
    if entry := context.machine.entry:  # or the rival's studies for other machines would count as dropped
        others = {study for study in studies_of(project.blobs, rival) if not entry.takes([study])}
        workload = replace(workload, unnamed=workload.unnamed | others.difference(studies))
    report = measured(context, workload, origin)
    tidy_caches(project)
    return report


def measured(context: RunContext, workload: Workload, origin: str) -> RunReport:
    options = workload.options
    machine, remote = Machine(context.machine.name, {}, {}), not context.machine.measures_here
    run = Run(context.logs.name, now(), machine, options.profile, origin, "finished", remote=remote)
    reports: list[StudyReport] = []
    try:
        for answer in answers_to(context, Measure(workload)):
            if isinstance(answer, Opened):
                run = replace(run, machine=answer.machine, build=answer.build)
            elif isinstance(answer, Measured):
                reports.append(answer.report)
                context.say(f"{answer.report.study}: {tally(answer.report.results)}")
    except Stopped:
        run = replace(run, state="stopped", reason="it was interrupted")
    except Failure as error:
        run = replace(run, state="failed", reason=str(error))
    if not reports and run.state == "finished" and (options.selection.cases or options.selection.variants):
        raise BadInput(NO_CELL)
    return RunReport(replace(run, finished=now()), tuple(reports), rival=workload.rival)

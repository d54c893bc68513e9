"""Work on builds that stores nothing: `list`, `compare` and `calibrate`."""

from dataclasses import replace

from watchd.errors import BadInput, Failure, Stopped
from watchd.measure.bench import Bench
from watchd.measure.sources import freeze, freeze_edits, studies_of
from watchd.project import Project
from watchd.records.builds import Machine, Source
from watchd.records.evidence import Description, Trouble
from watchd.records.jobs import Job, Options
from watchd.records.results import Run, RunReport, StudyReport
from watchd.report.headline import tally
from watchd.service import benches, choosing
from watchd.service.control import Control, now
from watchd.service.machines.dispatch import answers_to
from watchd.service.machines.protocol import Describe, Described, Measure, Measured, Opened
from watchd.store.database import open_store


def list_studies(project: Project, control: Control, studies: tuple[str, ...]) -> dict[str, Description | Trouble]:
    with benches.borrowed_bench(project, control, "`watchd list`") as bench:
        source, _ = freeze(bench)
        chosen = _studies(bench, source, studies)
        (found,) = answers_to(bench, Describe(source, chosen))
        assert isinstance(found, Described)
        _tidy(project)
        return {study: (found.studies | found.troubles)[study] for study in chosen}


def _studies(bench: Bench, source: Source, asked: tuple[str, ...]) -> tuple[str, ...]:
    """Those asked for by name, and those of the rest that the machine takes."""
    project = bench.project
    for line in choosing.never_run(project, source):
        bench.say(line)
    found = choosing.studies_matching(project, source, asked)
    if not set(asked) & set(found):
        choosing.refuse_untaken([project], found)
    return tuple(study for study in found if study in asked or project.entry is None or project.entry.takes([study]))


def compare(project: Project, control: Control, options: Options, first: str, second: str | None) -> RunReport:
    with benches.borrowed_bench(project, control, "`watchd compare`") as bench:
        rival, _ = freeze(bench, first)
        candidate = freeze(bench, second)[0] if second else freeze_edits(bench)
        only_strays = candidate.strays and not candidate.dirty and candidate.commit == rival.commit
        if candidate.digest == rival.digest or only_strays:
            bench.say(f"both sides are one source: {candidate.label} has the same code as {first}")
        return _pair(bench, options, "compare", candidate, rival)


def calibrate(project: Project, control: Control, options: Options) -> RunReport:
    """Pairs the watched build with itself, and spends the whole budget on it."""
    with benches.borrowed_bench(project, control, "`watchd calibrate`") as bench:
        source, _ = freeze(bench)
        return _pair(bench, options, "calibrate", source, source)


def _pair(bench: Bench, options: Options, origin: str, candidate: Source, rival: Source) -> RunReport:
    project = bench.project
    studies = _studies(bench, candidate, options.selection.studies)
    choosing.refuse_idle(project, candidate, options.selection.studies)
    job = choosing.narrowed(project, Job(options, studies, candidate, rival=rival, exhaust=origin == "calibrate"))
    if entry := project.entry:  # or the rival's studies for other machines would count as dropped
        others = {study for study in studies_of(project.blobs, rival) if not entry.takes([study])}
        job = replace(job, unnamed=job.unnamed | others.difference(studies))
    machine, remote = Machine(project.machine_name, {}, {}), not project.measures_here
    run = Run(bench.logs.name, now(), machine, options.profile, origin, "finished", remote=remote)
    reports: list[StudyReport] = []
    try:
        for answer in answers_to(bench, Measure(job)):
            if isinstance(answer, Opened):
                run = replace(run, machine=answer.machine, build=answer.build)
            elif isinstance(answer, Measured):
                reports.append(answer.report)
                bench.say(f"{answer.report.study}: {tally(answer.report.results)}")
    except Stopped:
        run = replace(run, state="stopped", reason="it was interrupted")
    except Failure as error:
        run = replace(run, state="failed", reason=str(error))
    if not reports and run.state == "finished" and (options.selection.cases or options.selection.variants):
        raise BadInput("no cell of any study matches --case and --variant; `watchd list` shows the cells")
    _tidy(project)
    return RunReport(replace(run, finished=now()), tuple(reports))


def _tidy(project: Project) -> None:
    goldens = []
    if project.database.exists():
        with open_store(project) as store:
            goldens = benches.every_golden(store)
    benches.tidy_caches(project, goldens)

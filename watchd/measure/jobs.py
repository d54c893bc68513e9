"""A job goes in, and its studies' reports come out one by one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from watchd.errors import BadInput, Failure, Unbuilt
from watchd.judge.selection import vanished
from watchd.measure.bench import Bench
from watchd.measure.builds import Built, ensure_built, identify
from watchd.measure.checks import check_cells, located
from watchd.measure.crew import Crew
from watchd.measure.evidence import Builder, dropped
from watchd.measure.on_demand import on_demand_in
from watchd.measure.sources import fingerprint_data, studies_of
from watchd.measure.studies import measure_study
from watchd.measure.worker import Troubled
from watchd.records.builds import Cell, Machine, Source
from watchd.records.evidence import Check, Description, Trouble
from watchd.records.jobs import Job
from watchd.records.results import StudyReport


def builder(bench: Bench) -> Builder:
    """Builds a source in its environment, with today's data. One that fails is not tried again in this job."""
    failures: dict[str, Failure] = {}
    builds = {}

    def build(source: Source) -> Built:
        key = repr(source)
        if key in failures:
            raise failures[key]
        try:
            if key not in builds:
                data = {path: fingerprint_data(bench.project.root / path) for path in source.data}
                builds[key] = identify(bench.project, replace(source, data=data))
            return ensure_built(bench, builds[key])
        except (Failure, BadInput) as error:
            raise failures.setdefault(key, Unbuilt(str(error))) from None

    return build


def run_job(bench: Bench, job: Job, machine: Machine, done: Sequence[str] = ()) -> Iterator[StudyReport]:
    """Raises Failure if the candidate does not build. Studies in `done` were finished by an earlier attempt."""
    build = builder(bench)
    for study in job.studies:
        if study not in done:
            yield measure_study(bench, job, study, build(job.candidate), build, machine)
    present = studies_of(bench.project.blobs, job.candidate)
    for study in sorted({golden.cell.study for golden in job.goldens} - {*job.studies, *done}):
        if gone := vanished(job, study, frozenset(), untaken=study in present):
            yield StudyReport(study, tuple(gone))
    for study in studies_of(bench.project.blobs, job.rival) if job.rival else ():
        if study not in (*job.studies, *job.unnamed) and not job.options.selection.studies:
            with Crew(bench, study) as crew:
                yield StudyReport(study, tuple(dropped(crew, job, build, frozenset())))


def describe(bench: Bench, source: Source, studies: Sequence[str]) -> dict[str, Description | Trouble]:
    built = builder(bench)(source)
    on_demand = on_demand_in(bench.project.blobs, source)
    found: dict[str, Description | Trouble] = {}
    for study in studies:
        bench.show(f"{study}: loading")
        with Crew(bench, study) as crew:
            try:
                crew.dismiss([crew.first(built)])
                found[study] = crew.descriptions[built.build.id]
            except Troubled as error:
                trouble = located(error.trouble, Cell(study))
                found[study] = replace(trouble, on_demand=trouble.on_demand or study in on_demand)
    return found


def rerun(bench: Bench, built: Built, cells: Sequence[Cell], former: str | None = None) -> dict[str, Check | Trouble]:
    """What one build gives for some cells of one study, untimed."""
    with Crew(bench, cells[0].study) as crew:
        return check_cells(crew, built, cells, "running the golden", cold=True, former=former)

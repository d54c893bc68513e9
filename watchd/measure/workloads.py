"""A workload goes in, and its studies' reports come out one by one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from watchd.builds.building import Built, ensure_built, identify
from watchd.builds.settling import fingerprint_data
from watchd.builds.studies import on_demand_in, studies_of
from watchd.errors import BadInput, Failure, Unbuilt
from watchd.host.context import RunContext
from watchd.judge.selection import vanished
from watchd.measure.checks import check_cells, located
from watchd.measure.evidence import Builder, dropped
from watchd.measure.fork_servers import ForkServers
from watchd.measure.pool import WorkerPool
from watchd.measure.studies import StoppedInRounds, measure_study
from watchd.measure.worker_process import WorkerError
from watchd.records.builds import Cell, Machine, Source
from watchd.records.evidence import Check, Description, Trouble
from watchd.records.requests import Workload
from watchd.records.results import StudyReport


def builder(context: RunContext) -> Builder:
    """Builds a source in its environment, with today's data. One that fails is not tried again in this workload."""
    failures: dict[str, Failure] = {}
    builds = {}

    def build(source: Source) -> Built:
        key = repr(source)
        if key in failures:
            raise failures[key]
        try:
            if key not in builds:
                data = {path: fingerprint_data(context.project.root / path) for path in source.data}
                builds[key] = identify(context.project, replace(source, data=data))
            return ensure_built(context, builds[key])
        except (Failure, BadInput) as error:
            raise failures.setdefault(key, Unbuilt(str(error))) from None

    return build


def run_workload(
    context: RunContext, workload: Workload, machine: Machine, done: Sequence[str] = ()
) -> Iterator[StudyReport]:
    """Raises Failure if the candidate does not build. Studies in `done` were finished by an earlier try."""
    build = builder(context)
    with ForkServers(context) as servers:
        for study in workload.studies:
            if study not in done:
                try:
                    yield measure_study(servers, workload, study, build(workload.candidate), build, machine)
                except StoppedInRounds as stop:
                    yield stop.report
                    raise
        present = studies_of(context.project.blobs, workload.candidate)
        for study in sorted({golden.cell.study for golden in workload.goldens} - {*workload.studies, *done}):
            if gone := vanished(workload, study, frozenset(), untaken=study in present):
                yield StudyReport(study, tuple(gone))
        for study in studies_of(context.project.blobs, workload.rival) if workload.rival else ():
            if study not in (*workload.studies, *workload.unnamed) and not workload.options.selection.studies:
                with WorkerPool(servers, study) as pool:
                    yield StudyReport(study, tuple(dropped(pool, workload, build, frozenset())))


def describe(context: RunContext, source: Source, studies: Sequence[str]) -> dict[str, Description | Trouble]:
    built = builder(context)(source)
    on_demand = on_demand_in(context.project.blobs, source)
    found: dict[str, Description | Trouble] = {}
    with ForkServers(context) as servers:
        for study in studies:
            context.show(f"{study}: loading")
            with WorkerPool(servers, study) as pool:
                try:
                    pool.dismiss([pool.start(built)])
                    found[study] = pool.descriptions[built.build.id]
                except WorkerError as error:
                    trouble = located(error.trouble, Cell(study))
                    found[study] = replace(trouble, on_demand=trouble.on_demand or study in on_demand)
    return found


def rerun(
    context: RunContext, built: Built, cells: Sequence[Cell], former: str | None = None
) -> dict[str, Check | Trouble]:
    """What one build gives for some cells of one study, untimed."""
    with ForkServers(context) as servers, WorkerPool(servers, cells[0].study) as pool:
        try:
            worker = pool.start(built)  # only a build that has loaded says how many workers may compile it
        except WorkerError as error:
            return {cell.id: located(error.trouble, cell) for cell in cells}
        doing = "running the golden"
        return check_cells(pool, built, cells, doing, worker=worker, deep=False, artefacts=False, former=former)

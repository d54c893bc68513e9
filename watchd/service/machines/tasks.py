"""Does a task on the machine that this process runs on, whether that is the daemon's or another."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from watchd.measure import doctor
from watchd.measure.bench import Bench
from watchd.measure.builds import identify
from watchd.measure.caches import output_blobs
from watchd.measure.environment import this_machine
from watchd.measure.interpreters import with_a_python
from watchd.measure.jobs import builder, describe, rerun, run_job
from watchd.measure.sources import settle
from watchd.project import Project
from watchd.records.builds import Golden, Source
from watchd.records.evidence import Check, Description, Trouble
from watchd.service.machines.protocol import (
    Answer,
    Checked,
    Describe,
    Described,
    Diagnosed,
    Measure,
    Measured,
    Opened,
    Rerun,
    Task,
)


def perform(bench: Bench, task: Task) -> Generator[Answer, None, None]:
    with closing(_answers(bench, task)) as answers:
        yield from map(bench.project.secrets.cut_from, answers)


def _answers(bench: Bench, task: Task) -> Generator[Answer, None, None]:
    project, machine = bench.project, this_machine(bench.project, bench.gpu)
    if isinstance(task, Measure):
        job = task.job
        job = replace(job, candidate=settle(bench, job.candidate), rival=job.rival and settle(bench, job.rival))
        yield Opened(machine, identify(project, job.candidate))
        for report in run_job(bench, job, machine, task.done):
            if report.results or (not job.rival and report.coverage and not report.coverage.get(job.options.profile)):
                yield Measured(report)
    elif isinstance(task, Describe):
        found = describe(bench, settle(bench, task.source), task.studies)
        yield Described(
            {name: one for name, one in found.items() if isinstance(one, Description)},
            {name: one for name, one in found.items() if isinstance(one, Trouble)},
        )
    elif isinstance(task, Rerun):
        built = builder(bench)(with_a_python(project, task.source))
        yield Opened(machine, built.build)
        checks = rerun(bench, built, task.cells, task.former)
        yield Checked(
            {key: one for key, one in checks.items() if isinstance(one, Check)},
            {key: one for key, one in checks.items() if isinstance(one, Trouble)},
        )
    else:
        yield Diagnosed(tuple(doctor.examine(project)))


def needs_of(task: Task) -> tuple[list[Source], tuple[Golden, ...]]:
    if isinstance(task, Measure):
        return [task.job.candidate, *filter(None, [task.job.rival])], task.job.goldens
    return [task.source] if isinstance(task, Describe | Rerun) else [], ()


def blobs_in(project: Project, answer: Answer) -> set[str]:
    """Those that an answer names, and that the daemon stores."""
    if isinstance(answer, Opened):
        return {lock} if (lock := answer.build.source.lock) else set()
    if isinstance(answer, Checked):
        return {digest for check in answer.checks.values() for digest in output_blobs(project, check.capture)}
    results = answer.report.results if isinstance(answer, Measured) else ()
    artefacts = {artefact.digest for result in results for artefact in result.artefacts}
    return artefacts.union(*(output_blobs(project, result.capture) for result in results))

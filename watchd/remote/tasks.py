"""Does a task on the machine that this process runs on, whether that is the daemon's or another."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from watchd.builds.building import identify
from watchd.builds.caches import output_blobs
from watchd.builds.settling import settle
from watchd.builds.tuning import restore_choices
from watchd.config.project import Project
from watchd.host import diagnosis
from watchd.host.context import RunContext
from watchd.host.environment import this_machine
from watchd.host.interpreters import with_a_python
from watchd.measure.workloads import builder, describe, rerun, run_workload
from watchd.records.builds import Golden, Source
from watchd.records.evidence import Check, Description, Trouble
from watchd.remote import protocol
from watchd.remote.protocol import Answer, Checked, Describe, Measure, Measured, Opened, Rerun, Task


def perform(context: RunContext, task: Task) -> Generator[Answer, None, None]:
    with closing(_answers(context, task)) as answers:
        yield from map(context.project.secrets.cut_from, answers)


def _answers(context: RunContext, task: Task) -> Generator[Answer, None, None]:
    project, machine = context.project, this_machine(context.project, context.machine.name, context.gpu)
    if isinstance(task, Measure):
        asked = task.workload
        candidate = settle(context, asked.candidate)
        workload = replace(asked, candidate=candidate, rival=asked.rival and settle(context, asked.rival))
        yield Opened(machine, identify(project, candidate))
        for report in run_workload(context, workload, machine, task.done):
            none_in_profile = report.coverage and not report.coverage.get(workload.options.profile)
            if report.results or (none_in_profile and not workload.rival):
                yield Measured(report)
    elif isinstance(task, Describe):
        found = describe(context, settle(context, task.source), task.studies)
        yield protocol.Described(
            {name: one for name, one in found.items() if isinstance(one, Description)},
            {name: one for name, one in found.items() if isinstance(one, Trouble)},
        )
    elif isinstance(task, Rerun):
        built = builder(context)(with_a_python(project.root, task.source, context.machine.environment.python))
        yield Opened(machine, built.build)
        # What was fastest on other hardware may be slow here, or not fit.
        restore_choices(built, [one.capture for one in task.goldens if one.machine.hardware == machine.hardware])
        checks = rerun(context, built, [golden.cell for golden in task.goldens], task.former)
        yield Checked(
            {key: one for key, one in checks.items() if isinstance(one, Check)},
            {key: one for key, one in checks.items() if isinstance(one, Trouble)},
        )
    else:
        yield protocol.Diagnosed(tuple(diagnosis.examine(project, context.machine)))


def needs_of(task: Task) -> tuple[list[Source], tuple[Golden, ...]]:
    if isinstance(task, Measure):
        return [task.workload.candidate, *filter(None, [task.workload.rival])], task.workload.goldens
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

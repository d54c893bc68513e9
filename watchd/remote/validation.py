"""Holds a machine's answers to what it was asked. They become file names here, and builds that run again."""

import re
from collections.abc import Iterator
from dataclasses import replace

from watchd.errors import Failure
from watchd.records.builds import Capture
from watchd.remote.protocol import ANSWERS, Answer, Checked, Measure, Measured, Opened, Task
from watchd.remote.tasks import needs_of


def validated(machine: str, task: Task, answer: Answer) -> Answer:
    if not isinstance(answer, ANSWERS[type(task)]):
        raise Failure("it answered something that it was not asked")
    if not all(re.fullmatch("[0-9a-f]{64}", digest) for digest in _digests(answer)):
        raise Failure("its answer has a malformed digest")
    if isinstance(answer, Opened):
        asked, theirs = needs_of(task)[0][0], answer.build.source
        settled = {name: getattr(theirs, name) for name in ("python", "requirements", "lock")}
        source = replace(asked, data={path: theirs.data.get(path, "") for path in asked.data}, **settled)
        return Opened(replace(answer.machine, name=machine), replace(answer.build, source=source))
    if isinstance(task, Measure) and isinstance(answer, Measured):
        workload, report = task.workload, answer.report
        known = {*workload.studies, *(golden.cell.study for golden in workload.goldens)}
        if report.study in task.done or not (workload.rival or report.study in known):
            raise Failure(f"it reported on {report.study[:80]!r}, which it was not asked to")
        if any(result.cell.study != report.study for result in report.results):
            raise Failure(f"its report on {report.study} has another study's cells")
    return answer


def _digests(answer: Answer) -> Iterator[str]:
    captures: list[Capture | None] = []
    if isinstance(answer, Opened):
        yield from filter(None, [answer.build.source.lock])
    elif isinstance(answer, Checked):
        captures = [check.capture for check in answer.checks.values()]
    elif isinstance(answer, Measured):
        captures = [result.capture for result in answer.report.results]
        yield from (artefact.digest for result in answer.report.results for artefact in result.artefacts)
        yield from (result.golden_source.digest for result in answer.report.results if result.golden_source)
    yield from (array.digest for one in captures if one and one.output for array in one.output.arrays)

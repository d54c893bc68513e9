"""Chooses the machines for a request, and does a task on each, wherever that is."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from watchd.config.machines import MachineConfig
from watchd.config.project import Project
from watchd.errors import BadInput
from watchd.host.context import RunContext
from watchd.host.control import Control
from watchd.records.requests import Options
from watchd.remote.protocol import Answer, Task
from watchd.remote.tasks import perform

T = TypeVar("T")


def machines_for(project: Project, options: Options) -> list[MachineConfig]:
    found, studies = project.machines(options.machines), options.selection.studies
    for study in studies:
        if not any(one.takes([study]) for one in found):
            raise BadInput(f"{study!r} is not among the `studies` of {', '.join(one.name for one in found)}")
    return [one for one in found if one.takes(studies)]


def on_each(control: Control, work: Sequence[tuple[MachineConfig, Callable[[Control], T]]]) -> list[T]:
    """All at once, in threads since the work is synchronous. The local machine keeps this thread."""
    if len(work) <= 1:
        return [do(control) for _, do in work]

    def part(name: str) -> Control:
        say, show = (lambda text: control.say(f"{name}: {text}")), (lambda text: control.show(f"{name}: {text}"))
        return replace(control, say=say, show=show, parent=control)

    with ThreadPoolExecutor(len(work)) as pool:
        started = [None if one.measures_here else pool.submit(do, part(one.name)) for one, do in work]
        here = [do(part(one.name)) for one, do in work if one.measures_here]
        return [future.result() if future else here[0] for future in started]


def answers_to(context: RunContext, task: Task) -> Generator[Answer, None, None]:
    """Closing the generator stops the task."""
    if context.machine.measures_here:
        return perform(context, task)
    from watchd.remote.client import ask  # late, so that a local run starts quickly

    assert context.machine.entry
    return ask(context, context.machine.entry, task)

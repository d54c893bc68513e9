"""What all parts of one measurement share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from watchd.config.machines import MachineConfig
from watchd.config.project import Project
from watchd.host.control import Control, holding, machine_turn, new_id, now
from watchd.host.gpu import Gpu, find_gpu
from watchd.host.processes import Guardian, Log
from watchd.text.phrases import printable


@dataclass(frozen=True)
class RunContext:
    project: Project
    machine: MachineConfig
    guardian: Guardian
    gpu: Gpu | None
    logs: Path
    say: Callable[[str], None]  # a line worth keeping
    show: Callable[[str], None]  # progress, replaced by the next
    tick: Callable[[], None]  # raises Stopped when it is time to stop
    locks: dict[str, str] = field(default_factory=dict)  # so that equal requirements resolve alike throughout
    occupied: set[Path] = field(default_factory=set)  # the folders of builds that our own workers run in
    checked: set[Path] = field(default_factory=set)  # the environments that were found whole

    def log(self, name: str) -> Log:
        return Log(self.logs / f"{name}.log", self.project.secrets)

    def read(self, digest: str, offset: int, length: int) -> bytes | None:
        with suppress(FileNotFoundError), (self.project.blobs / digest).open("rb") as file:
            file.seek(offset)
            return file.read(length)
        return None


@contextmanager
def open_context(
    project: Project, machine: MachineConfig, control: Control, run: str, locks: Sequence[IO[bytes]]
) -> Iterator[RunContext]:
    logs = project.logs / run

    def say(text: str) -> None:
        text = printable(project.secrets.redact(text))
        control.say(text)
        with suppress(OSError):
            if not (logs / "_run.log").exists():
                logs.mkdir(parents=True, exist_ok=True)
                project.last_log.write_text(run)
            with (logs / "_run.log").open("a", encoding="utf-8") as file:
                file.write(f"{now():%Y-%m-%d %H:%M:%S} {text}\n")

    def show(text: str) -> None:
        control.show(project.secrets.redact(text))

    project.blobs.mkdir(parents=True, exist_ok=True)
    with Guardian(project.secrets, [lock.fileno() for lock in locks]) as guardian:
        gpu = find_gpu(machine.device) if machine.measures_here else None
        yield RunContext(project, machine, guardian, gpu, logs, say, show, control.tick)


@contextmanager
def machine_context(
    project: Project,
    machine: MachineConfig,
    control: Control,
    run: str,
    locks: Sequence[IO[bytes]],
    kind: str = "run",
    waiting: Callable[[], None] = lambda: None,
) -> Iterator[RunContext]:
    """The context of one run. A project of several machines takes this one's lock only now.

    `waiting` is called before each try at that lock, and may raise Stopped.
    """
    wanted = [machine.lock_path(project.root)] if machine.entry and machine.measures_here else []
    with (
        holding(wanted, project, control, f"{kind} {run}", waiting) as more,
        open_context(project, machine, control, run, [*locks, *more]) as context,
    ):
        yield context


@contextmanager
def borrowed_context(project: Project, machine: MachineConfig, control: Control, doing: str) -> Iterator[RunContext]:
    """For work that is no stored run, but must not disturb one."""
    with (
        control.catching_signals(),
        machine_turn(project, control, doing, machine=machine) as locks,
        open_context(project, machine, control, new_id(), locks) as context,
    ):
        yield context

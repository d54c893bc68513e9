"""What all parts of one measurement share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from watchd.measure.gpu import Gpu
from watchd.measure.processes import Guardian, Log
from watchd.project import Project


@dataclass(frozen=True)
class Bench:
    project: Project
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
        try:
            with (self.project.blobs / digest).open("rb") as file:
                file.seek(offset)
                return file.read(length)
        except FileNotFoundError:
            return None

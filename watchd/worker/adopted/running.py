"""What the three kinds of benchmarks share as they run."""

from typing import Protocol

from watchd.worker.adopted.calls import Name, TimedCall


class Leave(BaseException):
    """Ends a benchmark's run, since nothing that lies ahead in it is wanted."""


class Waiting(Protocol):
    """A worker that has been asked about a cell. See host.py."""

    wanted: Name | None

    @property
    def checking(self) -> bool: ...
    def pause(self, timed: TimedCall) -> None: ...
    def fail(self, error: BaseException) -> None: ...

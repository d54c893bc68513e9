"""Progress, stopping, and the turn at the machine: what surrounds every piece of long work."""

import getpass
import os
import secrets
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from watchd.config.machines import MachineConfig, unlisted_machine
from watchd.config.project import Project
from watchd.errors import Failure, Stopped
from watchd.files import lock_holder, try_lock
from watchd.text.phrases import moment, printable

POLL = 0.1


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    return f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def user() -> str:
    try:
        return os.environ.get("WATCHD_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


@dataclass
class Control:
    say: Callable[[str], None]
    show: Callable[[str], None]
    signalled: bool = False
    cancel: Path | None = None  # stops the work when this file appears
    deadline: datetime | None = None
    next_poll: float = 0.0
    parent: "Control | None" = None  # the request's, if this is one run's

    def tick(self) -> None:
        """Long work calls this wherever it can stop cleanly."""
        if self.signalled or (self.parent and self.parent.signalled):
            raise Stopped("interrupted")
        if time.monotonic() < self.next_poll:
            return
        self.next_poll = time.monotonic() + POLL
        if self.cancel and self.cancel.exists():
            raise Stopped("cancelled")
        if self.deadline and now() >= self.deadline:
            raise Stopped("deadline")

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """The first signal asks to stop; a second Ctrl-C does not wait."""

        def stop(*_: object) -> None:
            self.signalled = True
            signal.signal(signal.SIGINT, signal.SIG_DFL)

        nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        wanted = (signal.SIGINT, signal.SIGTERM) if nohup else (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        before = {number: signal.signal(number, stop) for number in wanted}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def machine_turn(
    project: Project,
    control: Control,
    doing: str,
    ahead: Callable[[], str | None] = lambda: None,
    machine: MachineConfig | None = None,
) -> AbstractContextManager[list[IO[bytes]]]:
    """Waits until nothing is `ahead` and no other project measures here. Yields the locks."""
    # The project's own lock too: two callers may name different machine locks, but they share its caches.
    machine = machine or unlisted_machine(project.settings, "")  # its name is not needed, and may be damaged
    paths = [machine.lock_path(project.root)] * machine.measures_here + [project.state / "measure.lock"]
    return holding(paths, project, control, doing, ahead)


@contextmanager
def holding(
    paths: Sequence[Path], project: Project, control: Control, doing: str, ahead: Callable[[], str | None]
) -> Iterator[list[IO[bytes]]]:
    """All of these locks or none, so that two who wait can't block each other."""
    label = f"{doing} of {project.root} (pid {os.getpid()}, since {moment(now())})"
    said = None
    while True:
        with ExitStack() as stack:
            blocker, locks = ahead(), []
            for path in () if blocker else paths:
                try:
                    lock = try_lock(path, label)
                except OSError as error:
                    cause = f"the lock {path} can't be opened: {error.strerror}"
                    raise Failure(f"{cause}; measure.lock names another") from None
                if lock is None:
                    blocker = lock_holder(path) or said or "another measurement"
                    break
                locks.append(stack.enter_context(lock))
            if blocker is None:
                yield locks
                return
        if blocker != said:
            control.say(f"waiting for {blocker}")
            said = blocker
        control.tick()
        time.sleep(POLL)


def log_line(text: str) -> None:
    """The daemon's log is its standard error, which a full disk or a closed terminal may refuse."""
    with suppress(OSError):
        print(f"{now():%Y-%m-%dT%H:%M:%SZ} {printable(text)}", file=sys.stderr, flush=True)

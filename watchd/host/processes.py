"""Starts processes under the guardian, and keeps their logs within bounds."""

import itertools
import os
import secrets
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO, Any, Protocol

import psutil

from watchd.config.privacy import Secrets
from watchd.host import guardian

LOG_HEAD = 512 << 10
LOG_TAIL = 256 << 10
RECENT = 32 << 10  # of an output's end, from which an error message takes its last lines
POLL = 0.05


class Process(Protocol):
    """The part of `Popen` that a fork of another process can offer too."""

    pid: int
    stdout: IO[bytes] | None
    returncode: int | Any

    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> int: ...
    def kill(self) -> None: ...
    def send_signal(self, sig: int) -> None: ...


def last_lines(output: bytes, hidden: Secrets) -> list[str]:
    text = hidden.redact(output.decode(errors="replace"))[-4096:]
    return [line.strip()[:300] for line in text.splitlines() if line.strip()]


class Log(AbstractContextManager["Log"]):
    """Writes the start of an output as it comes, and its end when closed; a flood in between is only counted."""

    def __init__(self, path: Path, hidden: Secrets) -> None:
        self.path, self.hidden = path, hidden
        self.written = self.dropped = 0
        self.pending = bytearray()
        self.recent = b""

    def write(self, data: bytes) -> None:
        self.recent = (self.recent + data)[-RECENT:]
        self.pending += data
        if self.written < LOG_HEAD and (end := self.pending.rfind(b"\n") + 1):
            # Whole lines only, so that no secret is cut in two before it is hidden.
            self._append(self.pending[:end])
            del self.pending[:end]
        elif len(self.pending) > 2 * LOG_TAIL:
            self.dropped += len(self.pending) - LOG_TAIL
            del self.pending[:-LOG_TAIL]

    def last_lines(self) -> list[str]:
        return last_lines(self.recent, self.hidden)

    def __exit__(self, *_: object) -> None:
        if self.dropped:
            self._append(f"\n[{self.dropped + 1024:,} bytes left out]\n".encode())
            # It may start with the end of a secret, and the cut must not halve another.
            self.pending = bytearray(self.hidden.redact(self.pending.decode(errors="replace")).encode()[1024:])
        if self.pending:
            self._append(self.pending)

    def _append(self, data: bytes | bytearray) -> None:
        self.written += len(data)
        with suppress(OSError):  # a full disk must not hide what the process itself has to say
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8") as file:
                file.write(self.hidden.redact(data.decode(errors="replace")))


class Guardian(AbstractContextManager["Guardian"]):
    def __init__(self, hidden: Secrets, holding: Sequence[int] = ()) -> None:
        """The guardian keeps the `holding` descriptors open, so that locks last until the workers are dead."""
        self.mark, self.numbers = secrets.token_hex(6), itertools.count()
        self.marks: dict[int, str] = {}
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", guardian.__file__, self.mark],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=hidden.scrub(os.environ),
            bufsize=0,
            pass_fds=holding,
            start_new_session=True,
        )

    def start(self, argv: Sequence[str], env: Mapping[str, str], **options: Any) -> subprocess.Popen[bytes]:
        mark = self.new_mark()
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
        process = subprocess.Popen(argv, env={**env, guardian.MARK: mark}, start_new_session=True, bufsize=0, **options)
        self.adopt(process, mark)
        return process

    def new_mark(self) -> str:
        return f"{self.mark}.{next(self.numbers):08}"

    def adopt(self, process: Process, mark: str) -> None:
        self.marks[process.pid] = mark
        self._tell(f"+{process.pid}\n")

    def kill(self, process: Process) -> None:
        if (mark := self.marks.pop(process.pid, None)) is not None:
            process.kill()  # a fork may not have its own group yet
            guardian.kill_family(process.pid, mark)
            process.wait()
            self._tell(f"-{process.pid}\n")

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def _tell(self, line: str) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.write(line.encode())


def kill_descendants(process: Process) -> None:
    """Reaches those that left the group and dropped the mark as well; it works only while the process lives."""
    with suppress(psutil.Error):
        for descendant in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                descendant.kill()


def drain(process: Process, log: Log) -> None:
    """Takes what an ended process left in its pipe, without waiting for a grandchild that holds it open."""
    assert process.stdout
    if process.stdout.closed:
        return
    with process.stdout as pipe:
        os.set_blocking(pipe.fileno(), False)
        for _ in range(64):
            if not (data := pipe.read(1 << 16)):
                break
            log.write(data)


def run_logged(
    keeper: Guardian,
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    log: Log,
    timeout: float,
    tick: Callable[[], None],
) -> int | None:
    """Runs a command to its end and returns its status, or None if it timed out. `tick` may raise to stop it."""
    process, deadline = keeper.start(argv, env, cwd=cwd), time.monotonic() + timeout
    assert process.stdout
    try:
        while process.poll() is None:
            tick()
            if time.monotonic() > deadline:
                kill_descendants(process)
                return None
            if select.select([process.stdout], [], [], POLL)[0]:
                log.write(data := process.stdout.read(1 << 16))
                if not data:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(POLL)
        return process.returncode
    finally:
        keeper.kill(process)
        drain(process, log)


def how_it_ended(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return f"was killed by {name}" + (", perhaps for lack of memory" if name == "SIGKILL" else "")

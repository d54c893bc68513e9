"""One worker process, as its parent sees it."""

import json
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import msgspec
import psutil

from watchd.builds.building import Built
from watchd.host.addresses import fixed_addresses
from watchd.host.context import RunContext
from watchd.host.processes import POLL, Log, Process, drain, how_it_ended, kill_descendants
from watchd.records.evidence import Trouble
from watchd.records.worker_protocol import Reply, WorkerCalls

BOOT = Path(__file__).parent.parent / "worker" / "boot.py"
CLOSING_SECONDS = 30

P = ParamSpec("P")
T = TypeVar("T")
Readable = Callable[[list[int]], list[int]]  # waits a moment, and gives those of the descriptors that can be read
Start = Callable[[tuple[int, int, int]], Process]  # makes the process that serves these descriptors


def afresh(context: RunContext, python: Path, variables: dict[str, str], folder: Path) -> Start:
    def start(descriptors: tuple[int, int, int]) -> Process:
        argv = [str(python), str(BOOT), *map(str, descriptors)]
        with fixed_addresses():  # here, since it holds for the calling thread alone
            return context.guardian.start(argv, variables, cwd=folder, pass_fds=descriptors)

    return start


class WorkerError(Exception):
    def __init__(self, trouble: Trouble, worker: "Worker") -> None:
        super().__init__(trouble.reason)
        self.trouble, self.worker = trouble, worker


class Worker:
    def __init__(self, context: RunContext, built: Built, start: Start, log: Log, wait: Readable) -> None:
        self.context, self.built, self.log, self.wait = context, built, log, wait
        (theirs_in, self.requests), (self.replies, theirs_out) = os.pipe(), os.pipe()
        self.link, theirs = socket.socketpair()  # of use if it becomes a fork server
        try:
            self.process = start((theirs_in, theirs_out, theirs.fileno()))
        except BaseException:
            self._hang_up()
            raise
        finally:
            os.close(theirs_in)
            os.close(theirs_out)
            theirs.close()
        assert self.process.stdout
        self.output = self.process.stdout.fileno()
        self.listening = [self.replies, self.output]
        self.alive, self.working = True, False
        self.loading: dict[str, float | None] = {}  # the figures of loading its study

    def ask(self, request: Callable[Concatenate[WorkerCalls, P], T], /, *_: P.args, **arguments: P.kwargs) -> T:
        self.send(request, *_, **arguments)
        return self.receive(request)

    def send(
        self, request: Callable[Concatenate[WorkerCalls, P], object], /, *_: P.args, **arguments: P.kwargs
    ) -> None:
        self._signal(signal.SIGCONT)
        self.working = True
        data = json.dumps([request.__name__, arguments]).encode() + b"\n"
        with suppress(BrokenPipeError):  # `receive` tells how it died
            while data:
                data = data[os.write(self.requests, data) :]

    def receive(self, request: Callable[..., T], timeout: float | None = None) -> T:
        """The reply to the last request. The worker is then stopped, so that its thread pools don't spin."""
        reply = msgspec.convert(json.loads(self._line(timeout or self.context.project.settings.measure.timeout)), Reply)
        self.working = False
        if request is not WorkerCalls.trial:
            self._mind_memory()
        if request is not WorkerCalls.fork:  # a server has no threads, and must report its forks' deaths
            self._signal(signal.SIGSTOP)
        if reply.broken:
            self.kill()
        if trouble := reply.trouble:
            raise WorkerError(replace(trouble, reason=self.context.project.secrets.redact(trouble.reason)), self)
        value: T = msgspec.convert(reply.value, request.__annotations__["return"])
        return value

    def _line(self, timeout: float) -> bytes:
        line, now = bytearray(), time.monotonic()
        deadline, next_poll = now + timeout, now + POLL
        while not line.endswith(b"\n"):
            self.context.tick()
            for ready in self.wait(self.listening):
                data = os.read(ready, 1 << 16)
                if ready == self.replies and not data:
                    raise self._died()
                if ready == self.replies:
                    line += data
                elif data:
                    self.log.write(data)
                else:
                    self.listening.remove(ready)
            if (now := time.monotonic()) > next_poll and not line:
                next_poll = now + POLL
                if self.process.poll() is not None:  # a child of its own may still hold the pipe
                    raise self._died()
                self._mind_memory()
                if now > deadline:
                    kill_descendants(self.process)
                    raise self._killed(Trouble("timeout", f"no answer in {timeout:g} s (measure.timeout)"))
        return bytes(line)

    def _died(self) -> WorkerError:
        with suppress(Exception):
            self.process.wait(2)
        self.kill()
        status = self.process.returncode  # the kernel sends SIGKILL when memory runs out
        reason = f"the worker {how_it_ended(status)}"
        return self._killed(Trouble("failed", reason, out_of_memory=status == -signal.SIGKILL))

    def _killed(self, trouble: Trouble) -> WorkerError:
        self.kill()
        self.log.write(f"[{trouble.reason}]\n".encode())
        return WorkerError(trouble, self)

    def resident(self) -> int:
        """Bytes of memory that it holds with its children."""
        try:
            process = psutil.Process(self.process.pid)
            return sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
        except psutil.Error:
            return 0

    def _mind_memory(self) -> None:
        if (limit := self.context.project.settings.measure.memory_mb) is None:
            return
        used = self.resident()
        with suppress(OSError, ValueError):  # a peak between two polls
            status = Path(f"/proc/{self.process.pid}/status").read_text()
            used = max(used, int(status[status.index("VmHWM") :].split()[1]) << 10)
        if used > limit * 2**20:
            reason = f"the worker passed its memory limit of {limit:g} MiB (measure.memory_mb)"
            raise self._killed(Trouble("failed", reason))

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def close(self) -> None:
        """Lets the study clean up, if the worker is in a state to."""
        if self.alive and not self.working:
            with suppress(WorkerError):
                self.send(WorkerCalls.close)
                self.receive(WorkerCalls.close, CLOSING_SECONDS)

    def kill(self) -> None:
        if self.alive:
            self.alive = False
            self.context.guardian.kill(self.process)
            drain(self.process, self.log)
            self._hang_up()

    def _hang_up(self) -> None:
        os.close(self.requests)
        os.close(self.replies)
        self.link.close()

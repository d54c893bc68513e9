"""One worker process, as its parent sees it."""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from watchd.builds.building import Built
from watchd.host.context import RunContext
from watchd.host.processes import POLL, Log, drain, how_it_ended, kill_descendants
from watchd.measure.replies import forget_secret_outputs, names_a_secret
from watchd.measure.waiting import Waiting, together
from watchd.records.evidence import Trouble

BOOT = Path(__file__).parent.parent / "worker" / "boot.py"
CLOSING_SECONDS = 30


class WorkerError(Exception):
    def __init__(self, trouble: Trouble, worker: "Worker") -> None:
        super().__init__(trouble.reason)
        self.trouble, self.worker = trouble, worker


class Worker:
    def __init__(self, context: RunContext, built: Built, variables: dict[str, str], log: Log) -> None:
        self.context, self.built, self.log = context, built, log
        (theirs_in, self.requests), (self.replies, theirs_out) = os.pipe(), os.pipe()
        argv = [str(built.python), str(BOOT), str(theirs_in), str(theirs_out)]
        try:
            self.process = context.guardian.start(argv, variables, cwd=built.tree, pass_fds=(theirs_in, theirs_out))
        finally:
            os.close(theirs_in)
            os.close(theirs_out)
        assert self.process.stdout
        self.output = self.process.stdout.fileno()
        self.listening = [self.replies, self.output]
        self.alive, self.working = True, False

    def ask(self, do: str, **arguments: Any) -> Any:
        self.send(do, **arguments)
        return self.receive()

    def asking(self, do: str, **arguments: Any) -> Waiting[Any]:
        """`ask`, for one of several workers that work side by side."""
        self.send(do, **arguments)
        return self.receiving()

    def send(self, do: str, **arguments: Any) -> None:
        self._signal(signal.SIGCONT)
        self.working, self.asked = True, do
        data = json.dumps({"do": do, **arguments}).encode() + b"\n"
        with suppress(BrokenPipeError):  # `receive` tells how it died
            while data:
                data = data[os.write(self.requests, data) :]

    def receive(self, timeout: float | None = None) -> Any:
        return together([self.receiving(timeout)])[0]

    def receiving(self, timeout: float | None = None) -> Waiting[Any]:
        """The reply to the last request. The worker is then stopped, so that its thread pools don't spin."""
        reply = json.loads((yield from self._line(timeout or self.context.project.settings.measure.timeout)))
        self.working = False
        if self.asked != "trial":
            self._mind_memory()
        self._signal(signal.SIGSTOP)
        if "value" in reply:
            if self.asked == "load" and names_a_secret(self.context.project, reply["value"]):
                reason = "a case or a variant's name holds a secret; read its variable in set-up instead"
                raise WorkerError(Trouble("failed", reason), self)
            if self.asked in ("check", "collect"):
                forget_secret_outputs(self.context.project, self.built.build.source, reply["value"])
            return reply["value"]
        if reply.get("broken"):
            self.kill()
        reason = self.context.project.secrets.redact(reply["reason"])
        raise WorkerError(Trouble(reply["status"], reason, reply.get("on_demand", False)), self)

    def _line(self, timeout: float) -> Waiting[bytes]:
        line, now = bytearray(), time.monotonic()
        deadline, next_poll = now + timeout, now + POLL
        while not line.endswith(b"\n"):
            self.context.tick()
            for ready in (yield self.listening):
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
                    raise self._timed_out(timeout)
        return bytes(line)

    def _died(self) -> WorkerError:
        with suppress(Exception):
            self.process.wait(2)
        self.kill()
        return self._troubled(Trouble("failed", f"the worker {how_it_ended(self.process.returncode)}"))

    def _timed_out(self, timeout: float) -> WorkerError:
        kill_descendants(self.process)
        self.kill()
        return self._troubled(Trouble("timeout", f"no answer in {timeout:g} s (measure.timeout)"))

    def _troubled(self, trouble: Trouble) -> WorkerError:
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
        with suppress(OSError, ValueError):  # a peak between two looks
            status = Path(f"/proc/{self.process.pid}/status").read_text()
            used = max(used, int(status[status.index("VmHWM") :].split()[1]) << 10)
        if used > limit * 2**20:
            self.kill()
            raise self._troubled(
                Trouble("failed", f"the worker passed its memory limit of {limit:g} MiB (measure.memory_mb)")
            )

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def close(self) -> None:
        """Lets the study clean up, if the worker is in a state to, and then kills it with all that it started."""
        try:
            if self.alive and not self.working:
                with suppress(WorkerError):
                    self.send("close")
                    self.receive(CLOSING_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        if self.alive:
            self.alive = False
            self.context.guardian.kill(self.process)
            drain(self.process, self.log)
            os.close(self.requests)
            os.close(self.replies)

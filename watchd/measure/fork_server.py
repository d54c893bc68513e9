"""One fork server and its forks, as their host sees them."""

import os
import select
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import TimeoutExpired
from typing import IO, Any

from watchd.host.guardian import MARK
from watchd.host.processes import POLL, Process
from watchd.measure.worker_process import Start, Worker
from watchd.records.worker_protocol import WorkerCalls


@dataclass(eq=False)
class ForkServer:
    worker: Worker
    asked: frozenset[str] = frozenset()  # the top-level modules that its imports looked for
    seconds: float = 0.0  # that it took to start, with the servers that it was forked from
    deaths: dict[int, int] = field(default_factory=dict)  # exit statuses, by process id
    unread: bytes = b""

    def forking(self, variables: dict[str, str | None], folder: Path) -> Start:
        """`variables` are those that the fork has in place of the server's."""

        def start(descriptors: tuple[int, int, int]) -> Process:
            guardian = self.worker.context.guardian
            mark, (output, theirs) = guardian.new_mark(), os.pipe()
            try:
                with suppress(OSError):  # the request tells how it died
                    socket.send_fds(self.worker.link, [b"."], [*descriptors, theirs])
                pid = self.worker.ask(WorkerCalls.fork, variables=variables, folder=str(folder), mark=(MARK, mark))
            except BaseException:
                os.close(output)
                self.worker.kill()
                raise
            finally:
                os.close(theirs)
            guardian.adopt(fork := Fork(self, pid, os.fdopen(output, "rb", buffering=0)), mark)
            return fork

        return start

    def status_of(self, pid: int, timeout: float) -> int | None:
        """None while the fork lives. If the server is gone, nobody knows how it ended."""
        link = self.worker.link
        if pid not in self.deaths and self.worker.alive and select.select([link], [], [], timeout)[0]:
            data = b""
            with suppress(OSError):
                data = link.recv(1 << 16)
            *lines, self.unread = (self.unread + data).split(b"\n")
            self.deaths |= {int(line.split()[0]): int(line.split()[1]) for line in lines}
            if not data:
                self.worker.kill()
        return self.deaths.pop(pid, None)


@dataclass(eq=False)
class Fork:
    server: ForkServer
    pid: int
    stdout: IO[bytes] | None
    returncode: int | Any = None

    def poll(self, timeout: float = 0) -> int | None:
        if self.returncode is None:
            self.returncode = self.server.status_of(self.pid, timeout)
        return None if self.returncode is None else int(self.returncode)

    def wait(self, timeout: float | None = None) -> int:
        start = time.monotonic()
        while (status := self.poll(POLL)) is None:
            if not self.server.worker.alive:
                self.kill()
                self.returncode = -signal.SIGKILL
            elif timeout is not None and time.monotonic() - start > timeout:
                raise TimeoutExpired("the worker", timeout)
            else:  # a signal that lands just before the server waits for a request is handled only with the next
                self.server.worker.process.send_signal(signal.SIGCHLD)
        return status

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def send_signal(self, sig: int) -> None:
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, sig)

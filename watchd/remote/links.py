"""What the ways to a machine share: running the bootstrap script there, and telling a lost machine from a failure."""

import json
import os
import select
import subprocess
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Protocol

from watchd.errors import Failure
from watchd.host.context import RunContext
from watchd.host.processes import POLL
from watchd.remote.protocol import BEAT

BOOTSTRAP = Path(__file__).with_name("bootstrap.py").read_bytes()
# One line with no quotes or specials, which every login shell passes on alike. It takes the working folder off the
# path, since a user's own secrets.py or random.py may lie there.
LOADER = f"import sys; sys.path[0] or sys.path.pop(0); exec(sys.stdin.buffer.read({len(BOOTSTRAP)}))"


class Lost(Failure):
    """The machine could not be reached, or went away. Another try may work."""


class Link(Protocol):
    folder: str
    patience: float

    def bootstrap(self, request: dict[str, Any], upload: IO[bytes] | None = None) -> Generator[bytes, None, None]:
        """Runs the bootstrap script where the machine's folder can be reached, and gives what it prints."""

    def run(self, request: dict[str, Any]) -> Generator[bytes, None, None]:
        """Starts a task, and gives what comes back. Closing it stops the task."""


@contextmanager
def beating(beat: Callable[[], object]) -> Iterator[None]:
    """From a thread of its own: the machine must not give up while its answers wait their turn at the database."""
    over = threading.Event()

    def go_on() -> None:
        while not over.wait(BEAT):
            with suppress(OSError):  # the machine's silence tells of it
                beat()

    thread = threading.Thread(target=go_on, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def converse(
    context: RunContext, argv: Sequence[str], request: dict[str, Any], upload: IO[bytes] | None, patience: float
) -> Generator[bytes, None, tuple[int, list[str]]]:
    """Yields the output as it comes. Returns the exit status, and the last lines on standard error."""
    variables = context.project.secrets.scrub(os.environ)
    process = context.guardian.start(argv, variables, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    assert process.stdin and process.stdout and process.stderr
    feed, output, errors = process.stdin.fileno(), process.stdout.fileno(), process.stderr.fileno()
    os.set_blocking(feed, False)
    pending, listening, said = BOOTSTRAP + json.dumps(request).encode() + b"\n", [output, errors], b""
    heard, beats = time.monotonic(), ExitStack()
    try:
        if upload is None:
            beats.enter_context(beating(lambda: pending or os.write(feed, b"\n")))
        while listening:
            context.tick()
            pending = pending or (upload.read(1 << 18) if upload else b"")
            if not pending and upload:
                process.stdin.close()
            ended = process.poll() is not None  # asked first, or its last words could come between the two
            readable, writable, _ = select.select(listening, [feed] if pending else [], [], POLL)
            if writable:
                try:
                    pending = pending[os.write(feed, pending) :]
                except BrokenPipeError:  # its status tells why
                    pending, upload = b"", None
                heard = time.monotonic()
            for ready in readable:
                if not (data := os.read(ready, 1 << 18)):
                    listening.remove(ready)
                elif ready == errors:
                    said = (said + data)[-32768:]
                else:
                    yield data
                    heard = time.monotonic()
            if not readable and ended:  # a proxy command may still hold the pipes
                break
            if not readable and time.monotonic() > heard + patience:
                raise Lost(f"it gave no sign of life for {patience:g} s")
        text = context.project.secrets.redact(said.decode(errors="replace"))[-4096:]
        lines = [line.strip()[:300] for line in text.splitlines() if line.strip()]
        return process.wait(), lines or ["it said nothing"]
    finally:
        beats.close()
        process.stdin.close()  # which tells the other end to stop
        with suppress(subprocess.TimeoutExpired):
            process.wait(BEAT)
        context.guardian.kill(process)
        process.stdout.close()
        process.stderr.close()

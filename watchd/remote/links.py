"""What SSH and Slurm share: running the bootstrap script on a machine, and telling a lost machine from a failure."""

import json
import os
import subprocess
import time
from collections.abc import Generator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import anyio
from anyio.from_thread import start_blocking_portal

from watchd.errors import Failure
from watchd.host.context import RunContext
from watchd.host.processes import POLL, RECENT, last_lines
from watchd.remote.keepalive import BEAT

CHUNK = 1 << 18
BOOTSTRAP = Path(__file__).with_name("bootstrap.py").read_bytes()
# One line with no quotes or specials, which every login shell passes on alike. It takes the working folder off the
# path, since a user's own secrets.py or random.py may lie there.
LOADER = f"import sys; sys.path[0] or sys.path.pop(0); exec(sys.stdin.buffer.read({len(BOOTSTRAP)}))"


class Lost(Failure):
    """The machine could not be reached, or went away. Another try may work."""


def converse(
    context: RunContext, argv: Sequence[str], request: dict[str, Any], upload: IO[bytes] | None, patience: float
) -> Generator[bytes, None, tuple[int, list[str]]]:
    """Yields the output as it comes. Returns the exit status, and the last lines on standard error."""
    variables = context.project.secrets.scrub(os.environ)
    process = context.guardian.start(argv, variables, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    stdin, stdout, stderr = process.stdin, process.stdout, process.stderr
    assert stdin and stdout and stderr
    for pipe in (stdin, stdout, stderr):
        os.set_blocking(pipe.fileno(), False)
    heard = time.monotonic()

    async def send(pending: bytes) -> None:
        nonlocal heard
        # Closing tells the other end to stop, or that the upload is whole. If the pipe breaks, the status says why.
        with stdin, suppress(BrokenPipeError):
            while pending:
                await anyio.wait_writable(stdin)
                pending = pending[stdin.write(pending) or 0 :] or (upload.read(CHUNK) if upload else b"")
                heard = time.monotonic()
            while upload is None:
                await anyio.sleep(BEAT)
                stdin.write(b"\n")

    async def read_errors() -> bytes:
        said = b""
        while (data := await _read(process, stderr)) is not None:
            said = (said + data)[-RECENT:]
        return said

    try:
        # The event loop has a thread of its own, so signs of life go on while our caller waits for the database.
        with start_blocking_portal() as portal:
            sending = portal.start_task_soon(send, BOOTSTRAP + json.dumps(request).encode() + b"\n")
            errors = portal.start_task_soon(read_errors)
            while (data := portal.call(_read, process, stdout)) is not None or not errors.done():
                context.tick()
                if data:
                    yield data
                    heard = time.monotonic()
                elif time.monotonic() > heard + patience:
                    raise Lost(f"it gave no sign of life for {patience:g} s")
            if not sending.cancel():
                sending.result()
        return process.wait(), last_lines(errors.result(), context.project.secrets) or ["it said nothing"]
    finally:
        with suppress(subprocess.TimeoutExpired):
            process.wait(BEAT)
        context.guardian.kill(process)
        stdout.close()
        stderr.close()


async def _read(process: subprocess.Popen[bytes], pipe: IO[bytes]) -> bytes | None:
    """What comes within a moment. None once the process has ended, though a proxy command may still hold the pipe."""
    ended = process.poll() is not None  # asked first, or its last words could come between the two
    with anyio.move_on_after(POLL):
        await anyio.wait_readable(pipe)
    if (data := pipe.read(CHUNK)) == b"":
        await anyio.sleep(POLL / 10)  # a closed pipe is always readable
    return data or (None if ended else b"")

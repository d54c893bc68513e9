"""Runs a command once, with no shell, and keeps what it printed."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from watchd.text.redaction import clipped, redacted
from watchd.worker.commands.json_among_logs import decode
from watchd.worker.faults import NO_MEMORY, CommandOutOfMemory, Refusal, build_root
from watchd.worker.timing import memory

MOST_PRINTED = 64 << 20
POLL_SECONDS = 0.25


class Ran(NamedTuple):
    seconds: float
    stdout: bytes
    stderr: bytes
    peak: int | None  # resident bytes of its largest process
    most: int = 0  # where that is not known, it was at most this


def launch(argv: Sequence[str], cwd: Path, env: Mapping[str, str], echo: bool) -> Ran:
    """With `echo` its output goes on to the study's log as it comes, which a timed run can't afford."""
    program = _program(argv[0], cwd, env)
    # Files, not pipes: nobody has to read beside the timed process, or to wait for a child that it left behind.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        echoed = {out.fileno(): 0, err.fileno(): 0}
        ended, started = threading.Event(), list[subprocess.Popen[bytes]]()

        def printed() -> int:
            return sum(os.fstat(stream).st_size for stream in echoed)

        def forward() -> None:
            for stream, done in echoed.items():
                data = os.pread(stream, min(os.fstat(stream).st_size - done, MOST_PRINTED), done)
                if not ended.is_set():  # or the other stream could land in the middle of a secret
                    data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
                echoed[stream] += len(data)
                with open(2, "wb", closefd=False) as log:
                    log.write(data)

        def watch() -> None:
            while not ended.wait(POLL_SECONDS):
                if started and printed() > MOST_PRINTED:
                    os.kill(started[0].pid, signal.SIGKILL)
                    return
                if echo:
                    forward()

        (watcher := threading.Thread(target=watch)).start()
        try:
            start = perf_counter()
            started.append(
                subprocess.Popen(
                    [program, *argv[1:]], cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err
                )
            )
            _, status, usage = os.wait4(started[0].pid, 0)
            seconds = perf_counter() - start
            code = started[0].returncode = os.waitstatus_to_exitcode(status)
        except OSError as error:
            raise Refusal(f"could not start: {error.strerror}; a script needs a #! line that works here") from None
        finally:
            ended.set()
            watcher.join()
        if printed() > MOST_PRINTED:
            raise Refusal(f"printed more than {MOST_PRINTED >> 20} MiB")
        if echo or code:
            forward()
        stdout, stderr = (os.pread(stream, os.fstat(stream).st_size, 0) for stream in echoed)
    if code:
        said = _last_words(stderr) or _last_words(stdout)
        kind = CommandOutOfMemory if code == -signal.SIGKILL or re.search(NO_MEMORY, said) else Refusal
        raise kind(": ".join(filter(None, (_ending(code), said))))
    return Ran(seconds, stdout, stderr, memory.child_peak(usage.ru_maxrss), usage.ru_maxrss << 10)


def _program(name: str, cwd: Path, env: Mapping[str, str]) -> str:
    if name in ("python", "python3"):
        return sys.executable
    if os.sep not in name:
        if found := shutil.which(name, path=env.get("PATH")):
            return found
        hint = f"; for the project's own, write ./{name}" if (cwd / name).is_file() else ""
        raise Refusal(f"could not start: {name!r} is not on PATH{hint}")
    if not (cwd / name).is_file():
        raise Refusal(
            f"could not start: there is no {name.removeprefix(build_root())}; a build leaves out what git ignores, "
            "so make it with [build] commands"
        )
    if not os.access(cwd / name, os.X_OK):
        raise Refusal(
            f"could not start: {name.removeprefix(build_root())} is not executable; put its interpreter first"
        )
    return str(cwd / name)


def _ending(code: int) -> str:
    if code > 0:
        return f"exited with status {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"was killed by {name}" + (", perhaps for lack of memory" if name == "SIGKILL" else "")


def _last_words(printed: bytes) -> str:
    lines = [line.strip() for line in redacted(decode(printed[-32768:]))[-8192:].splitlines() if line.strip()]
    cause = next((line for line in reversed(lines[-20:]) if "error" in line.lower()), lines[-1] if lines else "")
    return clipped(cause.replace(build_root(), ""), 300)

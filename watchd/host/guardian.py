"""Kills every process that we started if we die, by kill -9 too.

A stopped worker ignores SIGTERM and never sees its pipe close, so it can't do this itself. Run by path, this file
is the guardian: it is never stopped, and acts when its standard input ends.
"""

import os
import signal
import sys
from contextlib import suppress

MARK = "WATCHD_PROCESS"


def kill_family(group: int | None, mark: str) -> None:
    """Kills a process group, and whatever left the group but still carries the mark in its environment."""
    if group is not None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
    wanted = f"{MARK}={mark}".encode()
    with suppress(OSError):
        for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):  # noqa: PTH208
            with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:  # noqa: PTH123
                if wanted in file.read():
                    os.kill(pid, signal.SIGKILL)


def _guard(mark: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in (*groups, None):
        kill_family(group, mark)


if __name__ == "__main__":
    _guard(sys.argv[1])

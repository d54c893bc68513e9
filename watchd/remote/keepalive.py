"""Signs of life between the daemon and a machine. In plain threads, since a machine has no anyio."""

import os
import select
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from watchd.host.control import Control

BEAT = 1.0  # seconds between signs of life, in each direction
GRACE = 10  # seconds to stop in good order, after which the guardian clears up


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


def _heard_by_input() -> bool | None:
    """Whether the daemon was heard within a beat; None once it has hung up."""
    if not select.select([0], [], [], BEAT)[0]:
        return False
    return bool(os.read(0, 4096)) or None


def _heard_by_file(path: Path) -> Callable[[], bool | None]:
    last = b""

    def heard() -> bool | None:
        nonlocal last
        time.sleep(BEAT)
        try:
            before, last = last, path.read_bytes()  # its content, since the two clocks may differ
        except OSError as error:
            return None if isinstance(error, FileNotFoundError) else False
        return last != before

    return heard


def stop_when_silent(control: Control, patience: float, file: Path | None) -> None:
    """Listens for the daemon from now on: in that file, or else on standard input."""
    heard = _heard_by_file(file) if file else _heard_by_input

    def listen() -> None:
        last = time.monotonic()
        while (word := heard()) is not None and (word or time.monotonic() - last < patience):
            last = time.monotonic() if word else last
        control.signalled = True
        time.sleep(GRACE)
        os._exit(3)  # the main thread may be stuck in a write to a dead connection

    threading.Thread(target=listen, daemon=True).start()

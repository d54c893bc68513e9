"""Where a command's time goes, read from the progress that it draws on a terminal."""

import os
import re
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

PHASE = re.compile(r"\w+: (loading|compiling|checking the golden|checking|repeating|round|comparing|explaining)")


@contextmanager
def terminal(timeline: Path) -> Iterator[tuple[int, dict[str, float]]]:
    """A descriptor for standard error, and the seconds of each phase, which are complete once this ends."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (50, 200))
    seconds: dict[str, float] = {}

    def follow() -> None:
        phase, start = "outside studies", (last := time.monotonic())
        with timeline.open("w", buffering=1) as file, suppress(OSError):  # which is how a terminal ends
            while text := os.read(ours, 1 << 16).decode(errors="replace"):
                seconds[phase] = seconds.get(phase, 0.0) - last + (last := time.monotonic())
                line = text.strip().rpartition("\x1b[K")[2]
                file.write(f"{last - start:.2f} {line}\n")
                phase = found[1] if (found := PHASE.match(line)) else "outside studies"
        seconds[phase] = seconds.get(phase, 0.0) - last + time.monotonic()

    (reader := Thread(target=follow)).start()
    try:
        yield theirs, seconds
    finally:
        os.close(theirs)
        reader.join()
        os.close(ours)

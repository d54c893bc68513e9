"""Tells the user's own code from that of libraries, and names places in it."""

import linecache
import re
import sys
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

from watchd.text.redaction import clipped, redacted
from watchd.worker.faults import build_root

WATCHD = f"{Path(__file__).parents[2]}/"
INLINE = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")


class Place(NamedTuple):
    where: str | None = None
    code: str | None = None


def is_users(file: str) -> bool:
    return file.startswith(build_root()) and "-packages/" not in file[len(build_root()) :]


@cache
def place_of(file: str, line: int, last: int = 0) -> Place:
    lines = (linecache.getline(file, number).strip() for number in range(line, max(line, last) + 1))
    text = clipped(redacted(" ".join(lines)), 200)
    return Place(f"{file.removeprefix(build_root())}:{line}", text)


def function_name(name: str) -> str:
    """A comprehension counts as the function that it stands in."""
    return re.sub(rf"(\.<locals>)?\.({'|'.join(INLINE)})", "", name).replace(".<locals>", "")


def name_of(code: CodeType) -> str:
    return function_name(getattr(code, "co_qualname", code.co_name))


def callers() -> Iterator[FrameType]:
    """Innermost first. Autograd's own thread works for the main one, which waits."""
    frames: list[FrameType | None] = [sys._getframe(1)]
    if threading.current_thread() is not threading.main_thread():
        frames.append(sys._current_frames().get(threading.main_thread().ident or 0))
    for frame in frames:
        while frame:
            yield frame
            frame = frame.f_back


def here() -> Place:
    """The innermost line of the user's that is running."""
    own = (frame for frame in callers() if is_users(frame.f_code.co_filename))
    return next((place_of(frame.f_code.co_filename, frame.f_lineno) for frame in own), Place())

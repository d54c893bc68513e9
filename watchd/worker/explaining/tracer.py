"""Times Python by tracing it: each line of the user's, and each function of a library.

A sampler would cost less, but Python answers signals only at calls and loops, so it blames the line after `a * b`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from time import time_ns
from types import FrameType
from typing import Any

from watchd.worker.explaining.places import INLINE, WATCHD, Place, is_users, name_of, place_of

FEW_ITEMS = 8
MOST_DEPTH = 150
MOST_BRANCHES = 30_000
MOST_SEGMENTS = 400_000


class Branch:
    """A node of the tree while it grows. Times are in nanoseconds."""

    __slots__ = "calls", "children", "entry", "events", "kind", "lines", "name", "own", "parent", "place"

    def __init__(self, parent: Branch | None, name: str, kind: str, place: Place) -> None:
        self.parent, self.name, self.kind, self.place = parent, name, kind, place
        self.own = self.calls = self.events = 0
        self.children: dict[Any, Branch] = {}
        self.entry = self  # for a line, its function
        self.lines: dict[int, Branch] = {}


Segment = tuple[int, int, Branch]  # from when until when it ran


class Tracer:
    def __init__(self, lazy: bool = False) -> None:
        """With `lazy`, each of the user's lines computes what it has made. Otherwise the last one would have it all."""
        self.lazy = lazy
        self.root = Branch(None, "(the call)", "root", Place())
        self.branches = [self.root]
        self.segments: list[Segment] = []
        self.stack = [self.root]
        self.last = 0

    def child(self, parent: Branch, name: str, kind: str, place: Place, key: Any = None) -> Branch:
        if (found := parent.children.get(key := key or (name, place))) is None:
            if len(self.branches) > MOST_BRANCHES:
                return parent
            self.branches.append(found := parent.children.setdefault(key, Branch(parent, name, kind, place)))
        return found

    def run(self, call: Callable[[], Any]) -> Any:
        before, self.stack = sys.gettrace(), [self.root]
        self.last = time_ns()  # the clock of PyTorch's and JAX's profilers
        sys.settrace(self.on_call)
        try:
            return call()
        finally:
            sys.settrace(before)
            self.charge(time_ns())

    def whole(self, name: str, kind: str, call: Callable[[], Any]) -> Any:
        """Times it as one piece."""
        before = sys.gettrace()
        sys.settrace(None)
        self.charge(time_ns())
        self.stack.append(branch := self.child(self.stack[-1], name, kind, Place()))
        branch.calls += 1
        self.last = time_ns()
        try:
            return call()
        finally:
            self.charge(time_ns())
            self.stack.pop()
            self.last = time_ns()
            sys.settrace(before)

    def charge(self, now: int) -> None:
        branch = self.stack[-1]
        branch.own += now - self.last
        branch.events += 1
        if len(self.segments) < MOST_SEGMENTS:
            self.segments.append((self.last, now, branch))

    def on_call(self, frame: FrameType, _event: str, _value: Any) -> Any:
        if self.lazy and is_users(frame.f_code.co_filename):
            _compute(frame, None)
        now, code = time_ns(), frame.f_code
        self.charge(now)
        branch = self.stack[-1].children.get(code) or self._enter(frame)
        if branch:
            branch.calls += code.co_name not in INLINE
            frame.f_trace_lines = branch.kind == "function"
            self.stack.append(branch)
        self.last = time_ns()
        return branch and self.on_event

    def on_event(self, frame: FrameType, event: str, value: Any) -> Any:
        if self.lazy and frame.f_trace_lines:
            _compute(frame, value)
        self.charge(time_ns())
        if event == "line":
            entry = self.stack[-1].entry
            self.stack[-1] = entry.lines.get(frame.f_lineno) or self._line(entry, frame)
        elif event == "return" and len(self.stack) > 1:
            self.stack.pop()
        self.last = time_ns()
        return self.on_event

    def _enter(self, frame: FrameType) -> Branch | None:
        code, parent = frame.f_code, self.stack[-1]
        if code.co_filename.startswith(WATCHD) or len(self.stack) > MOST_DEPTH or len(self.branches) > MOST_BRANCHES:
            return None
        if is_users(code.co_filename):
            return self.child(parent, name_of(code), "function", place_of(code.co_filename, code.co_firstlineno), code)
        module = str(frame.f_globals.get("__name__"))
        # Inductor names a module by the hash of its code, which would match nothing on the other side.
        module = "inductor" if module.startswith("torch._inductor.runtime.compile_tasks") else module
        return self.child(parent, f"{module}.{name_of(code)}", "library", Place(), code)

    def _line(self, entry: Branch, frame: FrameType) -> Branch:
        line = Branch(entry.parent, entry.name, "function", place_of(frame.f_code.co_filename, frame.f_lineno or 0))
        line.entry, entry.lines[frame.f_lineno] = entry, line
        self.branches.append(line)
        return line


def _compute(frame: FrameType, returned: Any) -> None:
    mlx = sys.modules["mlx.core"]
    values = [*frame.f_locals.values(), returned]
    values += [item for value in values if type(value) in (tuple, list) for item in value[:FEW_ITEMS]]
    with suppress(ValueError):  # inside a transformation, such as `compile`
        mlx.eval([value for value in values if isinstance(value, mlx.array)])


def overhead() -> float:
    """The seconds that an event leaves in a branch, although the tracer stops its clock."""
    scope: dict[str, Any] = {}
    exec("def idle(): pass\ndef loop():\n for _ in range(500): idle()", scope)  # not watchd's, or it is not traced
    tries = []
    for _ in range(5):
        tracer, start = Tracer(), time_ns()
        scope["loop"]()
        plain = time_ns() - start
        tracer.run(scope["loop"])
        tries.append((sum(one.own for one in tracer.branches) - plain) / sum(one.events for one in tracer.branches))
    return max(0.0, min(tries)) / 1e9

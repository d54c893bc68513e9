"""Watches the user's statements, for code whose operators can't be seen: NumPy, MLX, extensions and plain Python."""

import ast
import linecache
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from watchd.worker import adapters
from watchd.worker.explaining.places import INLINE, is_users, name_of, place_of
from watchd.worker.explaining.steps import Steps, marks_in

MOST_ITEMS = 16  # of a container whose arrays are read
MOST_NUMBERS = 100_000
_SCALARS = (int, float, complex, str, bytes)


class Statement(NamedTuple):
    line: int
    last: int
    names: tuple[tuple[str, ...], ...]  # with their attributes, as in self.scale
    read: tuple[tuple[str, ...], ...] = ()  # those that are not just assigned to


@cache
def _statements(file: str) -> dict[int, Statement]:
    """By each of their lines. Of an `if` or a `for`, only its head."""
    found: dict[int, Statement] = {}
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if isinstance(node, ast.stmt):
            parts = [one for one in ast.iter_child_nodes(node) if not isinstance(one, (ast.stmt, ast.excepthandler))]
            inner = [one for part in parts for one in ast.walk(part) if isinstance(one, ast.expr)]
            variables = [one for one in inner if isinstance(one, (ast.Name, ast.Attribute))]
            read = [one for one in variables if isinstance(one.ctx, ast.Load) or isinstance(node, ast.AugAssign)]
            last = max([node.lineno, *(one.end_lineno or 0 for one in inner)])
            statement = Statement(node.lineno, last, _paths(variables), _paths(read))
            found |= dict.fromkeys(range(node.lineno, last + 1), statement)
    return found


def _paths(variables: Iterable[ast.expr]) -> tuple[tuple[str, ...], ...]:
    paths = (tuple(text.split(".")) for text in sorted(set(map(ast.unparse, variables))))
    return tuple(path for path in paths if all(map(str.isidentifier, path)))


def _marks(value: Any, depth: int = 3) -> list[str]:
    if isinstance(value, _SCALARS) or adapters.owner(value):
        with suppress(Exception):  # such as a tracer, or an array of objects
            return marks_in(value)
    elif depth and isinstance(value, (list, tuple, dict)):
        items = list(value.values()) if isinstance(value, dict) and len(value) <= MOST_ITEMS else value
        if len(items) <= MOST_ITEMS:
            return [mark for item in items for mark in _marks(item, depth - 1)]
        if not isinstance(items, dict) and len(items) <= MOST_NUMBERS and set(map(type, items)) in ({int}, {float}):
            return marks_in(items)
    return []


def _values(frame: FrameType, names: Iterable[tuple[str, ...]]) -> list[str]:
    marks, variables = [], frame.f_locals
    for name, *attributes in names:
        value = variables[name] if name in variables else frame.f_globals.get(name)
        for attribute in attributes:  # without `getattr`, which would run the object's own code
            held = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
            value = (
                held.get(attribute)
                if not isinstance(value, ModuleType) or is_users(str(held.get("__file__")))
                else None
            )
        marks += _marks(value)
    return marks


class _Running:
    """A frame, and what its current statement has been given so far."""

    def __init__(self, frame: FrameType) -> None:
        self.frame, self.statement, self.inputs = frame, Statement(0, 0, ()), list[str]()


@contextmanager
def watching(steps: Steps, _arguments: Any) -> Iterator[None]:
    stack: list[_Running] = []

    def made(running: _Running, marks: list[str]) -> None:
        if running.statement.line and (new := [mark for mark in marks if mark not in running.inputs]):
            code = running.frame.f_code
            place = place_of(code.co_filename, running.statement.line, running.statement.last)
            steps.add(name_of(code), "function", running.inputs, new, place=place)

    def on_call(frame: FrameType, _event: str, _value: Any) -> Any:
        if steps.paused or not is_users(frame.f_code.co_filename) or frame.f_code.co_name in INLINE:
            return None
        if stack:  # its arguments may be the work of the caller's statement
            made(stack[-1], [mark for value in list(frame.f_locals.values()) for mark in _marks(value)])
        stack.append(_Running(frame))
        return on_event

    def on_event(frame: FrameType, event: str, value: Any) -> Any:
        running = stack[-1]
        statement = _statements(frame.f_code.co_filename).get(frame.f_lineno, running.statement)
        if event == "return":
            returned = _marks(value)
            made(stack.pop(), _values(frame, running.statement.names) + returned)
            for caller in stack[-1:]:
                caller.inputs += returned
        elif event == "line" and statement is not running.statement:
            made(running, _values(frame, running.statement.names))
            running.statement, running.inputs = statement, _values(frame, statement.read)
        return on_event

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)

"""Waits for lazy and asynchronous work, so that it falls inside the timing."""

import inspect
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from types import AsyncGeneratorType, GeneratorType
from typing import Any, Literal

from watchd.worker import adapters
from watchd.worker.adapters import Adapter
from watchd.worker.faults import Refusal
from watchd.worker.isolation import threads
from watchd.worker.values.outputs import CLOSED, MAX_ARRAYS, MAX_DEPTH, attributes

Mark = Callable[[str], None]
Role = Adapter | Literal["done", "future", "sequence", "mapping", "object"]

_roles: dict[int, Role] = {}  # by a type's id, or one that each call makes would live on, and pass for a leak


def complete(returned: Any, mark: Mark | None = None, seen: Callable[[str, Any], None] | None = None) -> Any:
    """The output of a call, with all its work done. `mark` is told when each stage ends, and `seen` what it gave."""
    if not has_stages(returned):
        return settle(returned)
    output = None
    for step in steps_of(returned):
        if not (isinstance(step, tuple) and len(step) == 2 and isinstance(step[0], str)):
            raise Refusal(f'{returned.__name__}() yields a {type(step).__name__}; a stage is `yield "name", value`')
        output = settle(step[1])
        if mark:
            mark(step[0])
        if seen:
            seen(step[0], output)
    return output


def has_stages(returned: Any) -> bool:
    return isinstance(returned, (GeneratorType, AsyncGeneratorType))


def steps_of(generator: Any) -> Iterator[Any]:
    return generator if isinstance(generator, GeneratorType) else _awaited_steps(generator)


def _awaited_steps(generator: Any) -> Iterator[Any]:
    with suppress(StopAsyncIteration):
        while True:
            yield _event_loop().run_until_complete(anext(generator))


def settle(value: Any) -> Any:
    """The value with its futures resolved and its lazy arrays computed. This is inside the timing, so it is lean."""
    arrays, pending = _unfinished(value)
    if pending:
        arrays, _ = _unfinished(value := _resolved(value, MAX_DEPTH))
    if value is None:
        arrays = {adapter: [] for adapter in _lazy_adapters()}
    for adapter, ours in arrays.items():
        adapter.finish(ours)
    return value


def compute(value: Any) -> None:
    """Waits for lazy arrays alone: a future among the inputs is the variant's to wait for."""
    for adapter, ours in _unfinished(value)[0].items():
        adapter.finish(ours)


def lazy_arrays(value: Any) -> dict[Adapter, list[Any]]:
    return _unfinished(value)[0]


def is_eager(returned: Any, output: Any) -> bool:
    """Whether a call that returned this can go without `complete`, which costs more than the shortest calls."""
    return returned is output and not (_lazy_adapters() if output is None else _unfinished(output)[0])


def _lazy_adapters() -> list[Adapter]:
    return [adapter for adapter in adapters.active() if adapter.lazy]


def _unfinished(value: Any) -> tuple[dict[Adapter, list[Any]], bool]:
    """The lazy arrays within reach, even in a plain object such as a KV cache, and whether there is a future too."""
    arrays: dict[Adapter, list[Any]] = {}
    queue, seen, pending = [value], set[int](), False
    for item in queue:
        role = _roles.get(id(type(item))) or _learn_role(item)
        if isinstance(role, Adapter):
            arrays.setdefault(role, []).append(item)
        elif role == "future":
            pending = True
        elif role != "done" and id(item) not in seen and len(seen) < MAX_ARRAYS:
            seen.add(id(item))
            if role != "object":
                queue += item.values() if role == "mapping" else item
            elif _lazy_adapters():
                queue += attributes(item).values()
    return arrays, pending


def _learn_role(value: Any) -> Role:
    key = id(type(value))
    weakref.finalize(type(value), _roles.pop, key, None)
    return _roles.setdefault(key, _role(value))


def _role(value: Any) -> Role:
    if adapter := adapters.owner(value):
        return adapter if adapter.defers(value) else "done"
    futures, torch = sys.modules.get("concurrent.futures"), sys.modules.get("torch")
    if inspect.isawaitable(value) or (futures and isinstance(value, futures.Future)):
        return "future"
    if torch and isinstance(value, torch.Future):
        return "future"
    if isinstance(value, (list, tuple, deque)):
        return "sequence"
    return "mapping" if isinstance(value, Mapping) else "done" if isinstance(value, CLOSED) else "object"


def _resolved(value: Any, depth: int) -> Any:
    if type(value) in (list, tuple, dict) and depth and len(value) < 10_000:
        items = list(value.values()) if isinstance(value, dict) else value
        done = [_resolved(item, depth - 1) if item is not value else item for item in items]
        if all(a is b for a, b in zip(done, items, strict=True)):
            return value
        return dict(zip(value, done, strict=True)) if isinstance(value, dict) else type(value)(done)
    if inspect.isawaitable(value):
        return _event_loop().run_until_complete(value)
    if _role(value) != "future":
        return value
    return value.result() if hasattr(value, "result") else value.wait()


@cache
def _event_loop() -> Any:
    import asyncio

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(threads.note_task_error)
    return loop

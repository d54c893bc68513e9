"""What a variant that works in place leaves in its arguments. It stands for the output of one that returns None."""

from collections import deque
from collections.abc import Iterator, Sequence
from numbers import Number
from typing import Any

from watchd.worker import adapters
from watchd.worker.values.inputs import dotted, is_module, within
from watchd.worker.values.outputs import attributes, fingerprint, flatten, numbers_of

ARGUMENT, PREPARED = "argument", "prepared"  # as in judge/outputs/written.py, which a worker may not import

DONATED = ""  # the mark of an array that is gone, which is no write

Marks = dict[str, str]  # digests, by path
Writes = dict[str, str]  # paths, by their name in the output


def marks_of(arguments: tuple[Any, ...]) -> Marks:
    def mark(value: Any) -> str:
        return DONATED if (owner := adapters.owner(value)) and owner.donated(value) else fingerprint(value)

    return {path: mark(value) for path, value in _contents(arguments).items()}


def writes_in(arguments: tuple[Any, ...], before: Marks, originals: Sequence[Any], given: Sequence[Any]) -> Writes:
    """The paths that have changed, by name, in the arguments' order.

    The arguments are copies of `originals`. One that set-up has `given` is named by its place there, wherever a
    prepare has put it, and so only once.
    """
    now, names = marks_of(arguments), {}
    paths = [path for path in now | before if now.get(path) not in (before.get(path), DONATED)]
    for path in sorted(paths, key=lambda path: int(path.partition(".")[0])):
        place, dot, rest = path.partition(".")
        same = (f"{ARGUMENT} {at}" for at, one in enumerate(given) if one is originals[int(place)])
        names[next(same, f"{PREPARED} {place}") + dot + rest] = path
    return names


def values_at(arguments: tuple[Any, ...], paths: Sequence[str]) -> tuple[Any, ...]:
    """None for what was deleted."""
    return tuple(map(_contents(arguments).get, paths))


def _contents(arguments: tuple[Any, ...]) -> dict[str, Any]:
    found = {
        dotted((place, path)) if path else str(place): leaf
        for place, argument in enumerate(arguments)
        for path, leaf in flatten(argument, strict=False, sort=False)[1]
    }
    reached = list(within(arguments, modules=True))
    known = {id(value) for value, _, _ in reached}
    for value, path, held in reached:
        found |= {dotted((*path, *rest)): part for rest, part in _beside(value, path, held)}
        found |= {
            dotted((*path, "params", at)): one for at, one in enumerate(_optimized(value)) if id(one) not in known
        }
    return found


def _optimized(value: Any) -> list[Any]:
    """An optimizer's parameters, which are not in its `state_dict`."""
    groups = attributes(value).get("param_groups", ()) if hasattr(type(value), "state_dict") else ()
    return [one for group in groups for one in group["params"]]


def _beside(value: Any, path: tuple[Any, ...], held: bool) -> Iterator[tuple[tuple[str, ...], Any]]:
    """What a digest of inputs leaves out: gradients, and objects' arrays, public numbers and lists of numbers."""
    if adapters.owner(value):
        if held:
            yield (), value
        if getattr(value, "is_leaf", False) and value.grad is not None:
            yield ("grad",), value.grad
    elif is_module(value):
        yield from (((name, "grad"), one.grad) for name, one in value.named_parameters() if one.grad is not None)
        yield from (((name,), number) for name, number in numbers_of(value).items() if name != "training")
    elif any(str(key).startswith("_") for key in path):
        return
    elif isinstance(value, (list, tuple, deque, dict, set)):
        members = value.values() if isinstance(value, dict) else value
        if held and value and all(isinstance(one, Number) for one in members):
            yield (), value
    elif not hasattr(type(value), "state_dict"):
        yield from (((name,), number) for name, number in numbers_of(value).items())

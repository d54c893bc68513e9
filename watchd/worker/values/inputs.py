"""Tells whether inputs have changed, and copies them for a variant that may change them."""

import copy
import dataclasses
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from watchd.worker import adapters
from watchd.worker.values.outputs import CLOSED, MAX_ARRAYS, Walk, arrays_in, attributes, fingerprint

MAX_DEPTH = 8
_REGISTERS = "_parameters", "_buffers", "_modules"  # of a PyTorch module


class State(NamedTuple):
    digest: str
    # Arrays inside plain objects. They stay out of the digest, since a shared object may gain some as it is used.
    held: dict[tuple[Any, ...], str]
    leaves: dict[str, list[Any]]  # by path: dtype, shape, digest, and any layout
    opened: bool  # a framework took some of them apart


def state_of(inputs: Any) -> State:
    leaves: dict[str, list[Any]] = {}
    digest = fingerprint(inputs, leaves, walk := Walk())
    read = {id(leaf) for _, leaf in walk.leaves}
    held = {path: fingerprint(array) for _, array, path, held in _arrays(inputs) if held and id(array) not in read}
    return State(digest, held, leaves, walk.opened)


def changed(inputs: Any, before: State) -> list[str]:
    """The paths of what has changed; one empty path where only the nesting has."""
    now = state_of(inputs)
    paths = [path for path in before.leaves | now.leaves if before.leaves.get(path) != now.leaves.get(path)]
    paths += [dotted(path) for path, mark in now.held.items() if before.held.get(path, mark) != mark]
    return paths or [""] * (now.digest != before.digest)


def dotted(path: Iterable[Any]) -> str:
    return ".".join(map(str, path))


def copier(inputs: tuple[Any, ...]) -> Callable[[], tuple[Any, ...]]:
    """A maker of deep copies whose views keep their strides, and share memory as the originals do."""
    owned: dict[adapters.Adapter, list[Any]] = {}
    for adapter, array, _, _ in _arrays(inputs):
        owned.setdefault(adapter, []).append(array)
    reached = list(everything_in(inputs).values())
    copiers = [one for adapter in adapters.active() for one in adapter.copiers(reached)]

    def make() -> tuple[Any, ...]:
        memo: dict[int, Any] = {}
        for adapter, arrays in owned.items():
            memo |= adapter.copy_views(arrays)
        for put_copy in copiers:
            put_copy(memo)
        copied = copy.deepcopy(inputs, memo)
        for original in tuple(memo.get(id(memo), ())):  # where deepcopy keeps all that it has copied
            if owner := adapters.owner(original):
                owner.complete_copy(original, memo)
        return copied

    return make


def everything_in(argument: Any) -> dict[int, Any]:
    """Each array, container and object that a deep copy would copy, by id, and to any depth."""
    found, left = {}, [argument]
    while left:
        kind = type(value := left.pop())
        if issubclass(kind, (*CLOSED, logging.Logger)) or id(value) in found:  # a copy shares those
            continue
        found[id(value)] = value
        if not adapters.owner(value):
            left += attributes(value).values()
            rows = list, deque, set, tuple
            left += dict.values(value) if issubclass(kind, dict) else value if issubclass(kind, rows) else ()
    return found


def every_array(inputs: Any) -> list[tuple[adapters.Adapter, Any]]:
    """Those of models and of plain objects too, each once."""
    # A wrapper's arrays are among the first already.
    found = [
        *arrays_in(inputs),
        *((owner, one) for owner, one, _, held in _arrays(inputs) if held or not owner.wraps(one)),
    ]
    return list({id(array): (adapter, array) for adapter, array in found}.values())


def _arrays(inputs: Any) -> Iterator[tuple[adapters.Adapter, Any, tuple[Any, ...], bool]]:
    return ((owner, value, path, held) for value, path, held in within(inputs) if (owner := adapters.owner(value)))


def is_module(value: Any) -> bool:
    return hasattr(type(value), "named_parameters") and "_modules" in attributes(value)


def within(inputs: Any, modules: bool = False) -> Iterator[tuple[Any, tuple[Any, ...], bool]]:
    """Each array, container and object in reach, nearest first, with its path and whether a plain object holds it.

    With `modules`, PyTorch's count as plain objects, since a `state_dict` leaves out some of what they hold.
    """
    queue: deque[tuple[tuple[Any, ...], Any, bool]] = deque([((), inputs, False)])
    seen = {id(inputs)}
    while queue:
        path, value, held = queue.popleft()
        yield value, path, held
        if adapters.owner(value) or len(path) >= MAX_DEPTH:
            continue
        members: Iterable[tuple[Any, Any]]
        if modules and is_module(value):
            own = vars(value)
            registered = (pair for kind in _REGISTERS for pair in own[kind].items())
            others = (pair for pair in own.items() if pair[0] not in _REGISTERS and "_hook" not in pair[0])
            members, held = [*registered, *others], True
        elif not held and callable(getattr(type(value), "state_dict", None)):
            continue  # a model's weights are in the digest already
        elif isinstance(value, dict):
            members = ((_lasting(key, place), member) for place, (key, member) in enumerate(dict.items(value)))
        elif isinstance(value, (list, tuple, deque)):
            members = enumerate(value)
        else:
            members, held = attributes(value).items(), held or not dataclasses.is_dataclass(value)
        for key, member in list(islice(members, MAX_ARRAYS)):
            # A NumPy scalar is a counter like any other.
            scalar = isinstance(member, CLOSED) or any(kind.__name__ == "generic" for kind in type(member).__mro__)
            if not scalar and id(member) not in seen and len(seen) < MAX_ARRAYS:
                seen.add(id(member))
                queue.append(((*path, key), member, held))


def _lasting(key: Any, place: int) -> Any:
    """A key that is known by identity, like a parameter in an optimizer's state, prints its values or its address."""
    by_identity = not isinstance(key, CLOSED) and hash(key) in (id(key), object.__hash__(key))
    return f"(key {place})" if by_identity else key

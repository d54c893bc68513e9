"""Keeps what other variants leave on a case's inputs, such as gradients and caches, out of a mutating variant's copies.

The digest of inputs leaves those out, so any variant may make them. They stay for it, since its time depends on them.
One clean copy to copy from would be simpler, but a large model has no room for it.
"""

import operator
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from types import MemberDescriptorType
from typing import Any, NamedTuple

from watchd.worker import adapters
from watchd.worker.values.inputs import copier, everything_in
from watchd.worker.values.outputs import attributes

_ABSENT = object()
_ROWS = list, deque, set


class _Part(NamedTuple):
    """An object's attributes, or a container's members."""

    holder: Any
    read: Callable[[Any], Any]
    write: Callable[[Any, Any, Any], bool]  # given what it holds now and what it should, says whether those differed


class Snapshot:
    """What the objects among some arguments refer to. No arrays are copied but gradients, which grow in place."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        holders: dict[int, Any] = {}
        arrays: dict[int, Any] = {}
        # Taking back only a part would leave, say, hooks without the flag that tells of them.
        for reached in map(everything_in, arguments):
            own = {key: value for key, value in reached.items() if adapters.owner(value)}
            arrays |= own
            # Another thread may be at work on an argument that holds a lock, and no copy can be made of it.
            if not any(type(value).__module__ == "_thread" for value in reached.values()):
                holders |= {key: value for key, value in reached.items() if key not in own}
        self.parts = [part for holder in holders.values() for part in _parts(holder)]
        self.contents = self._read()
        leaves = [one for one in arrays.values() if getattr(one, "is_leaf", False)]
        self.gradients = [(leaf, _kept(leaf.grad)) for leaf in leaves if leaf.requires_grad or leaf.grad is not None]

    def _read(self) -> list[Any]:
        return [part.read(part.holder) for part in self.parts]

    def _write(self, now: list[Any], wanted: list[Any]) -> int:
        """How many parts differed."""
        return sum(part.write(part.holder, *pair) for part, *pair in zip(self.parts, now, wanted, strict=True))

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Takes back what has changed since, for a while. It then returns whole, in place of what a prepare added."""
        with ExitStack() as later:
            if self._write(now := self._read(), self.contents):
                later.callback(lambda: self._write(self._read(), now))
            for leaf, kept in self.gradients:
                if leaf.grad is not (gradient := kept()):
                    later.callback(setattr, leaf, "grad", leaf.grad)
                    leaf.grad = gradient
            yield

    def copier(self, inputs: tuple[Any, ...]) -> Callable[[], tuple[Any, ...]]:
        with self.in_force():
            make = copier(inputs)
        return self.in_force()(make) if self.parts or self.gradients else make

    def restore_gradients(self) -> None:
        """For good, since a shared model outlives the placement. Its caches may be costly, and stay."""
        for leaf, kept in self.gradients:
            leaf.grad = kept()


def _kept(gradient: Any) -> Callable[[], Any]:
    """Gives the gradient itself while nothing has written to it, since other inputs may share its memory."""
    if gradient is None or gradient.is_inference():  # which has no version, and can't be added to
        return lambda: gradient
    version, values = gradient._version, gradient.detach().clone()
    return lambda: gradient if gradient._version == version else values.clone()


def _parts(holder: Any) -> Iterator[_Part]:
    if (kind := type(holder)) in _ROWS:
        yield _Part(holder, tuple, _write_row)
    if issubclass(kind, dict):
        yield _Part(holder, _items, partial(_write_table, _put_item))
    if kind not in (*_ROWS, dict, OrderedDict, tuple):
        yield _Part(holder, attributes, partial(_write_table, _put_attribute))


def _write_table(put: Callable[[Any, Any, Any], None], table: Any, now: dict[Any, Any], wanted: dict[Any, Any]) -> bool:
    keys = [key for key in wanted | now if now.get(key, _ABSENT) is not wanted.get(key, _ABSENT)]
    for key in keys:
        put(table, key, wanted.get(key, _ABSENT))
    return bool(keys)


def _base(table: Any) -> Any:
    """Whose methods run none of a subclass's code."""
    return OrderedDict if issubclass(type(table), OrderedDict) else dict


def _items(table: Any) -> dict[Any, Any]:
    return dict(_base(table).items(table))


def _put_item(table: Any, key: Any, value: Any) -> None:
    if value is not _ABSENT:
        _base(table).__setitem__(table, key, value)
    elif dict.__contains__(table, key):
        _base(table).__delitem__(table, key)


def _put_attribute(holder: Any, name: str, value: Any) -> None:
    if not isinstance(slot := getattr(type(holder), name, None), MemberDescriptorType):
        _put_item(object.__getattribute__(holder, "__dict__"), name, value)
    elif value is _ABSENT:
        slot.__delete__(holder)
    else:
        slot.__set__(holder, value)


def _write_row(row: Any, now: tuple[Any, ...], wanted: tuple[Any, ...]) -> bool:
    if differs := len(now) != len(wanted) or any(map(operator.is_not, now, wanted)):
        row.clear()
        (row.update if type(row) is set else row.extend)(wanted)
    return differs

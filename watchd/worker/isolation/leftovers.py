"""Keeps what other variants leave on a case's inputs, such as gradients and caches, out of a mutating variant's copies.

The digest of inputs leaves those out, so any variant may make them. They stay for it, since its time depends on them.
One clean copy to copy from would be simpler, but a large model has no room for it.
"""

import operator
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import MemberDescriptorType
from typing import Any

from watchd.worker import adapters
from watchd.worker.values.inputs import copier, is_module, within
from watchd.worker.values.outputs import attributes

_ABSENT = object()
_TABLES, _ROWS = (dict, OrderedDict, defaultdict), (list, deque, set)


class Snapshot:
    """What the objects among some values refer to. No arrays are copied but gradients, which grow in place."""

    def __init__(self, values: Any) -> None:
        holders, arrays = [], {}
        for value, _, _ in within(values, modules=True):
            if adapters.owner(value):
                arrays[id(value)] = value
                continue
            holders.append(value)
            if is_module(value):
                holders.append(vars(value)["_buffers"])
                arrays |= {id(one): one for one in value.parameters()}  # however deep they lie
        # All kinds together, or a cache and the count of its entries would disagree.
        self.rows = [(row, tuple(row)) for row in holders if type(row) in _ROWS]
        self.tables = [(table, _entries(table)) for table in holders if type(table) not in (*_ROWS, tuple)]
        leaves = [one for one in arrays.values() if getattr(one, "is_leaf", False)]
        self.gradients = [(leaf, _kept(leaf.grad)) for leaf in leaves if leaf.requires_grad or leaf.grad is not None]

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Takes back what has changed since, for a while."""
        with ExitStack() as later:
            for table, was in self.tables:
                now = _entries(table)
                if keys := [key for key in now | was if now.get(key, _ABSENT) is not was.get(key, _ABSENT)]:
                    later.callback(_put, table, keys, now)
                    _put(table, keys, was)
            for row, members in self.rows:
                if len(row) != len(members) or any(map(operator.is_not, row, members)):
                    later.callback(_fill, row, tuple(row))
                    _fill(row, members)
            for leaf, kept in self.gradients:
                if leaf.grad is not (gradient := kept()):
                    later.callback(setattr, leaf, "grad", leaf.grad)
                    leaf.grad = gradient
            yield

    def copier(self, inputs: tuple[Any, ...]) -> Callable[[], tuple[Any, ...]]:
        with self.in_force():
            make = copier(inputs)
        return self.in_force()(make) if self.tables or self.rows or self.gradients else make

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


def _entries(table: Any) -> dict[Any, Any]:
    return dict(table) if type(table) in _TABLES else attributes(table)


def _put(table: Any, keys: list[Any], entries: dict[Any, Any]) -> None:
    """In the order of `keys`, which a dict remembers. None of an object's own code runs."""
    plain = type(table) in _TABLES
    for key in keys:
        if not plain and isinstance(slot := getattr(type(table), key, None), MemberDescriptorType):
            slot.__set__(table, entries[key]) if key in entries else slot.__delete__(table)
            continue
        own = table if plain else object.__getattribute__(table, "__dict__")
        if key in entries:
            own[key] = entries[key]
        else:
            own.pop(key, None)


def _fill(row: Any, members: tuple[Any, ...]) -> None:
    row.clear()
    (row.update if type(row) is set else row.extend)(members)

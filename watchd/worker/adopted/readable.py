"""Makes an output of whatever a benchmark returns, which nobody wrote with watchd in mind."""

import dataclasses
import enum
import json
from collections import deque
from collections.abc import Mapping
from typing import Any

from watchd.worker import adapters
from watchd.worker.values.build_paths import unplaced
from watchd.worker.values.outputs import MAX_ARRAYS, MAX_DEPTH

SCALARS = {bool, int, float, complex, str, bytes, bytearray, type(None)}
# Each leaf is stored as a file, so a nest of more plain values than this becomes one text.
MOST_LEAVES = 200
MOST_PARTS = 1_000_000
# A sweep's outputs come to gigabytes. Of a larger array on a device, a sample is kept, and a digest of the whole.
MOST_DEVICE_BYTES, SAMPLED = 1 << 20, 1 << 14


class _TooLarge(Exception):
    pass


class Reading:
    def __init__(self, returned: Any, *, whole: bool = False) -> None:
        self.whole = whole
        self.parts = self.arrays = self.leaves = 0
        self.unknown: str | None = None
        self.unread: str | None = None
        try:
            self.value = self._read(returned, 0)
            if self.leaves > MOST_LEAVES and not self.arrays:
                self.value = json.dumps(self.value, sort_keys=True, default=repr)
            elif self.leaves + self.arrays > MAX_ARRAYS // 4:
                raise _TooLarge
        except _TooLarge:
            self.value, self.unread = None, "its bits are not watched: what it returns has too many parts"
            return
        if self.unknown and not self.leaves + self.arrays:
            self.value, self.unread = None, f"its bits are not watched: watchd cannot read a {self.unknown}"
        elif self.unknown:
            self.unread = f"a part of its output is not watched: watchd cannot read a {self.unknown}"

    def _read(self, value: Any, depth: int) -> Any:
        self.parts += 1
        if self.parts > MOST_PARTS or depth >= MAX_DEPTH - 2:
            raise _TooLarge
        kind = type(value)
        if kind in SCALARS:
            self.leaves += value is not None
            return unplaced(value)
        if adapter := adapters.owner(value):
            if getattr(getattr(value, "dtype", None), "kind", "") == "O":
                return self._read(value.tolist(), depth + 1)
            self.arrays += 1
            return value if self.whole else _abridged(adapter, value)
        if isinstance(value, (list, tuple, deque)):
            if len(value) > MOST_LEAVES and set(map(type, value)) == {float}:
                self.leaves += 1
                return list(value)
            items = [self._read(item, depth + 1) for item in value]
            return tuple(items) if isinstance(value, tuple) else items
        if isinstance(value, (set, frozenset)):
            return sorted((self._read(item, depth + 1) for item in value), key=repr)
        if isinstance(value, Mapping):
            return {self._key(key): self._read(item, depth + 1) for key, item in value.items()}
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = (field.name for field in dataclasses.fields(value) if field.compare)
            return {name: self._read(getattr(value, name, None), depth + 1) for name in fields}
        if node := adapters.node(value):
            return self._read(node.children, depth)
        if hasattr(kind, "__array__"):  # such as a data frame, whose text leaves rows out
            return self._read(value.__array__(), depth + 1)
        if (text := _text_of(value)) is not None:
            return self._read(text, depth)
        self.unknown = self.unknown or kind.__name__
        return None

    def _key(self, key: Any) -> str:
        return key if isinstance(key, str) else repr(self._read(key, 0))


def _text_of(value: Any) -> str | None:
    """Of an object that stands for a value, as a date or a Decimal does. Others' attributes are their own affair."""
    kind: Any = type(value)
    if isinstance(value, enum.Enum) or (kind.__eq__ is not object.__eq__ and kind.__repr__ is not object.__repr__):
        return None if " at 0x" in (text := repr(value)) else text
    return None


def _abridged(adapter: adapters.Adapter, array: Any) -> Any:
    if not adapter.on_device(array) or adapter.plain(array) is not array or adapter.size(array) <= MOST_DEVICE_BYTES:
        return array
    if (mark := adapter.mark(array)) is None:
        return array
    flat = array.detach().reshape(-1)
    return {"sample": flat[:: flat.numel() // SAMPLED | 1].clone(), "digest": mark}

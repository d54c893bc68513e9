"""Spells a benchmark's own variables as the values of a case."""

import dataclasses
import enum
import hashlib
import math
import os
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from watchd.worker import adapters

LONGEST = 60
MOST_ITEMS = 24


def spelled(name: str, value: Any, *, arrays: bool = True) -> dict[str, Any]:
    """A record, such as a dict or a dataclass, gives a value for each field. What has no stable text gives none."""
    fields = _fields(value)
    parts = {name: value} if fields is None or len(fields) > MOST_ITEMS else fields
    found = {key: _scalar(part, arrays, 0) for key, part in parts.items() if not key.startswith("_")}
    return {key: clipped(one) if isinstance(one, str) else one for key, one in found.items() if one is not ...}


def is_plain(value: Any) -> bool:
    """Whether it can be a case's value as it is."""
    if type(value) is str:
        return len(value) <= LONGEST and value.isprintable() and not os.path.isabs(value)  # noqa: PTH117
    return value is None or type(value) in (bool, int) or (type(value) is float and math.isfinite(value))


def clipped(text: str) -> str:
    if len(text) <= LONGEST and text.isprintable():
        return text
    start = "".join(letter if letter.isprintable() else " " for letter in text[: LONGEST - 8])
    return f"{start}…{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:7]}"


def _fields(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Mapping):
        return {str(key): part for key, part in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return vars(value) if isinstance(value, SimpleNamespace) else None


def _scalar(value: Any, arrays: bool, depth: int) -> Any:
    """An ellipsis if it has no stable text."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, (str, os.PathLike)):  # a folder differs from build to build
        return os.path.basename(value) if os.path.isabs(value) else str(value)  # noqa: PTH117, PTH119
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if is_plain(value):
        return value
    if type(value).__name__.lower().endswith(("dtype", "device")):
        return str(value).rpartition(".")[2]
    if adapters.owner(value):
        if any(kind.__name__ == "generic" for kind in type(value).__mro__):  # a NumPy scalar
            return _scalar(value.item(), arrays, depth)
        return f"{str(value.dtype).rpartition('.')[2]}[{','.join(map(str, value.shape))}]" if arrays else ...
    fields = _fields(value)
    if (fields is not None or isinstance(value, (list, tuple))) and depth < 2:
        items = dict(enumerate(value)) if fields is None else fields
        if len(items) > MOST_ITEMS:
            return ...
        texts = {key: text for key, item in items.items() if (text := _scalar(item, arrays, depth + 1)) is not ...}
        joint = "x" if fields is None and all(type(text) is int for text in texts.values()) else ","
        return joint.join(str(text) if fields is None else f"{key}:{text}" for key, text in texts.items()) or ...
    name = getattr(value, "__name__", None) if callable(value) else None
    return name if isinstance(name, str) and name != "<lambda>" else ...

"""Reduces what a variant returns to named arrays of bits, whatever their layout or framework."""

import array
import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from watchd.worker import adapters
from watchd.worker.adapters import Bits
from watchd.worker.faults import Refusal
from watchd.worker.records import Array, Output
from watchd.worker.values.build_paths import unplaced

MAX_DEPTH = 32
MAX_ARRAYS = 20_000

Leaves = list[tuple[str, Any]]


def capture(value: Any, keep_in: Path | None = None) -> Output | None:
    """With `keep_in`, the arrays' bytes are left there as blobs."""
    if value is None:
        return None
    structure, leaves = flatten(value, strict=True)
    arrays = []
    for name, leaf in leaves:
        dtype, shape, data = _bits(leaf)
        digest = hashlib.sha256(data).hexdigest()
        arrays.append(Array(name=name, dtype=dtype, shape=tuple(shape), digest=digest, size=data.nbytes))
        if keep_in is not None:
            keep(keep_in, digest, data)
    digest = _digest(structure, [vars(one) for one in arrays])  # goldens hold it, so the keywords' order must stay
    if keep_in is not None:
        places = own_order(value)
        arrays.sort(key=lambda one: places.get(one.name, 0))
    return Output(digest=digest, structure=structure, arrays=tuple(arrays))


def own_order(value: Any) -> dict[str, int]:
    """Each leaf's place as the value has it. Digests sort the keys, so that their order is no change."""
    return {name: place for place, (name, _) in enumerate(flatten(value, strict=False, sort=False)[1])}


def keep(blobs: Path, digest: str, data: bytes | memoryview) -> None:
    if not (blobs / digest).exists() or _digest_of_file(blobs / digest, (blobs / digest).stat().st_ctime_ns) != digest:
        partial = blobs / f".{os.getpid()}.partial"
        partial.write_bytes(data)
        partial.replace(blobs / digest)


@cache
def _digest_of_file(path: Path, changed: int) -> str:
    """Read once, unless it has `changed` since."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 18):
            digest.update(chunk)
    return digest.hexdigest()


def fingerprint(inputs: Any, each: dict[str, list[Any]] | None = None) -> str:
    """A digest of inputs, with their strides and devices. A plain object counts by its type. `each` gets leaves'."""
    structure, leaves = flatten(inputs, strict=False)
    marks = []
    for _, leaf in leaves:
        adapter = adapters.owner(leaf)
        dtype, shape, data = adapter.checksum(leaf) if adapter else _bits(leaf)
        mark = [dtype, shape, hashlib.sha256(data).hexdigest()]
        if adapter and (layout := adapter.layout(leaf)):
            mark.append(layout)
        marks.append(mark)
    if each is not None:
        each.update(zip((name for name, _ in leaves), marks, strict=True))
    return _digest(structure, marks)


def arrays_in(value: Any) -> Iterator[tuple[adapters.Adapter, Any]]:
    for _, leaf in flatten(value, strict=False)[1]:
        if adapter := adapters.owner(leaf):
            yield adapter, leaf


def flatten(value: Any, *, strict: bool, sort: bool = True) -> tuple[str, Leaves]:
    """The nesting as text, and the leaves by dotted name."""
    leaves: Leaves = []
    return _walk(value, (), leaves, strict, set(), sort), leaves


def _walk(value: Any, path: tuple[str, ...], leaves: Leaves, strict: bool, above: set[int], sort: bool) -> str:
    if len(path) > MAX_DEPTH or len(leaves) > MAX_ARRAYS or id(value) in above:
        if strict:
            raise Refusal(f"the output nests deeper than {MAX_DEPTH} or has more than {MAX_ARRAYS:,} parts")
        return "…"
    if adapter := adapters.owner(value):
        value = adapter.plain(value)
    if value is None:
        return "None"
    if isinstance(value, (bool, int, float, complex, str, bytes, bytearray, Bits)) or adapters.owner(value):
        leaves.append((".".join(path), unplaced(value)))
        return "*"
    if isinstance(value, (list, tuple)) and (packed := _packed(value)):
        leaves.append((".".join(path), packed))
        return "[*…]" if isinstance(value, list) else "(*…)"
    if isinstance(value, (list, tuple)):
        inner = above | {id(value)}
        items = ",".join(_walk(item, (*path, str(i)), leaves, strict, inner, sort) for i, item in enumerate(value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if (parts := _parts(value, strict)) is not None:
        inner, keys = above | {id(value)}, sorted(parts, key=_key) if sort else parts
        named = ((key, (*path, str(unplaced(key)))) for key in keys)
        items = ",".join(f"{_key(k)}:{_walk(parts[k], name, leaves, strict, inner, sort)}" for k, name in named)
        return f"{{{items}}}"
    if strict:
        raise Refusal(
            f"{'output ' + '.'.join(path) if path else 'the output'} is a {type(value).__name__}; return arrays, "
            "numbers, strings or bytes, alone or in tuples, lists and dicts"
        )
    return type(value).__name__


def _key(key: Any) -> str:
    text = repr(unplaced(key))
    return type(key).__name__ if " at 0x" in text else text


def _parts(value: Any, strict: bool) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, (set, frozenset)):
        return dict(enumerate(sorted(value, key=_key)))
    if not strict and callable(getattr(type(value), "state_dict", None)):  # a model
        return dict(value.state_dict())
    return None


def _packed(items: list[Any] | tuple[Any, ...]) -> Bits | None:
    """A long run of like values, such as tokens, is one array and not thousands."""
    kinds = set(map(type, items)) if len(items) > 16 else None
    with suppress(OverflowError):
        if kinds == {float}:
            return Bits("float64", [len(items)], memoryview(array.array("d", items)))
        if kinds == {int}:
            return Bits("int64", [len(items)], memoryview(array.array("q", items)))
    if kinds == {bool}:
        return Bits("bool", [len(items)], memoryview(bytes(items)))
    return Bits("str", [], memoryview(json.dumps(list(map(unplaced, items))).encode())) if kinds == {str} else None


def _bits(leaf: Any) -> Bits:
    if isinstance(leaf, Bits):
        return leaf
    if adapter := adapters.owner(leaf):
        return adapter.bits(leaf)
    if isinstance(leaf, bool):
        return Bits("bool", [], memoryview(bytes([leaf])))
    if isinstance(leaf, int):
        if -(2**63) <= leaf < 2**63:
            return Bits("int64", [], memoryview(array.array("q", [leaf])))
        return Bits("bigint", [], memoryview(hex(leaf).encode()))
    if isinstance(leaf, float):
        return Bits("float64", [], memoryview(array.array("d", [leaf])))
    if isinstance(leaf, complex):
        return Bits("complex128", [], memoryview(array.array("d", [leaf.real, leaf.imag])))
    if isinstance(leaf, str):
        return Bits("str", [], memoryview(leaf.encode(errors="surrogatepass")))
    return Bits("bytes", [], memoryview(leaf))


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

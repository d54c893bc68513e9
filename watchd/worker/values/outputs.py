"""Reduces what a variant returns to named arrays of bits, whatever their layout or framework."""

import array
import dataclasses
import enum
import hashlib
import json
import os
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from numbers import Number
from pathlib import Path
from typing import Any, Literal

from watchd.worker import adapters
from watchd.worker.adapters import Bits, Node
from watchd.worker.faults import Refusal
from watchd.worker.records import Array, Output
from watchd.worker.values.build_paths import unplaced

MAX_DEPTH = 32
MAX_ARRAYS = 20_000

CLOSED = (str, bytes, int, float, type(None), type, types.ModuleType, types.FunctionType, types.MethodType)
STATIC = "(static)"
DICTS = (dict, OrderedDict, defaultdict)  # no value of theirs is static, and JAX fails on keys that it cannot sort

Leaves = list[tuple[str, Any]]
# What becomes of an object that no framework knows: it is refused, it counts by its type, it counts by its name if
# it is a constant such as a dtype and else by its numbers, or it is read by its attributes.
Unknown = Literal["refuse", "type", "name", "attributes"]

# Copying a large array off a device and hashing it takes far longer than the call that made it. So each is hashed once,
# and known again by a mark that the device computes.
MARKED: dict[str, Array] = {}
_kept: set[str | None] = set()


def capture(value: Any, keep_in: Path | None = None) -> Output | None:
    """With `keep_in`, the arrays' bytes are left there as blobs."""
    if value is None:
        return None
    structure, leaves = flatten(value, strict=True)
    output = output_of(structure, leaves, keep_in)
    if keep_in is None:
        return output
    places = own_order(value)
    arrays = sorted(output.arrays, key=lambda one: places.get(one.name, len(places)))
    return Output(digest=output.digest, structure=structure, arrays=tuple(arrays))


def output_of(structure: str, leaves: Leaves, keep_in: Path | None) -> Output:
    arrays = []
    for name, leaf in leaves:
        mark = adapter.mark(leaf) if (adapter := adapters.owner(leaf)) else None
        if mark and mark in MARKED and (keep_in is None or mark in _kept):
            known = MARKED[mark]
            arrays.append(
                Array(name=name, dtype=known.dtype, shape=tuple(known.shape), digest=known.digest, size=known.size)
            )
            continue
        dtype, shape, data = bits_of(leaf)
        digest = hashlib.sha256(data).hexdigest()
        arrays.append(Array(name=name, dtype=dtype, shape=tuple(shape), digest=digest, size=data.nbytes))
        if mark:
            MARKED[mark] = arrays[-1]
        if keep_in is not None:
            keep(keep_in, digest, data)
            _kept.add(mark)
    digest = digest_of(structure, [vars(one) for one in arrays])  # goldens hold it, so the keywords' order must stay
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


def fingerprint(inputs: Any, each: dict[str, list[Any]] | None = None, walk: "Walk | None" = None) -> str:
    """A digest of inputs, with their strides and devices. A plain object counts by its type. `each` gets leaves'."""
    walk = walk or Walk()
    structure, leaves = walk.visit(inputs, (), "type"), walk.leaves
    marks = []
    for _, leaf in leaves:
        adapter = adapters.owner(leaf)
        dtype, shape, data = adapter.checksum(leaf) if adapter else bits_of(leaf)
        mark = [dtype, shape, hashlib.sha256(data).hexdigest()]
        if adapter and (layout := adapter.layout(leaf)):
            mark.append(layout)
        marks.append(mark)
    if each is not None:
        each.update(zip((name for name, _ in leaves), marks, strict=True))
    return digest_of(structure, marks)


def arrays_in(value: Any) -> Iterator[tuple[adapters.Adapter, Any]]:
    for _, leaf in flatten(value, strict=False)[1]:
        if adapter := adapters.owner(leaf):
            yield adapter, leaf


def flatten(value: Any, *, strict: bool, sort: bool = True) -> tuple[str, Leaves]:
    """The nesting as text, and the leaves by dotted name."""
    walk = Walk(sort)
    return walk.visit(value, (), "refuse" if strict else "type"), walk.leaves


class Walk:
    def __init__(self, sort: bool = True) -> None:
        self.sort = sort
        self.leaves: Leaves = []
        self.above: set[int] = set()
        self.opened = False  # a framework has taken something apart
        self.refused: Any = None  # the part of a mapping that a refusal last came from

    def visit(self, value: Any, path: tuple[str, ...], unknown: Unknown) -> str:
        if len(path) > MAX_DEPTH or len(self.leaves) > MAX_ARRAYS or id(value) in self.above:
            if unknown == "refuse" or (unknown == "attributes" and id(value) not in self.above):
                raise Refusal(f"the output nests deeper than {MAX_DEPTH} or has more than {MAX_ARRAYS:,} parts")
            return "…"
        while (adapter := adapters.owner(value)) and adapter.wraps(value):
            self.opened, wrapper, value = True, value, adapter.plain(value)
            if value is wrapper:
                break
        else:
            value = adapter.plain(value) if adapter else value
        if value is None:
            return "None"
        if isinstance(value, (bool, int, float, complex, str, bytes, bytearray, Bits)) or adapters.owner(value):
            self.leaves.append((".".join(path), unplaced(value)))
            return "*"
        self.above.add(id(value))
        try:
            return self._container(value, path, unknown)
        finally:
            self.above.discard(id(value))

    def _container(self, value: Any, path: tuple[str, ...], unknown: Unknown) -> str:
        if isinstance(value, Node):
            return self._node(value, path, unknown)
        if isinstance(value, (list, tuple)):
            if packed := _packed(value):
                self.leaves.append((".".join(path), packed))
            items = "*…" if packed else ",".join(self.visit(v, (*path, str(i)), unknown) for i, v in enumerate(value))
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if (parts := _parts(value, unknown == "refuse")) is not None:
            count = len(self.leaves)
            try:
                return self._mapping(parts, path, unknown)
            except Refusal:  # its framework may know the unreadable field as static, like a train state's function
                node = None if type(value) in DICTS else adapters.node(value)
                if node is None or any(child is self.refused for child in node.children.values()):
                    raise  # it would be refused again, at a cost that doubles with each level
                del self.leaves[count:]
                return self._node(node, path, unknown)
        if node := Node(dict(enumerate(value))) if isinstance(value, deque) else adapters.node(value):
            return self._node(node, path, unknown)
        if unknown == "refuse":
            raise Refusal(
                f"{'output ' + '.'.join(path) if path else 'the output'} is a {type(value).__name__}; return arrays, "
                "numbers, strings or bytes, alone or in tuples, lists, dicts, dataclasses and registered pytrees"
            )
        if unknown != "type" and (isinstance(value, enum.Enum) or type(value).__name__.lower().endswith("dtype")):
            return str(value)
        if unknown != "type" and isinstance(value, (array.array, memoryview)):
            return self.visit(value.tobytes(), path, unknown)
        if unknown != "type" and isinstance(value, (Number, range)):
            return self.visit(str(value), path, unknown)
        if unknown != "type" and not isinstance(value, CLOSED):
            held = attributes(value) if unknown == "attributes" else numbers_of(value)
            return self._mapping(held, path, unknown) if held else type(value).__name__
        return type(value).__name__

    def _mapping(self, parts: Mapping[Any, Any], path: tuple[str, ...], unknown: Unknown) -> str:
        items = []
        for key in sorted(parts, key=_key) if self.sort else parts:
            part = parts[key]
            try:
                items.append(f"{_key(key)}:{self.visit(part, (*path, str(unplaced(key))), unknown)}")
            except Refusal:
                self.refused = part
                raise
        return f"{{{','.join(items)}}}"

    def _node(self, node: Node, path: tuple[str, ...], unknown: Unknown) -> str:
        self.opened = True
        children = self._mapping(node.children, path, unknown)
        return children if node.static is None else f"{children}<{self.visit(node.static, (*path, STATIC), 'name')}>"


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


def attributes(value: Any) -> dict[str, Any]:
    """Without `getattr`, which would run the object's own code."""
    found: dict[str, Any] = {}
    with suppress(AttributeError, TypeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with suppress(AttributeError):
                    found[name] = slot.__get__(value)
    return found


def numbers_of(value: Any) -> dict[str, Any]:
    """Its public numbers, such as a scale. A cached property is left out, since it comes with its first use."""
    return {
        name: part
        for name, part in attributes(value).items()
        if isinstance(part, (int, float, complex)) and not name.startswith("_")
        if not isinstance(getattr(type(value), name, None), cached_property)
    }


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


def bits_of(leaf: Any) -> Bits:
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


def digest_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

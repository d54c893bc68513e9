"""Arrays from what a command wrote: .npy files, raw numbers and JSON lists. None of it needs NumPy."""

import array
import ast
import itertools
import math
import re
import sys
from contextlib import suppress
from typing import Any

from watchd.study_commands import WIDTHS
from watchd.worker.adapters import Bits
from watchd.worker.faults import Refusal
from watchd.worker.values.outputs import MAX_DEPTH

_MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 10_000
_KINDS = {"b": "bool", "i": "int", "u": "uint", "f": "float", "c": "complex"}
_WORDS = {1: "B", 2: "H", 4: "I", 8: "Q"}


def from_npy(data: bytes) -> Any:
    if not data.startswith(_MAGIC):
        raise Refusal("no .npy array; a file of raw numbers is read with dtype=")
    start = 10 if data[6:7] == b"\1" else 12
    length = int.from_bytes(data[8:start], "little")
    try:
        header = ast.literal_eval(data[start : start + min(length, _LONGEST_HEADER)].decode().strip())
        kind, by_column, shape = str(header["descr"]), header["fortran_order"], list(header["shape"])
        if len(shape) > 64 or not all(type(size) is int and size >= 0 for size in shape):
            raise ValueError
    except (ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
        raise Refusal("a .npy header that cannot be read") from None
    parts = re.fullmatch(r"([<>|=])([biufc])(\d\d?)", kind)
    dtype = parts and _KINDS[parts[2]] + ("" if parts[2] == "b" else str(8 * int(parts[3])))
    if not parts or dtype not in WIDTHS:
        raise Refusal(f"an array of {kind[:60]}, but only booleans, integers, floats and complex numbers are read")
    body, size = memoryview(data)[start + length :], math.prod(shape) * WIDTHS[dtype]
    if body.nbytes != size:
        raise Refusal(f"{body.nbytes:,} bytes of data, but {dtype} of shape {shape} takes {size:,}")
    word = WIDTHS[dtype] // (2 if "complex" in dtype else 1)
    if size and parts[1] == (">" if sys.byteorder == "little" else "<"):
        words = array.array(_WORDS[word], bytes(body))
        words.byteswap()
        body = memoryview(words).cast("B")
    if size and by_column:
        body = _by_row(body, shape, word, WIDTHS[dtype] // word)
    return _array(dtype, shape, body)


def _by_row(body: memoryview, shape: list[int], word: int, words: int) -> memoryview:
    """Memory layout is not bits."""
    source, target = array.array(_WORDS[word], bytes(body)), array.array(_WORDS[word], bytes(body))
    *outer, width = shape or [1]
    strides = [words * math.prod(outer[:axis]) for axis in range(len(shape))] or [words]
    for row, index in enumerate(itertools.product(*map(range, outer))):
        first = sum(at * stride for at, stride in zip(index, strides, strict=False))
        for part in range(words):
            target[row * width * words + part : (row + 1) * width * words : words] = source[first + part :: strides[-1]]
    return memoryview(target).cast("B")


def from_raw(data: bytes, dtype: str) -> Any:
    if len(data) % WIDTHS[dtype]:
        raise Refusal(f"{len(data):,} bytes, which is no whole number of {dtype} values")
    return _array(dtype, [len(data) // WIDTHS[dtype]], memoryview(data))


def from_json(value: Any, depth: int = 0) -> Any:
    """The value, with each even nest of numbers as one array, so that a report can say where two differ."""
    if depth > MAX_DEPTH:
        raise Refusal(f"a value that nests deeper than {MAX_DEPTH}")
    if isinstance(value, dict):
        return {key: from_json(item, depth + 1) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    shape, items = [len(value)], value
    while set(map(type, items)) == {list} and len(set(map(len, items))) == 1 and len(shape) < MAX_DEPTH:
        shape.append(len(items[0]))
        items = list(itertools.chain.from_iterable(items))
    kinds = set(map(type, items))
    with suppress(OverflowError):
        if kinds == {int}:
            return _array("int64", shape, memoryview(array.array("q", items)).cast("B"))
        # Many writers print 2.0 as 2.
        if kinds == {float} or (kinds == {int, float} and all(type(x) is float or float(x) == x for x in items)):
            return _array("float64", shape, memoryview(array.array("d", items)).cast("B"))
    return [from_json(item, depth + 1) for item in value]


def _array(dtype: str, shape: list[int], data: memoryview) -> Any:
    """NumPy's, if the study has it for its checks and metrics. Either way it has the same digest."""
    numpy = sys.modules.get("numpy")
    return numpy.frombuffer(data, dtype).reshape(shape) if numpy and dtype != "bfloat16" else Bits(dtype, shape, data)

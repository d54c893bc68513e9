"""Picks, from many outputs of a nondeterministic variant, the few that are worth holding to its tolerance."""

import math
import sys
from collections.abc import Iterator
from typing import Any

from watchd.worker.adapters import Bits
from watchd.worker.values.outputs import bits_of, flatten
from watchd.worker.values.streams import Stream

# An output is picked if one of its arrays lies so many times as far from the first as it did in any picked before.
FARTHER = 4
PIECE = 1 << 20  # bytes
_FORMATS = {"float32": "f", "float64": "d", "int32": "i", "int64": "q"}


class Outliers:
    def __init__(self, output: Any, stream: Stream | None) -> None:
        self.first = [bits._replace(data=memoryview(bytes(bits.data))) for bits in _arrays(output, stream)]
        self.farthest = [0.0] * len(self.first)

    def picks(self, output: Any, stream: Stream | None) -> bool:
        arrays = list(_arrays(output, stream))
        if [(one.dtype, one.shape) for one in arrays] != [(one.dtype, one.shape) for one in self.first]:
            return True
        gaps = list(map(_gap, self.first, arrays))
        if picked := any(gap > FARTHER * known for gap, known in zip(gaps, self.farthest, strict=True)):
            self.farthest = list(map(max, gaps, self.farthest))
        return picked


def _arrays(output: Any, stream: Stream | None) -> Iterator[Bits]:
    yield from (bits_of(leaf) for _, leaf in flatten(output, strict=True)[1])
    for rows in stream.parts.values() if stream else ():
        yield from rows


def _gap(first: Bits, now: Bits) -> float:
    """The largest difference. It is infinite where a NaN came or went, and between values that are no numbers."""
    ours, theirs = (bits.data.cast("B") if bits.data.nbytes else memoryview(b"") for bits in (first, now))
    starts = range(0, max(len(ours), len(theirs)), PIECE)
    pieces = ((bytes(ours[at : at + PIECE]), bytes(theirs[at : at + PIECE])) for at in starts)
    return max((_piece_gap(first.dtype, a, b) for a, b in pieces if a != b), default=0.0)


def _piece_gap(dtype: str, first: bytes, now: bytes) -> float:
    if np := sys.modules.get("numpy"):  # to import it would change what the study finds
        try:
            a, b = (_numbers(np, dtype, data) for data in (first, now))
        except TypeError:
            return math.inf
        with np.errstate(all="ignore"):
            gap = float(np.abs(a - b)[(a != b) & ~(np.isnan(a) & np.isnan(b))].max(initial=0))
        return math.inf if math.isnan(gap) else gap
    if dtype not in _FORMATS:
        return math.inf
    pairs = zip(*(memoryview(data).cast(_FORMATS[dtype]) for data in (first, now)), strict=True)  # type: ignore[call-overload]
    gaps = [abs(a - b) for a, b in pairs if a != b and not (math.isnan(a) and math.isnan(b))]
    return math.inf if any(map(math.isnan, gaps)) else float(max(gaps, default=0))


def _numbers(np: Any, dtype: str, data: bytes) -> Any:
    if dtype == "bfloat16":  # the upper half of a float32
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
    if np.dtype(dtype).kind not in "biufc":
        raise TypeError(dtype)
    return np.frombuffer(data, dtype).astype(np.result_type(dtype, np.float32), copy=False)

"""How two arrays differ, worked out piece by piece so that memory stays small."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from watchd.records.builds import Array
from watchd.records.results import Difference, Position

PIECE = 1 << 16  # elements; few enough for the temporaries to stay in the cache
POSITIONS = 5
TEXT = ("str", "bytes", "bigint")

# A blob's bytes from an offset, or None if only its digest was kept.
Read = Callable[[str, int, int], bytes | None]
Tolerance = tuple[float, float]  # atol, rtol
Numbers = np.ndarray[Any, np.dtype[Any]]


def difference(expected: Array, actual: Array, read: Read, tolerance: Tolerance | None = None) -> Difference:
    name, elements = actual.name, math.prod(actual.shape)
    if expected.shape != actual.shape:
        return Difference(name, f"shape {list(expected.shape)} became {list(actual.shape)}", elements)
    retyped = f"dtype {expected.dtype} became {actual.dtype}" if expected.dtype != actual.dtype else None
    if retyped and (_dtype(expected.dtype) is None or _dtype(actual.dtype) is None):
        return Difference(name, retyped, elements)
    if read(expected.digest, 0, 0) is None or read(actual.digest, 0, 0) is None:
        return Difference(name, retyped or "other bits; only a digest of them was stored", elements)
    if actual.dtype in TEXT:
        return _text_difference(expected, actual, read)
    tally = _Tally(actual.shape, tolerance)
    for (start, theirs), (_, ours) in zip(pieces(expected, read), pieces(actual, read), strict=True):
        tally.add(start, theirs, ours)
    return tally.finish(name, None if tolerance else retyped)


def surely_within(expected: Array, actual: Array, read: Read, tolerance: Tolerance) -> bool:
    """Whether all are finite floats that pass. That is the usual case, and far quicker to tell than a `difference`."""
    floats = all("float" in array.dtype and _dtype(array.dtype) is not None for array in (expected, actual))
    if not floats or expected.shape != actual.shape or not all(read(one.digest, 0, 1) for one in (expected, actual)):
        return False
    with np.errstate(all="ignore"):
        for (_, theirs), (_, ours) in zip(pieces(expected, read), pieces(actual, read), strict=True):
            allowed, error = theirs.astype(np.float64), ours.astype(np.float64)
            np.abs(np.subtract(error, allowed, out=error), out=error)
            np.multiply(np.abs(allowed, out=allowed), tolerance[1], out=allowed)
            if not (error <= np.add(allowed, tolerance[0], out=allowed)).all() or not np.isfinite(error.max()):
                return False
    return True


def count_nonfinite(array: Array, read: Read) -> int:
    if _dtype(array.dtype) is None:
        return 0
    with np.errstate(all="ignore"):
        return sum(int(np.count_nonzero(~np.isfinite(piece))) for _, piece in pieces(array, read))


def holds_only(array: Array, test: Callable[[Numbers], Numbers], read: Read) -> bool:
    """Whether it has numbers, and all pass. It reads no further than the first piece that fails."""
    if _dtype(array.dtype) is None or not array.size or read(array.digest, 0, 0) is None:
        return False
    with np.errstate(all="ignore"):
        return all(test(piece).all() for _, piece in pieces(array, read))


def _dtype(name: str) -> np.dtype[Any] | None:
    """None for what has no numeric value here, such as dates or packed nibbles: those compare as bytes."""
    if name in TEXT:
        return None
    if re.fullmatch(r"bfloat16|float[468]_\w+|u?int[124]|b?complex32", name):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name)) if hasattr(ml_dtypes, name) else None
    try:
        return np.dtype(name) if np.dtype(name).kind in "biufc" else None
    except TypeError:
        return None


def pieces(array: Array, read: Read) -> Iterator[tuple[int, Numbers]]:
    """Whole rows, or parts of one row, so that each row's argmax can be followed. Each comes with its start."""
    total, width, kind = math.prod(array.shape), array.shape[-1] if array.shape else 1, _dtype(array.dtype)
    stride = width * max(1, PIECE // max(width, 1))
    for row in range(0, total, stride or 1):
        end, itemsize = min(total, row + stride), array.size // total
        for start in range(row, end, PIECE):
            data = read(array.digest, start * itemsize, min(PIECE, end - start) * itemsize)
            yield start, np.frombuffer(data or b"", kind or f"S{itemsize}")


def _text_difference(expected: Array, actual: Array, read: Read) -> Difference:
    for start in range(0, max(expected.size, actual.size), PIECE):
        theirs, ours = (read(array.digest, start, PIECE) or b"" for array in (expected, actual))
        if theirs != ours:
            pairs = enumerate(zip(theirs, ours, strict=False))
            at = next((i for i, (a, b) in pairs if a != b), min(len(theirs), len(ours)))
            shown = [part[max(0, at - 10) : at + 30] for part in (theirs, ours)]
            was, now = (repr(part if actual.dtype == "bytes" else part.decode(errors="replace")) for part in shown)
            return Difference(actual.name, None, 1, 1, 1, (Position((start + at,), was, now),))
    return Difference(actual.name, None, 1, 0, 0)


@dataclass
class _Tally:
    shape: tuple[int, ...]
    tolerance: Tolerance | None
    differing: int = 0
    outside: int = 0
    finite: int = 0
    nonfinite: tuple[int, int] = (0, 0)
    first: list[Position] = field(default_factory=list)
    max_ulp: int | None = None
    max_abs: float = 0.0
    sums: Numbers = field(default_factory=lambda: np.zeros(5))  # |error|, error², expected², actual², product
    zeros_pass: bool = True
    moved: bool | None = None
    best: list[tuple[bool, float, int]] = field(default_factory=list)  # of a row that spans pieces, on each side

    def add(self, start: int, theirs: Numbers, ours: Numbers) -> None:
        if theirs.dtype.kind == "S":
            self._count(start, theirs, ours, theirs != ours, theirs != ours)
            return
        wide = np.complex128 if "complex" in theirs.dtype.name or "complex" in ours.dtype.name else np.float64
        with np.errstate(all="ignore"):
            expected, actual = theirs.astype(wide), ours.astype(wide)
            alike = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
            differs = _other_bits(theirs, ours) if theirs.dtype == ours.dtype else ~alike
            known = np.isfinite(expected), np.isfinite(actual)
            both = known[0] & known[1]
            error = np.abs(actual - expected)
            if theirs.dtype == ours.dtype and theirs.dtype.kind in "iu":  # float64 can't tell large integers apart
                low, high = np.minimum(theirs, ours), np.maximum(theirs, ours)
                error = (high.astype(np.uint64) - low.astype(np.uint64)).astype(float)
            outside = differs
            if self.tolerance:
                allowed = self.tolerance[0] + self.tolerance[1] * np.abs(expected)
                outside = (both & (error > allowed)) | ~(both | alike)
                self.zeros_pass &= bool(np.all(np.abs(expected) <= allowed))
            self._count(start, theirs, ours, differs, outside)
            lost = [int(np.count_nonzero(~finite)) for finite in known]
            self.nonfinite = (self.nonfinite[0] + lost[0], self.nonfinite[1] + lost[1])
            if wide is np.float64 and self.shape and self.shape[-1] > 1 and "float" in ours.dtype.name:
                self._follow_argmax(start, expected, actual)
            if not both.all():
                theirs, ours, differs = theirs[both], ours[both], differs[both]
                expected, actual, error = expected[both], actual[both], error[both]
            if theirs.dtype == ours.dtype and differs.any() and (ulp := _max_ulp(theirs, ours)) is not None:
                self.max_ulp = max(self.max_ulp or 0, ulp)
            self.finite += error.size
            self.max_abs = max(self.max_abs, float(error.max(initial=0)))
            pairs = ((error, error), (expected, expected), (actual, actual), (expected, actual))
            self.sums += [error.sum(), *(np.einsum("i,i", a.conj(), b).real for a, b in pairs)]

    def _count(self, start: int, theirs: Numbers, ours: Numbers, differs: Numbers, outside: Numbers) -> None:
        self.differing += int(np.count_nonzero(differs))
        self.outside += int(np.count_nonzero(outside))
        for at in np.flatnonzero(outside)[: POSITIONS - len(self.first)]:
            index = tuple(map(int, np.unravel_index(start + at, self.shape))) if self.shape else ()
            self.first.append(Position(index, *_shown(theirs[at : at + 1], ours[at : at + 1])))

    def _follow_argmax(self, start: int, expected: Numbers, actual: Numbers) -> None:
        width = self.shape[-1]
        if width <= PIECE:
            rows = [values.reshape(-1, width).argmax(1) for values in (expected, actual)]
            self.moved = bool(self.moved or (rows[0] != rows[1]).any())
            return
        # A NaN is the largest, as it is to `argmax`, and the first of equals wins.
        tops = [(int(at := values.argmax()), float(values[at])) for values in (expected, actual)]
        here = [(math.isnan(top), 0.0 if math.isnan(top) else top, -start - at) for at, top in tops]
        self.best = [max(pair) for pair in zip(self.best, here, strict=True)] if start % width else here
        if (start + expected.size) % width == 0:
            self.moved = bool(self.moved or self.best[0][2] != self.best[1][2])

    def finish(self, name: str, mismatch: str | None) -> Difference:
        absolute, squared, expected, actual, product = map(float, self.sums)
        norms = math.sqrt(expected) * math.sqrt(actual)
        return Difference(
            name,
            mismatch,
            math.prod(self.shape),
            self.differing,
            self.outside,
            tuple(self.first),
            self.max_ulp,
            max_abs=_finite(self.max_abs) if self.finite else None,
            mean_abs=_finite(absolute / self.finite) if self.finite else None,
            relative=_finite(math.sqrt(squared / expected)) if 0 < expected < math.inf else None,
            cosine=max(-1.0, min(1.0, product / norms)) if 0 < norms < math.inf else None,
            nonfinite_expected=self.nonfinite[0],
            nonfinite_actual=self.nonfinite[1],
            argmax_moved=self.moved,
            zeros_pass=self.tolerance is not None and self.zeros_pass and expected > 0,
        )


def _other_bits(theirs: Numbers, ours: Numbers) -> Numbers:
    word = f"u{min(theirs.itemsize, 8)}"
    differs: Numbers = (theirs.view(word) != ours.view(word)).reshape(theirs.size, -1).any(1)
    return differs


def _max_ulp(theirs: Numbers, ours: Numbers) -> int | None:
    """Floats are sign and magnitude, and magnitudes count in order; so steps between two are a subtraction."""
    if "complex" in theirs.dtype.name:
        part = _dtype("bfloat16" if theirs.dtype.name == "bcomplex32" else f"float{4 * theirs.itemsize}")
        assert part is not None
        theirs, ours = theirs.view(part), ours.view(part)
    if "float" not in theirs.dtype.name or theirs.itemsize > 8 or not theirs.size:
        return None
    bits = {"float4": 4, "float6": 6}.get(theirs.dtype.name.partition("_")[0], 8 * theirs.itemsize)
    a, b = (values.view(f"u{theirs.itemsize}") for values in (theirs, ours))
    sign = a.dtype.type(0 if theirs.dtype.name.endswith("fnu") else 1 << (bits - 1))
    low, high = np.minimum(a & ~sign, b & ~sign), np.maximum(a & ~sign, b & ~sign)
    # Without their sign bits, two magnitudes add up within the word.
    return int((high - low + 2 * low * ((a ^ b) & sign != 0)).max())


def _shown(theirs: Numbers, ours: Numbers) -> tuple[str, str]:
    """Both values, with their bytes where they would print alike, as two NaNs do."""
    was, now = str(theirs[0]), str(ours[0])
    if theirs.dtype.kind == "S":
        return theirs.tobytes().hex(), ours.tobytes().hex()
    if was == now:
        return f"{was} (0x{theirs.tobytes()[::-1].hex()})", f"{now} (0x{ours.tobytes()[::-1].hex()})"
    return was, now


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None

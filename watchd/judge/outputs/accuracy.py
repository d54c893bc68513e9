"""Whether other bits lie further from the reference than the golden's, beyond what another order of rounding gives."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from watchd.judge.outputs.differences import Numbers, Read, difference, pieces
from watchd.judge.outputs.streams import in_common
from watchd.records.builds import Array, Output
from watchd.records.explanations import Accuracy

GROWTH = 2  # two orders of rounding give errors within this factor, over many elements
FEW = 3  # over n elements the factor is 1 + FEW / n times as large, since one error may be small by luck
# Sums of 32 bits or more round at each step, in their own type. Shorter types are summed in 32 bits and rounded once.
WIDE_EPSILONS = 32
OWN_EPSILONS = 4  # a side that has the reference's very bits shows nothing of how much that rounds
# A row's error is luckier than a whole array's, so it must grow by more, and far more rows must fall than rise.
SHORTEST_ROW, ROW_GROWTH, ROW_ODDS = 16, 16, 8
MASK = 256  # a mask's fill is within half of the largest value, and all others lie so many times below that
_ORDER = {"worse": 0, "better": 1, "same": 2}


def accuracy(golden: Output | None, candidate: Output | None, reference: Output | None, read: Read) -> Accuracy | None:
    """Of the outputs that differ, the one that fell most. It takes all of them to say that none fell."""
    if golden is None or candidate is None or reference is None:
        return None
    truth = in_common(reference, candidate) or reference
    theirs, ours, true = ({array.name: array for array in side.arrays} for side in (golden, candidate, truth))
    each = [
        _of_array(theirs[name], ours[name], true[name], read) if name in true else None
        for name in ours
        if name in theirs and theirs[name] != ours[name]
    ]
    found = [one for one in each if one and (one.verdict == "worse" or all(each))]
    return min(found, key=lambda one: (_ORDER[one.verdict], -_size(one.candidate), -_size(one.golden)), default=None)


def _size(error: float | None) -> float:
    return math.inf if error is None else error


def _epsilon(array: Array) -> float | None:
    import ml_dtypes  # half a second, which a run without changed bits need not pay

    try:
        return float(ml_dtypes.finfo(getattr(ml_dtypes, array.dtype, array.dtype)).eps)
    except (TypeError, ValueError):  # integers and text, between which a distance means nothing
        return None


def _of_array(golden: Array, candidate: Array, reference: Array, read: Read) -> Accuracy | None:
    epsilons = [_epsilon(array) for array in (golden, reference)]
    if None in epsilons:
        return None
    if not golden.shape == candidate.shape == reference.shape:
        return None
    if not all(read(array.digest, 0, 1) for array in (golden, candidate, reference)):  # only digests are stored
        return None
    errors = [difference(reference, side, read, (0.0, 0.0)).relative for side in (golden, candidate)]
    before, after = _strays(golden, candidate, reference, read)
    if before != after:
        verdict: Literal["worse", "better"] = "worse" if after > before else "better"
        return Accuracy(verdict, None if before else errors[0], None if after else errors[1], reference.name)
    was, now = errors
    if after or was is None or now is None:  # both are lost alike, or the reference is all zeros
        return None
    epsilon = max(filter(None, epsilons))
    whole, floor = _judged(was, now, epsilon, math.prod(reference.shape), reference.name)
    if whole.verdict != "same":
        return whole
    if unmasked := _unmasked(golden, candidate, reference, read):
        whole, _ = _judged(*unmasked[:2], epsilon, unmasked[2], reference.name)
    by_rows = whole.verdict == "same" and was and now and (reference.shape or (0,))[-1] >= SHORTEST_ROW
    return (by_rows and _of_rows(golden, candidate, reference, read, floor)) or whole


def _judged(was: float, now: float, epsilon: float, elements: int, name: str) -> tuple[Accuracy, float]:
    """And the error that rounding alone may give."""
    luck = 1 + FEW / elements
    floor = epsilon * (WIDE_EPSILONS * luck if epsilon < 1e-6 else OWN_EPSILONS if 0 in (was, now) else 1)
    worse, better = now > GROWTH * luck * was + floor, was > GROWTH * luck * now + floor
    return Accuracy("worse" if worse else "better" if better else "same", was, now, name), floor


def _together(golden: Array, candidate: Array, reference: Array, read: Read) -> Iterator[tuple[int, Numbers]]:
    """The reference's, the golden's and the candidate's values, a piece at a time, with its start."""
    for parts in zip(*(pieces(array, read) for array in (reference, golden, candidate)), strict=True):
        with np.errstate(all="ignore"):
            values = np.array([part.astype(complex if "complex" in part.dtype.name else float) for _, part in parts])
        yield parts[0][0], values


def _strays(golden: Array, candidate: Array, reference: Array, read: Read) -> list[int]:
    """For each side, the elements that have no finite error: a NaN or an infinity on one hand, and another value."""
    counts = np.zeros(2, int)
    for _, values in _together(golden, candidate, reference, read):
        truth, sides = values[0], values[1:]
        alike = (sides == truth) | (np.isnan(sides) & np.isnan(truth))
        counts += (~alike & ~(np.isfinite(sides) & np.isfinite(truth))).sum(1)
    return list(counts)


def _unmasked(golden: Array, candidate: Array, reference: Array, read: Read) -> tuple[float, float, int] | None:
    """Both errors and the count of elements, without a fill such as -1e9 that would be all of the norm."""
    finite = (np.abs(values[0][np.isfinite(values[0])]) for _, values in _together(golden, candidate, reference, read))
    largest, squares, elements = max(sizes.max(initial=0) for sizes in finite), np.zeros(3), 0
    for _, values in _together(golden, candidate, reference, read):
        sizes = np.abs(values[0])
        fill, rest = np.isfinite(sizes) & (sizes * MASK > largest), values[:, sizes * MASK <= largest]
        if (2 * sizes[fill] < largest).any() or (values[1, fill] != values[2, fill]).any():
            return None
        rest[1:] -= rest[0]
        squares, elements = squares + (np.abs(rest) ** 2).sum(1), elements + rest.shape[1]
    return (math.sqrt(squares[1] / squares[0]), math.sqrt(squares[2] / squares[0]), elements) if squares[0] else None


def _of_rows(golden: Array, candidate: Array, reference: Array, read: Read, floor: float) -> Accuracy | None:
    """Rows of small values, such as the gradients of confident predictions, count for nothing in the whole."""
    size, was, now = _row_squares(golden, candidate, reference, read)

    def beyond(ours: Numbers, theirs: Numbers) -> Numbers:
        """A row that cancels badly on both sides shows nothing."""
        found: Numbers = (size > 0) & (theirs <= floor**2 * size) & (ours > (ROW_GROWTH * floor) ** 2 * size)
        return found

    def over(rows: Numbers, verdict: Literal["worse", "better"]) -> Accuracy:
        before, after = (float(np.median(np.sqrt(side[rows] / size[rows]))) for side in (was, now))
        return Accuracy(verdict, before, after, reference.name, int(rows.sum()))

    fell, rose = beyond(now, was), beyond(was, now)
    if fell.sum() >= ROW_ODDS * (rose.sum() + 1):
        return over(fell, "worse")
    return over(rose, "better") if rose.sum() >= ROW_ODDS * (fell.sum() + 1) else None


def _row_squares(golden: Array, candidate: Array, reference: Array, read: Read) -> Numbers:
    """For each row along the last axis, the squared norms of the reference and of the two sides' errors."""
    width = reference.shape[-1]
    sums = np.zeros((3, math.prod(reference.shape[:-1])))
    for start, values in _together(golden, candidate, reference, read):
        with np.errstate(all="ignore"):
            values[1:] -= values[0]
            squares = np.nan_to_num(np.abs(values) ** 2, posinf=0)
        rows, first = squares.reshape(3, -1, min(width, squares.shape[1])).sum(2), start // width
        sums[:, first : first + rows.shape[1]] += rows
    return sums

"""Whether other bits lie further from the reference than the golden's, beyond what another order of rounding gives."""

import math
from typing import Literal

import ml_dtypes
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
_ORDER = {"worse": 0, "better": 1, "same": 2}


def accuracy(golden: Output | None, candidate: Output | None, reference: Output | None, read: Read) -> Accuracy | None:
    """Of the outputs of floats that differ, the one that fell most. None if there is none to measure."""
    if golden is None or candidate is None or reference is None:
        return None
    truth = in_common(reference, candidate) or reference
    theirs, ours = ({array.name: array for array in side.arrays} for side in (golden, candidate))
    found = [
        one
        for array in truth.arrays
        if array.name in theirs and array.name in ours and theirs[array.name] != ours[array.name]
        if (one := _of_array(theirs[array.name], ours[array.name], array, read))
    ]
    return min(found, key=lambda one: (_ORDER[one.verdict], -_size(one.candidate), -_size(one.golden)), default=None)


def _size(error: float | None) -> float:
    return math.inf if error is None else error


def _epsilon(array: Array) -> float | None:
    try:
        return float(ml_dtypes.finfo(getattr(ml_dtypes, array.dtype, array.dtype)).eps)
    except (TypeError, ValueError):  # integers and text, between which a distance means nothing
        return None


def _of_array(golden: Array, candidate: Array, reference: Array, read: Read) -> Accuracy | None:
    epsilons = [_epsilon(array) for array in (golden, reference)]
    if None in epsilons:
        return None
    errors: list[float | None] = []
    for side in (golden, candidate):
        found = difference(reference, side, read, (0.0, 0.0))
        lost = found.nonfinite_actual > found.nonfinite_expected
        if found.relative is None and not lost:  # another shape, no stored bytes, or a reference of zeros
            return None
        errors.append(None if lost else found.relative)
    epsilon, luck = max(filter(None, epsilons)), 1 + FEW / math.prod(reference.shape)
    floor = epsilon * (WIDE_EPSILONS * luck if epsilon < 1e-6 else OWN_EPSILONS if 0 in errors else 1)
    was, now = map(_size, errors)
    worse, better = now > GROWTH * luck * was + floor, was > GROWTH * luck * now + floor
    by_rows = not (worse or better) and all(errors) and (reference.shape or (0,))[-1] >= SHORTEST_ROW
    if by_rows and (rows := _of_rows(golden, candidate, reference, read, floor)):
        return rows
    return Accuracy("worse" if worse else "better" if better else "same", errors[0], errors[1], reference.name)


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
    for parts in zip(*(pieces(array, read) for array in (reference, golden, candidate)), strict=True):
        with np.errstate(all="ignore"):
            values = np.array([part.astype(complex if "complex" in part.dtype.name else float) for _, part in parts])
            values[1:] -= values[0]
            squares = np.nan_to_num(np.abs(values) ** 2, posinf=0)
        rows, first = squares.reshape(3, -1, min(width, squares.shape[1])).sum(2), parts[0][0] // width
        sums[:, first : first + rows.shape[1]] += rows
    return sums

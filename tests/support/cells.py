"""A study's cells, checked in the test's own process: a worker for each would import its framework again."""

from contextlib import ExitStack
from functools import cache

import msgspec

from watchd.judge.outputs.verdicts import unsound
from watchd.records.evidence import Check
from watchd.worker.bound import Bound
from watchd.worker.checking import check_cell
from watchd.worker.placement import Placement


def placed(study, **case):
    return Placement(study, case, {name: cache(make) for name, make in study.makers.items()}, 0)


def checked(placement, variant, blobs):
    with ExitStack() as cleanup:
        _, check = check_cell(placement, placement.study.variants[variant], cleanup, blobs, [], False, None)
    return msgspec.convert(check, Check, from_attributes=True)


def bound(placement, variant):
    cell = Bound(placement, placement.study.variants[variant], placement.cleanup)
    cell.first_call()
    return cell


def reader(blobs):
    return lambda digest, start, size: (blobs / digest).read_bytes()[start : start + size]


def fault(placement, variant, blobs, reference=None):
    """Why the cell is wrong or unstable, or None."""
    theirs = reference and checked(placement, reference, blobs)
    verdict = unsound(checked(placement, variant, blobs), [], theirs, reader(blobs))
    return verdict and f"{verdict.verdict}: {verdict.reason}"

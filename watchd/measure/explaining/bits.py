"""Watches both sides compute, to find where their bits part."""

from collections.abc import Callable

from watchd.builds.building import Built
from watchd.judge.cells import Evidence
from watchd.judge.explanation.bits import ALREADY, UNSEEN, first_difference
from watchd.judge.explanation.kernels import kernel_changes, other_choices
from watchd.measure.explaining.sides import OutOfTime, Sides
from watchd.measure.worker_process import WorkerError
from watchd.records.builds import Capture, Cell
from watchd.records.evidence import Check
from watchd.records.explanations import Divergence, Explanation
from watchd.records.worker_protocol import Flow, Inspected, WorkerCalls

Found = tuple[Divergence | None, str | None]


def explain_bits(sides: Sides, seen: Evidence, golden: Built | None, candidate: Built) -> Explanation:
    assert isinstance(seen.check, Check)
    ours, theirs = seen.check.capture, seen.today
    if golden is None or theirs is None:
        return Explanation(reason="there is no golden that runs, to compare its operators with")
    if theirs.inputs != ours.inputs:
        return Explanation(reason="the two sides' inputs differ already")
    if theirs.output == ours.output:
        return Explanation(reason="the golden build gives the same bits today, so no operator differs")
    inspected: list[Inspected] = []

    def watch(lines: bool, prepare: bool) -> Found:
        flows: list[Flow] = []
        for workers in sides.groups([golden, candidate]):
            if len(inspected) < 2 or len(workers) == 1:
                inspected.extend(sides.inspect(workers, seen.cell))
            flows += sides.follow(workers, lines, prepare)
        return first_difference(*flows)

    bits, reason = _widening(sides, watch, inspected)
    choices = other_choices(theirs.choices, ours.choices)
    kernels = kernel_changes(inspected[0].launches, inspected[1].launches, choices, {})
    only = bool(choices) and _only_choices(sides, seen.cell, candidate, theirs)
    return Explanation(bits=bits, kernels=kernels or None, reason=reason, choices=choices or None, only_choices=only)


def explain_unstable(sides: Sides, cell: Cell, candidate: Built) -> Explanation:
    """Two calls in one process; if those agree, a call in another, with its own hashes and compile caches."""
    inspected: list[Inspected] = []

    def watch(lines: bool, prepare: bool) -> Found:
        (workers,) = sides.groups([candidate])
        inspected.extend(sides.inspect(workers, cell))
        first, second = (sides.follow(workers, lines, prepare)[0] for _ in range(2))
        if first.outputs == second.outputs:
            sides.dismiss()
            sides.inspect(other := [sides.start(candidate, cold=True)], cell)
            (second,) = sides.follow(other, lines, prepare)
        return first_difference(first, second, repeat=True)

    bits, reason = _widening(sides, watch, inspected)
    return Explanation(bits=bits, reason=reason)


def _widening(sides: Sides, watch: Callable[[bool, bool], Found], inspected: list[Inspected]) -> Found:
    """First the call's operators. While it arises out of sight, those of its prepare too, and then the user's lines."""
    found = watch(False, False)
    prepares = any(one.prepares for one in inspected)
    for lines in [False] * prepares + [True]:
        if found[1] not in (UNSEEN, ALREADY):
            break
        try:
            other = watch(lines, prepares)
        except (WorkerError, OutOfTime):
            if found[0] is None:
                raise
            sides.dismiss()
            break
        if other[0] and (found[0] is None or other[0].certain or (not lines and other[1] != ALREADY)):
            found = other
    return found


def _only_choices(sides: Sides, cell: Cell, candidate: Built, golden: Capture) -> bool:
    sides.dismiss()
    workers = [sides.start(candidate)]
    sides.ask(workers, WorkerCalls.impose, choices=golden.choices)
    sides.ask(workers, WorkerCalls.place, case=cell.case or {}, layout=0)
    variant = cell.variant or ""
    (check,) = sides.ask(
        workers, WorkerCalls.check, variant=variant, deep=False, attach=False, former=None, stretch=None
    )
    return check.capture.output == golden.output

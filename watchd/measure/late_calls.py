"""Times cells that may get ever slower once more, after both sides have made many calls."""

import math
from collections.abc import Sequence
from dataclasses import replace

from watchd.judge.latency.stretches import LATE_CALL, LEAKS, may_be_slowing
from watchd.judge.latency.verdicts import judge_latency
from watchd.measure.timed_cells import TimedCell
from watchd.measure.timing import FEWEST_ROUNDS, Timing
from watchd.records.results import Figure, Result
from watchd.text import phrases

AGEING_SECONDS = 2.0  # for each side of each round
ROUNDS = 20  # that the budget has room for


def with_late_calls(timing: Timing, results: Sequence[Result]) -> list[Result]:
    """A cell that is `slower` from its first calls has its finding already. So has a leak, which they would feed."""
    leaking = {one.cell.id for one in results for f in one.figures if f.name in LEAKS and f.verdict == "worse"}
    quiet = {one.cell.id for one in results if one.latency and one.latency.verdict != "slower"} - leaking
    paired = (timed for timed in timing.cells if timed.cell.id in quiet and timed.golden and not timed.trouble)
    aged = [_aged(timed) for timed in paired if may_be_slowing(*timed.checks)]
    late = Timing(timing.pool, timing.candidate, aged, timing.budget, timing.apart, most_rounds=FEWEST_ROUNDS)
    late.run()
    # Most suspicions come from a slow spell of the machine, and end here.
    late.cells, late.most_rounds = [timed for timed in aged if _slower_so_far(timed)], timing.most_rounds
    late.budget = max(late.budget, late.spent / FEWEST_ROUNDS * ROUNDS)
    late.run()
    figures = {timed.cell.id: _figure(timed) for timed in late.cells if not timed.trouble}
    return [
        replace(one, figures=(*one.figures, figures[one.cell.id])) if one.cell.id in figures else one for one in results
    ]


def _aged(timed: TimedCell) -> TimedCell:
    last = timed.checks[0].stretch[-1]
    age = max(2, min(2 * last.calls, int(AGEING_SECONDS / timed.cost)))
    threshold = timed.standard.spec(LATE_CALL).threshold or 0
    standard = replace(timed.standard, threshold=threshold, overrides={})
    return TimedCell(timed.cell, timed.checks, timed.golden, standard, age=age)


def _slower_so_far(timed: TimedCell) -> bool:
    ratios = [one.ratio or 0.0 for one in timed.series.get("median", ())]
    return bool(ratios) and min(ratios) > 0 and max(ratios) > math.log1p(timed.standard.threshold)


def _figure(timed: TimedCell) -> Figure:
    found = judge_latency(timed.rounds, timed.series, timed.standard)
    return Figure(
        LATE_CALL,
        "s",
        "measured",
        found.seconds,
        found.golden_seconds,
        found.verdict,
        found.change,
        found.low,
        found.high,
        found.threshold,
        f"{phrases.change(found.change, found.low, found.high)} after {timed.age:,} calls",
        leaning=found.verdict == "inconclusive" and (found.low or 0) > 0,
    )

"""A golden build against its own past, for what slows both sides alike: a shared package, the data, the driver."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from watchd.judge.causes import listed
from watchd.records.evidence import Round, Side
from watchd.records.results import Result

# These times are not paired, so today's quickest round must be so many times slower than the slowest night was.
GROSS, GROSS_AFTER_FEW, FEW_NIGHTS = 1.5, 2.5, 5
CALM = 1.2  # a night within so many times the slowest of those shows that what had changed by then was harmless


def is_calm(result: Result, past: Sequence[float]) -> bool:
    latency = result.latency
    return bool(latency and latency.seconds and max(latency.seconds, latency.golden_seconds or 0) <= CALM * max(past))


def against_history(
    result: Result, rounds: Sequence[Round], past: Sequence[float], harmless: Sequence[str] = ()
) -> Result:
    """`past` has the golden build's times from before anything around it had changed. `harmless` changes go unnamed."""
    latency, kept = result.latency, [one for one in rounds if not one.discarded]
    if not (latency and latency.seconds and past and kept) or latency.verdict == "slower":
        return result
    limit = max(past) * max(GROSS if len(past) >= FEW_NIGHTS else GROSS_AFTER_FEW, 1 + 2 * latency.threshold)
    if min(_own_time(side) for one in kept for side in (one.candidate, one.golden) if side) <= limit:
        return result
    ours = [median(one.candidate.trials) for one in kept]
    changes = [change for change in result.drift if change not in harmless] or result.drift
    reason = f"the golden build itself is far slower than it used to be, and since then: {listed(changes)}"
    latency = replace(
        latency,
        verdict="slower",
        change=latency.seconds / median(past) - 1,
        low=min(ours) / max(past) - 1,
        high=max(ours) / min(past) - 1,
        statistic="median",
        golden_seconds=median(past),
        reason=reason,
        cause="environment",
        paired=False,
    )
    return replace(result, latency=latency)


def _own_time(side: Side) -> float:
    """The mean leaves out the time for which other processes had the core."""
    return min(median(side.trials), side.figures.get("mean") or math.inf)

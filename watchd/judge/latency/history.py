"""A golden build against its own past, for what slows both sides alike: a shared package, the data, the driver."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from watchd.judge.causes import listed
from watchd.records.evidence import Round
from watchd.records.results import Result

# These times are not paired, so today's quickest round must be so many times slower than the slowest night was.
GROSS, GROSS_AFTER_FEW, FEW_NIGHTS = 1.5, 2.5, 5


def against_history(result: Result, rounds: Sequence[Round], past: Sequence[float]) -> Result:
    """`past` has the golden build's times from before anything around it had changed."""
    latency, kept = result.latency, [one for one in rounds if not one.discarded]
    if not (latency and latency.seconds and past and kept) or latency.verdict == "slower":
        return result
    limit = max(past) * max(GROSS if len(past) >= FEW_NIGHTS else GROSS_AFTER_FEW, 1 + 2 * latency.threshold)
    ours = [median(one.candidate.trials) for one in kept]
    if min(*ours, *(median(one.golden.trials) for one in kept if one.golden)) <= limit:
        return result
    reason = f"the golden build itself is far slower than it used to be, and since then: {listed(result.drift)}"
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

"""A variant's speed-up over its study's reference."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from watchd.judge.latency.rule import GROSS, ODDS, SAME_ROUNDS
from watchd.judge.latency.series import TICK
from watchd.judge.latency.stats import estimate
from watchd.records.evidence import Round
from watchd.records.results import Reference, Speed


def with_speedup(versus: Reference | None, rounds: Sequence[Round], threshold: float, family: int) -> Reference | None:
    """The reference's time over the variant's, from the rounds in which both took turns in one process."""
    usable = [(round_.reference, median(round_.candidate.trials)) for round_ in rounds if not round_.discarded]
    if not (logs := [math.log(reference / max(ours, TICK)) for reference, ours in usable if reference]):
        return versus
    versus = replace(versus or Reference(), speedup=math.exp(logs[0]), speed=speed_of(logs, threshold, family))
    if len(logs) < 2:
        return versus
    found = estimate(logs)
    centre, low, high = (math.exp(min(value, 50)) for value in (found.centre, *found.interval()))
    return replace(versus, speedup=centre, low=low, high=high)


def speed_of(logs: Sequence[float], threshold: float, family: int) -> Speed:
    """Held to a verdict's error rate: of a hundred runs, at most one calls any equal variant faster or slower."""
    if len(logs) < 2:
        return "inconclusive"
    found, least = estimate(logs), math.log1p(threshold)
    low, high = found.interval(1 - 1 / (ODDS * family))
    gross = min(logs) > max(GROSS, 2 * least) or max(logs) < -max(GROSS, 2 * least)
    sure = len(logs) >= SAME_ROUNDS and abs(found.centre) > least and (low > 0 or high < 0)
    return "inconclusive" if not gross and not sure else "faster" if found.centre > 0 else "slower"

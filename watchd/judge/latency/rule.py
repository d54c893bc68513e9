"""The deciding rule: what one series of rounds says, and whether it needs more."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from watchd.judge.latency.stats import Estimate, critical_t, estimate, fewest_rounds, t_quantile, tamed

# One run in this many may raise a suspect on unchanged code; confirmation then throws most of those out.
ODDS = 100
CONFIRMING_ROUNDS = 3
# Screening rounds that share a fork server or a worker share its bias. Fresh ones must then carry more of the proof.
CONFIRMING_LEVEL, STRICT_LEVEL = 0.9, 0.99
SAME_ROUNDS = 5
SAME_LEVEL = 0.99
REACH = 4  # thresholds: a round this close to the others is never taken for a wild one
# Noise does not move a time this far, and the same way, in five processes running. So no e-value is waited for.
GROSS = math.log(1.5)

State = Literal["open", "leaning", "suspect", "moved", "same"]


@dataclass(frozen=True)
class Band:
    """The threshold, below and above zero, in the series' own units."""

    below: float
    above: float
    higher_is_better: bool = False

    def holds(self, low: float, high: float, times: float = 1.0) -> bool:
        return times * self.below <= low and high <= times * self.above


@dataclass(frozen=True)
class Decision:
    state: State
    estimate: Estimate | None = None


def ratio_band(threshold: float) -> Band:
    return Band(math.log1p(-min(threshold, 0.9)), math.log1p(threshold))


def decide(
    screening: Sequence[float],
    confirming: Sequence[float],
    band: Band,
    bar: float,
    gross: float = math.inf,
    level: float = CONFIRMING_LEVEL,
) -> Decision:
    """`confirming` holds the rounds that were run alone, from fresh copies, after `screening` raised a suspect.

    Rounds that all lie beyond `gross`, on one side of zero, raise a suspect however few they are.
    """
    if len(screening) < 2:
        return Decision("open")
    rounds = [*screening, *confirming]
    found = estimate(tamed(rounds, REACH * band.above))
    if _beyond(rounds, gross):
        return Decision("moved" if len(confirming) >= CONFIRMING_ROUNDS else "suspect", found)
    if _beyond(screening[:2], gross):  # it has not stayed gross, so its rounds only screen until they raise a suspect
        raised = (n for n in range(len(screening), len(rounds)) if _is_suspect(rounds[:n], band, bar))
        screened = next(raised, len(rounds))
        screening, confirming = rounds[:screened], rounds[screened:]
    if not confirming:
        state = _screen(found, band, bar)
        return Decision("open" if state == "same" and _lopsided(rounds, band) else state, found)
    if len(confirming) < CONFIRMING_ROUNDS:
        return Decision("suspect", found)
    fresh = estimate(tamed(confirming, REACH * band.above))
    if fresh.centre * math.copysign(1, median(screening)) < abs(median(screening)) / 2:
        # What screening saw came from a neighbouring cell, a slow start or that copy of the build: forget it.
        state = _screen(fresh, band, ODDS)
        return Decision("moved" if state == "suspect" else "same" if state == "same" else "suspect", fresh)
    if _passes(found, band) and _agrees(fresh, found, band, level):
        return Decision("moved", found)
    return Decision("same" if _is_same(found, band) else "suspect", found)


def _beyond(rounds: Sequence[float], gross: float) -> bool:
    return min(rounds) > gross or max(rounds) < -gross


def _is_suspect(rounds: Sequence[float], band: Band, bar: float) -> bool:
    return _screen(estimate(tamed(rounds, REACH * band.above)), band, bar) == "suspect"


def _lopsided(rounds: Sequence[float], band: Band) -> bool:
    """Wild rounds that keep to the bad side may be a bad mode of some of the candidate's processes."""
    excess = sum((value > REACH * band.above) - (value < REACH * band.below) for value in rounds)
    excess *= -1 if band.higher_is_better else 1
    return excess >= (1 if len(rounds) < 2 * SAME_ROUNDS else max(2, len(rounds) / 8))


def _screen(found: Estimate, band: Band, bar: float) -> State:
    if _passes(found, band):
        return "suspect" if abs(found.t) > critical_t(found.count, bar) else "leaning"
    return "same" if _is_same(found, band) else "open"


def _passes(found: Estimate, band: Band) -> bool:
    low, high = found.interval()
    return not band.holds(found.centre, found.centre) and (low > 0 or high < 0)


def _agrees(fresh: Estimate, found: Estimate, band: Band, level: float) -> bool:
    one_way = math.copysign(1, found.centre) * fresh.t > t_quantile(fresh.count - 1, level)
    return one_way and not band.holds(fresh.centre, fresh.centre)


def _is_same(found: Estimate, band: Band) -> bool:
    within = band.holds(found.centre, found.centre) and band.holds(*found.interval(SAME_LEVEL), times=2)
    return found.count >= SAME_ROUNDS and within


def rounds_for_a_finding(bar: float) -> int:
    return fewest_rounds(bar) + CONFIRMING_ROUNDS


def detectable(noise: float, rounds: int, bar: float) -> float | None:
    """The log ratio that so many rounds of this noise catch four times in five; None if they are too few for any."""
    if rounds < rounds_for_a_finding(bar):
        return None
    n = rounds - CONFIRMING_ROUNDS
    t = critical_t(n, bar)
    return (t + 0.84 * math.sqrt(1 + t * t / (2 * n))) * noise / math.sqrt(n)


def rounds_to_decide(found: Estimate, band: Band, bar: float) -> int | None:
    """The fewest rounds that would give a verdict, if the estimate and the noise stay. None past a thousand."""
    for count in range(found.count + 1, 1000):
        later = Estimate(found.centre, found.noise / math.sqrt(count), count)
        if (state := _screen(later, band, bar)) in ("same", "suspect"):
            return count + CONFIRMING_ROUNDS * (state == "suspect")
    return None

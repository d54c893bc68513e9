"""How to spend a round: calls for each trial, blocks, placements. Chosen from observed noise and costs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from watchd.judge.latency.series import PAIRS_FOR_ERROR, TICK, Observation
from watchd.judge.latency.stats import estimate

# Short trials put both sides under the same passing disturbance; shorter still, and turn-taking dominates.
TRIAL_SECONDS = 5e-4
TURN_SECONDS = 2e-4
# A longer call is its own warm-up after a pause. On a host, an untimed one would cost more than half of all trials.
HOST_LEAD, DEVICE_LEAD = 2.5e-4, 0.02
# A start that is only a little slow passes the probe, so confirming rounds outlast it, within this share of the budget.
LONG_WARM_UP, WARM_UP_SHARE = 220, 1 / 64
# Enough to meet a call that is slow one time in twenty, where that takes no more than so many seconds.
CALLS_A_ROUND = 24
MOST_FOR_RARE_CALLS = 4.0
# Trials that scatter get up to so many times as long as it takes to start their round.
NOISY_OVERHEADS = 3.0
MOST_BLOCKS = 400
MOST_PLACEMENTS = 256
# The rounds that a budget should hold. The rule gains most from many, but on a device each is dear.
HOST_ROUNDS, DEVICE_ROUNDS = 24, 12
# Trials take at least so many times as long as placements: a host's noise is in its trials, a device's in placement.
HOST_TRIALS, DEVICE_TRIALS = 4.0, 0.5
# Enough to see what placement does to a cell on a device, if one costs no more than this.
FEWEST_PLACEMENTS = 4
CHEAP_PLACEMENT = 0.25
# Each run of a command is a fresh process, so a round needs few: one of each side, if it takes longer than this.
SLOW_COMMAND = 0.5
COMMAND_BLOCKS = 2
# Enough for all the rounds that a plain Python cell needs to meet a rare slow one, at 0.2 s each.
SEARCH_SECONDS = 5.0


@dataclass(frozen=True)
class Effort:
    """One cell's share of each placement in a round."""

    calls: int
    blocks: int
    lead: bool


def calls_for(cost: float) -> int:
    return max(1, min(100_000, round(TRIAL_SECONDS / cost)))


def needs_lead(cost: float, device: bool) -> bool:
    return cost < (DEVICE_LEAD if device else HOST_LEAD)


def block_seconds(cost: float, device: bool = False) -> float:
    """Four trials, with their lead calls and turn-taking."""
    return 4 * (cost * (calls_for(cost) + 1.5 * needs_lead(cost, device)) + TURN_SECONDS)


def default_budget(costs: Sequence[float], fixed: float) -> float:
    """Enough for thirty lean rounds, and more for each cell."""
    lean = fixed + sum(least_seconds(cost, None, 1) for cost in costs)
    return round(20 + 30 * lean + 0.5 * len(costs))


def search_seconds(budget: float) -> float:
    """Until the rounds have taken so long, decided cells get more, in search of a rare slow one."""
    return max(budget / 16, min(budget / 4, SEARCH_SECONDS))


def least_for_command(cost: float) -> float:
    block = block_seconds(cost)
    return max(block, min(SLOW_COMMAND * 2, COMMAND_BLOCKS * block))


def long_warm_up(cost: float, budget: float) -> int:
    return LONG_WARM_UP if LONG_WARM_UP * cost < WARM_UP_SHARE * budget else 0


def round_allowance(budget: float, spent: float, fixed: float, device: bool) -> float:
    """The most seconds of trials in the next round, so that the rounds a verdict needs still fit.

    It never dwindles as the budget ends: a round of a few trials is wild, and worse than none.
    """
    share = budget / (DEVICE_ROUNDS if device else HOST_ROUNDS)
    return max(min(share, (budget - spent) / 4) - fixed, fixed / 2, share / 4)


def least_seconds(cost: float, placing: float | None, cells: int) -> float:
    """The leanest useful round for one of a case's `cells`. `placing` is what a placement costs, on a device."""
    block = block_seconds(cost, placing is not None)
    least = max(block, min(MOST_FOR_RARE_CALLS, block * max(2.0, CALLS_A_ROUND / 2 / calls_for(cost))))
    if placing is None or placing > CHEAP_PLACEMENT:
        return least
    return max(least, FEWEST_PLACEMENTS * (placing / cells + max(block, DEVICE_TRIALS * placing / cells)))


def least_if_noisy(seen: Sequence[Observation], cost: float, overhead: float, threshold: float) -> float:
    """Seconds of trials on a host, if the rounds scatter too much for an early verdict.

    `best_seconds` would keep such rounds short. It sees no error in one of a few trials, and it takes a slow spell that
    outlasts a round for a bias of that process. JAX has such spells, of half a second.
    """
    if len(ratios := [one.ratio for one in seen if one.ratio is not None]) < 2:
        return 0.0
    found = estimate(ratios)
    if found.noise <= (tolerable := max(threshold, abs(found.centre) / 4, TICK)):
        return 0.0
    enough_pairs = min(MOST_FOR_RARE_CALLS, PAIRS_FOR_ERROR / 2 * block_seconds(cost))
    return max(enough_pairs, overhead * min(NOISY_OVERHEADS, (found.noise / tolerable) ** 2))


def best_seconds(seen: Sequence[Observation], last: float | None, overhead: float, threshold: float) -> float:
    """Seconds of trials for one cell, given its rounds so far and the seconds that the last one had.

    Trials shrink only the error within a round. With that error at a/t and a bias b in each pair of processes,
    a second of machine time tells most at t = √(overhead · a / b).
    """
    errors = [one.error for one in seen[-3:] if one.error is not None]
    ratios = [one.ratio for one in seen if one.ratio is not None]
    if last is None or not errors:
        return overhead
    within = median(errors) ** 2
    between = estimate(ratios).noise ** 2 - within if len(ratios) >= 4 else 0.0
    # A few rounds can hide their bias, and none far below the threshold is worth chasing.
    best = math.sqrt(overhead * within * last / max(between, (threshold / 3) ** 2))
    return min(max(best, last / 2), 2 * last)


def alike(cost: float, reference: float) -> float:
    """A variant near its reference's cost is planned as that is. Other trials would give it another overhead."""
    return reference if reference / 2 < cost < 2 * reference else cost


def share_out(
    seconds: Sequence[float], costs: Sequence[float], placing: float | None, device: bool
) -> tuple[int, list[Effort]]:
    """Placements for a case, and each of its cells' effort."""
    sizes = [block_seconds(cost, device) for cost in costs]
    total, sweep = sum(seconds), sum(sizes)
    placements, share = 1, 1.0
    if placing is not None and total > 0:
        each = placing + max(sweep, placing * (DEVICE_TRIALS if device else HOST_TRIALS))
        placements = max(1, min(MOST_PLACEMENTS, round(total / each)))
        share = 1 - (placements - 1) * placing / total
    blocks = [min(MOST_BLOCKS, own * share / size) for own, size in zip(seconds, sizes, strict=True)]
    return placements, [
        Effort(calls_for(cost), max(1, round(count / placements)), needs_lead(cost, device))
        for count, cost in zip(blocks, costs, strict=True)
    ]

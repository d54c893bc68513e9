"""Finds steps in a series, by its values alone.

A series is a level that is flat between steps, plus noise. Benchmark noise is skewed, spiky and often has two modes,
so its density is learnt from the series itself: a rough fit leaves residuals, and their density prices the next fit.
Costs and penalties are log likelihoods.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from watchd.judge.steps.partition import Floats, partition

Ints = NDArray[np.int64]

SHORTEST = 3  # points on each side of a step
WOBBLE = 3  # points by which a step may be misplaced
ROUGH_PENALTY, PENALTY = 7.0, 12.0
SURE = 19.0  # an alert needs more evidence than that, since it looks again every night
BURST = 8  # an excursion shorter than this is part of the noise that is learnt
WINDOW, MARGIN = 512, 64  # longer series go in overlapping windows, which keeps the work linear
BINS = 3  # to one noise scale
REACH = 2048  # bins; all that lies further from a level is alike
MOST_LEVELS = 96
NOISE_PENALTY, NOISE_SHORTEST, NOISE_RATIO = 30.0, 12, 3.0  # for a change in the noise itself
WANDER = 2, 5  # in spreads of the noise: how far it surely wanders, and how far it surely does not
RANK_LEAD, RANK_ERRORS = 0.3, 3.0  # 80% of the pairs across a step are in its order, or 3 errors over half
NEIGHBOURS = 4  # on each side of a residual: how far they lie sets the width of its kernel

# Student's t with 3 degrees of freedom, capped so that no single point can pay for a step.
_ROUGH = 2 * np.log1p(np.minimum(np.abs(np.arange(-REACH, REACH + 1)) / BINS, 8) ** 2 / 3)


@dataclass(frozen=True)
class Shift:
    index: int  # the first point after it
    before: float
    after: float
    evidence: float  # the log of how much likelier the values are with it than without

    @property
    def change(self) -> float | None:
        """Positive for a rise, also among negative values. None: from zero."""
        change = (self.after - self.before) / abs(self.before) if self.before else math.inf
        return change if math.isfinite(change) else None

    def sure(self, family: int) -> bool:
        """Whether it deserves an alert, where `family` series share the risk of a false one."""
        return self.evidence > SURE + math.log(family)


def find_shifts(values: Sequence[float] | Floats, threshold: float, noise: float = 0.0) -> list[Shift]:
    """The steps of at least `threshold`, a fraction, among finite values. Levels are the medians between steps.

    `noise` is the least usual jump between neighbours, for a series in which some points show less than there is.
    """
    given = np.asarray(values, dtype=np.float64)
    if len(given) < 2 * SHORTEST or not given.any():
        return []
    # Noise far under the threshold, such as none at all, says nothing about what is a step.
    cuts = _cuts(_logs(given), max(threshold / 10, noise, 1e-10))
    levels = [_median(given[start:end]) for start, end in pairwise([0, *cuts, len(given)])]
    return [
        Shift(index, before, after, evidence)
        for (index, evidence), (before, after) in zip(cuts.items(), pairwise(levels), strict=True)
        if after != before and abs(after - before) >= threshold * abs(before)
    ]


def _median(values: Floats | Ints) -> float:
    """NumPy's own spends most of its time on generality."""
    ordered = np.sort(values)
    return float(ordered[len(values) // 2]) / 2 + float(ordered[(len(values) - 1) // 2]) / 2


def _logs(values: Floats) -> Floats:
    """Makes noise and steps additive. With zeros or negative values, it is a signed logarithm that is linear near 0."""
    if values.min() > 0:
        return np.log(values)
    logs = np.log(np.where(values == 0, 1, np.abs(values)))
    return np.asarray(np.sign(values) * np.logaddexp(0, logs - np.quantile(logs[values != 0], 0.25)))


def _cuts(logs: Floats, least_noise: float) -> dict[int, float]:
    """Where the steps are, in order, and the evidence for each."""
    found: dict[int, float] = {}
    start = last = 0
    while True:
        end = min(start + WINDOW, len(logs))
        for at, evidence in _cuts_in_window(logs[start:end], least_noise):
            # Near an edge, the neighbouring window has the better view.
            if (start == last or at >= MARGIN // 2) and (end == len(logs) or start + at < end - MARGIN):
                found[start + at] = evidence
        if end == len(logs):
            return found
        last = next(reversed(found), 0)
        start = max(end - 3 * MARGIN, last)


def _cuts_in_window(logs: Floats, least_noise: float) -> list[tuple[int, float]]:
    width = _noise_scales(logs, least_noise) / BINS
    distances = (logs - _levels(logs, width)[:, None]) / width
    bins = np.rint(np.clip(distances, -REACH, REACH)).astype(np.int64)  # from each level, for each point
    bounds, states = partition(_ROUGH[bins + REACH], ROUGH_PENALTY, SHORTEST)
    if len(states) == 1:
        return []
    persistence = _persistence(_residuals(bins, bounds, states))
    for _ in range(2):
        costs = _learnt_costs(_residuals(bins, bounds, states), bins, persistence)
        bounds, states = _supported(logs, costs, *partition(costs, PENALTY, SHORTEST))
    found = []
    for number, (before, after) in enumerate(pairwise(states), 1):
        start, cut, end = bounds[number - 1 : number + 2]
        gain = costs[:, start:end].sum(axis=1).min() - costs[before, start:cut].sum() - costs[after, cut:end].sum()
        bounds[number] = start + _likeliest_place(costs[before, start:end] - costs[after, start:end])
        found.append((bounds[number], float(gain)))
    return found


def _supported(logs: Floats, costs: Floats, bounds: list[int], states: list[int]) -> tuple[list[int], list[int]]:
    """Merges each span into its neighbour unless enough points speak for it: two odd ones could drag a third along."""
    number = 1
    while number < len(states):
        start, cut, end = bounds[number - 1 : number + 2]
        leaning = costs[states[number - 1], start:end] - costs[states[number], start:end]
        first, second = np.count_nonzero(leaning[: cut - start] < 0), np.count_nonzero(leaning[cut - start :] > 0)
        if min(first, second) >= SHORTEST and _ranks_differ(logs[start:cut], logs[cut:end]):
            number += 1
        else:
            del bounds[number], states[number if second < first else number - 1]
    return bounds, states


def _ranks_differ(before: Floats, after: Floats) -> bool:
    """Mann-Whitney. A fit can also hop between the two modes of one noise, and then the values have not moved."""
    ordered, pairs = np.sort(before), len(before) * len(after)
    higher = (ordered.searchsorted(after, "left") + ordered.searchsorted(after, "right")).sum() / 2 / pairs
    error = math.sqrt((len(before) + len(after) + 1) / 12 / pairs)
    return bool(abs(higher - 0.5) > min(RANK_LEAD, RANK_ERRORS * error))


def _noise_scales(logs: Floats, least: float) -> Floats:
    """For each point. It is one number, unless the noise itself changes several times over."""
    jumps = np.abs(np.diff(logs))
    # Points two apart count too: values may alternate, or come in equal pairs.
    scales = np.full(len(logs), max(_median(np.concatenate([jumps, np.abs(logs[2:] - logs[:-2])])), least))
    if len(jumps) < 2 * NOISE_SHORTEST:
        return scales
    tried = np.maximum(scales[0] * NOISE_RATIO ** np.arange(-5.0, 6.0), least)[:, None]
    bounds, _ = partition(np.log(tried + jumps**2 / tried), NOISE_PENALTY, NOISE_SHORTEST)
    if len(bounds) > 2:
        for start, end in pairwise(bounds):
            scales[start:] = max(_median(jumps[start:end]), least)
    return scales


def _levels(logs: Floats, width: Floats) -> Floats:
    """Where a level could lie: at a median of three neighbours, rounded."""
    a, b, c = logs[:-2], logs[1:-1], logs[2:]
    medians, grain = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)) - logs[0], width[1:-1]
    while len(levels := np.unique(np.rint(medians / grain) * grain)) > MOST_LEVELS:
        grain = grain * 1.5
    return np.asarray(levels + logs[0])


def _residuals(bins: Ints, bounds: Sequence[int], states: Sequence[int]) -> Ints:
    """A burst is measured from its neighbour's level, or it would vouch for itself. The last span may yet last."""
    kept = list(states)
    if len(kept) > 1 and bounds[1] < BURST and bounds[2] > 3 * BURST:
        kept[0] = kept[1]
    for number in range(1, len(kept) - 1):
        if bounds[number + 1] - bounds[number] < BURST:
            kept[number] = kept[number - 1]
    return np.asarray(bins[np.repeat(kept, np.diff(bounds)), np.arange(bounds[-1])])


def _spread(residuals: Ints) -> float:
    return max(1.48 * _median(np.abs(residuals)), 0.7 * BINS)


def _learnt_costs(residuals: Ints, bins: Ints, persistence: float) -> Floats:
    """From a kernel density, plus some points' worth of heavy tail for what has not been seen yet."""
    spread, ordered = _spread(residuals), np.sort(residuals)
    seen, first, counts = np.unique(ordered, return_index=True, return_counts=True)
    # A lone spike gets a wide kernel, since the next will land elsewhere. A second mode keeps a narrow one.
    below, above = (ordered.take(first + counts // 2 + way, mode="clip") for way in (-NEIGHBOURS, NEIGHBOURS))
    widths = np.hypot(1.2 * spread * len(residuals) ** -0.2, np.minimum(np.abs(seen) / 5, (above - below) / 2))
    used = np.flatnonzero(np.bincount(bins.ravel() + REACH)) - REACH
    kernels = np.exp(-0.5 * np.minimum(((used[:, None] - seen) / widths) ** 2, 100))
    density = kernels @ (counts / widths) / math.sqrt(2 * math.pi)
    density += 3 / spread / (1 + np.minimum((used / spread) ** 2, 64))
    table = np.empty(2 * REACH + 1)
    # Noise that wanders weakens what a point says against a level nearby, but can't carry it to a distant one.
    weights = np.interp(np.abs(used) / spread, np.multiply(WANDER, persistence), (1 / persistence, 1))
    table[used] = weights * np.log(density.max() / density)  # negative bins count from the end
    return table[bins]


def _persistence(residuals: Ints) -> float:
    """How many points of noise that wanders are worth one independent point."""
    tamed = np.clip(residuals / _spread(residuals), -1.5, 1.5)
    tamed -= tamed.mean()
    lagged = float(tamed[1:] @ tamed[:-1] + tamed[2:] @ tamed[:-2])
    return 1 + 2 * max(lagged, 0) / max(float(tamed @ tamed), 1e-9)


def _likeliest_place(extra_costs: Floats) -> int:
    """The place most likely to lie within WOBBLE of the step, given what each point costs more at the first level."""
    totals = np.cumsum(extra_costs)[SHORTEST - 1 : -SHORTEST]
    odds = np.exp(totals.min() - totals)
    nearby = np.convolve(odds, np.ones(2 * WOBBLE + 1))[WOBBLE:-WOBBLE]
    return SHORTEST + int((nearby + 0.1 * odds).argmax())

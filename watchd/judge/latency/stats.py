"""The statistics of rounds: an estimate with its interval, and a test that may be looked at after every round."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist, median

# The e-value's prior on a change, as a multiple of the rounds' variance.
PRIOR = 4
# Stopping when a cell looks decided makes a plain 95% interval hold less often than that, so ours is drawn wider.
REPORTED_LEVEL = 0.965


@dataclass(frozen=True)
class Estimate:
    centre: float
    error: float  # standard error of the centre
    count: int  # rounds that bear on it

    @property
    def t(self) -> float:
        if self.error == 0:
            return math.copysign(math.inf, self.centre) if self.centre else 0.0
        return self.centre / self.error

    @property
    def noise(self) -> float:
        return self.error * math.sqrt(self.count)

    def interval(self, level: float = REPORTED_LEVEL) -> tuple[float, float]:
        half = t_quantile(self.count - 1, (1 + level) / 2) * self.error
        return self.centre - half, self.centre + half


def estimate(values: Sequence[float]) -> Estimate:
    """Needs two values or more."""
    n = len(values)
    centre = math.fsum(values) / n
    variance = math.fsum((value - centre) ** 2 for value in values) / (n - 1)
    return Estimate(centre, math.sqrt(variance / n), n)


def tamed(values: Sequence[float], reach: float) -> Sequence[float]:
    """Pulls wild rounds in, since one process that ran 50% off would keep a t-test undecided for a hundred rounds.

    At most a fifth move, none closer to the median than twice the widest of the others, and none within `reach`.
    """
    if not (wild := len(values) // 5):
        return values
    middle = median(values)
    radius = max(reach, 2 * sorted(abs(value - middle) for value in values)[-wild - 1])
    return [min(max(value, middle - radius), middle + radius) for value in values]


@cache
def t_quantile(freedom: int, probability: float) -> float:
    """For a probability of at least a half. SciPy has this, but loading it would be a sixth of a short run."""
    scale = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(freedom * math.pi)
    t, step = NormalDist().inv_cdf(probability), math.inf
    while step > 1e-10 * t:  # Newton's method, which rises to the root since the curve is concave
        step = (probability - _t_below(freedom, t)) / (scale * (1 + t * t / freedom) ** (-(freedom + 1) / 2))
        t += step
    return t


def _t_below(freedom: int, t: float) -> float:
    """Student's distribution function, which for whole degrees of freedom is a finite sum of cosine powers."""
    angle, odd = math.atan(t / math.sqrt(freedom)), freedom % 2
    term, total = math.cos(angle) ** odd, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return 0.5 + ((angle + math.sin(angle) * total) / math.pi if odd else math.sin(angle) * total / 2)


def critical_t(n: int, bar: float) -> float:
    """The |t| at which n rounds give an e-value above `bar`; infinite while n rounds never could.

    E = g^−½ · [(1 + t²/(n−1)) / (1 + t²/((n−1)·g))]^(n/2), with g = 1 + PRIOR·n. For unchanged code with normal
    rounds, the chance that E ever passes `bar` is at most 1/bar, however often one looks.
    """
    g = 1 + PRIOR * n
    ratio = (bar * math.sqrt(g)) ** (2 / n)
    return math.sqrt((n - 1) * (ratio - 1) / (1 - ratio / g)) if ratio < g else math.inf


def fewest_rounds(bar: float) -> int:
    return next(n for n in range(2, 100) if critical_t(n, bar) < math.inf)


def median_error(values: Sequence[float]) -> float:
    """The standard error of a median, from the ranks that bound it. Needs eight values or more."""
    ordered, reach = sorted(values), round(math.sqrt(len(values)))
    middle = len(ordered) // 2
    return (ordered[middle + reach - 1] - ordered[middle - reach]) / 4


def midmean(values: Sequence[float]) -> float:
    """The mean of the middle half: nearly as robust as a median, and it does not jump between two modes."""
    ordered, cut = sorted(values), (len(values) + 1) // 4
    middle = ordered[cut : len(ordered) - cut]
    return math.fsum(middle) / len(middle)


def midmean_error(values: Sequence[float]) -> float:
    """The standard error of `midmean`, from the winsorised values. Needs four values or more."""
    ordered, cut = sorted(values), (len(values) + 1) // 4
    kept = ordered[cut : len(ordered) - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    mean = math.fsum(winsorised) / len(winsorised)
    return math.sqrt(math.fsum((value - mean) ** 2 for value in winsorised) / (len(kept) * (len(kept) - 1)))

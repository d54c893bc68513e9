"""From a round's raw trials to one observation for each series: the median, the mean and each figure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median, quantiles

from watchd.judge.latency.stats import median_error, midmean, midmean_error
from watchd.records.evidence import Round, Side

TICK = 1e-12  # stands in for a time that the clock read as zero
TAIL_CALLS = 100
PAIRS_FOR_ERROR = 8  # of trials; fewer tell nothing of a round's own error
RARE = "mean:rare"  # the means again, for the test of rare slow rounds, which has confirming rounds of its own


@dataclass(frozen=True)
class Observation:
    golden: float | None
    candidate: float | None
    confirming: bool = False
    ratio: float | None = None  # the log ratio, where pairing gives a better one than the two values do
    error: float | None = None  # its standard error within the round
    through: int = 0  # of p99: how many rounds had been played


Series = dict[str, list[Observation]]


def observe(round_: Round) -> dict[str, Observation]:
    if round_.discarded:
        return {}
    ours, theirs = round_.candidate, round_.golden
    values = {"median": median(ours.trials), "mean": fmean(ours.trials), **ours.figures}
    if theirs is None:
        return {name: Observation(None, value) for name, value in values.items()}
    golden = {"median": median(theirs.trials), "mean": fmean(theirs.trials), **theirs.figures}
    if theirs.most_memory and (values.get("peak_memory") or 0) > theirs.most_memory:
        golden.setdefault("peak_memory", theirs.most_memory)  # so a rise is understated, and not missed
    seen = {name: Observation(golden.get(name), value, name in round_.confirms) for name, value in values.items()}
    seen[RARE] = replace(seen["mean"], confirming=RARE in round_.confirms)
    seen["median"] = Observation(
        golden["median"], values["median"], "median" in round_.confirms, *_ratio(round_, theirs)
    )
    return seen


def series_of(rounds: Sequence[Round]) -> Series:
    series: Series = {}
    for count in range(1, len(rounds) + 1):
        extend(series, rounds[:count])
    return series


def extend(series: Series, rounds: Sequence[Round]) -> None:
    """Brings the series up to the last of the rounds."""
    for name, observation in observe(rounds[-1]).items():
        series.setdefault(name, []).append(observation)
    own = "p99" in rounds[-1].candidate.figures  # a metric of the study's has the name
    if not own and _singles(rounds[-1].candidate, rounds[-1]) and (tail := _tail(rounds, series.get("p99", []))):
        series.setdefault("p99", []).append(tail)


def _tail(rounds: Sequence[Round], earlier: Sequence[Observation]) -> Observation | None:
    """p99 over the rounds since its last value, once they have timed enough single calls."""
    confirming, since = "p99" in rounds[-1].confirms, earlier[-1].through if earlier else 0
    pooled = [one for one in rounds[since:] if not one.discarded and ("p99" in one.confirms) == confirming]
    ours = [time for one in pooled for time in _singles(one.candidate, one)]
    theirs = [time for one in pooled if one.golden for time in _singles(one.golden, one)]
    if len(ours) < TAIL_CALLS:
        return None
    return Observation(_p99(theirs) if len(theirs) > 1 else None, _p99(ours), confirming, through=len(rounds))


def _singles(side: Side, round_: Round) -> Sequence[float]:
    return side.singles or (side.trials if round_.calls == 1 and not round_.device else ())


def _p99(times: list[float]) -> float:
    return quantiles(times, n=100, method="inclusive")[-1]


def _ratio(round_: Round, golden: Side) -> tuple[float, float | None]:
    """A round's log ratio and its standard error, from neighbouring trials of the two sides."""
    pairs = zip(golden.trials, round_.candidate.trials, strict=True)
    logs = [math.log(max(ours, TICK) / max(theirs, TICK)) for theirs, ours in pairs]
    if not round_.device or len(logs) % 2:  # interruptions spoil single trials, and at times most blocks
        return median(logs), median_error(logs) if len(logs) >= PAIRS_FOR_ERROR else None
    # A device's trials are steady, and its placements are not: each of those counts once.
    blocks = [(first + second) / 2 for first, second in zip(logs[::2], logs[1::2], strict=True)]
    each = len(blocks) // round_.placements
    parts = blocks if round_.placements == 1 else [midmean(blocks[i : i + each]) for i in range(0, len(blocks), each)]
    return midmean(parts), midmean_error(parts) if len(parts) >= 4 else None

"""What a cell is held to, and what each of its series says under that."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Literal

from watchd.judge.latency import rare
from watchd.judge.latency.rule import (
    CONFIRMING_LEVEL,
    GROSS,
    ODDS,
    REACH,
    STRICT_LEVEL,
    Band,
    Decision,
    decide,
    ratio_band,
)
from watchd.judge.latency.series import RARE, TICK, Series
from watchd.records.evidence import FigureSpec, Rules

Direction = Literal["slower", "faster", "same", "inconclusive"]
TIMES = "median", "mean", RARE  # the series that are no figures
FIGURE_SPECS = {
    "stage": FigureSpec("s", threshold=0.05, floor=1e-6),
    "p99": FigureSpec("s", threshold=0.25, floor=1e-6),
    "first_call": FigureSpec("s", threshold=0.25, floor=0.05),
    "first_in_process": FigureSpec("s", threshold=0.25, floor=0.05),
    "peak_memory": FigureSpec("B", threshold=0.10, floor=2 << 20),
    "import_time": FigureSpec("s", threshold=0.25, floor=0.1),
    "import_memory": FigureSpec("B", threshold=0.10, floor=16 << 20),
    "host_time": FigureSpec("s", threshold=0.25, floor=10e-6),
    "host_leak": FigureSpec("B", threshold=0.25),
    "device_leak": FigureSpec("B", threshold=0.25),
    "late_call": FigureSpec("s", threshold=0.02),
    "launches": FigureSpec("", threshold=0.0),
    "metric": FigureSpec("", threshold=0.05),
}
# Figures share one error budget among them, so that they add little to the run's false alarms.
FIGURES_SHARE = 10


@dataclass(frozen=True)
class Standard:
    """What one cell is held to."""

    threshold: float
    family: int  # the cells that share the run's error rate
    overrides: Mapping[str, float]
    metrics: Mapping[str, FigureSpec]
    shared: bool = False  # its screening rounds may share a fork server or a worker

    def bar(self, name: str) -> float:
        return ODDS * self.family * (1 if name == "median" else FIGURES_SHARE)

    def spec(self, name: str) -> FigureSpec:
        if name in TIMES:
            return FigureSpec("s", threshold=self.overrides.get(name, self.threshold))
        group = "metric" if name in self.metrics else name.partition(":")[0]
        spec = self.metrics.get(name) or FIGURE_SPECS[group]
        own = spec.threshold if group == "metric" else None
        if group in ("p99", "late_call"):  # these move with the median, so they must not be stricter than that
            spec = replace(spec, threshold=max(spec.threshold or 0, 2 * self.threshold))
            return replace(spec, threshold=self.overrides.get(name, spec.threshold))
        choices = (self.overrides.get(name), own, self.overrides.get(group), FIGURE_SPECS[group].threshold)
        return replace(spec, threshold=next(choice for choice in choices if choice is not None))


def standard_for(rules: Rules, threshold: float, thresholds: Mapping[str, float], family: int) -> Standard:
    return Standard(threshold, family, {**thresholds, **rules.thresholds}, rules.metrics)


@dataclass(frozen=True)
class SeriesDecision:
    """A decision on one series, and the way from its units to a relative change."""

    decision: Decision
    golden: float | None
    logarithmic: bool = True

    def changes(self) -> tuple[float | None, float | None, float | None]:
        found = self.decision.estimate
        if found is None or not self.golden:
            return None, None, None
        values = (found.centre, *found.interval())
        change, low, high = (relative(x) if self.logarithmic else x / abs(self.golden) for x in values)
        return change, low, high


def read(name: str, series: Series, standard: Standard) -> SeriesDecision:
    pairs = [(seen.golden, seen.candidate, seen) for seen in series.get(name, ())]
    usable = [(golden, ours, seen) for golden, ours, seen in pairs if golden is not None and ours is not None]
    if not usable:
        return SeriesDecision(Decision("open"), None)
    spec, level = standard.spec(name), median(golden for golden, _, _ in usable)
    floor = spec.floor
    if name.startswith("stage:"):  # a stage counts once it can move the whole call
        floor = max(floor, standard.threshold / 2 * (series["median"][0].golden or 0))
    least = max((spec.threshold or 0) * abs(level), floor)
    logarithmic = name == "median" or all(golden > 0 and ours > 0 for golden, ours, _ in usable)
    band = ratio_band(least / max(level, TICK)) if logarithmic else Band(-least, least)
    band = replace(band, higher_is_better=spec.better == "higher")
    values: dict[bool, list[float]] = {False: [], True: []}
    for golden, ours, seen in usable:
        value = seen.ratio if seen.ratio is not None else math.log(ours / golden) if logarithmic else ours - golden
        values[seen.confirming].append(value)
    gross = max(GROSS, 2 * band.above) if name == "median" else math.inf
    sure = STRICT_LEVEL if standard.shared else CONFIRMING_LEVEL
    return SeriesDecision(
        decide(values[False], values[True], band, standard.bar(name), gross, sure), level, logarithmic
    )


def read_rare(series: Series, standard: Standard) -> tuple[rare.State, list[float]]:
    """And each round's log ratio of the means."""
    values: dict[bool, list[float]] = {False: [], True: []}
    for seen in series.get(RARE, ()):
        if seen.golden and seen.candidate:
            values[seen.confirming].append(math.log(seen.candidate / seen.golden))
    rounds = [*values[False], *values[True]]
    state = rare.decide_rare(values[False], values[True], wild_reach(standard), standard.bar(RARE))
    if state == "slower" and fmean(map(math.exp, rounds)) <= 1 + (standard.spec("mean").threshold or 0):
        state = "ruled out"  # the other rounds make up for it
    return state, rounds


def wild_reach(standard: Standard) -> float:
    return REACH * math.log1p(standard.spec("mean").threshold or 0)


def rises(found: Decision, standard: Standard, name: str = "mean") -> bool:
    """A hint that rare calls got slower. The mean is too noisy to be asked for a `same` of its own."""
    least = standard.spec(name).threshold or 0
    return found.estimate is not None and found.estimate.t > 1.5 and found.estimate.centre > least


def leans_slower(decision: Decision) -> bool:
    return decision.state in ("leaning", "suspect") and decision.estimate is not None and decision.estimate.centre > 0


def leans_throughout(main: Decision, logs: Sequence[float], standard: Standard) -> bool:
    """A few very slow rounds make the median's series lean too, and those are for the test of rare ones."""
    return leans_slower(main) and 2 * len(rare.slow_rounds(logs, wild_reach(standard))) not in range(1, len(logs))


def direction(decision: Decision) -> Direction:
    if decision.state == "moved" and decision.estimate:
        return "slower" if decision.estimate.centre > 0 else "faster"
    return "same" if decision.state == "same" else "inconclusive"


def relative(value: float) -> float:
    return math.expm1(min(value, 50))

"""Verdicts on a cell's time and on its figures, and whether it needs more rounds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Any, Literal

import numpy as np

from watchd.judge.latency import rare
from watchd.judge.latency.rule import (
    CONFIRMING_LEVEL,
    GROSS,
    ODDS,
    REACH,
    SAME_ROUNDS,
    STRICT_LEVEL,
    Band,
    Decision,
    decide,
    detectable,
    ratio_band,
    rounds_for_a_finding,
    rounds_to_decide,
)
from watchd.judge.latency.series import RARE, TICK, Observation, Series
from watchd.judge.latency.stats import estimate
from watchd.records.evidence import FigureSpec, Round, Rules
from watchd.records.results import Figure, Latency, Spread

Direction = Literal["slower", "faster", "same", "inconclusive"]
TIMES = "median", "mean", RARE  # the series that are no figures
NEW_ROUNDS = 5
FIRST_CALLS = "first_call", "first_in_process"
# Before `same`, a cell gets up to so many rounds to rule out a rise of its mean by so many thresholds.
MEAN_ROUNDS, MEAN_SLACK = 20, 5
# A cell that seems so much slower goes on past the budget, up to so many rounds, rather than end undecided.
LARGE, OVERTIME_ROUNDS, RARE_OVERTIME_ROUNDS = math.log(1.1), 30, 150
FIGURE_SPECS = {
    "stage": FigureSpec("s", threshold=0.05, floor=1e-6),
    "p99": FigureSpec("s", threshold=0.25, floor=1e-6),
    "first_call": FigureSpec("s", threshold=0.25, floor=0.05),
    "first_in_process": FigureSpec("s", threshold=0.25, floor=0.05),
    "peak_memory": FigureSpec("B", threshold=0.10, floor=2 << 20),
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
        if group == "p99":  # it moves with the median, so it must not be the stricter of the two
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
        change, low, high = (_expm1(x) if self.logarithmic else x / abs(self.golden) for x in values)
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
    state = rare.decide_rare(values[False], values[True], _reach(standard), standard.bar(RARE))
    if state == "slower" and fmean(map(math.exp, rounds)) <= 1 + (standard.spec("mean").threshold or 0):
        state = "ruled out"  # the other rounds make up for it
    return state, rounds


def _reach(standard: Standard) -> float:
    return REACH * math.log1p(standard.spec("mean").threshold or 0)


def next_step(series: Series, standard: Standard) -> tuple[str, ...] | None:
    """None if the cell is decided. Otherwise the suspect series to confirm, or none, to go on screening."""
    if "median" not in series:
        return ()
    if series["median"][0].golden is None:
        return () if len(series["median"]) < NEW_ROUNDS else None
    judged = [name for name in series if name != RARE and standard.spec(name).better]
    decisions = {name: read(name, series, standard).decision for name in judged}
    main, mean, (seldom, logs) = decisions["median"], decisions["mean"], read_rare(series, standard)
    if main.state == "moved" and main.estimate and (main.estimate.centre > 0 or not _rises(mean, standard)):
        del decisions["mean"]
    if slower := "slower" in (_direction(main), _direction(mean), seldom):
        decisions.pop("p99", None)
    steady = _leans_throughout(main, logs, standard)
    if seldom == "slower" and not steady:  # the same few rounds make these lean, and would take long to confirm them
        decisions = {name: decision for name, decision in decisions.items() if name not in TIMES}
    suspects = [name for name, decision in decisions.items() if decision.state == "suspect"]
    if suspects := [*suspects, *[RARE] * (seldom == "suspect" and not slower and not steady)]:
        return tuple(suspects)
    if any(decision.state == "leaning" for decision in decisions.values()) or _one_slow_first_call(series, standard):
        return ()
    if slower:
        return None
    if main.state == "open" or len(series["median"]) < SAME_ROUNDS or seldom == "hinted":
        return ()
    tail = decisions.get("p99") if len(series.get("p99", ())) < MEAN_ROUNDS else None
    if tail and tail.state == "open" and _rises(tail, standard, "p99"):
        return ()
    doubtful = _rises(mean, standard) or (_could_hide(mean, standard) and len(series["mean"]) < MEAN_ROUNDS)
    return () if main.state == "same" and mean.state == "open" and doubtful else None


def may_be_a_slow_start(series: Series, suspects: Sequence[str]) -> bool:
    """False once confirming rounds, the first of them after a long warm-up, show most of the suspected change."""
    if not set(suspects) <= set(TIMES) or "median" not in suspects:
        return set(suspects) != {RARE}
    before, after = ([one.ratio or 0.0 for one in series["median"] if one.confirming == own] for own in (False, True))
    return not after or not before or after[0] * math.copysign(1, median(before)) < 0.75 * abs(median(before))


def is_sampling(series: Series, standard: Standard) -> bool:
    """Whether it goes on only in search of rare slow rounds, for which many short ones are best."""
    (seldom, logs), main = read_rare(series, standard), read("median", series, standard).decision
    if seldom == "suspect" and _leans_slower(main):
        return not _leans_throughout(main, logs, standard)
    return seldom in ("hinted", "suspect") and main.state not in ("leaning", "suspect")


def has_met_few_processes(series: Series, standard: Standard) -> bool:
    """Whether a decided cell could still hide a rare slow round, so that cheap rounds are worth their time."""
    if not series.get(RARE) or series[RARE][0].golden is None or read_rare(series, standard)[0] != "unseen":
        return False
    return all(_direction(read(name, series, standard).decision) != "slower" for name in ("median", "mean"))


def _one_slow_first_call(series: Series, standard: Standard) -> bool:
    """Workers that play round after round make their first calls once, and one value alone can't even lean."""
    for name in FIRST_CALLS:
        seen, spec = series.get(name, []), standard.spec(name)
        golden, ours = (seen[0].golden, seen[0].candidate) if len(seen) == 1 else (None, None)
        if golden and ours and ours - golden > max(spec.floor, (spec.threshold or 0) * golden):
            return True
    return False


def only_first_calls_are_open(series: Series, standard: Standard) -> bool:
    return next_step({name: seen for name, seen in series.items() if name not in FIRST_CALLS}, standard) is None


def deserves_overtime(series: Series, standard: Standard) -> bool:
    """Whether it seems much slower, in its median or its mean, and that is not confirmed yet."""
    seen = series.get("median", [])
    if not 2 <= len(seen) < RARE_OVERTIME_ROUNDS or seen[0].golden is None:
        return False
    decisions = {name: read(name, series, standard).decision for name in ("median", "mean")}
    if any(_direction(decision) == "slower" for decision in decisions.values()):
        return False
    seldom, logs = read_rare(series, standard)
    if seldom in ("hinted", "suspect") and math.log(fmean(map(math.exp, logs))) > (
        GROSS if seldom == "hinted" else LARGE
    ):
        return True
    return len(seen) < OVERTIME_ROUNDS and any(
        (found := decision.estimate)
        and found.centre > max(LARGE, math.log1p(standard.spec(name).threshold or 0))
        and (decision.state == "suspect" or found.t > 2)
        for name, decision in decisions.items()
    )


def _could_hide(mean: Decision, standard: Standard) -> bool:
    return mean.estimate is None or mean.estimate.interval(0.9)[1] > MEAN_SLACK * standard.threshold


def _rises(found: Decision, standard: Standard, name: str = "mean") -> bool:
    """A hint that rare calls got slower. The mean is too noisy to be asked for a `same` of its own."""
    least = standard.spec(name).threshold or 0
    return found.estimate is not None and found.estimate.t > 1.5 and found.estimate.centre > least


def judge_latency(rounds: Sequence[Round], series: Series, standard: Standard) -> Latency:
    seen = series.get("median", [])
    discarded = [round_.discarded for round_ in rounds if round_.discarded]
    why = f"{len(discarded)} of {len(rounds)} rounds were discarded: {discarded[-1]}" if discarded else None
    threshold = standard.spec("median").threshold or standard.threshold
    latency = Latency(
        "inconclusive", None, None, None, _middle(seen), len(seen), threshold, spread=spread(rounds), reason=why
    )
    if rounds and rounds[0].golden is None:
        return replace(latency, verdict="new")
    main, mean = read("median", series, standard), read("mean", series, standard)
    chosen, verdict = main, _direction(main.decision)
    if verdict != "slower" and _direction(mean.decision) == "slower":
        chosen, verdict = main if _leans_slower(main.decision) else mean, "slower"
    elif verdict in ("same", "faster") and _leans_slower(mean.decision) and _rises(mean.decision, standard):
        chosen, verdict = mean, "inconclusive"
    latency = replace(latency, mean=mean.changes())
    seldom, logs = read_rare(series, standard)
    struck = seldom == "slower" or (
        seldom == "suspect" and len(rare.slow_rounds(logs, _reach(standard))) >= rare.SUSPECT
    )
    if verdict != "slower" and struck and not _leans_throughout(main.decision, logs, standard):
        latency = replace(latency, verdict="slower" if seldom == "slower" else "inconclusive")
        return _with_rare_rounds(replace(latency, golden_seconds=main.golden), logs, standard)
    change, low, high = chosen.changes()
    latency = replace(latency, verdict=verdict, change=change, low=low, high=high, golden_seconds=main.golden)
    if (found := chosen.decision.estimate) is None:
        return latency
    name: Literal["median", "mean"] = "median" if chosen is main else "mean"
    smallest = detectable(found.noise, len(seen), standard.bar(name))
    if verdict == "inconclusive" and why is None and smallest is None:
        why = f"the budget allowed {len(seen)} rounds, and a finding needs {rounds_for_a_finding(standard.bar(name))}"
    catchable = max(_expm1(smallest), threshold) if smallest is not None and smallest < math.log(2) else None
    if verdict == "inconclusive" and why is None and catchable is None:
        why = "the budget ran out while its rounds were too few, or too noisy, to be sure of even a doubling"
    band = ratio_band(standard.spec(name).threshold or threshold)
    needed = rounds_to_decide(found, band, standard.bar(name)) if verdict == "inconclusive" and not discarded else None
    return replace(latency, statistic=name, noise=found.noise, detectable=catchable, reason=why, rounds_needed=needed)


def _with_rare_rounds(latency: Latency, logs: Sequence[float], standard: Standard) -> Latency:
    """The change is that of the mean over all processes, since the slow ones are no outliers."""
    slow, found = rare.slow_rounds(logs, _reach(standard)), estimate([_expm1(value) for value in logs])
    low, high = found.interval()
    reason = f"{len(slow)} of {len(logs)} rounds were slow, typically by {_expm1(median(slow)):+.0%}"
    return replace(latency, statistic="mean", change=found.centre, low=max(low, -1.0), high=high, reason=reason)


def _leans_slower(decision: Decision) -> bool:
    return decision.state in ("leaning", "suspect") and decision.estimate is not None and decision.estimate.centre > 0


def _leans_throughout(main: Decision, logs: Sequence[float], standard: Standard) -> bool:
    """A few very slow rounds make the median's series lean too, and those are for the test of rare ones."""
    return _leans_slower(main) and 2 * len(rare.slow_rounds(logs, _reach(standard))) not in range(1, len(logs))


def _direction(decision: Decision) -> Direction:
    if decision.state == "moved" and decision.estimate:
        return "slower" if decision.estimate.centre > 0 else "faster"
    return "same" if decision.state == "same" else "inconclusive"


def judge_figures(series: Series, standard: Standard) -> list[Figure]:
    figures = []
    for name, seen in series.items():
        if name in TIMES:
            continue
        decided = read(name, series, standard)
        figure = _figure(name, standard.spec(name), _middle(seen), decided.golden, _direction(decided.decision))
        goldens = [one.golden for one in seen if one.golden is not None]
        lost = sum(one.candidate is None for one in seen)
        if len(goldens) == len(seen) and lost >= 2:
            figure = _figure(name, standard.spec(name), None, median(goldens), "same")
        elif figure.verdict not in ("new", "unjudged"):
            change, low, high = decided.changes()
            leaning = decided.decision.state in ("leaning", "suspect")
            figure = replace(figure, change=change, low=low, high=high, leaning=leaning)
        figures.append(figure)
    return figures


def of_the_golden_itself(latency: Latency, figures: Sequence[Figure]) -> tuple[Latency, list[Figure]]:
    """The verdicts on a candidate that is the golden's very build, and so was timed alone."""
    still: dict[str, Any] = {"verdict": "same", "change": 0.0, "low": 0.0, "high": 0.0}
    figures = [replace(one, golden=one.value, **still) if one.verdict == "new" else one for one in figures]
    return replace(latency, golden_seconds=latency.seconds, mean=(0.0, 0.0, 0.0), paired=False, **still), figures


def judge_counts(
    ours: Mapping[str, float | None], theirs: Mapping[str, float | None], standard: Standard
) -> list[Figure]:
    """Figures seen once on each side. Only those that repeat by nature can be judged so."""
    figures = []
    for name, value in ours.items():
        spec, golden = standard.spec(name), theirs.get(name)
        if name != "launches" and spec.kind == "measured":
            spec = replace(spec, better=None)
        moved = 0.0 if value is None or golden is None else value - golden
        passes = abs(moved) > (spec.threshold or 0) * abs(golden or 0)
        figure = _figure(name, spec, value, golden, "same" if not passes else "slower" if moved > 0 else "faster")
        figures.append(replace(figure, change=moved / abs(golden)) if golden and value is not None else figure)
    return figures


def _figure(name: str, spec: FigureSpec, value: float | None, golden: float | None, way: Direction) -> Figure:
    figure = Figure(name, spec.unit, spec.kind, value, golden, threshold=spec.threshold)
    if spec.better is None:
        return replace(figure, verdict="unjudged", threshold=None)
    if golden is None:
        return figure
    if value is None:
        return replace(figure, verdict="worse", reason="not a number")
    if way in ("same", "inconclusive") or (spec.unit == "s" and spec.better == "lower"):
        return replace(figure, verdict=way, reason="from zero" if golden == 0 and value != 0 else None)
    worse = (way == "slower") == (spec.better == "lower")
    return replace(figure, verdict="worse" if worse else "better", reason="from zero" if golden == 0 else None)


def spread(rounds: Sequence[Round]) -> Spread | None:
    kept = [round_ for round_ in rounds if not round_.discarded]
    singles = [time for round_ in kept for time in round_.candidate.singles]
    times = singles or [time for round_ in kept for time in round_.candidate.trials]
    if not times:
        return None
    low, middle, p90, p99, high = map(float, np.quantile(times, [0, 0.5, 0.9, 0.99, 1]))
    single = bool(singles) or all(round_.calls == 1 for round_ in kept)
    return Spread(middle, p90, p99, low, high, "calls" if single else "batches", len(times))


def _middle(seen: Sequence[Observation]) -> float | None:
    values = [one.candidate for one in seen if one.candidate is not None]
    return median(values) if values else None


def _expm1(value: float) -> float:
    return math.expm1(min(value, 50))

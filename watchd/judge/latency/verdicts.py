"""Verdicts on a cell's time and on its figures."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any, Literal

import numpy as np

from watchd.judge.latency import rare
from watchd.judge.latency.rule import (
    detectable,
    ratio_band,
    rounds_for_a_finding,
    rounds_to_decide,
)
from watchd.judge.latency.series import Observation, Series
from watchd.judge.latency.standards import (
    TIMES,
    Direction,
    Standard,
    direction,
    leans_slower,
    leans_throughout,
    read,
    read_rare,
    relative,
    rises,
    wild_reach,
)
from watchd.judge.latency.stats import estimate
from watchd.records.evidence import FigureSpec, Round
from watchd.records.results import Figure, Latency, Spread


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
    chosen, verdict = main, direction(main.decision)
    if verdict != "slower" and direction(mean.decision) == "slower":
        chosen, verdict = main if leans_slower(main.decision) else mean, "slower"
    elif verdict in ("same", "faster") and leans_slower(mean.decision) and rises(mean.decision, standard):
        chosen, verdict = mean, "inconclusive"
    latency = replace(latency, mean=mean.changes())
    seldom, logs = read_rare(series, standard)
    struck = seldom == "slower" or (
        seldom == "suspect" and len(rare.slow_rounds(logs, wild_reach(standard))) >= rare.SUSPECT
    )
    if verdict != "slower" and struck and not leans_throughout(main.decision, logs, standard):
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
    catchable = max(relative(smallest), threshold) if smallest is not None and smallest < math.log(2) else None
    if verdict == "inconclusive" and why is None and catchable is None:
        why = "the budget ran out while its rounds were too few, or too noisy, to be sure of even a doubling"
    band = ratio_band(standard.spec(name).threshold or threshold)
    needed = rounds_to_decide(found, band, standard.bar(name)) if verdict == "inconclusive" and not discarded else None
    return replace(latency, statistic=name, noise=found.noise, detectable=catchable, reason=why, rounds_needed=needed)


def _with_rare_rounds(latency: Latency, logs: Sequence[float], standard: Standard) -> Latency:
    """The change is that of the mean over all processes, since the slow ones are no outliers."""
    slow, found = rare.slow_rounds(logs, wild_reach(standard)), estimate([relative(value) for value in logs])
    low, high = found.interval()
    reason = f"{len(slow)} of {len(logs)} rounds were slow, typically by {relative(median(slow)):+.0%}"
    return replace(latency, statistic="mean", change=found.centre, low=max(low, -1.0), high=high, reason=reason)


def judge_figures(series: Series, standard: Standard) -> list[Figure]:
    figures = []
    for name, seen in series.items():
        if name in TIMES:
            continue
        decided = read(name, series, standard)
        figure = _figure(name, standard.spec(name), _middle(seen), decided.golden, direction(decided.decision))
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

"""Whether a cell needs more rounds, and of which kind."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from watchd.judge.latency.rule import (
    GROSS,
    SAME_ROUNDS,
    Decision,
)
from watchd.judge.latency.series import RARE, Series
from watchd.judge.latency.standards import (
    TIMES,
    Standard,
    direction,
    leans_slower,
    leans_throughout,
    read,
    read_rare,
    rises,
)

NEW_ROUNDS = 5
FIRST_CALLS = "first_call", "first_in_process", "import_time", "import_memory"  # once in a process
# Before `same`, a cell gets up to so many rounds to rule out a rise of its mean by so many thresholds.
MEAN_ROUNDS, MEAN_SLACK = 20, 5
# A cell that seems so much slower goes on past the budget, up to so many rounds, rather than end undecided.
LARGE, OVERTIME_ROUNDS, RARE_OVERTIME_ROUNDS = math.log(1.1), 30, 150


def next_step(series: Series, standard: Standard) -> tuple[str, ...] | None:
    """None if the cell is decided. Otherwise the suspect series to confirm, or none, to go on screening."""
    if "median" not in series:
        return ()
    if series["median"][0].golden is None:
        return () if len(series["median"]) < NEW_ROUNDS else None
    judged = [name for name in series if name != RARE and standard.spec(name).better]
    decisions = {name: read(name, series, standard).decision for name in judged}
    main, mean, (seldom, logs) = decisions["median"], decisions["mean"], read_rare(series, standard)
    if main.state == "moved" and main.estimate and (main.estimate.centre > 0 or not rises(mean, standard)):
        del decisions["mean"]
    if slower := "slower" in (direction(main), direction(mean), seldom):
        decisions.pop("p99", None)
    steady = leans_throughout(main, logs, standard)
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
    if tail and tail.state == "open" and rises(tail, standard, "p99"):
        return ()
    doubtful = rises(mean, standard) or (_could_hide(mean, standard) and len(series["mean"]) < MEAN_ROUNDS)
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
    if seldom == "suspect" and leans_slower(main):
        return not leans_throughout(main, logs, standard)
    return seldom in ("hinted", "suspect") and main.state not in ("leaning", "suspect")


def has_met_few_processes(series: Series, standard: Standard) -> bool:
    """Whether a decided cell could still hide a rare slow round, so that cheap rounds are worth their time."""
    if not series.get(RARE) or series[RARE][0].golden is None or read_rare(series, standard)[0] != "unseen":
        return False
    return all(direction(read(name, series, standard).decision) != "slower" for name in ("median", "mean"))


def _one_slow_first_call(series: Series, standard: Standard) -> bool:
    """Workers that play round after round make their first calls once, and one value alone can't even lean."""
    for name in FIRST_CALLS:
        seen, spec = series.get(name, []), standard.spec(name)
        golden, ours = (seen[0].golden, seen[0].candidate) if len(seen) == 1 else (None, None)
        if golden is not None and ours and ours - golden > max(spec.floor, (spec.threshold or 0) * golden):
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
    if any(direction(decision) == "slower" for decision in decisions.values()):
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

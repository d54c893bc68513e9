"""python -m benchmarks.steps HISTORIES PLANTER [SEED...]: how well, and how fast, steps are found.

HISTORIES is a folder of JSON files, each with `values` and optionally `change_points` and `outliers`. PLANTER is a
Python file with `plant(seed)`, giving series and their steps by name, and `score(found, truth)`, giving precision,
recall and F1.
"""

import json
import runpy
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from watchd.judge.steps.cell_steps import NEAR
from watchd.judge.steps.detection import WOBBLE, Shift, find_shifts
from watchd.judge.steps.step_alerts import RECENT

THRESHOLD = 0.01
HELD_OUT = range(7001, 7006)
Planted = tuple[dict[str, list[float]], dict[str, list[int]]]


def indices(values: Sequence[float]) -> list[int]:
    return [shift.index for shift in find_shifts(values, THRESHOLD)]


def planted(planter: dict[str, Any], sets: Sequence[Planted]) -> None:
    scores = [planter["score"]({name: indices(one) for name, one in values.items()}, truth) for values, truth in sets]
    print(f"| {len(sets)} planted sets | mean | least | most |\n|---|---|---|---|")
    for name, column in zip(("precision", "recall", "F1"), zip(*scores, strict=True), strict=True):
        print(f"| {name} | {fmean(column):.3f} | {min(column):.3f} | {max(column):.3f} |")


def labelled(folder: Path) -> None:
    print("\n| history | points | steps found | labels found | outliers taken for steps |\n|---|---|---|---|---|")
    totals = np.zeros(4, dtype=int)
    for path in sorted(folder.glob("*.json")):
        history = json.loads(path.read_text())
        if "change_points" not in history and "outliers" not in history:
            continue
        kept = [at for at, value in enumerate(history["values"]) if value is not None]
        found = [kept[at] for at in indices([history["values"][at] for at in kept])]
        labels, outliers = history.get("change_points", []), history.get("outliers", [])
        hits = sum(any(abs(at - label) <= WOBBLE for at in found) for label in labels)
        fooled = sum(any(abs(at - outlier) <= WOBBLE for at in found) for outlier in outliers)
        totals += hits, len(labels), fooled, len(outliers)
        print(f"| {path.stem} | {len(kept)} | {len(found)} | {hits} of {len(labels)} | {fooled} of {len(outliers)} |")
    print("| all | | | {} of {} | {} of {} |".format(*totals))


def nightly(sets: Sequence[Planted]) -> None:
    """Looks again after each point, as the alerts do, at recent steps in either direction that are sure."""
    looks = [
        (truth[name], [find_shifts(series[:points], THRESHOLD) for points in range(len(series) + 1)])
        for values, truth in sets
        for name, series in values.items()
    ]
    print("\n| cells in the run | false alerts | in points with no step | steps alerted | median wait, points |")
    print("|---|---|---|---|---|")
    for family in (1, 2000):
        told = [(steps, alerted(seen, family)) for steps, seen in looks]
        false = sum(len(found) for steps, found in told if not steps)
        points = sum(len(seen) - 1 for steps, seen in looks if not steps)
        waits = [
            min((when - step for at, when in found.items() if abs(at - step) <= NEAR and when > step), default=np.inf)
            for steps, found in told
            for step in steps
        ]
        caught = f"{np.isfinite(waits).sum()} of {len(waits)}"
        print(f"| {family:,} | {false} | {points:,} | {caught} | {median(waits):g} |")


def alerted(looks: Sequence[Sequence[Shift]], family: int) -> dict[int, int]:
    """For each step, the number of points at which it was first sure."""
    told: dict[int, int] = {}
    for points, shifts in enumerate(looks):
        for shift in shifts:
            known = any(at - RECENT <= shift.index <= when + WOBBLE for at, when in told.items())
            if shift.sure(family) and points - shift.index <= RECENT and not known:
                told[shift.index] = points
    return told


def speed() -> None:
    print("\n| points | steps | ms a series |\n|---|---|---|")
    draw = np.random.default_rng(0)
    for points, steps, repeats in ((365, 0, 200), (365, 3, 200), (100_000, 0, 1), (100_000, 500, 1)):
        levels = 0.1 * (np.arange(points) * (steps + 1) // points % 2)
        series = np.exp(levels + 0.01 * draw.standard_t(3, (repeats, points)))
        began = time.perf_counter()
        for one in series:
            find_shifts(one, THRESHOLD)
        print(f"| {points:,} | {steps} | {1000 * (time.perf_counter() - began) / repeats:,.2f} |")


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    planter = runpy.run_path(sys.argv[2])
    sets = [planter["plant"](int(seed)) for seed in sys.argv[3:] or HELD_OUT]
    planted(planter, sets)
    labelled(Path(sys.argv[1]))
    nightly(sets[:2])
    speed()


if __name__ == "__main__":
    main()

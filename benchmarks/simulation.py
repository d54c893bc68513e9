"""python -m benchmarks.simulation [POOLS]: the deciding rule on seeded, simulated rounds.

With a file from benchmarks.detection.pools, rounds are drawn from its real ones instead.
"""

import json
import math
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean, pstdev

import msgspec

from benchmarks.usage import parser_for
from watchd.judge.latency.series import RARE, Observation, Series, observe
from watchd.judge.latency.standards import Standard
from watchd.judge.latency.stopping import next_step
from watchd.judge.latency.verdicts import judge_latency
from watchd.records.evidence import Round
from watchd.records.results import Latency

# One round's log ratios for unchanged code: of the medians, and of the means.
Noise = Callable[[random.Random], tuple[float, float]]


def _with_mean(median: Callable[[random.Random], float]) -> Noise:
    return lambda draw: (ratio := median(draw), ratio + draw.gauss(0, 0.02))


NOISES = {
    "normal, 1.3%": _with_mean(lambda draw: draw.gauss(0, 0.013)),
    "normal, 5%": _with_mean(lambda draw: draw.gauss(0, 0.05)),
    "wild rounds": _with_mean(lambda draw: draw.gauss(0, 0.3 if draw.random() < 0.1 else 0.01)),
    "heavy tails": _with_mean(lambda draw: draw.gauss(0, 0.007) / math.sqrt(draw.gammavariate(1.5, 2) / 3)),
    "two modes": _with_mean(lambda draw: draw.gauss(0, 0.003) + 0.05 * ((draw.random() < 0.2) - (draw.random() < 0.2))),
}


def simulate(noise: Noise, change: float, cells: int, most_rounds: int, draw: random.Random) -> Latency:
    """One cell, in a run of `cells`, until it is decided."""
    standard = Standard(0.01, cells, {}, {})
    series: Series = {"median": [], "mean": []}
    step: tuple[str, ...] | None = ()
    while step is not None and len(series["median"]) < most_rounds:
        for name, ratio in zip(("median", "mean"), noise(draw), strict=True):
            series[name].append(Observation(1.0, (1 + change) * math.exp(ratio), name in step))
        series.setdefault(RARE, []).append(replace(series["mean"][-1], confirming=RARE in step))
        step = next_step(series, standard)
    return judge_latency((), series, standard)


def runs_with_an_alarm(noise: Noise, runs: int, cells: int, draw: random.Random) -> int:
    verdicts = ({simulate(noise, 0, cells, 40, draw).verdict for _ in range(cells)} for _ in range(runs))
    return sum(bool(found & {"slower", "faster"}) for found in verdicts)


def coverage(results: list[Latency], change: float) -> float:
    return fmean(
        found.low is not None and found.high is not None and found.low <= change <= found.high for found in results
    )


def report(name: str, noise: Noise, most_rounds: int, draw: random.Random) -> None:
    for change in (0.0, 0.005, 0.01, 0.02, 0.05):
        results = [simulate(noise, change, 1, most_rounds, draw) for _ in range(2000)]
        words = Counter(result.verdict for result in results)
        shares = " | ".join(
            f"{words[word] / len(results):.1%}" for word in ("slower", "faster", "same", "inconclusive")
        )
        rounds = fmean(result.rounds for result in results)
        print(f"| {name} | {change:+.1%} | {shares} | {rounds:.1f} | {coverage(results, change):.1%} |", flush=True)


def _pool(rounds: list[Round]) -> Noise:
    seen = [found for found in map(observe, rounds) if found]
    pairs = [
        (one["median"].ratio or 0.0, math.log((one["mean"].candidate or 1) / (one["mean"].golden or 1))) for one in seen
    ]
    print(f"{len(pairs)} rounds, which vary by {pstdev(median for median, _ in pairs):.2%}")

    def noise(draw: random.Random) -> tuple[float, float]:
        (median, mean), side = draw.choice(pairs), draw.choice((-1, 1))  # either side could have been the candidate
        return side * median, side * mean

    return noise


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("pools", type=Path, nargs="?")
    pools, seeded = parser.parse_args().pools, random.Random(1)
    print("| noise | true change | slower | faster | same | inconclusive | rounds | interval holds it |")
    if pools:
        for label, pool in json.loads(pools.read_text()).items():
            recorded = msgspec.convert(pool["rounds"], list[Round])
            in_five_seconds = round(5 * len(recorded) / pool["seconds"])
            report(label, _pool(recorded), in_five_seconds if "interpreter" in label else 40, seeded)
    else:
        for label, model in NOISES.items():
            report(label, model, 40, seeded)
        for label, model in NOISES.items():
            print(f"{label}: {runs_with_an_alarm(model, 100, 500, seeded)} of 100 runs of 500 cells raise an alarm")

"""Profiles both sides in turns."""

import math
import time
from dataclasses import replace

from watchd.builds.building import Built
from watchd.judge.cells import Evidence
from watchd.judge.explanation.kernels import kernel_changes, other_choices
from watchd.judge.explanation.time import Profiles
from watchd.measure.explaining.sides import Sides
from watchd.measure.replies import keep_artefacts
from watchd.measure.worker_process import Worker
from watchd.records.builds import Artefact
from watchd.records.evidence import Check
from watchd.records.explanations import Count, Explanation
from watchd.records.results import Latency
from watchd.records.worker_protocol import Inspected, Profile, WorkerCalls

TURN_SECONDS = 0.005
MOST_CALLS = 100  # in a turn
FEWEST_TURNS, MOST_TURNS = 5, 40
# Past a moment, a slowdown of 100% needs no more than the fewest turns, and one of 10% all that the time allows.
MOMENT = 0.5


def explain_time(
    sides: Sides, seen: Evidence, latency: Latency, builds: tuple[Built, Built], seconds: float
) -> tuple[Explanation, list[Artefact]]:
    """And each side's trace. The turns take about `seconds` at most."""
    assert isinstance(seen.check, Check) and seen.today
    timing, device = seen.check.capture.timing, seen.check.device
    most = 1 if timing.get("mutates") else MOST_CALLS  # each of those has its own copy of the inputs
    calls = min(most, math.ceil(TURN_SECONDS / (latency.seconds or 1)))
    turns, seconds = MOST_TURNS, min(seconds, MOMENT / min(1, max(latency.change or 0, 0.01)) ** 2)
    inspected: list[Inspected] = []
    profiles: list[Profile] = []
    for workers in sides.groups(builds):
        inspected += sides.inspect(workers, seen.cell)
        turns = _take_turns(sides, workers, calls, turns, math.inf if profiles else seconds * len(workers) / 2)
        profiles += sides.ask(workers, WorkerCalls.profiled)

    both = Profiles(profiles[0], profiles[1], latency)
    rises, reason = both.rises(device=device, host=timing["clock"] in ("wall", "event"))
    choices = other_choices(seen.today.choices, seen.check.capture.choices)
    launched = both.calls(lambda cost: cost.node.kind == "kernel" and not cost.node.name.startswith("Mem"))
    kernels = kernel_changes(inspected[0].launches, inspected[1].launches, choices, launched)
    counts = [
        *both.counts(),
        *_counts("{} in each call", profiles[0].counts, profiles[1].counts),
        *_counts("{}", inspected[0].counts, inspected[1].counts),
    ]
    more = tuple(count for count in counts if count.candidate > count.golden)
    traces = [
        kept
        for side, built, profile in zip(("golden", "candidate"), builds, profiles, strict=True)
        for kept in keep_artefacts(
            sides.pool.context.project, built.build.source, [replace(profile.trace, name=f"perfetto-{side}.json")]
        )[0]
    ]
    flame = both.flame(device=device)
    return Explanation(rises or None, None, kernels or None, reason, more or None, choices or None, flame=flame), traces


def _take_turns(sides: Sides, workers: list[Worker], calls: int, turns: int, seconds: float) -> int:
    start, core = time.monotonic(), None
    for turn in range(1, turns + 1):
        for worker in sides.pool.shuffled(workers):
            (core,) = sides.ask([worker], WorkerCalls.profile, calls=calls, core=core)
        spent = time.monotonic() - start
        hurried = seconds < math.inf and turn > 1 and 3 * spent / turn > sides.left()
        if hurried or (turn >= FEWEST_TURNS and spent > seconds):
            break
    return turn


def _counts(title: str, golden: dict[str, float], candidate: dict[str, float]) -> list[Count]:
    return [Count(title.format(name), round(golden.get(name, 0), 2), round(n, 2)) for name, n in candidate.items()]

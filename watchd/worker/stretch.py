"""A long, untimed stretch of calls, for what shows only over many: a leak, ever more work, and rare garbage."""

import gc
import math
import sys
import time
from collections.abc import Callable
from time import perf_counter
from typing import Any

from watchd.worker import adapters
from watchd.worker.placement import Bound
from watchd.worker.records import Reading, Sample
from watchd.worker.timing import memory

MOST_CALLS, WINDOWS = 1024, 8
# While memory grows it goes on, since only that tells a leak from a cache that fills.
GROWTH, MOST_GROWTH, MOST_CALLS_IN_ALL = 256 << 10, 1 << 30, 20_000
MOST_ODD = 2


def stretch(
    bound: Bound, expected: str | None, sample: Callable[[Any], Sample], seconds: float, further: float
) -> tuple[list[Reading], list[Sample]]:
    """Readings between windows of calls, and the first outputs that had other bits."""
    odd: list[Sample] = []

    def call() -> float:
        if bound.work.pace:
            time.sleep(bound.work.pace)
        began = perf_counter()
        output = bound.again()
        took = perf_counter() - began
        if bound.variant.deterministic and len(odd) < MOST_ODD:
            seen = bound.capture(output)
            if (seen and seen.digest) != expected:
                odd.append(sample(output))
        return took

    def window(calls: int, deadline: float) -> None:
        made, quickest = 0, math.inf
        while made < calls and (not made or perf_counter() < deadline):
            made, quickest = made + 1, min(quickest, call())
        readings.append(_reading(readings[-1].calls + made, quickest, perf_counter() - start))

    readings = [_reading(0, 0.0, 0.0)]
    start = perf_counter()
    for number in range(1, WINDOWS + 1):
        window(MOST_CALLS // WINDOWS, start + seconds * number / WINDOWS)
        if number >= 2 and (perf_counter() > start + seconds or _growth(readings) > MOST_GROWTH):
            break
    deadline = perf_counter() + further
    while _growth(readings[-2:]) > 0 and _growth(readings[-5:]) > GROWTH and perf_counter() < deadline:
        if len(readings) > WINDOWS and (_growth(readings) > MOST_GROWTH or readings[-1].calls > MOST_CALLS_IN_ALL):
            break
        window(max(1, readings[-1].calls // 4), deadline + further / 4)
    return readings, odd


def _reading(calls: int, quickest: float, seconds: float) -> Reading:
    gc.collect()
    return Reading(
        calls=calls,
        seconds=seconds,
        quickest=quickest,
        host=memory.resident(),
        device=sum(adapter.device_memory() for adapter in adapters.active()),
        objects=sys.getallocatedblocks(),
    )


def _growth(readings: list[Reading]) -> int:
    return max(readings[-1].host - readings[0].host, readings[-1].device - readings[0].device)

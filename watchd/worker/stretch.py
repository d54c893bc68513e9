"""A long, untimed stretch of calls, for what shows only over many: a leak, ever more work, and rare garbage."""

import functools
import gc
import math
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from watchd.worker import adapters
from watchd.worker.bound import Bound
from watchd.worker.outliers import Outliers
from watchd.worker.records import Reading, Sample
from watchd.worker.timing import memory

MOST_CALLS, WINDOWS = 1024, 8
# While memory grows it goes on, since only that tells a leak from a cache that fills.
MOST_GROWTH, MOST_CALLS_IN_ALL = 1 << 30, 20_000
# But not for fewer bytes a call than this, nor if they could not add up to a finding in the time that is left.
LEAST_RATE, LEAST_GROWTH = 256, 1 << 20
LARGEST_CACHE = 4 << 30  # a bound beyond this protects nobody
MOST_ODD, MOST_OUTLIERS = 2, 8
OWN_OBJECTS = 8  # that a reading is made of


class Stretch:
    """Gives `readings` between windows of calls, and the `odd` outputs, which are to be judged."""

    def __init__(self, bound: Bound, expected: str | None, sample: Callable[[Any], Sample]) -> None:
        self.bound, self.expected, self.sample = bound, expected, sample
        self.odd: list[Sample] = []
        self.outliers = None if bound.variant.deterministic else Outliers(bound.again(), bound.stream)
        self.readings = [_reading(0, 0.0, 0.0)]
        self.start = perf_counter()

    def explore(self, seconds: float, further: float) -> None:
        readings = self.readings
        for number in range(1, WINDOWS + 1):
            self._window(MOST_CALLS // WINDOWS, self.start + seconds * number / WINDOWS)
            if number >= 2 and (perf_counter() > self.start + seconds or _growth(readings) > MOST_GROWTH):
                break
        deadline = perf_counter() + further
        while _keeps_growing(readings, further) and perf_counter() < deadline:
            if len(readings) > WINDOWS and (_growth(readings) > MOST_GROWTH or readings[-1].calls > MOST_CALLS_IN_ALL):
                break
            self._window(max(1, readings[-1].calls // 4), deadline + further / 4)
        self._look_for_a_bound()

    def repeat(self, marks: Sequence[int], seconds: float) -> None:
        """Takes its readings after as many calls as the other side did, so that what both sides do looks alike."""
        for mark in marks:
            self._window(mark - self.readings[-1].calls, self.start + seconds)
            spent = perf_counter() > self.start + seconds or _growth(self.readings) > 2 * MOST_GROWTH
            if (spent and len(self.readings) > 2) or _is_still(self.readings):
                break
        self._look_for_a_bound()

    def _call(self) -> float:
        bound = self.bound
        if bound.work.pace:
            time.sleep(bound.work.pace)
        began = perf_counter()
        output = bound.again()
        took = perf_counter() - began
        if self.outliers:
            odd = len(self.odd) < MOST_OUTLIERS and self.outliers.picks(output, bound.stream)
        else:
            odd = len(self.odd) < MOST_ODD and ((seen := bound.capture(output)) and seen.digest) != self.expected
        if odd:
            self.odd.append(self.sample(output))
        return took

    def _window(self, calls: int, deadline: float) -> None:
        made, quickest = 0, math.inf
        while made < calls and (not made or perf_counter() < deadline):
            made, quickest = made + 1, min(quickest, self._call())
        self.readings.append(_reading(self.readings[-1].calls + made, quickest, perf_counter() - self.start))
        vars(self.readings[-1])["objects"] -= OWN_OBJECTS * (len(self.readings) - 1)

    def _look_for_a_bound(self) -> None:
        """A cache may take longer to fill than any stretch. Python's own tell their size, and can be emptied."""
        last, growth = self.readings[-1], _growth(self.readings)
        if min(growth, _growth(self.readings[-5:])) < LEAST_GROWTH or _growth(self.readings[-2:]) <= 0:
            return
        gc.unfreeze()
        before = [(one, *fill) for one in gc.get_objects() if (fill := _fill(one))]
        gc.freeze()  # or the readings of the case's next cells would take all of their time
        self.bound.placement.cleanup.callback(gc.unfreeze)
        self._call()
        room = LARGEST_CACHE / growth * last.calls  # in calls
        if filling := [one for one, held, most in before if (now := _fill(one)) and most <= room * (now[0] - held)]:
            gc.unfreeze()
            full = _reading(0, 0.0, 0.0)
            for one in filling:
                one.clear() if isinstance(one, deque) else one.cache_clear()
            vars(last).update(emptied=True, bounded=_growth([_reading(0, 0.0, 0.0), full]) > growth * 3 / 4)


def _fill(value: Any) -> tuple[int, int] | None:
    """How many items a bounded container holds, and may hold."""
    if issubclass(type(value), deque):
        return (len(value), value.maxlen) if value.maxlen else None
    if type(value) is functools._lru_cache_wrapper:
        info = value.cache_info()
        return (info.currsize, info.maxsize) if info.maxsize else None
    return None


def _reading(calls: int, quickest: float, seconds: float) -> Reading:
    gc.collect()
    return Reading(
        calls=calls,
        seconds=seconds,
        quickest=quickest,
        host=memory.resident(),
        device=sum(adapter.device_memory() for adapter in adapters.active()),
        objects=sys.getallocatedblocks(),
        emptied=False,
        bounded=False,
    )


def _keeps_growing(readings: list[Reading], further: float) -> bool:
    """One window may add nothing, since allocators and buffers grow in steps."""
    since, last = readings[-5:][0], readings[-1]
    rate = _growth([since, last]) / (last.calls - since.calls)
    reach = rate * last.calls * (1 + further / last.seconds)
    return _growth(readings[1:][-3:]) > 0 and rate >= LEAST_RATE and reach >= 2 * LEAST_GROWTH


def _is_still(readings: list[Reading]) -> bool:
    """So far from growing that no chance could have made the other side go on."""
    since, last = readings[-5:][0], readings[-1]
    kept = 2 * _growth([since, last]) / LEAST_RATE, last.objects - since.objects
    return len(readings) > WINDOWS + 1 and max(kept) < (last.calls - since.calls) / 2


def _growth(readings: list[Reading]) -> int:
    return max(readings[-1].host - readings[0].host, readings[-1].device - readings[0].device)

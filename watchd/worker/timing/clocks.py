"""The wall clock, and what all clocks have in common."""

import itertools
import time
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from time import perf_counter
from typing import Any

from watchd.worker import adapters
from watchd.worker.timing.waiting import complete
from watchd.worker.timing.work import Clock, Trial, Work

HOST_CALLS, HOST_SECONDS = 6, 2e-3


def wall_clock(work: Work) -> Clock:
    return partial(_singly if work.one_by_one else _batch, work, wait=adapters.synchronizer())


def _batch(work: Work, calls: int, wait: Callable[[], Any]) -> Trial:
    others: Iterable[Callable[[], Any]]
    if work.mutates or work.rotation > 1:
        *others, last = [work.fresh() for _ in range(calls)]
    else:
        last = work.fresh()
        others = itertools.repeat(last, calls - 1)
    wait()
    start = perf_counter()
    if work.eager:
        for call in others:
            call()
        output = last()
    else:
        for call in others:
            complete(call())
        output = complete(last())
    wait()
    return Trial((perf_counter() - start) / calls, [], {}, output)


def _singly(work: Work, calls: int, wait: Callable[[], Any]) -> Trial:
    singles, output = [], None
    stages: dict[str, float] = {}
    marks: list[tuple[str, float]] = []

    def mark(stage: str) -> None:
        wait()
        marks.append((stage, perf_counter()))

    for _ in range(calls):
        output, call = None, work.fresh()
        if work.pace:
            time.sleep(work.pace)
        if work.cold:
            evict()
        wait()
        marks[:] = [("", perf_counter())]
        output = call() if work.eager else complete(call(), mark)
        wait()
        singles.append(perf_counter() - marks[0][1])
        for (_, began), (stage, ended) in itertools.pairwise(marks):
            stages[stage] = stages.get(stage, 0.0) + (ended - began) / calls
    return Trial(sum(singles) / calls, singles, stages, output)


def host_seconds(work: Work) -> float:
    """How long a call keeps the host, from an idle device until it returns."""
    wait, times = adapters.synchronizer(), list[float]()
    while len(times) < HOST_CALLS and sum(times) < HOST_SECONDS:
        call = work.fresh()
        wait()
        start = perf_counter()
        call() if work.eager else complete(call())
        times.append(perf_counter() - start)
    wait()
    return min(times)  # whatever disturbs the host adds to it


def evict() -> None:
    """Empties the last-level cache by reading something else."""
    if adapters.uses_cuda():
        from watchd.worker.timing.cuda import evict_l2

        evict_l2()
    elif not any(adapter.evict() for adapter in adapters.active()):
        _ballast().find(0)


@cache
def cache_bytes() -> int:
    """The size of the CPU's last cache."""
    sizes = [path.read_text().strip() for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")]
    return max((int(size[:-1]) << 10 for size in sizes if size.endswith("K")), default=64 << 20)


@cache
def _ballast() -> bytes:
    return b"\1" * min(2 * cache_bytes(), 1 << 30)

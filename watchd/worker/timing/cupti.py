"""The kernel clock: the sum of the times of a call's kernels, copies and fills, from CUPTI through PyTorch."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from watchd.worker import adapters
from watchd.worker.faults import Refusal
from watchd.worker.timing.cuda import evict_l2, on_device, profiler
from watchd.worker.timing.waiting import complete
from watchd.worker.timing.work import Clock, Trial, Work

TRIES = 3


class _Dropped(Exception):
    """The profiler missed a kernel, as it does now and then."""


def kernel_clock(work: Work) -> Clock:
    return partial(_trial, work)


def _trial(work: Work, calls: int) -> Trial:
    for _ in range(TRIES):
        try:
            return _singly(work, calls) if work.one_by_one else _batch(work, calls)
        except _Dropped:
            continue
    raise Refusal(
        'clock="kernel" got no times from CUPTI: the call launches nothing, a profiler holds the GPU, '
        "or this machine does not allow profiling"
    )


def _batch(work: Work, calls: int) -> Trial:
    batch, output = [work.fresh() for _ in range(calls)], None
    stop = _start()
    try:
        for call in batch:
            output = complete(call())
    finally:
        seconds = stop()
    return Trial(_checked(seconds) / calls, [], {}, output)


def _singly(work: Work, calls: int) -> Trial:
    """Each call and each stage has a recording of its own, which leaves out the flush before it."""
    singles, output = [], None
    stages: dict[str, float] = {}
    parts: list[float | None] = []
    stop: Callable[[], float | None]

    def mark(stage: str) -> None:
        nonlocal stop
        parts.append(stop())
        stages[stage], stop = stages.get(stage, 0.0) + (parts[-1] or 0.0) / calls, _start()

    for _ in range(calls):
        output, call = None, work.fresh()
        time.sleep(work.pace)
        if work.cold:
            evict_l2()
        parts.clear()
        stop = _start()
        try:
            output = complete(call(), mark)
        finally:
            parts.append(stop())
        singles.append(_checked(None if None in parts else sum(filter(None, parts))))
    return Trial(sum(singles) / calls, singles, stages, output)


def _checked(seconds: float | None) -> float:
    if not seconds:
        raise _Dropped
    return seconds


def _start() -> Callable[[], float | None]:
    """Starts recording. The result stops it and gives the seconds, or None if some launch has no time."""
    wait, recording = adapters.synchronizer(), profiler()
    wait()
    recording.__enter__()

    def stop() -> float | None:
        wait()
        recording.__exit__(None, None, None)
        events: list[Any] = recording.kineto_results.events()
        timed = {event.correlation_id() for event in events if on_device(event)}
        launches = {one.correlation_id() for one in events if "LaunchKernel" in one.name() and not on_device(one)}
        nanoseconds = sum(one.duration_ns() for one in events if on_device(one) and not one.is_user_annotation())
        return nanoseconds / 1e9 if launches <= timed else None

    return stop

"""CUDA through PyTorch: the event and graph clocks, a cold L2, and launch counts."""

import gc
import importlib
import itertools
import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch

from watchd.worker.adapters import cuda_driver
from watchd.worker.faults import Refusal
from watchd.worker.timing.waiting import complete
from watchd.worker.timing.work import Clock, Trial, Work

CYCLES_A_SECOND = 2e9
# Calls queued behind one head start: CUDA's launch queue is finite, and a full one blocks the host.
MOST_QUEUED = 16
LONGEST_HEAD_START = 0.05
COUNTED_CALLS = 3


def start_up() -> None:
    """What PyTorch and Triton do once in a process: done while all workers start, it holds up no cell."""
    for dtype in (torch.float32, torch.bfloat16):
        square = torch.ones(16, 16, dtype=dtype, device="cuda")
        (square @ square).sum()
    if "triton" in sys.modules:
        with suppress(Exception):  # not Triton's public interface, and only a saving
            sys.modules["triton"].runtime.driver.active.get_current_target()
            importlib.import_module("triton.runtime.cache").triton_key()


def evict_l2() -> None:
    # Reading leaves no dirty lines, whose write-back would fall into the timed kernel.
    _ballast().sum()


@cache
def _ballast() -> Any:
    return torch.ones(cuda_driver.l2_bytes() // 2, dtype=torch.float32, device="cuda")


def event_clock(work: Work) -> Clock:
    """Device time between two events. The host gets a head start, so its launch cost stays out."""
    streams, host = _rehearse(work)

    def once(call: Callable[[], Any], mark: Callable[[str], None] | None) -> Any:
        with _joined(streams):
            return complete(call(), mark) if not work.eager else call()

    return _EventTimer(work, once, host).trial


def graph_clock(work: Work) -> Clock:
    """Device time of replays. Warm calls are captured back to back, so the graph's own launch is shared."""
    if work.mutates:
        raise Refusal('a graph replays on the same buffers, so mutates=True needs clock="event" or "wall"')
    if work.rotation > 1 and work.pace:
        raise Refusal("a graph replays a rotation without a pause, so pace= needs cold=True, or another clock")
    streams, _ = _rehearse(work)
    length, graph, output = 0, None, None

    def replay(*_: Any) -> Any:
        assert graph
        graph.replay()
        return output

    timer = _EventTimer(work._replace(staged=False), replay, 15e-6)

    def trial(calls: int) -> Trial:
        nonlocal length, graph, output
        wanted = 1 if work.cold or work.pace else min(calls, MOST_QUEUED)
        # Whole rotations, or a replay would begin on copies that the last one has just read.
        wanted = math.ceil(wanted / work.rotation) * work.rotation
        if wanted > length:  # a shorter trial, such as a lead call, replays the graph that there is
            length, (graph, output) = wanted, _capture(work, streams, wanted)
        replays = max(1, calls // length)
        timed = timer.trial(replays)
        return timed._replace(seconds=timed.seconds / length, made=replays * length)

    return trial


def _capture(work: Work, streams: list[Any], length: int) -> tuple[Any, Any]:
    graph, stream = torch.cuda.CUDAGraph(), _capture_stream()
    torch.cuda.synchronize()
    # Not torch.cuda.graph, which collects garbage and empties the allocator each time.
    with torch.cuda.stream(stream), _no_collection():
        # Libraries set up a workspace for each new stream, and a variant may set up something for each new buffer.
        for _ in range(work.rotation):
            complete(work.fresh()())
        stream.synchronize()
        graph.capture_begin()
        try:
            for _ in range(length):
                with _joined(streams):
                    output = complete(work.fresh()())
        finally:
            graph.capture_end()
    return graph, output


@contextmanager
def _no_collection() -> Iterator[None]:
    """Garbage may hold an older graph, and destroying one in the midst of a capture spoils it."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@cache
def _capture_stream() -> Any:
    return torch.cuda.Stream()


Marks = list[tuple[str, Any]]


class _EventTimer:
    """Queues calls behind a spinning kernel, so that the device never waits for the host between its events."""

    def __init__(self, work: Work, once: Callable[[Any, Any], Any], host: float) -> None:
        self.work, self.once = work, once
        self.host = host + 40e-6 * work.one_by_one  # seconds to queue a call
        self.blocks = False  # the call itself waits for the device, so no head start is long enough

    def trial(self, calls: int) -> Trial:
        spans: list[Marks] = []
        output, group = None, 1 if self.work.pace else MOST_QUEUED
        for first in range(0, calls, group):
            for stretch in (1, 4, 32):
                output = None
                queued, output, in_time = self._queue(min(group, calls - first), stretch)
                if in_time or self.blocks:
                    break
            else:
                self.blocks = True
            spans += queued
        torch.cuda.synchronize()
        times = [marks[0][1].elapsed_time(marks[-1][1]) / 1e3 for marks in spans]
        stages: dict[str, float] = {}
        for marks in spans:
            for (_, began), (stage, ended) in itertools.pairwise(marks[:-1]):
                stages[stage] = stages.get(stage, 0.0) + began.elapsed_time(ended) / 1e3 / calls
        return Trial(sum(times) / calls, times if self.work.one_by_one else [], stages, output)

    def _queue(self, calls: int, stretch: int) -> tuple[list[Marks], Any, bool]:
        """The events around some calls, the last output, and whether all was queued before the head start ended."""
        work, output = self.work, None
        batch = [work.fresh() for _ in range(calls)]
        torch.cuda.synchronize()
        if work.pace:
            time.sleep(work.pace)
        head_start = 0 if self.blocks else stretch * (1.5 * self.host * calls + 100e-6)
        torch.cuda._sleep(int(min(head_start, LONGEST_HEAD_START) * CYCLES_A_SECOND))
        gate, start, spans = _event(), time.perf_counter(), []
        for part in [[call] for call in batch] if work.one_by_one else [batch]:
            if work.cold:
                evict_l2()
            marks = [("", _event())]
            for call in part:
                output = None
                output = self.once(call, lambda stage, marks=marks: marks.append((stage, _event())))
            spans.append([*marks, ("", _event())])
        if in_time := not gate.query():
            self.host = max(0.8 * self.host, (time.perf_counter() - start) / calls)
        return spans, output, in_time


def _event() -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def _rehearse(work: Work) -> tuple[list[Any], float]:
    """The side streams that a call uses, and the host time that it takes to queue."""
    current, seen, set_stream = torch.cuda.current_stream(), [], torch.cuda.set_stream

    def spy(stream: Any) -> None:
        seen.append(stream)
        set_stream(stream)

    call = work.fresh()
    torch.cuda.synchronize()
    torch.cuda.set_stream = spy
    try:
        start = time.perf_counter()
        complete(call())
        host = time.perf_counter() - start
    finally:
        torch.cuda.set_stream = set_stream
    torch.cuda.synchronize()
    return list({stream.cuda_stream: stream for stream in seen if stream != current}.values()), host


@contextmanager
def _joined(streams: list[Any]) -> Iterator[None]:
    """Makes work on side streams start after the first event and end before the second."""
    for stream in streams:
        stream.wait_stream(torch.cuda.current_stream())
    yield
    for stream in streams:
        torch.cuda.current_stream().wait_stream(stream)


def profiler() -> Any:
    """Not torch.profiler, which takes a second to import Inductor."""
    return torch.autograd.profiler.profile(use_device="cuda", use_cpu=False, use_kineto=True)


def on_device(event: Any) -> bool:
    return bool(event.device_type() == torch.autograd.DeviceType.CUDA)


def count_launches(work: Work) -> int | None:
    """Kernels that one call launches. None unless each ran alike in all calls: the profiler can drop events."""
    batch = [work.fresh() for _ in range(COUNTED_CALLS)]
    torch.cuda.synchronize()
    try:
        with profiler() as recording:
            for call in batch:
                complete(call())
            torch.cuda.synchronize()
    except (RuntimeError, AssertionError):  # no profiler on this machine
        return None
    events = filter(on_device, recording.kineto_results.events())
    kernels = Counter(event.name() for event in events if not event.name().startswith(("Memcpy", "Memset")))
    alike = not any(count % COUNTED_CALLS for count in kernels.values())
    return kernels.total() // COUNTED_CALLS if kernels and alike else None

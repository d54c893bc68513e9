"""One cell's part in a round, on one side: its trials, and the outputs and figures seen on the way."""

import math
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import Any

from watchd.worker.bound import Bound
from watchd.worker.records import Collected, Sample, Side
from watchd.worker.timing import memory, warmup
from watchd.worker.timing.clocks import host_seconds
from watchd.worker.timing.waiting import complete
from watchd.worker.timing.work import Clock
from watchd.worker.values.outputs import fingerprint

# A longer call is not made once more just to start its clock.
LONG_CALL = 0.5
# A nondeterministic variant differs at every sample, so room for a few would fill with harmless ones.
FEWEST_UNEXPECTED, MOST_UNEXPECTED, UNEXPECTED_BYTES = 2, 64, 4 << 20
MOST_SINGLES = 200


class Trials:
    def __init__(self, expect: str | None, watch: bool, blobs: Path) -> None:
        self.expect, self.watch, self.blobs = expect, watch, blobs
        self.made = perf_counter()  # just before the variant is first prepared
        self.seconds: list[float] = []
        self.unwarmed = 0.0  # seconds a call, before any warm-up
        self.means: list[float] = []  # of each trial, where that is not its time
        self.singles: list[float] = []
        self.stages: dict[str, list[float]] = {}
        self.figures: dict[str, float] = {}
        self.unexpected_outputs: list[Sample] = []
        self.room = MOST_UNEXPECTED  # with a place kept for the round's last output
        self.inputs: str | None = None  # this placement's fingerprint, once it was needed
        self.bound: Bound | None = None
        self.clock: Clock | None = None

    def begin(self, bound: Bound, calls: int, warm_calls: int, level: float) -> None:
        """Gets a fresh placement ready for trials. The process's first also gives first-call time and peak memory."""
        self.bound, self.inputs = bound, None
        if bound.script:  # each of its calls is a process's first, so there is nothing to warm
            self.clock = bound.clock()
            return
        prepared = perf_counter() - self.made
        output, seconds = bound.first_call()
        if first := "first_call" not in self.figures:
            self.figures["first_call"] = prepared + seconds
            self._sample(output, False)
        on_device = first and bound.on_device(output)
        del output
        if first:
            call = bound.work.fresh()  # before the meter starts: our copy of the inputs is not its memory
            peak = memory.peak_meter(on_device)
            complete(call())
            if (used := peak()) is not None:
                self.figures["peak_memory"] = used
            del call
        if bound.timing["clock"] != "wall":
            with bound.isolated():
                self.figures["host_time"] = min(host_seconds(bound.work), self.figures.get("host_time", math.inf))
        self.clock = bound.clock()
        if level <= LONG_CALL:
            seconds = self.clock(calls).seconds
        self.unwarmed = self.unwarmed or seconds
        warmup.warm(self.clock, calls, warm_calls, level)

    def run(self, calls: int, lead: int, sample: bool, last: bool) -> None:
        assert self.clock and self.bound
        if lead and not self.bound.script:  # the first calls after a pause find cold caches
            self.clock(lead)
        before = _time_preempted()
        trial = self.clock(calls)
        if self.bound.timing["clock"] == "wall" and not (self.bound.work.cold or self.bound.work.pace):
            # Being preempted looks just like a rare slow call, and would drown those in the mean.
            own = trial.seconds - (_time_preempted() - before) / calls
            self.means.append(max(own, min(self.seconds, default=trial.seconds) / 2))
        elif self.bound.script and trial.singles:
            self.means.append(sum(trial.singles) / len(trial.singles))
        self.seconds.append(trial.seconds)
        self.singles += trial.singles[: MOST_SINGLES - len(self.singles)]
        for stage, seconds in trial.stages.items():
            self.stages.setdefault(stage, []).append(seconds)
        if sample or last or self.bound.script:
            self._sample(trial.output, last)
        if last:
            self.figures |= self.bound.metrics(trial.output, _median(self.seconds))

    def release(self) -> None:
        self.bound = self.clock = None

    def report(self) -> Collected:
        figures = self.figures | {f"stage:{stage}": _median(times) for stage, times in self.stages.items()}
        if self.means:
            figures["mean"] = sum(self.means) / len(self.means)
        most = self.bound.script.most_memory if self.bound and self.bound.script else 0
        side = Side(trials=tuple(self.seconds), figures=finite(figures), singles=tuple(self.singles), most_memory=most)
        prompt = self.unwarmed <= warmup.LEVEL * _median(self.seconds)
        return Collected(side=side, unexpected_outputs=tuple(self.unexpected_outputs), prompt=prompt)

    def _sample(self, output: Any, last: bool) -> None:
        assert self.bound
        if not self.watch or (len(self.unexpected_outputs) >= self.room - 1 and not last):
            return
        seen = self.bound.capture(output := self.bound.checkable(output))
        if (seen and seen.digest) != self.expect:
            size = sum(array.size for array in seen.arrays) if seen else 0
            self.room = max(FEWEST_UNEXPECTED, min(MOST_UNEXPECTED, UNEXPECTED_BYTES // (size + 1)))
            self.inputs = self.inputs or fingerprint(self.bound.placement.inputs)
            self.unexpected_outputs.append(self.bound.sample(output, self.inputs, self.blobs))


def _time_preempted() -> float:
    """Seconds that this thread has been ready to run while another had its core. Linux counts them."""
    with suppress(OSError), open("/proc/thread-self/schedstat", "rb", buffering=0) as counts:  # noqa: PTH123
        return int(counts.read(100).split()[1]) / 1e9
    return 0.0


def finite(figures: dict[str, float]) -> dict[str, float | None]:
    return {name: value if math.isfinite(value) else None for name, value in figures.items()}


def _median(values: list[float]) -> float:
    ordered = sorted(values)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2

"""One side's profile, taken in turns with the other side's."""

import hashlib
import importlib
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from time import thread_time_ns
from typing import Any, cast

from watchd.worker import adapters
from watchd.worker.explaining import launches
from watchd.worker.explaining.spans import Span, overlay, perfetto
from watchd.worker.explaining.tracer import Tracer, overhead
from watchd.worker.records import Artefact, Node, Profile
from watchd.worker.values.outputs import keep


def _profilers() -> list[Any]:
    """A GPU serves one at a time."""
    names = ["torch"] if adapters.uses_cuda() else [name for name in ("torch", "jax") if name in sys.modules]
    return [importlib.import_module(f"{__package__}.{name}_spans") for name in names]


def compiler_counts() -> dict[str, float]:
    total: Counter[str] = Counter()
    for profiler in _profilers():
        total.update(profiler.counts())
    return dict(total)


def counts_since(before: dict[str, float]) -> dict[str, float]:
    return {name: number - before.get(name, 0) for name, number in compiler_counts().items()}


class Profiler:
    def __init__(self) -> None:
        self.tracer, self.calls = Tracer(lazy="mlx.core" in sys.modules), 0
        self.turns: list[list[float]] = []  # each branch's seconds
        self.spans: list[Span] = []  # of the last turn
        self.before: dict[str, float] = {}

    def turn(self, batch: Sequence[Callable[[], Any]]) -> None:
        tracer, wait = self.tracer, adapters.synchronizer()
        self.before = self.before if self.turns else compiler_counts()
        tracer.segments, self.spans = [], []
        with ExitStack() as stack:
            for profiler in _profilers():
                stack.enter_context(profiler.recorded(self.spans))
            stack.enter_context(launches.intercepted(self._launch))
            start = thread_time_ns()
            for call in batch:
                tracer.run(call)
                wait()
            worked = thread_time_ns() - start
        overlay(tracer, self.spans)
        if any(span.lane and span.launched is None for span in self.spans):
            # The root waits for the threads that run the operators, and on a busy machine they wait for a core.
            tracer.root.own = min(tracer.root.own, worked)
        self.turns.append([max(0, branch.own) / 1e9 / len(batch) for branch in tracer.branches])
        self.calls += len(batch)
        for branch in tracer.branches:
            branch.own = 0

    def _launch(self, kernel: Any, _named: dict[str, Any], launch: Callable[[], Any]) -> Any:
        """The interpreter's own Python is of no interest, and slow to trace."""
        return self.tracer.whole(kernel.fn.__name__, "kernel", launch) if launches.is_interpreted(kernel) else launch()

    def report(self, blobs: Path) -> Profile:
        branches = self.tracer.branches
        index = {branch: number for number, branch in enumerate(branches)}
        nodes = tuple(
            Node(
                parent=index[branch.parent] if branch.parent else -1,
                name=branch.name,
                kind=cast(Any, branch.kind),
                where=branch.place.where,
                code=branch.place.code,
                calls=branch.calls / self.calls,
                events=branch.events / self.calls,
                seconds=tuple(round(turn[number], 10) if number < len(turn) else 0.0 for turn in self.turns),
            )
            for number, branch in enumerate(branches)
        )
        data = perfetto(self.tracer.segments, self.spans)
        keep(blobs, digest := hashlib.sha256(data).hexdigest(), data)
        counts = {name: number / self.calls for name, number in counts_since(self.before).items()}
        trace = Artefact(name="trace.json", digest=digest, size=len(data))
        return Profile(nodes=nodes, overhead=overhead(), counts=counts, trace=trace)

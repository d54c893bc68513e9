"""A cell that is being explained."""

import importlib
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from time import perf_counter
from typing import Any

from watchd.study import Variant
from watchd.study_commands import Command
from watchd.worker import adapters
from watchd.worker.bound import Bound
from watchd.worker.explaining import launches, line_steps
from watchd.worker.explaining.profiling import Profiler, compiler_counts, counts_since
from watchd.worker.explaining.steps import Enough, Steps, marks_in
from watchd.worker.explaining.tracer import Tracer
from watchd.worker.faults import Refusal
from watchd.worker.placement import Placement
from watchd.worker.records import Flow, Inspected
from watchd.worker.timing.waiting import complete, has_stages, settle, steps_of

TRACED_SECONDS = 0.005


class Subject:
    def __init__(self, placement: Placement, variant: Variant) -> None:
        if isinstance(variant.call, Command):
            raise Refusal("a command runs in a process of its own, which watchd does not look into")
        self.before = compiler_counts()
        self.bound = Bound(placement, variant, placement.cleanup)
        self.unwatched: list[str] | None = None

    def inspect(self) -> Inspected:
        self.bound.first_call()
        counts, self.profiler = counts_since(self.before), Profiler()
        with launches.described() as seen:
            self.bound.again()
        return Inspected(prepares=bool(self.bound.variant.prepare), launches=tuple(seen), counts=counts)

    def profile(self, calls: int) -> None:
        """A first call goes unmeasured where it is cheap: the other side's turn has left the caches cold."""
        with self.bound.isolated():
            if calls > 1:
                first, start = partial(_finish, self.bound.work.fresh()), perf_counter()
                Tracer().run(first)
                # A turn that tracing has made long is never free of other processes' time.
                calls = min(calls, math.ceil(TRACED_SECONDS / (perf_counter() - start)))
            batch = [partial(_finish, self.bound.work.fresh()) for _ in range(calls)]
            adapters.synchronizer()()
            self.profiler.turn(batch)

    def follow(self, lines: bool, prepare: bool, seconds: float) -> Flow:
        """With `prepare`, the variant is prepared again, and that is watched too."""
        self.unwatched = self.unwatched or _outputs(self.bound, Steps(), [])
        frameworks = [name for name in ("torch", "jax") if name in sys.modules]
        watchers = [line_steps] if lines else [importlib.import_module(f"{__package__}.{n}_steps") for n in frameworks]
        steps, bound, outputs = Steps(seconds), self.bound, None
        with suppress(Enough), ExitStack() as cleanup:
            if prepare and watchers:
                with _watched(steps, watchers, bound.placement.inputs):
                    bound = Bound(bound.placement, bound.variant, cleanup)
            outputs = _outputs(bound, steps, watchers)
        faithful, whole = outputs is None or outputs == self.unwatched, outputs is not None
        return Flow(
            steps=tuple(steps.steps),
            outputs=tuple(outputs or ()),
            read=tuple(steps.read),
            faithful=faithful,
            whole=whole,
        )


@contextmanager
def _watched(steps: Steps, watchers: list[Any], arguments: Any) -> Iterator[None]:
    with ExitStack() as stack:
        for watcher in watchers:
            stack.enter_context(watcher.watching(steps, arguments))
        yield


def _outputs(bound: Bound, steps: Steps, watchers: list[Any]) -> list[str]:
    """Of a call as the check makes it. The watch begins after its inputs are copied."""
    marks: list[str] = []
    fresh = bound._fresh

    def note(value: Any) -> None:
        steps.paused = True
        for see in steps.settlers:
            see(value)
        marks.extend(marks_in(value))

    def stages(returned: Any) -> Iterator[tuple[str, Any]]:
        for stage, value in steps_of(returned):
            note(value := settle(value))
            yield stage, value
            steps.paused = False

    def watched(call: Callable[[], Any]) -> Any:
        watch.enter_context(_watched(steps, watchers, (getattr(call, "args", ()), getattr(call, "keywords", ()))))
        return stages(returned) if has_stages(returned := call()) else returned

    with ExitStack() as watch:
        vars(bound)["_fresh"] = lambda: partial(watched, fresh())
        watch.callback(vars(bound).pop, "_fresh")
        note(bound.again())
    return marks


def _finish(call: Callable[[], Any]) -> None:
    complete(call())

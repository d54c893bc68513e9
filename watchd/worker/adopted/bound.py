"""An adopted call as a variant. It is timed as its own timer would, and checked from the state that it was given in."""

import gc
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from watchd.study import Variant
from watchd.worker.adopted.calls import TimedCall
from watchd.worker.adopted.readable import Reading
from watchd.worker.adopted.writes import Snapshot
from watchd.worker.bound import Bound
from watchd.worker.placement import Placement
from watchd.worker.records import Output
from watchd.worker.timing.waiting import has_stages
from watchd.worker.timing.work import Clock, Trial, Work


class AdoptedBound(Bound):
    unread: ClassVar[str | None] = None  # why the last output was not watched in full
    explained: ClassVar[bool] = False  # the operators that sample a large output would then pass for the call's own

    def __init__(self, placement: Placement, variant: Variant, cleanup: ExitStack) -> None:
        assert isinstance(variant.call, TimedCall)
        self.timed = variant.call
        self.lazy = True  # it may return a generator, which its own timer would not run
        super().__init__(placement, variant, cleanup)
        self.snapshot = Snapshot(() if self.timed.renew else (self.timed.call, self.timed.gradients))
        cleanup.callback(self.snapshot.restore)  # or later cells' inputs would depend on how often this was called

    def _fresh(self) -> Callable[[], Any]:
        call = self.timed.fresh()
        return self._finishing(partial(self._unstaged, call) if self.lazy else call)

    def _unstaged(self, call: Callable[[], Any]) -> Any:
        self.lazy = has_stages(returned := call())
        return None if self.lazy else returned

    def first_call(self, record: bool = False) -> tuple[Any, float]:
        self.snapshot.restore()
        output, seconds = super().first_call(record)
        self.snapshot.keep_written()
        return self._output(output), seconds

    def again(self) -> Any:
        self.snapshot.restore()
        return self._output(super().again())

    def checkable(self, timed: Any) -> Any:
        if isinstance(timed, _Timed):
            stale = self.snapshot.arrays or self.timed.gradients or self.drawn
            return self.again() if stale else self._output(timed.returned)
        return timed

    def capture(self, output: Any, blobs: Path | None = None) -> Output | None:
        return super().capture(self.checkable(output), blobs)

    def _output(self, returned: Any) -> Any:
        if self.timed.tracks is not None:
            returned = None
        gradients = [tensor.grad for tensor in self.timed.gradients]
        if any(gradient is not None for gradient in gradients):
            returned = {"grad": gradients} if returned is None else {"result": returned, "grad": gradients}
        reading = Reading(returned, whole=AdoptedBound.explained)
        AdoptedBound.unread = reading.unread
        return reading.value

    def _timed_work(self) -> Work:
        """Only calls that are timed one by one can have a set-up between them."""
        work = super()._timed_work()
        return work._replace(staged=True) if self.timed.renew else work

    def _clock(self) -> Clock:
        clock = super()._clock()

        def trial(calls: int) -> Trial:
            pauses = gc.isenabled() and not self.timed.collects
            if pauses:
                gc.disable()
            try:
                timed = clock(calls)
            finally:
                if pauses:
                    gc.enable()
            return timed._replace(output=_Timed(timed.output))

        return trial

    def metrics(self, output: Any, seconds: float | None) -> dict[str, float]:
        return super().metrics(output.returned if isinstance(output, _Timed) else output, seconds)


class _Timed:
    """What a timed call returned. It is read only if it is sampled."""

    def __init__(self, returned: Any) -> None:
        self.returned = returned

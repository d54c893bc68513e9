"""Answers a worker's requests from inside a benchmark's own call of its timer.

A closure may be valid only during that call, and only in its thread, under its `no_grad` or its stream. So the
benchmark runs on the main thread up to the wanted call, and there the worker goes on serving. To the session, that call
is the one variant of an ordinary study.
"""

import copy
import random
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from watchd.study import Study, Variant
from watchd.worker import adapters
from watchd.worker.adopted.bound import AdoptedBound
from watchd.worker.adopted.calls import Name, TimedCall
from watchd.worker.adopted.running import Leave
from watchd.worker.channel import Channel
from watchd.worker.session import Session
from watchd.worker.timing import memory


class Host:
    def __init__(self, session: Session, channel: Channel) -> None:
        self.session, self.channel, self.study = session, channel, session.study
        self.placing: dict[str, Any] = {}  # the last `place`, which is carried out at the call
        self.spacers: list[Any] = []
        self.wanted: Name | None = None
        self.since = 0.0  # when that was asked for

    @property
    def checking(self) -> bool:
        return (request := self.channel.peek()) is not None and request.name == "check"

    def serve(self, play: Callable[["Host"], None]) -> None:
        """`play` runs the benchmarks, and pauses at each wanted call for as long as it can reach one."""
        self._await_cell()
        while self.wanted:
            try:
                play(self)
            except Leave:
                continue
            except BaseException as error:
                self.fail(error)

    def fail(self, error: BaseException) -> None:
        """Makes this the answer about the wanted cell."""
        if self.wanted:
            self.channel.answer(partial(_raise, error))
            self._await_cell()

    def pause(self, timed: TimedCall) -> None:
        """Serves the wanted cell, and returns when another is wanted, or this one in a new place, or none."""
        assert self.wanted
        variant, session = self.wanted.variant, self.session
        session.study = _study_of(self.study, variant, timed)
        adapters.synchronizer()()  # its inputs may have been made on another stream
        reached = perf_counter() - self.since
        try:
            session.place(**self.placing)
            assert session.placement
            session.placement.seconds += reached
            while (request := self.channel.peek()) and request.name not in ("place", "close"):
                if request.arguments.get("variant", variant) != variant:
                    break
                self.channel.answer(partial(self._carry_out, request.name, request.arguments, timed))
        finally:
            session._unplace()
            session.study = self.study
        self._await_cell()

    def _carry_out(self, request: str, arguments: dict[str, Any], timed: TimedCall) -> Any:
        AdoptedBound.explained = request in ("inspect", "follow")
        answer = getattr(self.session, request)(**arguments)
        if request == "check":
            answer.capture.known_as = timed.known_as
            answer.unwatched = AdoptedBound.unread
            if answer.call_cost:
                answer.call_cost.placeable = False  # new inputs take a new run of the benchmark, as each round makes
        return answer

    def _await_cell(self) -> None:
        self.wanted = None
        while (request := self.channel.peek()) and request.name != "close":
            if request.name == "place":
                self.placing = request.arguments
                self.channel.answer(lambda: None)
            elif "variant" in request.arguments:
                self.wanted, self.since = Name(request.arguments["variant"], self.placing["case"]), perf_counter()
                self.spacers = memory.displace(random.Random(self.placing["layout"]))  # before it makes its inputs
                return
            else:
                self.channel.answer(partial(getattr(self.session, request.name), **request.arguments))


def _raise(error: BaseException) -> None:
    raise error


def _study_of(whole: Study, name: str, timed: TimedCall) -> Study:
    """The study's own `clock=` and `cold=` go before the timer's."""
    study, on_gpu = copy.copy(whole), adapters.uses_cuda()
    if whole.clock == "wall":
        study.clock = timed.clock if on_gpu else "wall"
    study.cold = whole.cold or (timed.cold and on_gpu)
    study.metrics = dict(whole.metrics)
    if timed.tracks is not None:
        study.metric(lambda output: output, name="value", unit=timed.tracks)
    check = partial(_complain, timed.complaint) if timed.complaint else True
    study.variants = {name: Variant(timed, False, name, check=check, threshold=timed.threshold, bound=AdoptedBound)}
    return study


def _complain(complaint: str, output: Any) -> None:
    raise AssertionError(complaint)

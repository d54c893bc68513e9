"""One run of a study's scripts, from the top. Each timer that watchd has taken over reports to it."""

import itertools
import os
import threading
from types import FrameType
from typing import Any, ClassVar

from watchd.study_adopted import Adopted
from watchd.worker import adapters
from watchd.worker.adopted import naming, seeding
from watchd.worker.adopted.calls import Name, TimedCall
from watchd.worker.adopted.running import Leave, Waiting
from watchd.worker.faults import build_root, print_traceback
from watchd.worker.isolation import compiling

# They time candidates of their own, and need the real timer.
_TUNERS = ("autotun", "/torch/_inductor/")
STAND_IN = 1e-3  # seconds, for a call that was left out or that failed


class ScriptRun:
    current: ClassVar["ScriptRun | None"] = None

    def __init__(self, host: Waiting | None) -> None:
        """With no `host`, it only lists the calls."""
        self.host, self.pid = host, os.getpid()
        self.adopted: Adopted
        self.script: dict[str, Any] = {}  # what tells a later script's cells from the first one's
        self.passed: set[str] = set()
        self.found: list[Name] = []
        self.point: Name | None = None  # of the `perf_report` that is running
        self.busy = self.served = self.leaving = False

    @classmethod
    def taking(cls, caller: FrameType) -> "ScriptRun | None":
        """The run, if this call of a timer is the script's own."""
        run, frame = cls.current, caller
        if run is None or run.busy or os.getpid() != run.pid or threading.current_thread() != threading.main_thread():
            return None
        if not (frames := naming.frames_of(caller)):
            return None
        while frame is not frames[0] and frame.f_back:  # all the way, since a tuner may be given the script's timer
            file = "" if frame.f_globals is frames[0].f_globals else naming.file_of(frame)
            if any(tuner in file.removeprefix(build_root()[:-1]) for tuner in _TUNERS):
                return None
            frame = frame.f_back
        return run

    def meet(self, caller: FrameType, timed: TimedCall, subject: Any, given: Name | None = None) -> tuple[Any, float]:
        """Pauses here if this cell is wanted. Then the call is made once, for its result, effects and seconds."""
        if self.leaving:  # the script has caught it
            raise Leave
        name = self._unique(naming.names_of(naming.frames_of(caller), subject, self.point or given))
        self.busy = True
        try:
            if self.host and self.host.wanted and self.host.wanted.key == name.key:
                self.host.pause(timed)
                self.served = True
                if self.host.wanted is None or self.host.wanted.key in self.passed:
                    self.leaving = True
                    raise Leave
            if not name.taken_by(self.adopted):
                return None, STAND_IN
            self.found.append(name)
            return self._once(timed)
        finally:
            self.busy = False
            seeding.seed()
            seeding.rewind_generators()

    def _once(self, timed: TimedCall) -> tuple[Any, float]:
        """A call that fails does so again as its own cell, and stops no other."""
        seeding.seed()
        compiling.renew_limits()  # or the calls on the way would use up those of the wanted one
        try:
            return timed.once()
        except Exception as error:
            if not adapters.healthy():
                raise
            print_traceback(error)
            return None, STAND_IN

    def _unique(self, names: list[Name]) -> Name:
        names = [Name(name.variant, self.script | name.case) for name in names]
        counted = (Name(names[0].variant, names[0].case | {"call": count}) for count in itertools.count(2))
        name = next(name for name in itertools.chain(names, counted) if name.key not in self.passed)
        self.passed.add(name.key)
        return name

    def skips(self, caller: FrameType, point: Name) -> bool:
        """Whether a report's point holds nothing that is wanted, so that not even its inputs need be made."""
        name = Name(point.variant, self.script | naming.case_at(naming.frames_of(caller))[0] | point.case)
        if self.host is None or (wanted := self.host.wanted) is None:
            return not name.taken_by(self.adopted)
        if f"{wanted.variant}.".startswith(f"{name.variant}.") and name.case.items() <= wanted.case.items():
            return False
        self.passed.add(name.key)
        return True

    def enter_loop(self, frame: FrameType) -> None:
        seeding.seed(Name("", naming.case_at(naming.frames_of(frame))[0]).key)
        seeding.rewind_generators()

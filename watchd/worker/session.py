"""Carries out the requests of records/worker_protocol.py, one in each public method."""

import gc
import os
import random
import socket
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cache, partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from watchd.study import Study
from watchd.study_commands import Command
from watchd.worker import adapters, autotuning, forking, preloading, resources
from watchd.worker.bound import Bound
from watchd.worker.calls import by_name, enter
from watchd.worker.faults import build_root
from watchd.worker.imports import BuildFirst
from watchd.worker.isolation import toolchain
from watchd.worker.libc import libc
from watchd.worker.loading import load_study, unmet
from watchd.worker.placement import SEED, Placement
from watchd.worker.records import (
    Array,
    Attached,
    Check,
    Collected,
    Declared,
    Description,
    Flow,
    Imported,
    Inspected,
    Preloaded,
    Profile,
    Summary,
)
from watchd.worker.timing import memory
from watchd.worker.trials import Trials
from watchd.worker.values.build_paths import Spelling
from watchd.worker.values.outputs import MARKED

if TYPE_CHECKING:
    from watchd.worker.explaining.subject import Subject


class Session:
    study: Study
    subject: "Subject"  # the cell that is being explained

    def __init__(self, link: socket.socket) -> None:
        self.link = link
        self.cleanup = ExitStack()
        self.placement: Placement | None = None
        self.cells: dict[str, Trials] = {}
        self.garbage: list[memory.Maker] = []
        self.checked: tuple[Bound, float | None] | None = None  # and its seconds, from `check` until `attach`

    def preload(self, imports: list[tuple[str, list[tuple[str, str | None]]]]) -> Preloaded:
        return preloading.preload(imports)

    def fork(self, variables: dict[str, str | None], folder: str, mark: tuple[str, str]) -> int:
        return forking.fork(self.link, variables, folder, mark)

    def load(
        self,
        study: str,
        paths: list[str],
        checkout: str,
        data: list[str],
        blobs: str,
        layout: int,
        device: bool,
        scout: bool,
        checks: bool,
        describe: bool,
    ) -> Description | None:
        """A scout gives None if it met a framework that was not imported yet. `imported` then names that."""
        # Each process gets a heap of its own shape, so that a lucky layout is noise and not a bias of the build.
        self.spacers = memory.displace(random.Random(layout))
        self.blobs, path = Path(blobs), Path(build_root(), "studies", f"{study}.py")
        self.imports = BuildFirst(Path.cwd(), paths, checkout, data)
        self.imports.install()
        self.watch = preloading.ImportWatch(scout, checks)
        sys.meta_path.insert(1, self.watch)
        autotuning.install()
        toolchain.install()
        random.seed(SEED)
        held, start = memory.resident(), perf_counter()
        try:
            self.study = load_study(path, describe)
        except BaseException:
            if not self.watch.wanted:
                raise
        if self.watch.wanted:  # even if the study swallowed the exception
            return None
        figures: dict[str, float | None] = {"import_time": perf_counter() - start}
        figures |= {"import_memory": max(0, memory.resident() - held)} if held else {}
        self.watch.scout = False
        self.watch.variables |= autotuning.hold(bool(self.study.compile_cache))
        self.imports.refuse_hidden()
        self.shared: dict[str, Callable[[], Any]] = {
            name: cache(partial(self._make, name)) for name in self.study.makers
        }
        adapters.active()
        resident = int(sys.modules["torch"].cuda.memory_reserved()) if adapters.uses_cuda() else 0
        if device and "torch" in sys.modules and sys.modules["torch"].cuda.is_available():
            from watchd.worker.timing.cuda import start_up

            start_up()
        if context := self.study.context:
            made = isinstance(context, AbstractContextManager) and not isinstance(context, type)
            self.cleanup.enter_context(context if made else context())  # type: ignore[arg-type, operator]
        gc.freeze()
        # Commands that ran side by side in one build would write each other's files.
        alone = (
            self.study.apart
            or self.study.adopted
            or any(isinstance(v.call, Command) for v in self.study.variants.values())
        )
        return Description(
            profiles={name: tuple(cases) for name, cases in self.study.profiles.items()},
            variants=tuple(
                Declared(
                    name=v.name,
                    reference=v.reference,
                    advisory=bool(v.advisory),
                    skip=unmet(v.needs),
                    deterministic=bool(v.deterministic),
                )
                for v in self.study.variants.values()
            ),
            env=resources.variables_of(self.study) | self.study.env,
            compile_cache=bool(self.study.compile_cache),
            apart=bool(self.study.apart),
            summaries=bool(self.study.summaries),
            artefacts=bool(self.study.artefacts),
            budgets=self.study.budgets,
            resident=resident,
            compilers=1 if alone else self.study.compilers,
            on_demand=bool(self.study.on_demand),
            cells=tuple(self.study.cells),
            figures=figures,
        )

    def imported(self) -> Imported:
        """The installed frameworks' modules that this process has imported itself."""
        return self.watch.imported()

    def place(self, case: dict[str, Any], layout: int) -> None:
        """Makes the case's inputs afresh, at other addresses than last time."""
        self._unplace()
        self.placement = Placement(self.study, case, self.shared, layout)

    def check(
        self,
        variant: str,
        deep: bool,
        attach: bool,
        former: tuple[str, str] | None,
        stretch: tuple[float, float, list[int]] | None,
    ) -> Check:
        """`deep` probes its time. With `attach` it stays prepared for that request.

        `stretch` gives the seconds for a long stretch of calls, and further ones for as long as memory grows.
        If it lists counts of calls, the readings are taken after those.
        """
        from watchd.worker.checking import check_cell, check_command

        assert self.placement
        declared = self.study.variants[variant]
        Spelling.former, Spelling.used = former, False
        with ExitStack() as cleanup, autotuning.recording() as choices:
            if isinstance(declared.call, Command):
                bound, found = check_command(self.placement, declared, cleanup, self.blobs, self.imports.checkout, deep)
            else:
                bound, found = check_cell(self.placement, declared, cleanup, self.blobs, self.garbage, deep, stretch)
            self.imports.refuse_hidden()
            if attach:
                bound.cleanup = cleanup.pop_all()
                self.checked = bound, found.call_cost.seconds if found.call_cost else None
        vars(found.capture)["choices"] = choices
        return found

    def launches(self, variant: str) -> int | None:
        from watchd.worker.checking import launches_of

        assert self.placement
        with ExitStack() as cleanup:
            return launches_of(Bound(self.placement, self.study.variants[variant], cleanup))

    def attach(self) -> Attached:
        """A request of its own, so that an artefact that crashes or hangs does not take its cell along."""
        from watchd.worker.artefacts import attach

        assert self.checked
        (bound, seconds), self.checked = self.checked, None
        with bound.cleanup:
            return attach(bound, seconds, self.blobs)

    def begin(
        self, variant: str, expect: str | None, watch: bool, calls: int, warm: int, level: float, marks: dict[str, Any]
    ) -> None:
        assert self.placement
        MARKED.update({mark: Array(**array) for mark, array in marks.items()})
        trials = self.cells.setdefault(variant, Trials(expect, watch, self.blobs))
        trials.begin(Bound(self.placement, self.study.variants[variant], self.placement.cleanup), calls, warm, level)

    def trial(self, variant: str, calls: int, lead: int, sample: bool, last: bool, core: int | None) -> int | None:
        """Runs one trial, starting on the core where the other side's last one ended, and returns its own."""
        _move_to(core)
        self.cells[variant].run(calls, lead, sample, last)
        return _core()

    def collect(self) -> dict[str, Collected]:
        """Ends the case, and returns what its trials gave."""
        cells, self.cells = self.cells, {}
        reports = {variant: trials.report() for variant, trials in cells.items()}
        del cells
        self._unplace()
        for adapter in adapters.active():
            adapter.release()
        return reports

    def inspect(self, variant: str) -> Inspected:
        """Makes the variant the subject of `profile` and `follow`."""
        from watchd.worker.explaining.subject import Subject

        assert self.placement
        self.subject = Subject(self.placement, self.study.variants[variant])
        self.placement.cleanup.callback(delattr, self, "subject")
        return self.subject.inspect()

    def profile(self, calls: int, core: int | None) -> int | None:
        """One turn. The sides hand their core on, as in `trial`."""
        _move_to(core)
        self.subject.profile(calls)
        return _core()

    def profiled(self) -> Profile:
        """All turns of `profile` together."""
        return self.subject.profiler.report(self.blobs)

    def follow(self, lines: bool, prepare: bool, seconds: float) -> Flow:
        return self.subject.follow(lines, prepare, seconds)

    def impose(self, choices: dict[str, str]) -> None:
        autotuning.impose(choices)

    def summarise(self, cells: list[dict[str, Any]]) -> tuple[Summary, ...]:
        from watchd.worker.summaries import summarise

        return summarise(self.study, cells)

    def close(self) -> None:
        self._unplace()
        self.cleanup.close()

    def _unplace(self) -> None:
        placement, self.placement = self.placement, None
        for trials in self.cells.values():
            trials.release()
        if placement:
            placement.cleanup.close()
            del placement
            gc.collect()
            gc.freeze()  # what is left lives long, and would make every collection slow

    def _make(self, name: str) -> Any:
        offered = {other: make for other, make in self.shared.items() if other != name}
        adapters.seed(SEED)
        return enter(by_name(self.study.makers[name], offered), self.cleanup)


def _move_to(core: int | None) -> None:
    """Moves this thread without pinning it, so a variant's own threads and processes still get every core."""
    if core is not None and core != _core():
        allowed = os.sched_getaffinity(0)
        if core in allowed:
            os.sched_setaffinity(0, {core})
            os.sched_setaffinity(0, allowed)


def _core() -> int | None:
    return int(libc().sched_getcpu()) if sys.platform == "linux" else None

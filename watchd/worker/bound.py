"""A variant bound to one placement of its inputs: its calls, its clock and its own checks."""

from __future__ import annotations

import copy
import inspect
import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from watchd.study import Skip, Study, Variant
from watchd.study_commands import Command
from watchd.text.redaction import clipped, redacted
from watchd.worker import adapters
from watchd.worker.calls import as_arguments, asked_by, bind, by_name, enter, refuse_clash
from watchd.worker.faults import Refusal
from watchd.worker.isolation import compiling, generators, settings, threads
from watchd.worker.isolation.leftovers import Snapshot
from watchd.worker.loading import timing_of, unmet
from watchd.worker.placement import SEED, Placement, settled
from watchd.worker.records import Output, Sample
from watchd.worker.timing.clocks import wall_clock
from watchd.worker.timing.in_place import Holder, Survey, finishing
from watchd.worker.timing.waiting import complete, compute, has_stages, is_eager
from watchd.worker.timing.work import Clock, Trial, Work
from watchd.worker.values.inputs import copier
from watchd.worker.values.outputs import arrays_in, capture
from watchd.worker.values.streams import Stream, joined
from watchd.worker.values.written import Writes, marks_of, values_at, writes_in

if TYPE_CHECKING:
    from watchd.worker.commands.scripts import Script

# By case and variant, since a survey at every placement would cost too much.
_holders: WeakKeyDictionary[Study, dict[str, list[Holder]]] = WeakKeyDictionary()


class Bound:
    """A variant on one placement. Making it prepares the variant; `first_call` must come before any clock."""

    def __new__(cls, placement: Placement, variant: Variant, cleanup: ExitStack) -> Bound:
        return super().__new__(variant.bound or cls)

    def __init__(self, placement: Placement, variant: Variant, cleanup: ExitStack) -> None:
        self.placement, self.variant, self.cleanup = placement, variant, cleanup
        self.timing = timing_of(placement.study, variant, placement.case)
        self.arguments = placement.inputs
        self.prepare_seconds: float | None = None
        self.script: Script | None = None
        self.call: Callable[..., Any]
        self.rotates = self.timing["cold"] == "rotate" and self.timing["timed"]
        if self.rotates and variant.mutates:
            raise Refusal('cold="rotate" uses each copy of the inputs again and again, so mutates=True needs cold=True')
        if self.rotates and isinstance(variant.call, Command):
            raise Refusal('cold="rotate" copies arrays, and a command is given none; use cold=True')
        self.leaked: list[str] = []  # the settings that its calls leave changed
        self.drawn: generators.States = {}  # where a checked call leaves the generators that it draws from
        self.holders: list[Holder] = []  # of the lazy work that it does in place
        self.streams = False
        self.stream: Stream | None = None  # of the last checked call
        self.writes: Writes | None = None  # what stands for its output; known after the first call
        self.copy: tuple[Any, ...] = ()  # of the inputs, for the last call, where those may be wanted
        shared = placement.shared_with(variant)
        placement.restore()
        cleanup.callback(placement.restore)
        compiling.renew_limits()
        threads.watch()
        snapshot = placement.snapshot if variant.mutates else None
        if variant.prepare:
            refuse_clash(variant.prepare, len(self.arguments), placement.offered)
            prepare = bind(variant.prepare, self.arguments, placement.offered)
            adapters.seed(SEED)
            with snapshot.in_force() if snapshot else nullcontext():
                start = perf_counter()
                prepared = enter(prepare(), cleanup)
                self.arguments = settled(self.arguments if prepared is None else as_arguments(prepared))
                self.prepare_seconds = perf_counter() - start
                snapshot = snapshot and Snapshot(self.arguments)
        self.rewinders = generators.rewinders_in((self.arguments, shared)) if variant.prepare else placement.rewinders
        if isinstance(variant.call, Command):
            # Imported here, since a worker's start-up is most of a round's cost.
            from watchd.worker.commands import scripts

            self.script = scripts.Script(variant.call, placement.case, self.timing["timed"])
            self.call = placement.scripts[variant.name] = self.script
            self.timing |= self.script.timing
        else:
            refuse_clash(variant.call, len(self.arguments), placement.offered)
            self.call = bind(variant.call, self.arguments, placement.offered)
        self.settings = settings.read()  # with what its prepare has set, which holds for this variant alone
        threads.refuse_errors(variant.name)
        copier_of = snapshot.copier if snapshot else copier
        self.make_copy = copier_of(self.call.args) if variant.mutates and isinstance(self.call, partial) else None
        self.wait = adapters.synchronizer()  # finding it takes longer than a small copy, and would shorten the trials
        self.work = Work(self._fresh, variant.mutates, False, False, self.timing["cold"] is True, self.timing["pace"])

    def _fresh(self) -> Callable[[], Any]:
        call = self.call
        if self.make_copy and isinstance(call, partial):
            call = partial(call.func, *settled(self.make_copy(), self.wait), **call.keywords)
            self.copy = call.args if self.writes != {} else ()
        return self._finishing(call)

    def _or_written(self, output: Any) -> Any:
        """A kernel that works in place and returns nothing is judged by the inputs that it changes."""
        copied, self.copy = self.copy, ()
        if self.writes is None:
            # A copy's own marks count as before, since a copy may be laid out otherwise.
            before = marks_of(self.make_copy()) if self.make_copy and output is None else None
            given = self.arguments, self.placement.inputs
            self.writes = {} if before is None else writes_in(copied, before, *given)
        if not self.writes:
            return output
        written = values_at(copied, list(self.writes.values()))
        return written if len(written) > 1 else written[0]

    def _finishing(self, call: Callable[[], Any]) -> Callable[[], Any]:
        return partial(finishing, call, self.holders) if self.holders else call

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Around the variant's calls, outside their timing. Its own settings hold until another variant's turn."""
        if self.placement.in_force != self.settings:
            settings.restore(self.settings)
        self.placement.in_force = None
        threads.watch()
        yield
        now = settings.read()
        if now != self.settings:
            self.leaked = self.leaked or settings.changes(self.settings, now)
            self.settings = now | self.settings  # a framework that the call has imported
            settings.restore(self.settings)
        self.placement.in_force = self.settings
        threads.refuse_errors(self.variant.name)
        compiling.refuse_eager()

    def first_call(self, record: bool = False) -> tuple[Any, float]:
        """With `record`, what it streams is kept as well, and that counts in its time."""
        stream, stages = Stream() if record else None, list[str]()
        surveyed, cell = _holders.setdefault(self.placement.study, {}), repr((self.placement.case, self.variant.name))
        self.holders = surveyed.get(cell, [])
        with self.isolated():
            generators.rewind_held(self.rewinders)  # before they are copied
            call = self._fresh()
            survey = None if cell in surveyed else Survey(call)
            generators.rewind(self.placement.generators)
            adapters.synchronizer()()
            start = perf_counter()
            returned = call()
            output = complete(returned, stages.append, stream.add if stream else None)
            adapters.synchronizer()()
            seconds = perf_counter() - start
            if survey:
                self.holders = surveyed[cell] = survey.touched()
                start = perf_counter()
                compute([holder(call) for holder in self.holders])
                seconds += perf_counter() - start
        self.drawn = generators.moved(self.placement.generators)
        self.stream, self.streams = stream, len(set(stages)) < len(stages)
        self.work = self.work._replace(eager=is_eager(returned, output), staged=has_stages(returned))
        return self._or_written(output), seconds

    def again(self) -> Any:
        """An untimed call, which must give the same output as the first."""
        self.stream, self.placement.in_force = Stream() if self.streams else None, None
        with self.isolated():
            generators.rewind_held(self.rewinders)
            call = self._fresh()
            generators.rewind(self.placement.generators)
            output = complete(call(), None, self.stream.add if self.stream else None)
            adapters.synchronizer()()
        return self._or_written(output)

    def checkable(self, timed: Any) -> Any:
        """A timed call's output; or an untimed one's, if it streamed, worked in place or may have drawn anew."""
        now = generators.read() if self.drawn else {}
        redrawn = self.rewinders or any(now[key] != state for key, state in self.drawn.items())
        return self.again() if self.streams or self.writes or redrawn else timed

    def capture(self, output: Any, blobs: Path | None = None) -> Output | None:
        """Of what `first_call`, `again` or `checkable` last gave."""
        if self.writes:  # a write into another argument is another output
            output = dict(zip(self.writes, output if len(self.writes) > 1 else [output], strict=True))
        return joined(capture(output, blobs), self.stream.output(blobs) if self.stream else None)

    def clock(self) -> Clock:
        with self.isolated():
            clock = self._clock()

        def trial(calls: int) -> Trial:
            known = bool(self.leaked)
            with self.isolated():
                timed = clock(calls)
            if self.leaked and not known:  # too late for the check to report it
                raise Refusal(leak_of(self.leaked))
            return timed

        return trial

    def _clock(self) -> Clock:
        if self.script:
            return self.script.clock(self.work)
        if self.timing["clock"] == "wall":
            return wall_clock(self._timed_work())
        if not adapters.uses_cuda():
            raise Refusal(f'clock="{self.timing["clock"]}" times PyTorch on a CUDA GPU, which this cell does not use')
        from watchd.worker.timing import cuda, cupti

        clocks = {"event": cuda.event_clock, "graph": cuda.graph_clock, "kernel": cupti.kernel_clock}
        return clocks[self.timing["clock"]](self._timed_work())

    def _timed_work(self) -> Work:
        """Only the clock holds a rotation's copies: they come after the first call, and go when it does."""
        if not self.rotates:
            return self.work
        from watchd.worker.timing.rotation import copies_of

        assert callable(self.variant.call)
        copies = settled(tuple(copies_of(self.arguments)))
        calls = [self._finishing(bind(self.variant.call, arguments, self.placement.offered)) for arguments in copies]
        return self.work._replace(fresh=itertools.cycle(calls).__next__, rotation=len(calls))

    def on_device(self, output: Any) -> bool:
        arrays = arrays_in((self.arguments, output))
        return self.timing["clock"] != "wall" or any(adapter.on_device(leaf) for adapter, leaf in arrays)

    def sample(self, output: Any, inputs: str, blobs: Path) -> Sample:
        return Sample(output=self.capture(output, blobs), complaint=self.complaint(output), inputs=inputs)

    def complaint(self, output: Any) -> str | None:
        """What the variant's own check says of an output, if it has one."""
        check = self.variant.check
        if not callable(check):
            return None
        reference, offered = self._reference(), {**self.placement.offered, "inputs": self.arguments}
        # One with a default, as in `tol=1e-3`, is not asking for the reference's output.
        parameters = list(inspect.signature(check).parameters.values())
        second = [p for p in parameters[1:2] if p.default is p.empty or p.default is None]
        with ExitStack() as cleanup:
            arguments = [output]
            if reference and second and second[0].kind < second[0].KEYWORD_ONLY and second[0].name not in offered:
                arguments = [self._kept(output), self.output_of(reference, cleanup)]
                if output is not None and arguments[1] is None:
                    raise Refusal("the reference returned None and changed no input")
            try:
                passed = bind(check, arguments, offered)()
            except AssertionError as error:
                return f"its check failed: {clipped(' '.join(redacted(str(error)).split()), 300)}".removesuffix(": ")
            finally:
                self.placement.in_force = None
        return None if passed is None or _truth(passed) else "its check returned False"

    def offered(self, output: Any, seconds: float | None, asked: set[str]) -> dict[str, Any]:
        """What metrics and artefacts may ask for by name. The reference is run only if one does."""
        reference = self._reference()
        if self.writes and output is None and asked & {"output", "reference"}:  # as a timed call returned it
            output = self.again()
        if reference is not self.variant and "reference" in asked:
            output = self._kept(output)

        @cache
        def expected() -> Any:
            if reference is self.variant:
                return output
            with suppress(Skip):
                return self.output_of(reference, self.cleanup) if reference and not unmet(reference.needs) else None

        own = {"output": lambda: output, "inputs": self.arguments, "seconds": seconds, "variant": self.variant.name}
        return {"reference": expected, "prepare_seconds": self.prepare_seconds, **self.placement.offered, **own}

    def metrics(self, output: Any, seconds: float | None) -> dict[str, float]:
        calls = {name: metric.call for name, metric in self.placement.study.metrics.items()}
        offered = self.offered(output, seconds, asked_by(calls.values()))
        values = {name: by_name(call, offered) for name, call in calls.items()}
        self.placement.in_force = None
        picked = self.script.figures() if self.script else {}
        return picked | {name: float(value) for name, value in values.items() if value is not None}

    def _reference(self) -> Variant | None:
        return next((other for other in self.placement.study.variants.values() if other.reference), None)

    def output_of(self, variant: Variant, cleanup: ExitStack) -> Any:
        """A command that has run on this placement is not run again."""
        if (script := self.placement.scripts.get(variant.name)) and script.last:
            return script.last.output
        return (self if variant is self.variant else Bound(self.placement, variant, cleanup)).again()

    def _kept(self, output: Any) -> Any:
        """A copy, in case the reference writes into the same buffer."""
        if self.script:
            return output
        detached = {id(leaf): leaf.detach().clone() for _, leaf in arrays_in(output) if hasattr(leaf, "detach")}
        return copy.deepcopy(output, detached)


def leak_of(changes: list[str]) -> str:
    return f"it left a global setting changed: {changes[0]}; restore it, or set it in prepare="


def _truth(answer: Any) -> bool:
    """Strict, since the size of an error is true whenever there is one."""
    value = answer.item() if adapters.owner(answer) and all(length == 1 for length in answer.shape) else answer
    if not isinstance(value, bool):
        raise Refusal(
            f"its check returned a value of type {type(answer).__name__}; return one boolean, as in error < 1e-6, "
            "or use assert"
        )
    return value

"""One placement of a case's inputs."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from time import perf_counter
from typing import TYPE_CHECKING, Any

from watchd.study import Study, Variant
from watchd.worker import adapters, resources
from watchd.worker.calls import as_arguments, bind, enter, parameters_of
from watchd.worker.isolation import compiling, generators, settings
from watchd.worker.isolation.leftovers import Snapshot
from watchd.worker.timing import memory
from watchd.worker.timing.waiting import compute

if TYPE_CHECKING:
    from watchd.worker.commands.scripts import Script

SEED = 0


class Placement:
    def __init__(self, study: Study, case: dict[str, Any], shared: Mapping[str, Any], layout: int) -> None:
        self.study, self.case = study, case
        self.offered = {"case": dict(case), **shared, **case}
        self.shared = [name for name in shared if name not in case]
        self.cleanup = ExitStack()
        self.spacers = memory.displace(random.Random(layout), 512 if study.make_inputs else 4)
        self.inputs: tuple[Any, ...] = ()
        self.scripts: dict[str, Script] = {}  # by variant
        self.threads = resources.give_threads(study, case)
        start = perf_counter()
        compiling.renew_limits()
        if study.make_inputs:
            # Bound first: making a shared value draws from the generators too.
            make = bind(study.make_inputs, (), self.offered)
            adapters.seed(SEED)
            self.inputs = settled(as_arguments(enter(make(), self.cleanup)))
        else:
            adapters.seed(SEED)
        self.seconds = perf_counter() - start
        # Every variant starts from these.
        self.settings, self.generators = settings.read(), generators.read()
        self.rewinders = generators.rewinders_in(self.inputs)  # and those of shared values, as they are asked for
        self.in_force: settings.Values | None = None  # known only while nothing but variants' calls has run
        self.cleanup.callback(self.restore)  # before set-up's own clean-up
        variants = study.variants.values()
        exposed = any(one.mutates for one in variants) and any(one.prepare or not one.mutates for one in variants)
        self.snapshot = Snapshot(self.inputs) if exposed else None
        if self.snapshot:
            self.cleanup.callback(self.snapshot.restore_gradients)

    def restore(self) -> None:
        settings.restore(self.settings)
        generators.rewind_held(self.rewinders)
        self.in_force = None

    def shared_with(self, variant: Variant) -> dict[str, Any]:
        """The shared values that it asks for by name. What one sets as it is made is the study's doing, and stays."""
        names = set()
        for call in (variant.prepare, variant.call) if self.shared else ():
            parameters = enumerate(parameters_of(call) or ())  # the first ones take the inputs, whatever their names
            names |= {p.name for place, p in parameters if place >= len(self.inputs) or p.kind is p.KEYWORD_ONLY}
        if not (names := names.intersection(self.shared)):
            return {}
        self.restore()
        values = {name: self.offered[name]() for name in sorted(names)}
        self.settings = settings.read()
        self.rewinders |= generators.rewinders_in(values)
        return values


def settled(arguments: tuple[Any, ...], wait: Callable[[], Any] | None = None) -> tuple[Any, ...]:
    """Lazy inputs would otherwise be computed inside the first timed call."""
    compute(arguments)
    (wait or adapters.synchronizer())()
    return arguments

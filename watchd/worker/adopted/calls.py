"""A call that a benchmark has handed to its timer, and the name of its cell."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

from watchd.study_adopted import Adopted
from watchd.worker import adapters
from watchd.worker.timing.waiting import has_stages, settle

Call = Callable[[], Any]


class Name(NamedTuple):
    variant: str
    case: dict[str, Any]

    @property
    def key(self) -> str:
        return json.dumps(self, sort_keys=True)

    @property
    def label(self) -> str:
        values = (f"{key}={one if isinstance(one, str) else json.dumps(one)}" for key, one in self.case.items())
        return " ".join((self.variant, *values))

    def taken_by(self, adopted: Adopted) -> bool:
        def among(patterns: Sequence[str]) -> bool:
            either = "|".join(".*".join(map(re.escape, pattern.split("*"))) for pattern in patterns)
            return any(re.fullmatch(either, text) for text in (self.variant, self.label))

        return (not adopted.only or among(adopted.only)) and not among(adopted.skip)


@dataclass(frozen=True)
class TimedCall:
    """What a timer was given, and what its own way of timing means."""

    call: Call
    clock: str = "wall"  # a device's clock and `cold` hold only where there is a GPU
    cold: bool = False
    gradients: Sequence[Any] = ()  # tensors whose gradients are dropped before each call, and are outputs
    renew: Callable[[], Call] | None = None  # untimed set-up for each call, which gives that call
    collects: bool = True  # whether garbage is collected while it is timed
    tracks: str | None = None  # it returns a number in this unit, which is a metric and no output
    threshold: float | None = None
    complaint: str | None = None  # how the benchmark's own assertions fail
    known_as: str = ""  # the name under which its own tool keeps its history

    def __call__(self) -> Any:
        return self.fresh()()

    def fresh(self) -> Call:
        call = self.renew() if self.renew else self.call
        return partial(_dropping, self.gradients, call) if self.gradients else call

    def once(self) -> tuple[Any, float]:
        """Its result and its seconds, for the benchmark to go on with."""
        call = self.fresh()
        adapters.synchronizer()()
        start = perf_counter()
        if not has_stages(result := call()):
            settle(result)
        adapters.synchronizer()()
        return result, max(perf_counter() - start, 1e-9)


def _dropping(tensors: Sequence[Any], call: Call) -> Any:
    for tensor in tensors:
        tensor.grad = None
    return call()

"""Keeps the steps of a watched call. Of each value it keeps a digest, so memory does not grow with a model."""

import hashlib
import math
import time
from collections.abc import Callable
from typing import Any, Literal

from watchd.worker import adapters
from watchd.worker.explaining.places import Place, here
from watchd.worker.records import Step
from watchd.worker.values.outputs import bits_of, flatten

MOST_STEPS = 50_000


def mark_of(leaf: Any) -> str:
    """The same for an array in any framework and layout."""
    adapter = adapters.owner(leaf)
    if adapter and (mark := adapter.mark(leaf)):
        return hashlib.sha256(mark.encode()).hexdigest()[:14]
    dtype, shape, data = bits_of(leaf)
    digest = hashlib.sha256(f"{dtype}{shape}".encode())
    digest.update(data)
    return digest.hexdigest()[:14]


def marks_in(value: Any) -> list[str]:
    return [mark_of(leaf) for _, leaf in flatten(value, strict=False)[1]]


class Enough(BaseException):
    """Ends a watched call that is too long. The first difference is often in the steps so far."""


class Steps:
    def __init__(self, seconds: float = math.inf) -> None:
        self.end = time.process_time() + seconds  # a busy machine then does not cut a call short
        self.steps: list[Step] = []
        self.read: list[str] = []
        self.settlers: list[Callable[[Any], None]] = []  # are shown each output
        self.paused = False  # while watchd itself looks at values, or a kernel's launch does

    def add(
        self,
        name: str,
        kind: Literal["kernel", "operator", "function"],
        inputs: list[str],
        outputs: list[str],
        *,
        passive: bool = False,
        module: str | None = None,
        place: Place | None = None,
    ) -> None:
        where, code = place or here()
        marks: dict[str, Any] = {"inputs": tuple(inputs), "outputs": tuple(outputs)}
        self.steps.append(Step(name=name, kind=kind, passive=passive, module=module, where=where, code=code, **marks))
        if len(self.steps) >= MOST_STEPS or time.process_time() > self.end:
            self.paused = True
            raise Enough

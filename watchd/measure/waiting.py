"""Waits for several workers at once, in one thread."""

import select
from collections.abc import Generator, Sequence
from typing import TypeVar

from watchd.host.processes import POLL

T = TypeVar("T")
# Work that yields the descriptors that it waits for, and is sent those that can be read: none, if it waited in vain.
Waiting = Generator[Sequence[int], Sequence[int], T]


def together(work: Sequence[Waiting[T]]) -> list[T]:
    """Each one's result. What one raises ends them all, and leaves their workers to the pool."""
    results: dict[int, T] = {}
    waits: dict[int, Sequence[int]] = {}
    ready: list[int] = []
    while True:
        for place, one in enumerate(work):
            if place in results:
                continue
            try:
                waits[place] = one.send([fd for fd in waits[place] if fd in ready]) if place in waits else next(one)
            except StopIteration as end:
                results[place] = end.value
                waits.pop(place, None)
        if not waits:
            return [results[place] for place in range(len(work))]
        ready = select.select([fd for wanted in waits.values() for fd in wanted], [], [], POLL)[0]

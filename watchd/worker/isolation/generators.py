"""The global random generators and those among a call's arguments, so that each checked call draws the same numbers."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

from watchd.worker import adapters
from watchd.worker.adapters import Adapter
from watchd.worker.values.inputs import within

States = dict[Adapter | None, Any]  # None stands for Python's own
Rewinders = dict[int, Callable[[], Any]]  # by their generator's id


def read() -> States:
    return {None: random.getstate(), **{adapter: adapter.generator() for adapter in adapters.active()}}


def rewind(states: States) -> None:
    for adapter, state in states.items():
        if adapter:
            adapter.rewind(state)
        else:
            random.setstate(state)


def moved(before: States) -> States:
    """The present states of those that have been drawn from since."""
    return {key: state for key, state in read().items() if before.get(key, state) != state}


def rewinders_in(values: Any) -> Rewinders:
    """For each generator that the values hold, what puts it back into its present state."""
    found: Rewinders = {}
    for value, _, _ in within(values, modules=True):
        if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            found[id(value)] = partial(value.setstate, value.getstate())
        found |= {id(value): rewinder for adapter in adapters.active() if (rewinder := adapter.rewinder(value))}
    return found


def rewind_held(rewinders: Rewinders) -> None:
    for rewinder in rewinders.values():
        rewinder()

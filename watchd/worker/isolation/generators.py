"""The global random generators, so that each checked call draws the same numbers."""

import random
from typing import Any

from watchd.worker import adapters
from watchd.worker.adapters import Adapter

States = dict[Adapter | None, Any]  # None stands for Python's own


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

"""What every clock takes and gives."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Work(NamedTuple):
    """A variant bound to its inputs."""

    fresh: Callable[[], Callable[[], Any]]  # gives the next call; for `mutates`, on a copy of the inputs
    mutates: bool
    eager: bool
    staged: bool
    cold: bool  # the cache is flushed before each call
    pace: float
    rotation: int = 1  # the copies of the inputs that `fresh` goes round

    @property
    def one_by_one(self) -> bool:
        return self.cold or self.pace > 0 or self.staged


class Trial(NamedTuple):
    seconds: float  # a call
    singles: list[float]
    stages: dict[str, float]
    output: Any
    made: int = 0  # calls, where the clock may make more than it was asked for


Clock = Callable[[int], Trial]

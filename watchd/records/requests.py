"""What a run is asked to do."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from watchd.records.bisections import BisectRequest
from watchd.records.builds import Golden, Selection, Source


@dataclass(frozen=True)
class Options:
    selection: Selection = field(default_factory=Selection)
    profile: str = "quick"
    budget: float | None = None
    threshold: float | None = None
    ref: str | None = None
    machines: tuple[str, ...] = ()  # none stands for all
    outputs_only: bool = False
    studies_from: str | None = None  # the ref whose studies every commit runs
    explain: Literal["no", "brief", "full"] = "brief"  # "brief" keeps to a share of the study's time


@dataclass(frozen=True)
class Request:
    """A run or a bisection that waits in the queue, or is under way. Its id becomes the run's.

    On several machines it makes a run for each, whose id adds a dot and the machine's name.
    """

    id: str
    created: datetime
    options: Options
    schedule: str | None = None
    deadline: datetime | None = None
    attached: bool = False  # a `trigger` waits for it, and it ends with that process
    attempts: int = 0
    side: bool = False
    source: Source | None = None  # frozen when it first starts, so that it resumes with the same code
    bisect: BisectRequest | None = None
    watched: bool = True  # not another ref, which says nothing of what has recovered or gone

    @property
    def origin(self) -> str:
        return "bisection" if self.bisect else self.schedule or "manual"

    @property
    def gives_way(self) -> bool:
        """A bisection that the daemon took on by itself runs only while nothing else waits."""
        return self.bisect is not None and not self.attached


@dataclass(frozen=True)
class Workload:
    """All that measuring needs to know: it goes in, and study reports come out."""

    options: Options
    studies: tuple[str, ...]
    candidate: Source
    goldens: tuple[Golden, ...] = ()
    rival: Source | None = None  # stands in for the golden of every cell, in `compare` and `calibrate`
    gone: frozenset[str] = frozenset()  # cells already reported as vanished
    exhaust: bool = False  # spend the whole budget, decided or not
    rounds: int | None = None  # the most that a cell gets; with 0, only outputs are judged
    unnamed: frozenset[str] = frozenset()  # studies that came by default or by a pattern: left out if on demand

"""A bisection: what it is asked, what it has measured, and what it concludes."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from watchd.records.builds import Cell
from watchd.records.results import Result

BISECTED = ("wrong", "changed", "slower", "worse")

# The first four are a search's. The others say why there was none, or why it did not end.
Outcome = Literal["found", "range", "spread", "diverged", "same", "inconclusive", "failed", "stopped"]
# A commit; a merge itself; commits that broken ones hide; several, not narrowed; no verdict; steps too small to see.
PartState = Literal["commit", "merge", "hidden", "stretch", "unsure", "creep"]


@dataclass(frozen=True)
class BisectRequest:
    """What to bisect."""

    study: str
    good: str | None = None
    bad: str | None = None
    kinds: tuple[str, ...] = BISECTED
    cells: tuple[Cell, ...] = ()  # with none, all that the options select
    run: str | None = None  # whose alert the daemon follows up
    findings: tuple[str, ...] = ()
    spent: float = 0.0  # seconds of the daemon's budget
    machine: str | None = None  # none in a project without [[machine]] entries


@dataclass(frozen=True)
class Pairing:
    """One pairing of two builds. A bisection resumes by going through its pairings again."""

    results: tuple[Result, ...] = ()
    ratios: dict[str, dict[str, tuple[float, ...]]] = field(default_factory=dict)  # logs, by cell id and series
    trouble: str | None = None
    key: str = ""  # of the builds, the cells and the rounds that were asked for


@dataclass(frozen=True)
class Target:
    """One way in which a cell is worse at the bad end."""

    cell: Cell
    kind: str
    text: str
    series: str | None = None  # "median", "mean" or a figure; none for outputs
    threshold: float = 0.0
    falls: bool = False  # a metric that is worse when lower
    wrong: bool = False  # its outputs are wrong at the bad end


@dataclass(frozen=True)
class Part:
    """A stretch of history that holds some of a change."""

    suspects: tuple[str, ...]  # oldest first
    before: str  # the two commits that were paired across it
    after: str
    size: float  # a log ratio; for bits a relative error; else 1
    text: str
    state: PartState
    share: float | None = None  # of a change of bits: its error, over that between the two ends

    @property
    def commit(self) -> str | None:
        return self.after if self.state in ("commit", "merge") else None


@dataclass(frozen=True)
class Answer:
    targets: tuple[Target, ...]
    outcome: Outcome
    commit: str | None
    suspects: tuple[str, ...]
    parts: tuple[Part, ...] = ()


@dataclass(frozen=True)
class Commit:
    author: str
    subject: str


@dataclass(frozen=True)
class Culprit:
    """What a bisection says of one finding."""

    outcome: Outcome
    commit: str | None
    suspects: tuple[str, ...]
    author: str | None
    subject: str | None


@dataclass(frozen=True)
class Bisection:
    id: str  # the same for the same question
    study: str
    profile: str
    good: str
    bad: str
    time: datetime
    outcome: Outcome = "stopped"
    reason: str | None = None
    answers: tuple[Answer, ...] = ()  # worst first
    left: tuple[Target, ...] = ()  # those that no answer explains
    skipped: dict[str, str] = field(default_factory=dict)  # commits that were skipped, and why
    commits: dict[str, Commit] = field(default_factory=dict)
    looks: tuple[Pairing, ...] = ()  # its pairings so far, kept only until it ends
    pairings: int = 0
    told: str | None = None  # the run whose alert it has followed up
    machine: str | None = None  # as in its request
    conditions: str = ""  # of the machine, when the pairings were made

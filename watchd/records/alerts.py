"""Findings, and what is said about them."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from watchd.records.builds import Cell, Source

Severity = Literal["critical", "error", "warning"]
SEVERITIES: tuple[Severity, ...] = ("critical", "error", "warning")

# Worst first.
KINDS: dict[str, Severity] = {
    "wrong": "critical",
    "unstable": "critical",
    "changed": "error",
    "slower": "error",
    "worse": "error",
    "step": "error",
    "broken": "error",
    "failed": "error",
    "timeout": "error",
    "incomparable": "warning",
    "hardware": "warning",
    "skipped": "warning",
    "vanished": "warning",
    "unwatched": "warning",
    "unfinished": "warning",
    "noisy": "warning",
}

WHOLE_RUN = Cell("")
HEARTBEAT = "heartbeat"  # stands for a webhook's name in the delivery of a ping


@dataclass(frozen=True)
class Extent:
    """How far a symptom goes, where no interval says so."""

    error: float = 0.0  # the largest
    relative: float = 0.0
    nonfinite: int = 0
    unsized: bool = False  # some difference has no size: another shape, or no stored bytes
    failure: str = ""  # which way it fails, of those that its kind has
    outputs: dict[str, float] = field(default_factory=dict)  # the largest error of each that differs
    count: int = 0  # of those that differ, with any that are not listed


@dataclass(frozen=True)
class Symptom:
    """One thing that one run found wrong."""

    cell: Cell
    kind: str
    text: str
    figure: str = ""  # the name of the figure that is slower or worse; empty for the time of the whole call
    change: float | None = None
    low: float | None = None
    high: float | None = None
    cause: str | None = None
    mark: str = ""  # differs when the same kind of trouble is a new one, such as other bits again
    golden: Source | None = None
    between: tuple[Source, Source] | None = None  # for a step: the sources just before and just after it
    extent: Extent | None = None
    cells: tuple[str, ...] = ()  # ids of those that left the watch
    coverage: str = ""  # the key of the Coverage that they left
    schedule: str = ""  # the one that is broken or unfinished
    webhook: str = ""  # the one that hears of no study
    step: str = ""  # tells one step of a cell from another
    unlike_reference: bool = False  # it is wrong against the reference, so only a run with the reference can clear it
    less_accurate: bool = False  # its other bits are further from the reference than rounding explains
    explanation: str = ""  # in one line

    @property
    def severity(self) -> Severity:
        return "critical" if self.less_accurate else KINDS[self.kind]

    @property
    def subject(self) -> str:
        """Tells apart one cell's findings of one kind. Messages give it as `figure`."""
        return f"webhook:{self.webhook}" if self.webhook else self.coverage or self.schedule or self.step or self.figure

    @property
    def key(self) -> tuple[str, str, str]:
        """The same for all sightings of one finding."""
        return self.cell.id, self.kind, self.subject

    @property
    def size(self) -> float:
        return abs(self.change or 0)

    @property
    def at_least(self) -> float:
        """The near end of its interval."""
        return self.size if self.low is None or self.high is None else min(abs(self.low), abs(self.high))


@dataclass(frozen=True)
class Finding:
    """A symptom followed from the run that first showed it until it recovers or is accepted."""

    id: str
    machine: str
    symptom: Symptom
    opened: datetime
    run: str  # the last one that showed it
    sightings: int = 1
    clear_runs: int = 0
    announced: Symptom | None = None
    announced_at: datetime | None = None
    closed: datetime | None = None
    ending: str | None = None
    heard: dict[str, str] | None = None  # the webhooks that were sent it, with digests of their URLs; None: unknown
    move: str | None = None  # the batch of the goldens that closed it, whose rollback opens it again


@dataclass(frozen=True)
class Notice:
    """A line of a run's message."""

    run: str
    finding: str
    event: Literal["new", "worse", "still open", "recovered"]
    symptom: Symptom


@dataclass(frozen=True)
class Silence:
    """An acknowledgement of one finding, or a mute of all that match."""

    id: str
    kind: Literal["ack", "mute"]
    target: str  # a finding's id, or a pattern over study/variant
    who: str
    reason: str
    time: datetime
    until: datetime | None = None
    shell_pattern: bool = False  # a mute that was stored when ? and [] were special too

    def in_force(self, now: datetime) -> bool:
        return self.until is None or now < self.until


@dataclass(frozen=True)
class Delivery:
    id: str
    run: str | None
    webhook: str  # its name: the URL is a secret and stays in the settings
    body: str
    created: datetime
    due: datetime
    state: Literal["waiting", "delivered", "failed"] = "waiting"
    attempts: int = 0
    error: str | None = None
    finished: datetime | None = None
    hold: datetime | None = None  # the receiver's own Retry-After, which not even a new run overrides
    findings: tuple[str, ...] = ()  # the ids of those it tells of, to tell again if it is lost

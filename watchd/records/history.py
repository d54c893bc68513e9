"""Values over time, measured here or imported, and the steps in them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from watchd.records.builds import Cell

# Where a step shows: in the values as they stand, in a cell's change against its golden, or in the golden's own time.
Basis = Literal["values", "paired", "golden"]
FIGURE_VERDICTS = ("slower", "faster", "worse", "better", "same", "inconclusive", "new", "unjudged")


@dataclass(frozen=True)
class Series:
    """Its columns are of one length, oldest first. Times that were measured are in seconds."""

    id: str  # a cell's id, or an imported series' own
    name: str
    machine: str | None
    unit: str
    better: Literal["lower", "higher"]
    times: tuple[datetime, ...]
    values: tuple[float, ...]
    commits: tuple[str | None, ...]


@dataclass(frozen=True)
class FigureTrack:
    """One figure of one cell over time. The columns are NumPy arrays, oldest first, with NaN for what is missing."""

    cell: Cell
    name: str
    unit: str
    run: Any  # positions in a list of runs
    value: Any
    golden: Any
    verdict: Any  # positions in FIGURE_VERDICTS
    threshold: Any

    @property
    def id(self) -> str:
        return f"{self.cell.id} {self.name}"


@dataclass(frozen=True)
class Step:
    index: int  # the first point after it
    time: datetime
    change: float | None  # None: from zero
    before: float
    after: float
    commit: str | None = None
    worse: bool | None = False  # None: it is not known which way this metric is better
    basis: Basis = "values"
    previous_commit: str | None = None  # that of the last point before it
    run: str | None = None
    alongside: tuple[str, ...] = ()  # what else changed about then: packages, the driver, hardware


@dataclass(frozen=True)
class Mark:
    """A step that has been dealt with. It outlasts the step's wobbles, so that none is announced twice."""

    time: datetime
    seen: datetime  # the newest point at that moment: a step that begins later is another
    change: float
    scope: Cell | None = None  # the cell of its finding, if it got one
    figure: str = ""  # the `step` of that finding's symptom
    basis: Basis = "paired"


@dataclass(frozen=True)
class SeriesSteps:
    """What is stored of one series on one machine."""

    machine: str | None
    series: str
    steps: tuple[Step, ...]
    marks: tuple[Mark, ...] = ()


@dataclass(frozen=True)
class Examined:
    """A series that was searched for steps."""

    id: str
    name: str
    machine: str | None
    unit: str
    points: int
    steps: tuple[Step, ...]
    cell: Cell | None = None  # None: it was imported
    figure: str | None = None  # None: the time of a call

"""What the site is made from, read out of the database so that pages can be written without holding it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from watchd.records.alerts import Finding, Notice, Silence
from watchd.records.bisections import Bisection, Commit
from watchd.records.builds import Cell, Golden
from watchd.records.history import FigureTrack, Series, Step
from watchd.records.results import Result, Run, StudyReport

Columns = dict[str, Any]  # NumPy arrays of one length, by name


@dataclass(frozen=True)
class Ledger:
    """Every result, as columns. `run`, `cell` and `golden` are places in these lists, or -1."""

    runs: list[Run]  # oldest first
    cells: list[Cell]
    goldens: list[Golden]
    columns: Columns  # with `study`, which numbers the studies from 1, in the order of their names


@dataclass(frozen=True)
class Due:
    """When a machine's next run should start, and from when its absence is worth a warning."""

    machine: str
    schedule: str | None  # None: going by how often runs came
    due: datetime
    late: datetime


@dataclass(frozen=True)
class Snapshot:
    name: str
    time: datetime
    url: str | None
    commit_url: str | None
    machines: list[str]  # those that the project has now
    ledger: Ledger
    latest: dict[str, list[tuple[str, Result]]]  # by machine: each cell's last result, with its run's id
    goldens: dict[tuple[str, str], Golden]  # the current ones, by machine and cell id
    studies: dict[tuple[str, str], StudyReport]  # the last by machine and study, without results
    findings: list[Finding]  # closed ones too
    first_runs: dict[str, str]  # by finding
    bisections: list[Bisection]
    silences: list[Silence]
    notices: list[Notice]  # those of the feed
    announced: list[Notice]  # those of all runs that have a page
    steps: dict[tuple[str | None, str], tuple[Step, ...]]
    series: list[Series]
    figures: dict[str, list[FigureTrack]]  # by machine. Their runs are positions among its runs that are no side runs
    dues: list[Due]


@dataclass(frozen=True)
class CommitLog:
    """The newest commits that lead to the runs, as far as git still has them. Newest first."""

    commits: dict[str, Commit]
    parents: dict[str, list[str]]


@dataclass(frozen=True)
class RunDetails:
    """What a run's page needs beyond the ledger."""

    results: list[Result]  # of the cells that were asked for
    studies: list[StudyReport]  # each with its share of those results
    reasons: dict[str, str]  # by cell id
    trials: dict[str, str]  # by cell id, as JSON


@dataclass(frozen=True)
class Attachment:
    """A log or an artefact. With no `page` it was left out, for this `reason`."""

    name: str
    size: int
    cell: Cell | None = None
    page: str | None = None
    reason: str = ""

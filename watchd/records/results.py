"""Verdicts, and the runs that hold them. Field names here are the JSON that commands print."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from watchd.records.alerts import Notice
from watchd.records.builds import Artefact, Build, Capture, Cell, Machine, Scalar, Source
from watchd.records.evidence import GpuReading, Round, Status
from watchd.records.explanations import Accuracy, Explanation

OutputVerdict = Literal["wrong", "unstable", "changed", "close", "exact", "new", "unchecked"]
Cause = Literal["code", "dependencies", "environment"]
Speed = Literal["faster", "slower", "inconclusive"]
RunState = Literal["running", "finished", "failed", "stopped"]
# Ids of a study's cells, by how they are watched: in a profile (its name), by a run that does not name the study
# ("default"), with alerts ("binding"), bit for bit ("bitwise"), and by a schedule ("schedule").
Coverage = dict[str, frozenset[str]]
ON_DEMAND: Coverage = {"default": frozenset()}  # all that is known of a study that was left out as such


@dataclass(frozen=True)
class Spread:
    median: float
    p90: float
    p99: float
    min: float
    max: float
    of: Literal["calls", "batches"]
    count: int


@dataclass(frozen=True)
class Latency:
    verdict: Literal["slower", "faster", "same", "inconclusive", "new"]
    change: float | None
    low: float | None
    high: float | None
    seconds: float | None
    rounds: int
    threshold: float
    statistic: Literal["median", "mean"] = "median"
    golden_seconds: float | None = None
    noise: float | None = None  # standard deviation of the change from round to round
    detectable: float | None = None
    mean: tuple[float | None, float | None, float | None] = (None, None, None)  # change, low and high of the mean
    spread: Spread | None = None
    reason: str | None = None
    cause: Cause | None = None
    rounds_needed: int | None = None  # to decide it, if it is inconclusive and stays as it is
    paired: bool = True  # False if the candidate is the golden's build, or is `slower` than the golden's history
    cache_hits: Literal["candidate", "golden"] | None = None  # the side whose repeats are cheap, and only those


@dataclass(frozen=True)
class Figure:
    """A stage time, first-call time, peak memory, launch count or metric."""

    name: str
    unit: str
    kind: str
    value: float | None
    golden: float | None = None
    verdict: Literal["slower", "faster", "worse", "better", "same", "inconclusive", "new", "unjudged"] = "new"
    change: float | None = None
    low: float | None = None
    high: float | None = None
    threshold: float | None = None
    reason: str | None = None
    leaning: bool = False  # it seems to have moved, but the budget ran out before that was confirmed


@dataclass(frozen=True)
class Position:
    index: tuple[int, ...]
    expected: str
    actual: str


@dataclass(frozen=True)
class Difference:
    """How one array differs from another. Error figures are over the elements that are finite in both."""

    output: str
    mismatch: str | None = None  # set where elements can't be compared: structure, shape, no stored bytes
    elements: int = 0
    differing: int | None = None
    outside: int | None = None  # elements past the tolerance
    first: tuple[Position, ...] = ()
    max_ulp: int | None = None
    max_abs: float | None = None
    mean_abs: float | None = None
    relative: float | None = None
    cosine: float | None = None
    nonfinite_expected: int = 0
    nonfinite_actual: int = 0
    argmax_moved: bool | None = None
    zeros_pass: bool = False
    structural: bool = False  # it is about the nesting and keys, and no one output
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outputs:
    verdict: OutputVerdict
    cause: Cause | None = None
    differing: int | None = None
    max_ulp: int | None = None
    reason: str | None = None
    differences: tuple[Difference, ...] = ()  # the first few
    like_golden_today: bool = False  # the golden build, run again, gave the candidate's bits
    # These are over all the outputs that differ, as `differing` and `max_ulp` are.
    count: int = 0
    max_abs: float | None = None
    relative: float | None = None  # the largest
    nonfinite: int = 0  # the candidate's elements that are NaN or infinite
    failure: str | None = None  # of `wrong`: the reason, without which call it struck
    accuracy: Accuracy | None = None  # where its bits are not the golden's, and the study has a reference


@dataclass(frozen=True)
class Reference:
    """A variant against its study's reference."""

    speedup: float | None = None
    low: float | None = None
    high: float | None = None
    bit_equal: bool | None = None
    max_abs: float | None = None
    mean_abs: float | None = None
    cosine: float | None = None
    speed: Speed | None = None  # what the speed-up's interval says


@dataclass(frozen=True)
class Result:
    cell: Cell
    status: Status = "ok"
    reason: str | None = None
    latency: Latency | None = None
    outputs: Outputs | None = None
    reference: Reference | None = None
    figures: tuple[Figure, ...] = ()
    rates: dict[str, float] = field(default_factory=dict)  # work a second
    advisory: bool = False
    interpreted: bool = False
    deterministic: bool = True
    vanished: bool = False
    notes: tuple[str, ...] = ()
    golden: str | None = None
    golden_source: Source | None = None
    capture: Capture | None = None
    artefacts: tuple[Artefact, ...] = ()
    drift: tuple[str, ...] = ()  # how the environment differs from the golden's, such as "numpy 2.3.0 → 2.4.6"
    untimed: bool = False  # the study times it, but this run did not
    unverified: bool = False  # the reference that it is held to did not run
    degenerate: bool = False  # all NaN, or zeros that its reference is not: only a person may make it a golden
    threads: int | None = None
    devices: int = 0  # the GPUs that it could use
    explanation: Explanation | None = None


@dataclass(frozen=True)
class Summary:
    title: str
    rows: tuple[dict[str, Scalar], ...]


@dataclass(frozen=True)
class StudyReport:
    study: str
    results: tuple[Result, ...]
    summaries: tuple[Summary, ...] = ()
    notes: tuple[str, ...] = ()
    gpu: tuple[GpuReading, ...] = ()
    budget: float = 0.0
    seconds: float = 0.0  # spent in rounds
    family: int = 1  # the number of cells that the run's error rate is shared among
    rounds: dict[str, tuple[Round, ...]] = field(default_factory=dict)  # raw trials by cell id
    cells: frozenset[str] | None = None  # ids of all that the study has, in any profile, if it loaded
    coverage: Coverage | None = None
    partial: bool = False  # it was stopped in its rounds, and holds only the cells that had other bits
    sharing_note: str | None = None  # the one of `notes` that says that both sides share an interpreter
    explaining: float = 0.0  # seconds


@dataclass(frozen=True)
class Run:
    id: str
    started: datetime
    machine: Machine
    profile: str
    origin: str  # "manual", "compare" or the schedule's label
    state: RunState = "running"
    reason: str | None = None
    finished: datetime | None = None
    build: Build | None = None
    side: bool = False
    pruned: bool = False  # its trials, logs and outputs are gone; its verdicts are not
    remote: bool = False  # so a command that repeats it has to name the machine


@dataclass(frozen=True)
class RunReport:
    run: Run
    studies: tuple[StudyReport, ...] = ()
    accepted: tuple[str, ...] = ()  # ids of the cells whose golden this run became
    rival: Source | None = None  # what stood in for the goldens, in a comparison
    notices: tuple[Notice, ...] = ()  # what the run announced

    @property
    def results(self) -> list[Result]:
        return [result for study in self.studies for result in study.results]

    @property
    def beyond_results(self) -> list[Notice]:
        """The findings that it announced, and that none of its results shows."""
        return [one for one in self.notices if one.symptom.kind in ("step", "unwatched") and one.event != "recovered"]


def request_of(run: str) -> str:
    """The id of the request that made the run with this id."""
    return run.partition(".")[0]


def common_id(runs: Sequence[Run]) -> str:
    """Names one or more runs of a request."""
    return runs[0].id if len(runs) == 1 else request_of(runs[0].id)


def as_one(reports: Sequence[RunReport]) -> RunReport:
    """A request's runs together, in the state of the worst, for its verdict and exit status."""
    if len(reports) == 1:
        return reports[0]
    order = ("failed", "stopped", "running", "finished")
    worst = min((report.run for report in reports), key=lambda run: order.index(run.state))
    build = next((report.run.build for report in reports if report.run.build), None)
    return RunReport(
        replace(worst, id=request_of(worst.id), build=build),
        tuple(study for report in reports for study in report.studies),
        tuple(cell for report in reports for cell in report.accepted),
        notices=tuple(notice for report in reports for notice in report.notices),
    )

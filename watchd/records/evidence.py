"""What workers observe, before anything is judged."""

from dataclasses import dataclass, field
from typing import Literal

from watchd.records.builds import Array, Artefact, Capture, Case, Output

Status = Literal["ok", "skipped", "failed", "timeout", "incomparable"]
Tolerance = float | dict[str, float] | None
MOST_KEPT = 64 << 20  # bytes that a cell's stretch may leave behind in a worker that goes on


@dataclass(frozen=True)
class Trouble:
    """Why a study or a cell gave no measurement."""

    status: Status
    reason: str
    on_demand: bool = False  # the study that could not load runs only when it is named
    out_of_memory: bool = False


@dataclass(frozen=True)
class Declared:
    """A variant as its study lists it."""

    name: str
    reference: bool
    advisory: bool
    skip: str | None
    deterministic: bool = True


@dataclass(frozen=True)
class Description:
    profiles: dict[str, tuple[Case, ...]]
    variants: tuple[Declared, ...]
    env: dict[str, str]
    compile_cache: bool
    apart: bool
    summaries: bool
    resident: int  # bytes that the loaded study holds on a GPU
    artefacts: bool = False
    budgets: dict[str, float] = field(default_factory=dict)  # seconds of rounds, by profile
    compilers: int = 1
    on_demand: bool = False
    cells: tuple[tuple[Case, str], ...] = ()  # of adopted benchmarks, which fill no grid; in the order of their calls
    figures: dict[str, float | None] = field(default_factory=dict)  # what loading cost this worker

    @property
    def reference(self) -> str | None:
        return next((variant.name for variant in self.variants if variant.reference), None)


@dataclass(frozen=True)
class FigureSpec:
    """What a figure means and how large a change in it must be to count."""

    unit: str
    better: str | None = "lower"
    kind: str = "measured"
    threshold: float | None = None
    floor: float = 0.0  # the smallest change that counts, in the figure's unit


@dataclass(frozen=True)
class Rules:
    """A variant's declarations, worked out for one case."""

    atol: Tolerance = None
    rtol: Tolerance = None
    against_reference: Literal["tolerance", "check", "no"] = "tolerance"
    deterministic: bool = True
    threshold: float | None = None
    thresholds: dict[str, float] = field(default_factory=dict)
    metrics: dict[str, FigureSpec] = field(default_factory=dict)
    work: dict[str, float] = field(default_factory=dict)
    adopted: bool = False  # it is live only while its benchmark is paused, so it plays alone and in its turn


@dataclass(frozen=True)
class Sample:
    """One call's output, and what the variant's own check said of it."""

    output: Output | None
    complaint: str | None = None
    inputs: str | None = None


@dataclass(frozen=True)
class CallCost:
    """How a cell behaves in time, as far as planning its trials needs."""

    seconds: float  # a settled call
    cost: float  # the same on the wall clock, with pauses and cache flushes
    warm_calls: int
    setup: float
    placeable: bool  # its inputs are large enough, or on a device, for their placement to matter
    command: bool = False  # each call is a process of its own


@dataclass(frozen=True)
class Reading:
    """A worker's state between two windows of a long stretch of calls."""

    calls: int  # so far
    seconds: float
    quickest: float  # seconds for a call of the window before it
    host: int  # resident bytes
    device: int
    objects: int
    emptied: bool = False  # afterwards, the bounded caches that were still filling
    bounded: bool = False  # and that gave the memory back


@dataclass(frozen=True)
class Check:
    """What one side's untimed calls showed of a cell."""

    capture: Capture
    rules: Rules
    samples: tuple[Sample, ...]
    mutated: bool = False
    call_cost: CallCost | None = None
    figures: dict[str, float | None] = field(default_factory=dict)  # launches, and an untimed cell's metrics
    interpreted: bool = False
    device: bool = False
    countable: bool = False  # PyTorch's profiler can count its launches
    artefacts: tuple[Artefact, ...] = ()
    notes: tuple[str, ...] = ()
    overwritten: tuple[str, ...] = ()  # the inputs that it mutated
    holds_path: bool = False  # its build's own path is among its inputs or outputs
    unwatched: str | None = None  # why an adopted benchmark's output is not watched in full
    side_effect: str | None = None  # what it did to a shared value or a global setting; `mutated` is then set too
    opened: bool = False  # a framework took some of its inputs apart
    marks: dict[str, Array] = field(default_factory=dict)  # by which a device knows its output's large arrays again
    stretch: tuple[Reading, ...] = ()
    threads: int | None = None
    devices: int = 0  # the GPUs that it could use

    @property
    def taints(self) -> bool:
        """It may have spoiled a shared value, a global or the device for the cells after it, or taken their memory."""
        ends = [reading.host + reading.device for reading in self.stretch] or [0]
        leaked = ends[-1] - ends[0] > MOST_KEPT or any(reading.emptied for reading in self.stretch)
        return self.mutated or bool(self.notes) or leaked


@dataclass(frozen=True)
class Side:
    """One side's trials in a round, in seconds a call. A block has two of them; a slow command's has one."""

    trials: tuple[float, ...]
    figures: dict[str, float | None] = field(default_factory=dict)  # None: not a number
    singles: tuple[float, ...] = ()  # single calls, where the clock sees them within a trial
    most_memory: int = 0  # a bound on a command's peak, where that is too small to be seen


@dataclass(frozen=True)
class Round:
    candidate: Side
    golden: Side | None = None
    calls: int = 1
    placements: int = 1
    reference: float | None = None  # the reference's time on the candidate side of this round
    confirms: tuple[str, ...] = ()  # the suspect series that it was run to confirm
    discarded: str | None = None
    device: bool = False


@dataclass(frozen=True)
class GpuReading:
    sm_mhz: int | None
    memory_mhz: int | None
    celsius: int | None
    throttled: str | None
    others: int  # compute processes that were there before our workers

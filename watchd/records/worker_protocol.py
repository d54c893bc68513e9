"""What a worker can be asked, and what it answers. The worker's `Session` carries these requests out."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

from watchd.records.builds import Artefact, Case
from watchd.records.evidence import Check, Description, Sample, Side, Trouble
from watchd.records.results import Summary


@dataclass(frozen=True)
class Reply:
    value: Any = None  # of the type that the request returns
    trouble: Trouble | None = None
    broken: bool = False  # the trouble spoilt the device, so the worker is of no more use


@dataclass(frozen=True)
class Attached:
    artefacts: tuple[Artefact, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Collected:
    """What one variant's trials gave in a round."""

    side: Side
    unexpected_outputs: tuple[Sample, ...]
    prompt: bool  # it was at full speed before any warm-up


@dataclass(frozen=True)
class Import:
    """A module of an installed framework, and the variables that the build had changed when that was imported."""

    module: str
    changes: tuple[tuple[str, str | None], ...]


@dataclass(frozen=True)
class Imported:
    imports: tuple[Import, ...]
    offered: tuple[str, ...] = ()  # the top-level modules that the build has of its own
    patched: bool = False  # it has replaced something in a framework
    changes: tuple[tuple[str, str | None], ...] = ()  # to the variables, by now


@dataclass(frozen=True)
class Preloaded:
    done: int  # how many of the imports left the process fit to be forked
    asked: tuple[str, ...]  # the top-level modules that they looked for
    seconds: float


@dataclass(frozen=True)
class Launch:
    """A Triton kernel as one call launched it first. Triton's interpreter has no machine code."""

    name: str
    source: str
    settings: dict[str, str]  # the grid, the warps and the constants
    machine_code: str = ""
    registers: int | None = None
    spills: int | None = None


@dataclass(frozen=True)
class Inspected:
    prepares: bool
    launches: tuple[Launch, ...]
    counts: dict[str, float]  # of compilations and graph breaks, until the first call has ended


@dataclass(frozen=True)
class Node:
    """A place in a profile's tree. A function of the user's has one for each of its lines, side by side."""

    parent: int  # its index; the root has -1
    name: str
    kind: Literal["root", "function", "library", "operator", "kernel", "wait"]
    where: str | None
    code: str | None
    calls: float  # these three are for each call of the variant
    events: float  # of the tracer, each of which has added to its time
    seconds: tuple[float, ...]  # its own, in each turn


@dataclass(frozen=True)
class Profile:
    nodes: tuple[Node, ...]  # parents first
    overhead: float  # seconds for each event
    counts: dict[str, float]  # of compilations, for each call
    trace: Artefact


@dataclass(frozen=True)
class Step:
    """An operator as it ran. A value is known by a digest of its bits."""

    name: str  # empty for a buffer that is only allocated, or read whole after writes to its parts
    kind: Literal["kernel", "operator", "function"]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    passive: bool = False  # it computes nothing from its inputs: a view, or a constant
    module: str | None = None
    where: str | None = None
    code: str | None = None


@dataclass(frozen=True)
class Flow:
    """The steps of one call."""

    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    read: tuple[str, ...] = ()  # numbers that Python took out of arrays
    faithful: bool = True  # its outputs are those of a call that nobody watched
    whole: bool = True  # no step was left out


class WorkerCalls(Protocol):
    """Arguments are keyword-only, since mypy holds an implementation to their names only then."""

    def preload(self, *, imports: list[tuple[str, list[tuple[str, str | None]]]]) -> Preloaded: ...
    def fork(self, *, variables: dict[str, str | None], folder: str, mark: tuple[str, str]) -> int: ...
    def load(
        self,
        *,
        study: str,
        paths: list[str],
        checkout: str,
        data: list[str],
        blobs: str,
        layout: int,
        device: bool,
        scout: bool,
        checks: bool,
        describe: bool,
    ) -> Description | None: ...
    def imported(self) -> Imported: ...
    def place(self, *, case: Case, layout: int) -> None: ...
    def check(
        self,
        *,
        variant: str,
        deep: bool,
        attach: bool,
        former: tuple[str, str] | None,
        stretch: tuple[float, float, list[int]] | None,
    ) -> Check: ...
    def launches(self, *, variant: str) -> int | None: ...
    def attach(self) -> Attached: ...
    def begin(
        self,
        *,
        variant: str,
        expect: str | None,
        watch: bool,
        calls: int,
        warm: int,
        level: float,
        marks: dict[str, Any],
    ) -> None: ...
    def trial(
        self, *, variant: str, calls: int, lead: int, sample: bool, last: bool, core: int | None
    ) -> int | None: ...
    def collect(self) -> dict[str, Collected]: ...
    def inspect(self, *, variant: str) -> Inspected: ...
    def profile(self, *, calls: int, core: int | None) -> int | None: ...
    def profiled(self) -> Profile: ...
    def follow(self, *, lines: bool, prepare: bool, seconds: float) -> Flow: ...
    def impose(self, *, choices: dict[str, str]) -> None: ...
    def summarise(self, *, cells: list[dict[str, Any]]) -> tuple[Summary, ...]: ...
    def close(self) -> None: ...

"""What a worker can be asked, and what it answers. The worker's `Session` carries these requests out."""

from dataclasses import dataclass
from typing import Any, Protocol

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
        count: bool,
        attach: bool,
        former: tuple[str, str] | None,
        stretch: tuple[float, float] | None,
    ) -> Check: ...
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
    def summarise(self, *, cells: list[dict[str, Any]]) -> tuple[Summary, ...]: ...
    def close(self) -> None: ...

"""What is measured: cells, builds, and the goldens that tie them together."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Key = TypeVar("Key")
Scalar = str | int | float | bool | None
Case = dict[str, Scalar]


def digest_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def fields_of(record: object, *names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}


def grouped(items: Iterable[T], key: Callable[[T], Key]) -> defaultdict[Key, list[T]]:
    """In the order of each key's first item."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def spell(value: Scalar) -> str:
    """A case value as it is printed, and as `--case` takes it."""
    return value if isinstance(value, str) else str(value) if type(value) is int else json.dumps(value)


def spell_case(case: Case | None) -> str:
    return " ".join(f"{key}={spell(value)}" for key, value in (case or {}).items())


@dataclass(frozen=True)
class Cell:
    """Study, case and variant. With no variant it stands for the whole study."""

    study: str
    case: Case | None = None
    variant: str | None = None

    @cached_property
    def id(self) -> str:
        return digest_of(self.study, self.case, self.variant)[:16]

    @property
    def label(self) -> str:
        name = self.study if self.variant is None else f"{self.study}/{self.variant}"
        return f"{name} {spell_case(self.case)}".rstrip()


@dataclass(frozen=True)
class Selection:
    """Which cells a command is about. An empty part allows all; values of one key are alternatives."""

    studies: tuple[str, ...] = ()
    cases: dict[str, tuple[str, ...]] = field(default_factory=dict)
    variants: tuple[str, ...] = ()

    def allows_case(self, case: Case) -> bool:
        return all(key in case and any(_means(text, case[key]) for text in texts) for key, texts in self.cases.items())

    def allows(self, cell: Cell) -> bool:
        return (
            (not self.studies or cell.study in self.studies)
            and (not self.variants or any(fits(text, cell.variant or "") for text in self.variants))
            and self.allows_case(cell.case or {})
        )


def fits(pattern: str, name: str) -> bool:
    """* is any text, and every other character stands for itself."""
    return pattern == name or ("*" in pattern and fnmatchcase(name, re.sub(r"[\[?]", r"[\g<0>]", pattern)))


def _means(text: str, value: Scalar) -> bool:
    if isinstance(value, str):
        return text == value
    if value is None or isinstance(value, bool):
        return text.lower() in (spell(value), str(value).lower())
    try:
        return text == spell(value) or float(text) == value
    except ValueError:
        return False


@dataclass(frozen=True)
class Source:
    """Frozen files, and how to make a build of them. `digest` names the blob that lists the files."""

    digest: str
    commit: str | None = None
    subject: str | None = None
    dirty: bool = False
    commands: tuple[str, ...] = ()
    import_paths: tuple[str, ...] = (".", "src")
    data: dict[str, str] = field(default_factory=dict)  # linked path: its fingerprint
    python: str | None = None  # an interpreter, as the settings named it; None is the one that runs watchd
    requirements: str | None = None  # the file that `lock` was resolved from
    lock: str | None = None  # names the blob of resolved requirements, if it has an environment of its own
    strays: bool = False  # it holds untracked files that nothing in it names, and that are no edits
    left_out: tuple[str, ...] = ()  # the first of those, where an export has dropped them

    @property
    def label(self) -> str:
        if self.commit is None:
            return f"folder {self.digest[:8]}"
        return self.commit[:8] + (" with edits" if self.dirty else "")


@dataclass(frozen=True)
class SourceFile:
    """One line of a source's list: a file by its digest, or a symbolic link by its target."""

    path: str
    digest: str | None = None
    executable: bool = False
    link: str | None = None


@dataclass(frozen=True)
class Environment:
    python: str
    packages: dict[str, str]
    compiler: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Build:
    id: str
    source: Source
    environment: Environment


@dataclass(frozen=True)
class Machine:
    name: str
    hardware: dict[str, str]
    system: dict[str, str] = field(default_factory=dict)  # kernel, driver, thread count


@dataclass(frozen=True)
class Array:
    """One leaf of an output. `digest` names the blob of its elements in row-major order."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    digest: str
    size: int


@dataclass(frozen=True)
class Output:
    digest: str
    structure: str
    arrays: tuple[Array, ...] = field(hash=False)  # in the variant's order, which is no part of its bits

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Output) and (self.digest, set(self.arrays)) == (other.digest, set(other.arrays))

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays)


@dataclass(frozen=True)
class Artefact:
    """A file that a study attached to a cell, such as a profile. `digest` names its blob."""

    name: str
    digest: str
    size: int


@dataclass(frozen=True)
class Input:
    """One leaf of a cell's inputs, or a whole argument."""

    path: str  # from the argument's position, such as "0.weight"
    name: str  # from its parameter, such as "model.weight"
    form: str  # dtype, shape and layout
    digest: str


@dataclass(frozen=True)
class Capture:
    """What a cell was given and what it gave: all that a golden keeps besides its build."""

    study: str  # digest of the study file and its helpers
    inputs: str
    timing: dict[str, Scalar]
    output: Output | None
    given: tuple[Input, ...] = field(default=(), compare=False)  # only to name what differs in `inputs`
    reader: int = field(default=0, compare=False)  # a later one sees parts of values that an earlier one did not
    known_as: str = field(default="", compare=False)  # an adopted benchmark's name in its own tool's history
    choices: dict[str, str] = field(default_factory=dict, compare=False)  # autotuners', by their file in the caches


@dataclass(frozen=True)
class Golden:
    id: str
    cell: Cell
    build: Build
    machine: Machine
    capture: Capture
    time: datetime
    run: str | None
    who: str
    reason: str
    action: Literal["new", "promote", "ratchet", "import", "retire"] = "new"
    batch: str = ""  # shared by the goldens of one command, which one rollback undoes
    undone: str | None = None  # who rolled it back, when and why

    @property
    def place(self) -> tuple[str, str]:
        """A machine has one golden for each cell."""
        return self.machine.name, self.cell.id

"""Where a finding comes from. Field names here are the JSON that commands print. Pairs are (golden, candidate)."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["kernel", "operator", "function"]


@dataclass(frozen=True)
class Accuracy:
    """Each side's relative error against the reference, in the output that decides the verdict."""

    verdict: Literal["worse", "same", "better"]
    golden: float | None  # None: it and the reference differ in their NaNs or infinities
    candidate: float | None
    output: str = ""
    rows: int | None = None  # if only so many rows decide it; the errors are then their medians


@dataclass(frozen=True)
class Rise:
    """What takes longer in the candidate. Times are its own, in seconds for each call of the variant."""

    name: str
    kind: Kind
    where: str | None  # the line of the user's code that has most of the rise
    golden: float
    candidate: float
    calls: tuple[float, float]
    share: float  # of the slowdown
    code: str | None = None  # the text of that line
    certain: bool = False


@dataclass(frozen=True)
class Divergence:
    """The first operator whose result differs."""

    operator: str
    module: str | None
    where: str | None
    kind: Kind = "operator"
    code: str | None = None
    golden: str | None = None  # what the golden runs there, if that is something else
    removed: bool = False  # it is the golden's, and the candidate leaves it out
    certain: bool = False


@dataclass(frozen=True)
class KernelChange:
    name: str
    changed: tuple[Literal["code", "launch", "choice", "added", "removed"], ...]
    registers: tuple[int, int] | None = None
    spills: tuple[int, int] | None = None
    launch: tuple[str, str] | None = None  # only what differs
    diff: str | None = None  # of its source, and then of its machine code


@dataclass(frozen=True)
class Choice:
    """What an autotuner chose on each side."""

    name: str
    golden: str
    candidate: str


@dataclass(frozen=True)
class Count:
    """Synchronisations, copies, compilations or graph breaks, of which the candidate has more."""

    name: str
    golden: float
    candidate: float


@dataclass(frozen=True)
class Package:
    name: str
    good: str  # a version, or "absent"
    bad: str
    first: bool  # no release lies between the two


@dataclass(frozen=True)
class Flame:
    """A box of the flame graph, with its total times. Boxes are listed depth first."""

    depth: int
    name: str
    golden: float
    candidate: float


@dataclass(frozen=True)
class Explanation:
    time: tuple[Rise, ...] | None = None  # largest first
    bits: Divergence | None = None
    kernels: tuple[KernelChange, ...] | None = None
    reason: str | None = None  # why a part is missing, or in doubt
    counts: tuple[Count, ...] | None = None
    choices: tuple[Choice, ...] | None = None
    only_choices: bool = False  # with the golden's choices, the candidate gives the golden's bits
    time_package: Package | None = None
    bits_package: Package | None = None
    flame: tuple[Flame, ...] = ()

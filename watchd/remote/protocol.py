"""What goes to a machine and what comes back: one typed JSON value a line. Nothing here is unpickled or run."""

from typing import Literal

import msgspec
from msgspec import Struct

from watchd.config.settings import Settings
from watchd.host.diagnosis import Diagnosis
from watchd.records.builds import Build, Golden, Machine, Source
from watchd.records.evidence import Check, Description, Trouble
from watchd.records.requests import Workload
from watchd.records.results import StudyReport

MAGIC = b"\n--- watchd ---\n"  # answers begin after it, since a login script may print first


class Tagged(Struct, frozen=True, tag=True):
    pass


class Measure(Tagged, frozen=True):
    workload: Workload
    done: tuple[str, ...] = ()


class Describe(Tagged, frozen=True):
    source: Source
    studies: tuple[str, ...]


class Rerun(Tagged, frozen=True):
    source: Source
    goldens: tuple[Golden, ...]
    former: str | None = None  # see `check_cells`


class Diagnose(Tagged, frozen=True):
    pass


Task = Measure | Describe | Rerun | Diagnose


class RemoteTask(Struct, frozen=True):
    id: str  # the same for each try
    machine: str
    logs: str  # the daemon's name for their folder, so that a path in a message holds at both ends
    settings: Settings
    task: Task
    patience: float  # seconds without word from the daemon, after which the work stops
    data: str | None = None


class Opened(Tagged, frozen=True):
    """Where the answers that follow were made, and with what."""

    machine: Machine
    build: Build


class Measured(Tagged, frozen=True):
    report: StudyReport


class Described(Tagged, frozen=True):
    studies: dict[str, Description]
    troubles: dict[str, Trouble]


class Checked(Tagged, frozen=True):
    checks: dict[str, Check]
    troubles: dict[str, Trouble]


class Diagnosed(Tagged, frozen=True):
    found: tuple[Diagnosis, ...]


Answer = Opened | Measured | Described | Checked | Diagnosed
ANSWERS = {Measure: (Opened, Measured), Describe: (Described,), Rerun: (Opened, Checked), Diagnose: (Diagnosed,)}


class Said(Tagged, frozen=True):
    text: str
    keep: bool


class Blob(Tagged, frozen=True):
    data: bytes


class Logged(Tagged, frozen=True):
    """What a log has gained."""

    name: str
    text: str


class Ended(Tagged, frozen=True):
    failure: str | None = None
    kind: Literal["Failure", "BadInput", "Unbuilt"] = "Failure"


Frame = Answer | Said | Blob | Logged | Ended
decode_frame = msgspec.json.Decoder(Frame).decode

"""The keys of watchd.toml, their defaults, and the values that they allow."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from datetime import datetime
from itertools import product, starmap
from pathlib import PurePosixPath
from typing import Annotated, Literal
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from msgspec import Meta

from watchd.errors import unknown
from watchd.records.alerts import HEARTBEAT, Severity
from watchd.records.builds import digest_of
from watchd.text.patterns import expanded, overlap

UNSCHEDULED = ("manual", "compare", "calibrate", "run", "bisection")  # the origins that are no schedule's label
CRON_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}

MOST_MACHINES = 150  # each holds up to five files open, and select() takes 1,024
KINDS_OF_KEYS = {
    **dict.fromkeys(("python", "folder", "data", "retries", "timeout"), ("ssh", "slurm")),
    **dict.fromkeys(("host", "ssh_config"), ("ssh",)),
    **dict.fromkeys(("partition", "gpus", "exclusive", "cpus", "memory_mb", "minutes", "wait"), ("slurm",)),
    **dict.fromkeys(("account", "constraint", "qos"), ("slurm",)),
}

Positive = Annotated[float, Meta(gt=0, le=1e9)]
Count = Annotated[int, Meta(ge=1)]


@dataclass(frozen=True)
class SourceSettings:
    repo: str | None = None
    ref: str | None = None
    import_paths: tuple[str, ...] = (".", "src")
    exclude: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    data: tuple[str, ...] = ()
    max_mb: Positive = 512

    def __post_init__(self) -> None:
        if any(value is not None and not value.strip() for value in (self.repo, self.ref)):
            raise ValueError("repo and ref can't be empty; leave the key out for its default")
        for path in (*self.import_paths, *self.data):
            if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
                raise ValueError(f"{path!r} must lie inside the project; for data elsewhere, put a link there")
        if any(not PurePosixPath(path).parts for path in self.data):
            raise ValueError("data names files or folders in the project, not the project itself")


@dataclass(frozen=True)
class BuildSettings:
    commands: tuple[str, ...] = ()
    timeout: Positive = 3600


@dataclass(frozen=True)
class EnvironmentSettings:
    requirements: str | None = None
    python: str | None = None
    timeout: Positive = 3600

    def __post_init__(self) -> None:
        if any(value is not None and not value.strip() for value in (self.requirements, self.python)):
            raise ValueError("requirements and python can't be empty; leave the key out for its default")


@dataclass(frozen=True)
class MeasureSettings:
    threshold: Positive = 0.01
    thresholds: dict[str, Annotated[float, Meta(ge=0, le=1e9)]] = field(default_factory=dict)
    budget: Positive | None = None
    device: Annotated[int, Meta(ge=0)] = 0
    timeout: Positive = 600
    explain: Annotated[float, Meta(ge=0, le=1e9)] = 120
    threads: Count = 1
    fork: bool = True
    ratchet: bool = True
    memory_mb: Positive | None = None
    gpu_memory_mb: Positive | None = None
    gpu_wait: Annotated[float, Meta(ge=0, le=1e9)] = 600
    store_output_mb: Annotated[float, Meta(ge=0, le=1024)] = 64
    lock: str | None = None

    def __post_init__(self) -> None:
        if self.threshold >= 1:
            raise ValueError(f"threshold is a fraction: for {self.threshold:g}% write {self.threshold / 100:g}")


@dataclass(frozen=True)
class MachineSettings:
    name: str
    kind: Literal["local", "ssh", "slurm"]
    studies: tuple[str, ...] = ()
    requirements: str | None = None
    device: Annotated[int, Meta(ge=0)] | None = None
    lock: str | None = None
    python: str | None = None
    folder: str | None = None
    data: str | None = None
    retries: Annotated[int, Meta(ge=0, le=100)] = 3
    timeout: Annotated[float, Meta(ge=5, le=1e9)] | None = None
    host: str | None = None
    ssh_config: str | None = None
    partition: str | None = None
    gpus: Annotated[int, Meta(ge=0)] = 0
    exclusive: bool = True
    cpus: Count | None = None
    memory_mb: Count | None = None
    minutes: Count = 240
    wait: Positive = 4 * 3600
    account: str | None = None
    constraint: str | None = None
    qos: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,39}", self.name):
            raise ValueError(f"name {self.name!r} must be up to 40 letters, digits, dots, dashes and underscores")
        for key in fields(self):
            value, kinds = getattr(self, key.name), KINDS_OF_KEYS.get(key.name, (self.kind,))
            if self.kind not in kinds and value != key.default:
                raise ValueError(f"{key.name} is for a machine of kind {' or '.join(kinds)}, not {self.kind}")
            if isinstance(value, str) and (not value.strip() or not value.isprintable() or value.startswith("-")):
                raise ValueError(f"{key.name} can't be empty, start with a dash or hold a control character")

    def takes(self, studies: Collection[str]) -> bool:
        """Whether any of these studies may go to it. They may be patterns, and no names stand for all."""
        return not (self.studies and studies) or any(starmap(overlap, product(studies, self.studies)))

    def unmatched_studies(self, known: Collection[str]) -> list[str]:
        """Those of its `studies` that match none of these."""
        return [name for name in expanded(self.studies, known) if name not in known]


@dataclass(frozen=True)
class Schedule:
    cron: str
    timezone: str = "UTC"
    name: str | None = None
    studies: tuple[str, ...] = ()
    machines: tuple[str, ...] = ()
    profile: Literal["quick", "full"] = "quick"
    budget: Positive | None = None
    deadline: str | None = None

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise ValueError(unknown("time zone", self.timezone, available_timezones())) from None
        try:
            next(CronSim(self.expression, datetime(2000, 1, 1)))
        except (CronSimError, StopIteration) as error:
            cause = str(error).lower() or "it never fires"
            raise ValueError(f'cron {self.cron!r}: {cause}; "0 2 * * *" is 02:00 every day') from None
        if self.deadline is not None and not re.fullmatch(r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d)?", self.deadline):
            raise ValueError(f'deadline {self.deadline!r} is not a time of day such as "07:00"')

    @property
    def expression(self) -> str:
        return CRON_WORDS.get(self.cron.strip().lower(), self.cron)

    @property
    def label(self) -> str:
        if self.name in UNSCHEDULED:  # or its runs would pass for those of that command
            return f"{self.name} (scheduled)"
        return self.name or " ".join((self.cron, self.profile, *self.studies, *self.machines))


@dataclass(frozen=True)
class Endpoint:
    url: str | None = field(default=None, repr=False)
    url_env: str | None = None

    def __post_init__(self) -> None:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("give one of url and url_env")
        if self.url is not None and not is_web_url(self.url):
            raise ValueError("url must start with https:// or http:// and name a host")
        _check_variable("url_env", self.url_env)

    @property
    def address(self) -> str | None:
        return (self.url or os.environ.get(self.url_env or "", "")).strip() or None


@dataclass(frozen=True)
class Webhook(Endpoint):
    kind: Literal["slack", "json"] = "slack"
    name: str | None = None
    secret: str | None = field(default=None, repr=False)
    secret_env: str | None = None
    studies: tuple[str, ...] = ()
    severity: Severity = "warning"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_variable("secret_env", self.secret_env)
        if self.kind == "slack" and (self.secret or self.secret_env):
            raise ValueError('only kind = "json" is signed with a secret')

    @property
    def label(self) -> str:
        """A name that survives reordering the file and gives nothing of the URL away."""
        return self.name or f"{self.kind}-{self.url_env or digest_of(self.url)[:6]}"

    @property
    def key(self) -> str | None:
        return (self.secret or os.environ.get(self.secret_env or "", "")).strip() or None


@dataclass(frozen=True)
class SiteSettings:
    url: str | None = None
    commit_url: str | None = None
    upload: str | None = None
    upload_timeout: Positive = 600

    def __post_init__(self) -> None:
        for key, url in (("url", self.url), ("commit_url", self.commit_url)):
            if url is not None and not is_web_url(url):
                raise ValueError(f"{key} must start with https:// or http:// and name a host")
        if self.commit_url is not None and "{commit}" not in self.commit_url:
            raise ValueError("commit_url needs {commit} where the hash goes")


@dataclass(frozen=True)
class BisectSettings:
    budget: Positive | None = None


@dataclass(frozen=True)
class Retention:
    days: Positive = 90
    runs: Count | None = None


@dataclass(frozen=True)
class Settings:
    source: SourceSettings = field(default_factory=SourceSettings)
    build: BuildSettings = field(default_factory=BuildSettings)
    environment: EnvironmentSettings = field(default_factory=EnvironmentSettings)
    measure: MeasureSettings = field(default_factory=MeasureSettings)
    machine: tuple[MachineSettings, ...] = ()
    schedule: tuple[Schedule, ...] = ()
    webhook: tuple[Webhook, ...] = ()
    heartbeat: Endpoint | None = None
    site: SiteSettings = field(default_factory=SiteSettings)
    bisect: BisectSettings = field(default_factory=BisectSettings)
    retention: Retention = field(default_factory=Retention)

    def __post_init__(self) -> None:
        if any(webhook.name == HEARTBEAT for webhook in self.webhook):
            raise ValueError(f"the name {HEARTBEAT!r} is kept for [heartbeat]; give the [[webhook]] another")
        names = [machine.name for machine in self.machine]
        if len(names) > MOST_MACHINES:
            raise ValueError(f"a project can have {MOST_MACHINES} [[machine]] entries, and this has {len(names)}")
        if (
            stray := next((name for one in self.schedule for name in one.machines if name not in names), None)
        ) is not None:
            raise ValueError(f"a [[schedule]] names an {unknown('machine', stray, names)}")
        for schedule in self.schedule if self.machine else ():
            chosen = [one for one in self.machine if one.name in (schedule.machines or names)]
            if (
                stray := next((name for name in schedule.studies if not any(m.takes([name]) for m in chosen)), None)
            ) is not None:
                raise ValueError(
                    f"schedule {schedule.label!r} has the study {stray!r}, which none of its machines takes"
                )
        if sum(machine.kind == "local" for machine in self.machine) > 1:
            raise ValueError('only one [[machine]] can be of kind "local"')
        for table, labels in (
            ("machine", [name.lower() for name in names]),  # they name files
            ("schedule", [schedule.label for schedule in self.schedule]),
            ("webhook", [webhook.label for webhook in self.webhook]),
        ):
            if twice := next((label for label in labels if labels.count(label) > 1), None):
                raise ValueError(f"two [[{table}]] entries are both called {twice!r}; give each its own name")

    def schedules_of(self, machine: str) -> list[Schedule]:
        """Those whose runs go to it."""
        entry = next((one for one in self.machine if one.name == machine), None)
        return [
            schedule
            for schedule in self.schedule
            if machine in (schedule.machines or [machine]) and (entry is None or entry.takes(schedule.studies))
        ]


def is_web_url(text: str) -> bool:
    try:
        parts = urlsplit(text.strip())
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _check_variable(key: str, name: str | None) -> None:
    if name is not None and not re.fullmatch(r"[A-Za-z_]\w*", name):
        # The value is left out: it is probably the secret itself.
        raise ValueError(f"{key} takes the name of an environment variable, without $")

"""One of a project's machines, with the settings that hold on it."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from watchd.config.settings import EnvironmentSettings, MachineSettings, Settings


@dataclass(frozen=True)
class MachineConfig:
    name: str
    entry: MachineSettings | None  # None for the machine that runs watchd, where no [[machine]] entry names it
    measures_here: bool
    device: int
    lock: str
    environment: EnvironmentSettings
    bundled: bool = False  # watchd was sent to it, and is not installed there

    def takes(self, studies: Collection[str]) -> bool:
        return self.entry is None or self.entry.takes(studies)

    def lock_path(self, root: Path) -> Path:
        # Not the temporary folder of the day: every user and service on the machine must find the same file.
        return root / Path(self.lock or os.environ.get("WATCHD_LOCK") or "/tmp/watchd.lock").expanduser()


def unlisted_machine(settings: Settings, name: str) -> MachineConfig:
    """Where there are [[machine]] entries it measures nothing, and only freezes, stores and publishes."""
    measure = settings.measure
    return MachineConfig(name, None, not settings.machine, measure.device, measure.lock or "", settings.environment)


def listed_machine(settings: Settings, entry: MachineSettings) -> MachineConfig:
    measure, shared = settings.measure, settings.environment
    python = None if entry.python else shared.python  # then studies run under watchd's own there
    environment = replace(shared, requirements=entry.requirements or shared.requirements, python=python)
    device = measure.device if entry.device is None else entry.device
    lock = entry.lock or measure.lock or ""
    return MachineConfig(entry.name, entry, entry.kind == "local", device, lock, environment)

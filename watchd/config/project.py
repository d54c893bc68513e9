"""A project: its settings, and where its state lies."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from secrets import token_hex

from watchd.config.machines import MachineConfig, listed_machine, unlisted_machine
from watchd.config.privacy import Secrets, secrets_of
from watchd.config.settings import Settings
from watchd.config.settings_file import parse_settings, read_settings
from watchd.config.state import DATABASE, recover, shield, user_folder
from watchd.errors import BadInput, Failure, unknown
from watchd.files import locked, write_atomically
from watchd.records.builds import digest_of


@dataclass(frozen=True)
class Project:
    root: Path
    settings: Settings
    settings_text: bytes = b""
    cache_at: Path | None = None  # in place of the user's cache folder
    state_at: Path | None = None  # in place of .watchd/, for work that is to leave nothing behind

    @property
    def home(self) -> MachineConfig:
        """The machine that runs watchd."""
        return unlisted_machine(self.settings, self.home_name)

    def machines(self, names: Collection[str] = ()) -> list[MachineConfig]:
        """The machines with these names, or all of them."""
        found = [listed_machine(self.settings, entry) for entry in self.settings.machine] or [self.home]
        known = [one.name for one in found]
        if strays := [name for name in names if name not in known]:
            raise BadInput(unknown("machine", strays[0], known))
        return [one for one in found if one.name in names or not names]

    def machine(self, name: str | None) -> MachineConfig:
        """For work on one machine. With no name it is the only one, or else the local one."""
        found = self.machines([name] if name else [])
        if chosen := found[0] if len(found) == 1 else next((one for one in found if one.measures_here), None):
            return chosen
        raise BadInput(f"choose a machine with --machine: {', '.join(one.name for one in found)}")

    @property
    def machine_names(self) -> list[str]:
        return [machine.name for machine in self.machines()]

    @cached_property
    def secrets(self) -> Secrets:
        return secrets_of(self.settings)

    @property
    def state(self) -> Path:
        return self.state_at or self.root / ".watchd"

    @property
    def database(self) -> Path:
        return self.state / DATABASE

    @cached_property
    def cache(self) -> Path:
        """Outside the tree, where no project-wide edit reaches. All of it can be deleted between runs."""
        if self.cache_at:
            return self.cache_at
        folder = cache_home() / "local" / self.identity
        try:
            if not (folder / "owner").exists():
                write_atomically(cache_home() / ".gitignore", "*\n")  # some CI systems put it inside the checkout
                write_atomically(folder / "owner", os.fsencode(f"{os.uname().nodename}\n{self.root}"))
        except OSError as error:
            raise Failure(f"{cache_home()} can't be written: {error.strerror}; $XDG_CACHE_HOME moves it") from None
        return folder

    @property
    def blobs(self) -> Path:
        return self.cache / "blobs"

    @property
    def logs(self) -> Path:
        return self.state / "logs"

    @property
    def last_log(self) -> Path:
        """Names the newest folder of logs, which no clock can be trusted to tell."""
        return self.state / "last-log"

    @property
    def site(self) -> Path:
        return self.state / "site"

    @cached_property
    def home_name(self) -> str:
        """Stored on first use, so that a new host name changes nothing."""
        if not self.state_at:
            recover(self.root)
        path = self.state / "machine"
        if not path.exists():
            write_atomically(path, (os.environ.get("WATCHD_MACHINE", "").strip() or "local") + "\n")
        name = path.read_text("utf-8-sig", "replace").strip()
        if not name or not name.isprintable() or "\ufffd" in name:
            raise Failure(f"{path} is damaged; write this machine's name into it, which by default is `local`")
        return name

    @cached_property
    def identity(self) -> str:
        """Tells its caches, here and on other machines, from other projects' and from those of a copy of this one."""
        recover(self.root)
        with locked(self.state / "identity.lock"):
            if not (self.state / "identity").exists():
                write_atomically(self.state / "identity", token_hex(8))
        return identity_of(self.root)


def identity_of(root: Path) -> str:
    return digest_of((root / ".watchd" / "identity").read_text(errors="replace"), str(root))[:12]


def cache_home() -> Path:
    return user_folder("XDG_CACHE_HOME", "~/.cache")


def find_root(folder: Path | None) -> Path | None:
    """`folder` if it is a project, or with none given, the nearest project at or above the working directory."""
    start = (folder or Path.cwd()).expanduser().resolve()
    for root in (start,) if folder else (start, *start.parents):
        # A folder such as ~/studies may have that name by chance, and a run would execute its files.
        meant = root == start or start.is_relative_to(root / "studies") or (root / ".git").exists()
        if (meant and (root / "studies").is_dir()) or (root / "watchd.toml").is_file() or (root / ".watchd").is_dir():
            return root
    return None


def open_project(folder: Path | None) -> Project:
    if (root := find_root(folder)) is None:
        start = (folder or Path.cwd()).expanduser().resolve()
        raise BadInput(f"{start} has no studies/ folder or watchd.toml; start a project with `watchd init`")
    text = read_settings(root / "watchd.toml")
    project = Project(root, parse_settings(text, str(root / "watchd.toml")), text)
    recover(root, at_start=True)
    shield(root)
    return project


def shipped(name: str) -> Path:
    """A folder that ships with watchd: beside the package in a checkout, inside it in a wheel."""
    package = Path(__file__).parents[1]
    return package / "shipped" / name if (package / "shipped").is_dir() else package.parent / name

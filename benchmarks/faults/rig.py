"""A scratch project, and the watchd processes that work on it. It sees only what a user could."""

import fcntl
import json
import os
import re
import subprocess
import sys
import textwrap
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE
from typing import Any, Self

import duckdb
import psutil

from benchmarks.faults.scenario import PATIENCE, Abandoned, wait_for

MIB = 1 << 20


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        try:
            return json.loads(self.out)
        except ValueError:
            raise Abandoned(f"status {self.status} and no JSON: {self.err[-500:]}") from None

    @property
    def verdicts(self) -> list[str]:
        """Of each cell's outputs, or its status where it has none."""
        return [cell["outputs"]["verdict"] if cell["outputs"] else cell["status"] for cell in self.json["results"]]


class Rig:
    """The log and the machine lock lie beside the project, so that they outlast a fault of its disk."""

    def __init__(self, folder: Path) -> None:
        self.root, self.log_path = folder / "project", folder / "watchd.log"
        self.root.mkdir(parents=True, exist_ok=True)
        self.log_path.touch()
        self.state = self.root / ".watchd"
        # Inherited by all that watchd starts, and unique to this rig: it is how survivors are found.
        self.lock = str(folder / "machine.lock")
        self.env = os.environ | {"WATCHD_LOCK": self.lock, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        # The caches share the project's disk, as they usually do. The database's copy lies on another.
        self.env |= {"XDG_CACHE_HOME": str(self.state / "user-cache"), "XDG_STATE_HOME": str(folder / "user-state")}
        self.started: list[subprocess.Popen[bytes]] = []

    def write(self, name: str, content: str | bytes) -> None:
        """In one step, since a daemon may be freezing the project."""
        path, partial = self.root / name, self.state / "edit"
        for folder in (path.parent, self.state):
            folder.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(textwrap.dedent(content).encode() if isinstance(content, str) else content)
        partial.replace(path)

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        with self.log_path.open("ab") as log:
            self.started.append(
                subprocess.Popen(_argv(arguments), cwd=self.root, env=self.env, stdout=subprocess.DEVNULL, stderr=log)
            )
        return self.started[-1]

    def daemon(self) -> subprocess.Popen[bytes]:
        process = self.start("daemon")
        wait_for(lambda: f"(pid {process.pid})" in self.log() or process.poll() is not None, "the daemon to start")
        if process.returncode is not None:
            raise Abandoned(f"the daemon did not start: {self.log()[-500:]}")
        return process

    def watchd(self, *arguments: str) -> Outcome:
        with launch(arguments, cwd=self.root, env=self.env, stdout=PIPE, stderr=PIPE, text=True) as process:
            try:
                out, err = process.communicate(timeout=PATIENCE)
            except subprocess.TimeoutExpired:
                process.kill()
                raise Abandoned(f"`watchd {' '.join(arguments)}` did not end in {PATIENCE} s") from None
        with self.log_path.open("a") as log:
            log.write(err)
        return Outcome(process.returncode, out, err)

    def trigger(self, *arguments: str) -> Outcome:
        return self.watchd("trigger", "--json", *arguments)

    def status(self) -> Any:
        return self.watchd("status", "--json").json

    def log(self, start: int = 0) -> str:
        return self.log_path.read_text(errors="replace")[start:]

    def ended(self, start: int = 0) -> dict[str, str]:
        """The runs that the log says have ended, with their states."""
        return dict(re.findall(r"run (\S+) (finished|failed|stopped)\b", self.log(start)))

    def rows(self, query: str, *parameters: Any) -> list[tuple[Any, ...]]:
        with self.database() as connection:
            return connection.execute(query, parameters).fetchall()

    @contextmanager
    def database(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """Read-only, so that it repairs nothing, and in turn with watchd, which would else take us for a notebook."""
        with (self.state / "database.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with duckdb.connect(self.state / "watchd.duckdb", read_only=True, config={"threads": 1}) as connection:
                yield connection

    def processes(self) -> list[psutil.Process]:
        """All that live and descend from a command of this rig, whoever their parent is now."""
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.environ().get("WATCHD_LOCK") == self.lock:
                    found.append(process)
        return found

    def workers(self) -> list[psutil.Process]:
        """With whatever their studies started."""
        found = []
        for process in self.processes():
            with suppress(psutil.Error, OSError):
                if "WATCHD_PROCESS" in process.environ():
                    found.append(process)
        return found

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while left := self.processes():
            kill(left)
            time.sleep(0.05)
        for process in self.started:
            process.wait()


def launch(arguments: tuple[str, ...], **options: Any) -> subprocess.Popen[str]:
    """A command that is only waited for, and is nobody's victim."""
    return subprocess.Popen(_argv(arguments), **options)


def _argv(arguments: tuple[str, ...]) -> list[str]:
    return [sys.executable, "-P", "-m", "watchd", *arguments]


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).lstat().st_size
    return total


def untimed(body: str) -> str:
    """A study of one cell, `v`, with these statements."""
    head = "from watchd import Study\n\nstudy = Study(timed=False)\n\n\n@study.variant\ndef v():\n"
    return head + textwrap.indent(textwrap.dedent(body).strip(), "    ") + "\n"

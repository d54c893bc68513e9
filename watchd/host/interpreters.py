"""Finds the Python that a source runs under, and what is installed there."""

import glob
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from watchd.errors import BadInput
from watchd.records.builds import Source

OLDEST = (3, 10)
BUNDLE_MARK = (
    ".watchd-bundle"  # in a folder of packages that watchd brought to a machine for itself; no worker sees them
)
# They describe the interpreter that runs watchd, and would bring its packages into another.
OWN_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX")
# In words that Python 2 knows too, so that it is refused for its version.
_PROBE = "import json, platform, sys; print('\\n' + json.dumps([platform.python_version(), sys.path]))"


@dataclass(frozen=True)
class Interpreter:
    path: Path
    version: str
    packages: dict[str, str]


def package_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def python_path(root: Path, named: str | None) -> Path:
    """`named` is a path from the project folder, an environment's folder, or a command."""
    if named is None:
        return Path(sys.executable)
    # Links are left as they are: an environment's python is a link to the one that it was made from.
    path = root / Path(named).expanduser()
    if path.is_dir():
        return next(filter(Path.exists, [path / "bin" / "python", path / "python"]), path / "bin" / "python")
    return path if path.exists() or "/" in named else Path(shutil.which(named) or path).absolute()


def interpreter(root: Path, named: str | None) -> Interpreter:
    path = python_path(root, named)
    if named is None:
        own = (folder for folder in sys.path if not Path(folder, BUNDLE_MARK).exists())
        return Interpreter(path, platform.python_version(), _installed(own))
    variables = {name: os.environ[name] for name in ("HOME", "PATH", "LD_LIBRARY_PATH") if name in os.environ}
    try:
        done = subprocess.run(
            [path, "-c", _PROBE], capture_output=True, env=variables, cwd="/", stdin=subprocess.DEVNULL, timeout=60
        )
        version, folders = next(json.loads(line) for line in done.stdout.splitlines() if line.startswith(b'["'))
    except OSError as error:
        raise BadInput(f"environment.python: {named} can't be run: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise BadInput(f"environment.python: {named} gave no answer in 60 s") from None
    except (StopIteration, ValueError):
        said = "".join(f": {line[:200]}" for line in done.stderr.decode(errors="replace").strip().splitlines()[-1:])
        raise BadInput(f"environment.python: {named} is no working Python{said}") from None
    if tuple(map(int, version.split(".")[:2])) < OLDEST:
        raise BadInput(f"environment.python: {named} is Python {version}, and studies need 3.10 or later")
    return Interpreter(path, version, _installed(folders))


def with_a_python(root: Path, source: Source, fallback: str | None) -> Source:
    """For a source that was exported elsewhere, whose interpreter may have another path here."""
    try:
        interpreter(root, source.python)
    except BadInput:
        return replace(source, python=fallback)
    return source


def _installed(folders: Iterable[str]) -> dict[str, str]:
    packages: dict[str, str] = {}
    for folder in folders:
        if folder and Path(folder) != Path.cwd():
            for found in glob.glob("*-info", root_dir=folder):  # noqa: PTH207
                name, _, version = found.rpartition(".")[0].partition("-")
                # An egg's name goes on with the Python that it was built for.
                packages.setdefault(package_name(name), version.partition("-")[0])
    packages.pop("watchd", None)
    return dict(sorted(packages.items()))

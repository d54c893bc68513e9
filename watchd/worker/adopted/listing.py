"""Keeps a script's cells with its build, so that a golden's script need not run to its end just to list them again."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from watchd.study_adopted import Adopted
from watchd.worker.adopted.calls import Name
from watchd.worker.faults import build_root

# Any other variable may choose a script's cases. One of them names the GPU.
_PASSING = ("WATCHD_PROCESS", "WATCHD_PADDING", "PWD", "OLDPWD", "SHLVL", "_")


def path_for(scripts: Sequence[Adopted]) -> Path:
    """Asked before the scripts run, since they may set variables."""
    variables = sorted(pair for pair in os.environ.items() if pair[0] not in _PASSING)
    return _folder() / hashlib.sha256(json.dumps([scripts, variables, os.uname()]).encode()).hexdigest()


def read(path: Path) -> list[Name]:
    with suppress(OSError, ValueError):
        return [Name(*name) for name in json.loads(path.read_text())]
    return []


def keep(path: Path, names: Sequence[Name]) -> None:
    """Not for a build that links to data, which may change under it."""
    if not _links_out(build_root()):
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(names))  # a part of it would not parse


def forget() -> None:
    for path in _folder().glob("*"):
        path.unlink(missing_ok=True)


def _folder() -> Path:
    return Path(build_root()).parent / "caches" / "cells"


def _links_out(root: str) -> bool:
    paths = (Path(folder, name) for folder, folders, files in os.walk(root) for name in (*folders, *files))
    top = Path(root).resolve()
    return any(path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(top) for path in paths)

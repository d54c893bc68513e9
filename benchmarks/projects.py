"""Scratch projects, driven through the command line as a user would."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

RELEASE = "e5bbea8"


def write(root: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def watchd(
    root: Path, *arguments: object, stderr: int | None = subprocess.PIPE, release: Path | None = None
) -> tuple[subprocess.CompletedProcess[str], float]:
    """The finished command, and its seconds on the wall clock. `release` is the folder of another version."""
    paths = [str(release)] if release else []
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, (*paths, os.environ.get("PYTHONPATH"))))}
    start = time.monotonic()
    argv = [sys.executable, "-P", "-m", "watchd", *map(str, arguments)]
    done = subprocess.run(argv, cwd=root, env=env, text=True, stdout=subprocess.PIPE, stderr=stderr)
    if done.returncode not in (0, 1):
        raise RuntimeError(f"watchd {arguments} exited with {done.returncode}:\n{done.stdout}\n{done.stderr}")
    return done, time.monotonic() - start


def trigger(root: Path, *arguments: object, release: Path | None = None) -> tuple[dict[str, Any], float]:
    done, seconds = watchd(root, "trigger", "--json", *arguments, release=release)
    return json.loads(done.stdout), seconds


def last_release(folder: Path) -> Path:
    """Unpacked from git into `folder`, unless it is there. It runs on this interpreter's packages."""
    if not (tree := folder / RELEASE).exists():
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parent.parent)
        tree.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", tree / "watchd"], check=True)
    return tree

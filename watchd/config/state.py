"""Keeps .watchd/ from being lost: `git clean` passes it by, and a copy outside the tree brings it back."""

import logging
import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from watchd.files import children, link_or_copy, locked, remove, write_atomically
from watchd.records.builds import digest_of

DATABASE = "watchd.duckdb"
CREATED = "database-created"
AFRESH = f"rm .watchd/{DATABASE} .watchd/{CREATED}"
COPIED = ("machine", "identity", "schedules.json", DATABASE)  # the database last, since it says that all is there
KEPT_DAYS = 90  # for the copy of a project that is gone


def user_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute() / "watchd"


def copy_folder(root: Path) -> Path:
    """Named by the project's path, which is all that is left to go by after a wipe."""
    return user_folder("XDG_STATE_HOME", "~/.local/state") / digest_of(str(root))[:16]


def shield(root: Path) -> None:
    """`git clean -xdf` leaves a nested repository alone, so .watchd/ passes for an empty one.

    Git reads no .gitignore inside such a folder, and `git add -A` fails on it unless the repository around it ignores
    it. So the empty repository lies in that one's .git, beside the line that ignores it, and the two go together.
    """
    state, marker = root / ".watchd", root / ".watchd" / ".git"
    if not (state / ".gitignore").exists():
        write_atomically(state / ".gitignore", "*\n")

    def git(*arguments: str) -> str:
        variables = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
        done = subprocess.run(["git", *arguments], cwd=root, env=variables, capture_output=True)
        return os.fsdecode(done.stdout).removesuffix("\n")

    with suppress(OSError):  # no git, or a repository that we may not write to: the copy still stands
        # A folder that the repository above it does not track may become a repository of its own.
        common = git("rev-parse", "--git-common-dir") if (root / ".git").exists() or git("ls-tree", "HEAD") else ""
        exclude, empty = root / common / "info" / "exclude", root / common / "watchd"
        if common and not (exclude.exists() and b"\n.watchd/\n" in exclude.read_bytes()):
            exclude.parent.mkdir(exist_ok=True)
            with exclude.open("a") as file:
                file.write("\n.watchd/\n")
        if not common or not git("check-ignore", ".watchd"):
            marker.unlink()
            return
        if not (empty / "HEAD").exists():
            write_atomically(empty / "HEAD", "ref: refs/heads/main\n")
        for name in ("objects", "refs"):
            (empty / name).mkdir(exist_ok=True)
        link = b"gitdir: %s\n" % os.fsencode(os.path.relpath(empty, state))
        if not marker.exists() or marker.read_bytes() != link:
            write_atomically(marker, link)


def keep_copy(root: Path, revision: str) -> None:
    """The database must be closed. On one file system the copy is a hard link, which costs neither time nor room."""
    state, folder = root / ".watchd", copy_folder(root)
    revision = f"{revision} {(state / DATABASE).stat().st_ino}"
    with suppress(OSError, ValueError):
        if (folder / "revision").read_text() == revision and (state / "copy").exists():
            return
    try:
        write_atomically(folder / "project", bytes(root))
        write_atomically(state / "copy", b"A copy of the database is kept in %s\n" % bytes(folder))
        for name in (name for name in COPIED if (state / name).exists()):
            remove(folder / "partial")
            link_or_copy(state / name, folder / "partial")
            (folder / "partial").replace(folder / name)
        write_atomically(folder / "revision", revision)
    except OSError as error:
        logging.getLogger("watchd").warning(f"no copy of the database could be kept in {folder}: {error.strerror}")
    with suppress(OSError):
        remove(folder / "partial")


def recover(root: Path, *, at_start: bool = False) -> None:
    """Whoever deleted only the database and its marker meant to start afresh, and has left `copy` in place.

    A wipe that is under way looks the same for a moment, so only a command `at_start` takes it that way.
    """
    state, folder = root / ".watchd", copy_folder(root)

    def wiped() -> bool:
        return (folder / DATABASE).exists() and not (state / DATABASE).exists() and not (state / CREATED).exists()

    if not wiped():
        return
    with locked(state / "recovery.lock"):
        if wiped() and at_start and (state / "copy").exists():
            _set_aside(folder)
        elif wiped():
            shield(root)
            for name in (name for name in COPIED if (folder / name).exists()):
                Path(shutil.copyfile(folder / name, state / "partial")).replace(state / name)
            logging.getLogger("watchd").warning(
                f".watchd/ was gone, so its goldens and history are restored from {folder}. To start afresh: {AFRESH}"
            )


def start_anew(root: Path) -> None:
    """A new project does not inherit the goldens of one that lay at its path before."""
    folder = copy_folder(root.resolve())
    if folder.exists() and not any((root / name).exists() for name in ("studies", "watchd.toml", ".watchd")):
        _set_aside(folder)


def _set_aside(folder: Path) -> None:
    folder.rename(f"{folder}-{time.time_ns()}").touch()


def drop_old_copies(root: Path) -> None:
    for folder in children(copy_folder(root).parent):
        with suppress(OSError):
            owner = Path(os.fsdecode((folder / "project").read_bytes()))
            gone = not owner.exists() or copy_folder(owner) != folder
            if gone and time.time() - folder.stat().st_mtime > KEPT_DAYS * 86400:
                remove(folder)

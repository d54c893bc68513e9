"""Keeps enough disk in hand to report a full one."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

from watchd.config.project import Project, cache_home
from watchd.errors import Failure

RESERVE = 16 << 20
LEAST_FREE = 64 << 20


def keep_reserve(project: Project) -> int:
    """Holds some disk while there is plenty, and gives it back when there is not. Returns the free bytes."""
    if (free := hold_reserve(project)) < RESERVE:
        (project.state / "reserve").unlink(missing_ok=True)
    return free


def hold_reserve(project: Project) -> int:
    """For a caller with nothing to write: what it gave back would go to whoever is filling the disk."""
    reserve = project.state / "reserve"
    if (free := _free(project.state)) > LEAST_FREE and not reserve.exists():
        with suppress(OSError), reserve.open("wb") as file:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, RESERVE)
            else:
                file.write(bytes(RESERVE))
    return free


def require_room(project: Project) -> None:
    if (free := min(keep_reserve(project), _free(cache_home()))) < LEAST_FREE:
        raise Failure(_full(project, f" ({free >> 20} MiB free)"))


def explain(project: Project, error: Exception) -> str:
    """An error's text; for a full disk, also where it is and what to do."""
    full = any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT))
    return _full(project, f" ({error})") if full else str(error)


def _full(project: Project, detail: str) -> str:
    fullest = min((project.state, cache_home()), key=_free)
    return f"the disk under {fullest} is full{detail}; make room, or run `watchd prune`"


def _free(folder: Path) -> int:
    """In whole MiB, so that two folders on one busy disk come out alike."""
    return shutil.disk_usage(next(filter(Path.exists, (folder, *folder.parents)))).free >> 20 << 20

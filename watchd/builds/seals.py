"""A seal lists a cached folder's files with their digests, so that any later change to them is noticed."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from watchd.files import digest_of_file, write_atomically

NAME = "seal.json"


@dataclass(frozen=True)
class Seal:
    at: str = ""  # builds and environments hold absolute paths, so one that was moved is void
    # By path: its status, and its digest or link. As in git's index, a file is read again only if its status changed.
    files: dict[str, tuple[str, str]] = field(default_factory=dict)


def read_seal(folder: Path) -> Seal | None:
    with suppress(OSError, msgspec.MsgspecError, UnicodeError):
        seal = msgspec.json.decode((folder / NAME).read_bytes(), type=Seal)
        return seal if seal.at == _spelled(str(folder)) else None
    return None


def seal_of(folder: Path, before: Seal | None = None, names: Collection[str] | None = None) -> Seal:
    """A seal of these files as they are now, or of all."""
    known, files = before.files if before else {}, {}
    for entry in _entries(str(folder)):
        name = _spelled(entry.path[len(str(folder)) + 1 :])
        if name == NAME or (names is not None and name not in names):
            continue
        found = entry.stat(follow_symlinks=False)
        status = f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
        if name in known and known[name][0] == status:
            files[name] = known[name]
        elif entry.is_symlink():
            files[name] = status, _spelled(f"-> {Path(entry).readlink()}")
        elif entry.is_file():
            files[name] = status, digest_of_file(Path(entry))
    return Seal(_spelled(str(folder)), files)


def write_seal(folder: Path, seal: Seal | None = None) -> None:
    write_atomically(folder / NAME, msgspec.json.encode(seal or seal_of(folder)))


def damaged(folder: Path, seal: Seal) -> set[str]:
    """The sealed files that are gone, or hold something else."""
    today = seal_of(folder, seal, seal.files)
    found = {name for name, (_, content) in seal.files.items() if today.files.get(name, ("", ""))[1] != content}
    if not found and today != seal:  # or a file that was merely touched would be read every time
        write_seal(folder, today)
    return found


def is_whole(folder: Path) -> bool:
    return (seal := read_seal(folder)) is not None and not damaged(folder, seal)


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    for entry in os.scandir(folder):
        if entry.is_dir(follow_symlinks=False):
            yield from _entries(entry.path)
        else:
            yield entry


def _spelled(path: str) -> str:
    return path.encode(errors="backslashreplace").decode()

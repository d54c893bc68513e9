"""File operations that survive a kill at any moment: atomic writes, OS locks, blobs named by their content."""

import fcntl
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


def write_atomically(path: Path, data: bytes | str, *, durable: bool = False) -> None:
    """Readers see the old file or the new one. With `durable`, so does a reboot."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data.encode(errors="backslashreplace") if isinstance(data, str) else data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if durable:
        sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def put_blob(folder: Path, data: bytes) -> str:
    digest = hashlib.sha256(data).hexdigest()
    if not has_blob(folder, digest):
        write_atomically(folder / digest, data)
    return digest


def has_blob(folder: Path, digest: str) -> bool:
    """A damaged one is deleted, so that whoever only asks whether it exists is not misled."""
    with suppress(FileNotFoundError):
        if digest_of_file(folder / digest) == digest:
            return True
        (folder / digest).unlink()
    return False


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def remove(path: Path) -> None:
    """Deletes a file or a tree, read-only folders included, and never follows a link."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        for folder, _, _ in os.walk(path):
            Path(folder).chmod(0o700)
        shutil.rmtree(path, ignore_errors=True)


def children(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if folder.is_dir() else []


def _open_lock(path: Path) -> IO[bytes]:
    try:
        # Without O_CREAT first: Linux refuses it on another user's file in a shared folder such as /tmp.
        descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        if os.fstat(descriptor).st_uid == os.getuid():
            os.fchmod(descriptor, 0o666)
    return os.fdopen(descriptor, "r+b", buffering=0)


def try_lock(path: Path, holder: str = "") -> IO[bytes] | None:
    """Takes an OS lock, held until the returned file closes or the process dies; None if another has it."""
    file = _open_lock(path)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        file.truncate(0)
        file.write(holder.encode(errors="replace"))
    except BlockingIOError:
        file.close()
        return None
    except OSError:
        pass  # a full disk: the lock holds without its label
    return file


def lock_holder(path: Path) -> str | None:
    """What the lock's holder wrote of itself, or None if the lock is free."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read(500).decode(errors="replace")
    return None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Waits for a lock that is only ever held briefly."""
    with _open_lock(path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield

"""A site is written beside the present one, and takes its place in one step."""

import ctypes
import errno
import itertools
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from watchd.config.project import Project
from watchd.files import link_or_copy, locked, remove, try_lock

MANIFEST = "manifest.json"
_AT_FDCWD, _SWAP = -100, 2


@dataclass(frozen=True)
class Manifest:
    """What a site was made from, so that the next can keep its runs' pages."""

    read: int = 0  # when the database was, in nanoseconds
    runs: dict[str, tuple[str, dict[str, int]]] = field(default_factory=dict)  # a stamp, and files with their sizes


class Staging:
    """Files are never changed once written, so the next site shares the unchanged ones with the site by hard links."""

    def __init__(self, project: Project, folder: Path) -> None:
        self.project, self.site, self.folder = project, project.site, folder
        self.before = _manifest(self.site)
        self.sizes: dict[str, int] = {}
        self.folders: set[str] = set()

    def keep(self, files: Mapping[str, int]) -> bool:
        """Takes files over from the site. False if one is gone, or was cut short by a power cut."""
        lacking = {name: size for name, size in files.items() if name not in self.sizes}
        try:
            if any((self.site / name).stat().st_size != size for name, size in lacking.items()):
                return False
            for name in lacking:
                self.share(name, self.site / name)
        except FileNotFoundError:
            return False
        return True

    def share(self, name: str, source: Path) -> None:
        if name not in self.sizes:
            path = self._path(name)
            link_or_copy(source, path)
            self.sizes[name] = path.stat().st_size

    def write(self, name: str, data: bytes) -> None:
        """An unchanged file keeps its time, which spares it an upload."""
        path, hidden = self._path(name), self.project.secrets.certain
        if hidden.found_in(data):  # in a record that is older than the variable
            data = hidden.redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        if self.keep({name: len(data)}) and path.read_bytes() == data:
            return
        if name in self.sizes:
            path.unlink()
        path.write_bytes(data)
        self.sizes[name] = len(data)

    def publish(self, manifest: Manifest) -> None:
        self.write(MANIFEST, msgspec.json.encode(manifest))
        with locked(self.project.state / "site.lock"):
            present = _manifest(self.site)
            if present.read != self.before.read and present.read > manifest.read:
                return  # overtaken by a site that knows more
            if not self.site.exists():
                self.folder.rename(self.site)
            elif not _exchange(self.folder, self.site):
                # Some network file systems can't. There the site is absent for a moment, but never partial.
                self.site.rename(self.folder.with_name("replaced"))
                self.folder.rename(self.site)

    def _path(self, name: str) -> Path:
        if (parent := name.rpartition("/")[0]) not in self.folders:
            (self.folder / parent).mkdir(parents=True, exist_ok=True)
            self.folders.add(parent)
        return self.folder / name


@contextmanager
def scratch(project: Project) -> Iterator[Path]:
    """A folder of one's own, on the site's file system. The next user clears what a killed one left."""
    for number in itertools.count():
        folder = project.state / "staging" / str(number)
        if lock := try_lock(folder.with_suffix(".lock")):
            with lock:
                remove(folder)
                try:
                    yield folder / "site"
                finally:
                    remove(folder)
            return


def _manifest(site: Path) -> Manifest:
    with suppress(OSError, msgspec.MsgspecError):
        return msgspec.json.decode((site / MANIFEST).read_bytes(), type=Manifest)
    return Manifest()


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step, which Python has no call for. False where the system can't."""
    library, one, other = ctypes.CDLL(None, use_errno=True), bytes(first), bytes(second)
    if sys.platform == "darwin":
        status = library.renamex_np(one, other, _SWAP)
    elif hasattr(library, "renameat2"):
        status = library.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _SWAP)
    else:
        return False
    if status and (number := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EXDEV):
        raise OSError(number, os.strerror(number), str(second))
    return not status

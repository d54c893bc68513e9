"""The files of a frozen source: their list, which is a blob itself, and laying them out in a folder."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import msgspec

from watchd.config.project import Project
from watchd.errors import Failure
from watchd.files import put_blob, remove
from watchd.records.builds import Source, SourceFile


def listing(project: Project, files: Sequence[SourceFile]) -> str:
    return put_blob(project.blobs, json.dumps([asdict(file) for file in files]).encode())


def files_of(blobs: Path, source: Source) -> list[SourceFile]:
    try:
        return msgspec.convert(json.loads((blobs / source.digest).read_bytes()), list[SourceFile])
    except FileNotFoundError:
        raise Failure(f"the frozen source of {source.label} is missing") from None


@contextmanager
def scratch_tree(folder: Path) -> Iterator[Path]:
    """A path inside `folder`, which is deleted before and afterwards."""
    remove(folder)
    try:
        yield folder / "tree"
    finally:
        remove(folder)


def unpack(project: Project, files: Sequence[SourceFile], data: Iterable[str], tree: Path) -> None:
    tree.mkdir(parents=True)
    # One time for all, or make would see generated files that are checked in as older than their sources.
    moment = tree.stat().st_mtime
    for file in files:
        if file.digest:
            path = shutil.copyfile(project.blobs / file.digest, _inside(tree, file.path))
            path.chmod(0o755 if file.executable else 0o644)
            os.utime(path, (moment, moment))
    links = {file.path: file.link for file in files if file.link} | {path: str(project.root / path) for path in data}
    for name, target in links.items():
        _inside(tree, name).symlink_to(target)


def _inside(tree: Path, name: str) -> Path:
    path = tree / name
    if not path.parent.resolve().is_relative_to(tree.resolve()) or path.name == "..":
        raise Failure(f"the source lists {name}, which lies outside it")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path

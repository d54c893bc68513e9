"""Which blobs, builds and environments are needed, and dropping the rest from the cache."""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from watchd.builds.building import identify
from watchd.builds.frozen import files_of
from watchd.builds.venvs import venv_of
from watchd.config.project import Project, identity_of
from watchd.config.state import drop_old_copies
from watchd.errors import BadInput, Failure
from watchd.files import children, remove
from watchd.records.builds import Capture, Golden, Source

SPARE_BUILDS = 4
UNUSED_DAYS = 30


def source_blobs(project: Project, source: Source) -> set[str]:
    files = files_of(project.blobs, source)
    return {digest for digest in (source.digest, source.lock, *(file.digest for file in files)) if digest}


def output_blobs(project: Project, capture: Capture | None) -> set[str]:
    """None past the size limit: there, only the digests are stored."""
    output = capture and capture.output
    fits = output and output.size <= project.settings.measure.store_output_mb * 2**20
    return {array.digest for array in output.arrays} if output and fits else set()


def needed_blobs(project: Project, sources: Sequence[Source], goldens: Sequence[Golden]) -> set[str]:
    needed = {digest for golden in goldens for digest in output_blobs(project, golden.capture)}
    for source in all_sources(sources, goldens):
        with suppress(Failure):
            needed |= source_blobs(project, source)
    return needed


def all_sources(sources: Sequence[Source], goldens: Sequence[Golden]) -> list[Source]:
    """These and the goldens' own, each once."""
    return list({repr(source): source for source in (*sources, *(golden.build.source for golden in goldens))}.values())


def tidy(
    project: Project,
    sources: Sequence[Source],
    goldens: Sequence[Golden],
    spare_builds: int = SPARE_BUILDS,
    also: Collection[str] = (),
) -> None:
    """Keeps what these sources and goldens need, the blobs in `also`, and the builds that were used last."""
    keep = needed_blobs(project, sources, goldens).union(also)
    for blob in children(project.blobs):
        if blob.name not in keep:
            blob.unlink()
    builds = sorted(children(project.cache / "builds"), key=lambda folder: folder.stat().st_mtime, reverse=True)
    if len(builds) > spare_builds:
        wanted = set()
        for source in all_sources(sources, goldens):
            with suppress(Failure, BadInput):  # such as a golden whose interpreter is gone
                wanted.add(identify(project, source).id)
        for folder in [folder for folder in builds if folder.name not in wanted][spare_builds:]:
            remove(folder)
    # An index may drop a version, so a golden's environment stays even while its build is gone.
    used = {link.readlink().name for link in project.cache.glob("builds/*/environment")}
    used |= {venv_of(project, golden.build).name for golden in goldens}
    for folder in children(project.cache / "environments"):
        if folder.name not in used:
            remove(folder)
    remove(project.cache / "copies")


def drop_abandoned(project: Project) -> None:
    """The caches of projects that are gone. Hosts may share a home, so another host's go only by their age."""
    remove(project.state / "cache")  # where earlier releases kept them
    drop_old_copies(project.root)
    (project.cache / "owner").touch()
    for folder in children(project.cache.parent):
        with suppress(OSError):
            host, _, root = os.fsdecode((folder / "owner").read_bytes()).partition("\n")
            old = time.time() - (folder / "owner").stat().st_mtime > UNUSED_DAYS * 86400
            gone = not Path(root, ".watchd", "identity").exists() or identity_of(Path(root)) != folder.name
            if gone and folder != project.cache and (old or host == os.uname().nodename):
                remove(folder)

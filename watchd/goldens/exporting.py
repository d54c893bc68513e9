"""Goldens as reviewable text in baselines/. An untracked file goes along only if the user named it."""

import hashlib
import re
import shlex
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from urllib.parse import quote

from watchd.builds import git
from watchd.builds.contents import patterns
from watchd.builds.frozen import files_of, listing
from watchd.builds.untracked import strays_among
from watchd.builds.venvs import read_lock
from watchd.config.project import Project
from watchd.errors import BadInput
from watchd.files import put_blob, write_atomically
from watchd.goldens.file_format import write_goldens
from watchd.goldens.moves import chosen_goldens
from watchd.records.builds import Selection, Source
from watchd.store.blobs import fetch_sources
from watchd.store.database import open_store
from watchd.store.goldens import golden_history
from watchd.text.phrases import printable

ARCHIVES = "_sources"
MOST_NAMED = 20


@dataclass(frozen=True)
class Exported:
    source: Source  # without its strays
    held: tuple[str, ...]  # the files that its archive may hold
    withheld: tuple[str, ...]  # untracked files that it uses


def file_name(name: str) -> str:
    safe = quote(name, safe=" ").replace(".", "%2E")
    return safe if len(safe) <= 120 else f"{safe[:100]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def export(
    project: Project,
    studies: tuple[str, ...],
    folder: Path,
    with_sources: bool,
    named: Sequence[str] = (),
    only: str | None = None,
) -> tuple[list[Path], list[Exported]]:
    """The files written, and what became of each source. `named` are patterns of untracked files that may go."""
    with open_store(project, only) as store:
        goldens = chosen_goldens(store, Selection(studies))
        sources = {repr(golden.build.source): golden.build.source for golden in goldens}
        fetch_sources(store, list(sources.values()))
        locks = {source.lock: read_lock(project, source) for source in sources.values() if source.lock}
        known = {(golden.machine.name, golden.cell.study) for golden in golden_history(store)}
    if not goldens:
        raise BadInput("there is no golden to export; `watchd trigger` records the first")
    outgoing = {key: sorted_out(project, source, named) for key, source in sources.items()}
    goldens = [replace(g, build=replace(g.build, source=outgoing[repr(g.build.source)].source)) for g in goldens]
    goldens, written = project.secrets.certain.cut_from(goldens), []  # an old one may hold a token among its flags
    for machine in sorted({golden.machine.name for golden in goldens}):
        home, own = folder / file_name(machine), [golden for golden in goldens if golden.machine.name == machine]
        for study in sorted({golden.cell.study for golden in own}):
            written.append(path := home / f"{file_name(study)}.json")
            write_atomically(path, write_goldens([golden for golden in own if golden.cell.study == study], locks))
        # Only of studies that were retired here. A file of one that never ran here may be its goldens' only copy.
        files = {home / f"{file_name(study)}.json" for name, study in known if name == machine and not studies}
        for retired in files - set(written):
            retired.unlink(missing_ok=True)
    distinct = list({one.source.digest: one for one in outgoing.values()}.values())
    for one in distinct if with_sources else ():
        written += [path := archive_of(folder, one.source), contents := path.with_suffix(".txt")]
        write_atomically(path, _zipped(project, one))
        write_atomically(contents, "".join(f"{printable(name)}\n" for name in one.held).encode(errors="replace"))
    return written, distinct


def sorted_out(project: Project, source: Source, named: Sequence[str] = ()) -> Exported:
    """Git is asked now, so that it holds for a golden of any age."""
    if not (project.blobs / source.digest).exists():
        return Exported(source, (), ())
    files, root, url = files_of(project.blobs, source), project.root, project.settings.source.repo
    allowed = patterns((*project.settings.source.include, *named), "--include")
    tracked = set(git.tracked_files(root) if git.is_checkout(root) else ())
    tracked |= git.committed_files(git.mirror_of(project, url) if url else root, source.commit)
    private = {file.path for file in files if file.path not in tracked and not allowed.match_file(file.path)}
    if exact := source.commit and not source.dirty and not source.strays:
        # Its commit may be gone. It held all but the studies that the project lent it, and what lay behind links.
        links = tuple(f"{name}/" for name in tracked if (root / name).is_symlink())
        private = {name for name in private if f"{name}/".startswith(("studies/", *links))}
    strays = set() if exact else strays_among(project.blobs, source, files, private)
    if strays:
        digest = listing(project, [file for file in files if file.path not in strays])
        source = replace(source, digest=digest, strays=False, left_out=tuple(sorted(strays)[:MOST_NAMED]))
    held = tuple(file.path for file in files if file.path not in private)
    return Exported(source, held, tuple(sorted(private - strays)))


def how_to_name(names: Sequence[str]) -> str:
    literal = ("/" + re.sub(r"([*?[\\])", r"\\\1", name) for name in names[:MOST_NAMED])
    options = " ".join(f"--include {shlex.quote(pattern)}" for pattern in literal)
    more = f", and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
    return f"`watchd baseline export {options}`{more}"


def lacking_files(project: Project, source: Source) -> list[str]:
    """Those that neither an archive nor the project folder has."""
    wanted = [(file.path, project.blobs / file.digest) for file in files_of(project.blobs, source) if file.digest]
    for name, blob in wanted:
        here = project.root / name
        inside = not blob.exists() and here.is_file() and here.resolve().is_relative_to(project.root)
        if inside and hashlib.sha256(data := here.read_bytes()).hexdigest() == blob.name:
            put_blob(project.blobs, data)
    return [name for name, blob in wanted if not blob.exists()]


def archive_of(folder: Path, source: Source) -> Path:
    return folder / ARCHIVES / f"{source.digest[:16]}.zip"


def _zipped(project: Project, exported: Exported) -> bytes:
    """Blobs by digest, in order and with no dates, so that equal sources give equal archives."""
    buffer, source, held = BytesIO(), exported.source, set(exported.held)
    digests = {file.digest for file in files_of(project.blobs, source) if file.digest and file.path in held}
    with zipfile.ZipFile(buffer, "w") as archive:
        for digest in sorted({source.digest, *digests}):
            archive.writestr(zipfile.ZipInfo(digest), (project.blobs / digest).read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()

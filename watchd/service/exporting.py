"""Goldens as reviewable text in baselines/."""

import hashlib
import zipfile
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from urllib.parse import quote

from watchd.errors import BadInput
from watchd.files import write_atomically
from watchd.measure import caches
from watchd.measure.venvs import read_lock
from watchd.project import Project
from watchd.records.builds import Selection, Source
from watchd.service import benches
from watchd.service.baselines import chosen_goldens
from watchd.service.golden_files import write_goldens
from watchd.store.database import open_store
from watchd.store.goldens import golden_history

ARCHIVES = "_sources"


def file_name(name: str) -> str:
    safe = quote(name, safe=" ").replace(".", "%2E")
    return safe if len(safe) <= 120 else f"{safe[:100]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def export(
    project: Project, studies: tuple[str, ...], folder: Path, with_sources: bool
) -> tuple[list[Path], list[Source]]:
    """The files written, and the sources that no commit can give back and that were not archived."""
    with open_store(project) as store:
        goldens = chosen_goldens(store, Selection(studies))
        sources = list({golden.build.source.digest: golden.build.source for golden in goldens}.values())
        locked = {lock: golden.build.source for golden in goldens if (lock := golden.build.source.lock)}
        store.fetch_blobs(locked)
        locks = {digest: read_lock(project, source) for digest, source in locked.items()}
        known = {(golden.machine.name, golden.cell.study) for golden in golden_history(store)}
        if with_sources:
            benches.fetch_sources(store, sources)
    if not goldens:
        raise BadInput("there is no golden to export; `watchd trigger` records the first")
    written = []
    for machine in sorted({golden.machine.name for golden in goldens}):
        home, own = folder / file_name(machine), [golden for golden in goldens if golden.machine.name == machine]
        for study in sorted({golden.cell.study for golden in own}):
            written.append(path := home / f"{file_name(study)}.json")
            write_atomically(path, write_goldens([golden for golden in own if golden.cell.study == study], locks))
        # Only of studies that were retired here. A file of one that never ran here may be its goldens' only copy.
        files = {home / f"{file_name(study)}.json" for name, study in known if name == machine and not studies}
        for retired in files - set(written):
            retired.unlink(missing_ok=True)
    for source in sources if with_sources else ():
        written.append(path := archive_of(folder, source))
        write_atomically(path, _zipped(project, source))
    return written, [s for s in sources if (s.commit is None or s.dirty) and not archive_of(folder, s).exists()]


def archive_of(folder: Path, source: Source) -> Path:
    return folder / ARCHIVES / f"{source.digest[:16]}.zip"


def _zipped(project: Project, source: Source) -> bytes:
    """Blobs by digest, in order and with no dates, so that equal sources give equal archives."""
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for digest in sorted(caches.source_blobs(project, replace(source, lock=None))):
            archive.writestr(zipfile.ZipInfo(digest), (project.blobs / digest).read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()

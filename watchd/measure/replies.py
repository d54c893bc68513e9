"""Takes secrets out of what a worker answers, and out of the files that it leaves."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from watchd.builds.frozen import files_of
from watchd.config.project import Project
from watchd.files import put_blob
from watchd.measure.worker_process import Worker, WorkerError
from watchd.records.builds import Artefact, Source
from watchd.records.evidence import Sample, Trouble

T = TypeVar("T")


def forget_secret_outputs(project: Project, source: Source, samples: Iterable[Sample]) -> None:
    """A text that holds a secret is kept by its digest alone, as a large output is. So it is still compared."""
    arrays = (array for sample in samples if sample.output for array in sample.output.arrays)
    for digest in {array.digest for array in arrays if array.dtype in ("str", "bytes")}:
        if (blob := project.blobs / digest).exists() and _holds_any(project, blob.read_bytes()):
            _forget(project, source, digest)


def without_secrets(worker: Worker, record: T, samples: Iterable[Sample]) -> T:
    """A reply that holds these samples."""
    project, source = worker.context.project, worker.built.build.source
    forget_secret_outputs(project, source, samples)
    record = project.secrets.cut_from(record)
    if names_a_secret(project, source, record):  # all but its names has been cut
        raise WorkerError(Trouble("failed", "the key of an output holds a secret"), worker)
    return record


def _redacted(project: Project, artefact: Artefact) -> Artefact | None:
    """A text is redacted. Any other file would be spoilt by that, and is given up."""
    if not _holds_any(project, data := (project.blobs / artefact.digest).read_bytes()):
        return artefact
    if b"\0" in data:
        return None if project.secrets.found_in(data) else artefact
    data = project.secrets.redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    return replace(artefact, digest=put_blob(project.blobs, data), size=len(data))


def keep_artefacts(project: Project, source: Source, made: Iterable[Artefact]) -> tuple[list[Artefact], list[str]]:
    """Those that may be stored, and a note on each of the others."""
    pairs = [(one, _redacted(project, one)) for one in made]
    for digest in {one.digest for one, kept in pairs if kept != one}:
        _forget(project, source, digest)
    notes = [f"the artefact {one.name} holds a secret, so it is left out" for one, kept in pairs if not kept]
    return [kept for _, kept in pairs if kept], notes


def names_a_secret(project: Project, source: Source, names: object) -> bool:
    """Cells and outputs are known by their names, so none can be cut. What the code spells out is no secret."""
    text = repr(names)
    found = {value for value in project.secrets.certain.spelled if value in text}
    for file in files_of(project.blobs, source) if found else ():
        if file.digest and file.path.endswith(".py"):
            code = (project.blobs / file.digest).read_text(errors="replace")
            found = {value for value in found if value not in code}
    return bool(found)


def _holds_any(project: Project, data: bytes) -> bool:
    return any(value.encode(errors="surrogateescape") in data for value in project.secrets.spelled)


def _forget(project: Project, source: Source, digest: str) -> None:
    if all(file.digest != digest for file in files_of(project.blobs, source)):
        (project.blobs / digest).unlink(missing_ok=True)

"""Puts a run's logs and artefacts into the site, under names that no browser or server will run."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from watchd.files import children
from watchd.records.builds import Artefact, Cell
from watchd.records.results import Result
from watchd.records.site import Attachment
from watchd.site.staging import Staging
from watchd.text.phrases import amount

MOST_ARTEFACT_BYTES = 64 << 20  # for each run
_INERT = {".txt", ".json", ".csv", ".png", ".jpg", ".gz", ".zip", ".npy", ".npz", ".prof", ".ncu-rep", ".nsys-rep"}


def file_name(name: str) -> str:
    """With one dot, since some servers go by every extension. A page or an SVG would run in the site's origin."""
    path = PurePosixPath(name)
    stem, suffix = (path.stem, path.suffix.lower()) if path.suffix.lower() in _INERT else (path.name, ".bin")
    return (re.sub(r"[^A-Za-z0-9_-]+", "_", stem)[:80] or "_") + suffix


def artefacts_of(results: Sequence[Result]) -> Iterator[tuple[Cell, Artefact, bool]]:
    """Each with whether it fits the run's allowance. Small ones go first."""
    room, listed = MOST_ARTEFACT_BYTES, [(result.cell, one) for result in results for one in result.artefacts]
    for cell, artefact in sorted(listed, key=lambda pair: pair[1].size):
        room -= artefact.size
        yield cell, artefact, room >= 0


def attach(staging: Staging, run: str, results: Sequence[Result]) -> list[Attachment]:
    """The artefacts' blobs must be in the cache."""
    project, found = staging.project, []
    for number, path in enumerate(log for log in children(project.logs / run) if log.is_file()):
        page, text = f"files/{run}/{number}-{file_name(path.stem + '.txt')}", path.read_text("utf-8", "replace")
        staging.write(page, project.secrets.redact(text).encode("utf-8-sig"))  # servers seldom name a text's encoding
        found.append(Attachment(path.name.removeprefix("_"), staging.sizes[page], page=page))
    for cell, artefact, fits in artefacts_of(results):
        blob, reason = project.blobs / artefact.digest, ""
        page = f"files/{artefact.digest[:16]}/{file_name(artefact.name)}"
        if not fits:
            reason = f"past the {amount(MOST_ARTEFACT_BYTES, 'B')} that the site keeps for a run"
        elif not blob.exists():
            reason = "no longer stored"
        elif project.secrets.spelled and project.secrets.found_in(blob.read_bytes()):
            reason = "it holds a secret"
        else:
            staging.share(page, blob)
        found.append(Attachment(artefact.name, artefact.size, cell, None if reason else page, reason))
    return found

"""Makes the files that a study attaches to a cell. One that fails is a note, and costs the cell nothing."""

import csv
import hashlib
import io
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from watchd.study import Skip
from watchd.worker import adapters
from watchd.worker.bound import Bound
from watchd.worker.calls import asked_by, by_name
from watchd.worker.faults import Refusal, explain, print_traceback
from watchd.worker.records import Artefact, Attached
from watchd.worker.values.inputs import changed, state_of
from watchd.worker.values.outputs import keep

# As in report/sheets.py, which a worker may not import.
FORMULA = re.compile(r"^'*(?:[\t\r\n]|\s*[-=+@＝＋－＠])")
MAX_BYTES = 16 << 20
_TOO_LARGE = f"it is larger than {MAX_BYTES >> 20} MiB"


def attach(bound: Bound, seconds: float | None, blobs: Path) -> Attached:
    makers = bound.placement.study.artefacts
    asked = asked_by(makers.values())
    output = bound.output_of(bound.variant, bound.cleanup) if asked & {"output", "reference"} else None
    offered = {**bound.offered(output, seconds, asked), "call": lambda: bound.again}
    before = state_of(bound.placement.inputs)
    files: dict[str, Artefact] = {}
    notes = []
    for name, make in makers.items():
        try:
            if (made := by_name(make, offered)) is None:
                continue
            data, suffix = _contents(made)
            if len(data) > MAX_BYTES:
                raise Refusal(_TOO_LARGE)
            file = name if "." in name else name + suffix
            if file.lower() in files:
                raise Refusal(f"another one is named {file} too")
            keep(blobs, digest := hashlib.sha256(data).hexdigest(), data)
            files[file.lower()] = Artefact(name=file, digest=digest, size=len(data))
        except Skip:
            continue
        except (Exception, SystemExit) as error:
            if not isinstance(error, Refusal):
                print_traceback(error)
            notes.append(f"the artefact {name} failed: {explain(error)}")
    if changed(bound.placement.inputs, before):
        notes.append("an artefact changed set-up's inputs; copy them first")
    return Attached(artefacts=tuple(files.values()), notes=tuple(notes))


def _contents(made: Any) -> tuple[bytes, str]:
    """Its bytes, and the suffix for a name that has none."""
    if isinstance(made, str):
        return made.encode(errors="backslashreplace"), ".txt"
    if isinstance(made, (bytes, bytearray)):
        return bytes(made), ".bin"
    if isinstance(made, os.PathLike):
        if not (path := Path(made)).is_file():
            raise Refusal(f"{path} is not a file")
        plain = path.suffix.isascii() and path.suffix[1:].isalnum() and len(path.suffix) <= 16
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1), path.suffix if plain else ".bin"
    if isinstance(made, Iterable):
        return _table([made] if isinstance(made, Mapping) else made), ".csv"
    raise Refusal(
        f"it returned a value of type {type(made).__name__}; return text, bytes, a Path, a list of dicts, or None"
    )


def _table(rows: Iterable[Any]) -> bytes:
    kept: list[dict[str, str]] = []
    columns: dict[str, None] = {}
    size = 0
    for row in rows:
        if not isinstance(row, Mapping):
            raise Refusal(f"a row is a dict, not a value of type {type(row).__name__}")
        kept.append(texts := {_text(key): _text(value) for key, value in row.items()})
        columns.update(dict.fromkeys(texts))
        size += sum(map(len, texts.values()))
        if size + len(kept) * (len(columns) + 1) > MAX_BYTES:
            raise Refusal(_TOO_LARGE)
    text = io.StringIO()
    writer = csv.DictWriter(text, list(columns))
    writer.writeheader()
    writer.writerows(kept)
    return text.getvalue().encode(errors="backslashreplace")


def _text(value: Any) -> str:
    if adapters.owner(value) and not value.shape:
        value = value.item()
    text = "" if value is None else str(value).replace("\0", "\\0")
    return f"'{text}" if FORMULA.match(text) and not isinstance(value, numbers.Number) else text

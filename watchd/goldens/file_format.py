"""The text form of one study's goldens: sorted, one fact a line, and with no time of export, so that it diffs."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from watchd.builds.tuning import OF_ONE_CELL
from watchd.config.decoding import decode_text
from watchd.errors import BadInput
from watchd.records.builds import Build, Capture, Case, Cell, Golden, Machine, digest_of

FORMAT = 1
MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class _Origin:
    build: Build
    machine: Machine
    lock: tuple[str, ...] = ()  # the lines of the blob that the build's source names


@dataclass(frozen=True)
class _Entry:
    variant: str
    case: Case
    origin: str
    time: datetime
    who: str
    reason: str
    capture: Capture


@dataclass(frozen=True)
class _File:
    watchd_goldens: int
    study: str
    cells: tuple[_Entry, ...]
    origins: dict[str, _Origin]
    # By origin. Inductor's and XLA's belong to a whole build, and would fill the file if each cell repeated them.
    choices: dict[str, dict[str, str]] = field(default_factory=dict)


def write_goldens(goldens: Sequence[Golden], locks: Mapping[str, str]) -> str:
    origins, entries = {}, []
    choices: dict[str, dict[str, str]] = {}
    for one in sorted(goldens, key=lambda golden: golden.cell.label):
        cell, source = one.cell, one.build.source
        origin = _Origin(one.build, one.machine, tuple(locks.get(source.lock or "", "").splitlines()))
        name = f"{(source.commit or 'folder')[:8]}-{digest_of(asdict(origin))[:8]}"
        origins[name] = origin
        time = one.time.replace(microsecond=0)
        own = {file: text for file, text in one.capture.choices.items() if file.startswith(OF_ONE_CELL)}
        if shared := {file: text for file, text in one.capture.choices.items() if file not in own}:
            choices[name] = dict(sorted((choices.get(name, {}) | shared).items()))
        capture = replace(one.capture, choices=own)
        entries.append(_Entry(cell.variant or "", cell.case or {}, name, time, one.who, one.reason, capture))
    study = goldens[0].cell.study
    file = _File(FORMAT, study, tuple(entries), dict(sorted(origins.items())), dict(sorted(choices.items())))
    text = json.dumps(msgspec.to_builtins(file), indent=1, ensure_ascii=False)
    # Escaped, since reading takes them for what an editor or a web page slipped in.
    text = text.replace("\u00a0", "\\u00a0").replace("\u200b", "\\u200b")
    return re.sub(r'"shape": \[\n([\d\s,]*)\]', lambda match: f'"shape": [{" ".join(match[1].split())}]', text) + "\n"


def read_goldens(path: Path) -> list[Golden]:
    file = _read(path)
    return [_golden(path, file, entry) for entry in file.cells]


def read_locks(path: Path) -> list[str]:
    origins = [origin for origin in _read(path).origins.values() if origin.build.source.lock]
    return ["".join(f"{line}\n" for line in origin.lock) for origin in origins]


def _read(path: Path) -> _File:
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path}: larger than {MAX_BYTES >> 20} MiB")
    try:
        text = decode_text(path.read_bytes(), "strict")
    except UnicodeError:
        raise BadInput(f"{path}: it is damaged, or not Unicode; save it as UTF-8") from None
    if re.search("^<{7} ", text, re.MULTILINE):
        raise BadInput(f"{path}: it has an unresolved merge conflict")
    try:
        loaded = json.loads(text)
        version = loaded.get("watchd_goldens") if isinstance(loaded, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise ValueError(f"its format is {version}; upgrade watchd")
        if version != FORMAT:
            raise ValueError(f'it is not an export of goldens, which starts with "watchd_goldens": {FORMAT}')
        return msgspec.convert(loaded, _File)
    except RecursionError:
        raise BadInput(f"{path}: nested too deeply") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise BadInput(f"{path}: {error}") from None


def _golden(path: Path, file: _File, entry: _Entry) -> Golden:
    if (origin := file.origins.get(entry.origin)) is None:
        raise BadInput(f"{path}: a cell names the origin {entry.origin!r}, which the file does not list")
    arrays = entry.capture.output.arrays if entry.capture.output else ()
    source = origin.build.source
    digests = [source.digest, source.lock or source.digest, *(array.digest for array in arrays)]  # become file names
    if "/" in file.study or not all(re.fullmatch("[0-9a-f]{64}", digest) for digest in digests):
        raise BadInput(f"{path}: the study's name or a digest of {entry.variant} is malformed")
    time = entry.time.astimezone(UTC) if entry.time.tzinfo else entry.time.replace(tzinfo=UTC)
    cell = Cell(file.study, entry.case, entry.variant)
    capture = replace(entry.capture, choices=file.choices.get(entry.origin, {}) | entry.capture.choices)
    return Golden("", cell, origin.build, origin.machine, capture, time, None, entry.who, entry.reason)

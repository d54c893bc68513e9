"""Tells a file's format by its content, and gives every format's measurements the same treatment."""

import math
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from watchd.errors import BadInput
from watchd.importers import csv_table, json_lines
from watchd.importers.files import files_under, json_documents, read_text
from watchd.importers.measurements import (
    MAX_NAME,
    MAX_POINTS,
    Contents,
    Hints,
    Measurement,
    Skipped,
    Unrecognised,
    quoted,
    tidy,
    told_apart,
)
from watchd.importers.tools import asv, github_action, google_benchmark, hyperfine, nvbench, pyperf, pytest_benchmark
from watchd.importers.units import Unit, parse_unit
from watchd.text.patterns import matcher

# Each tool's reader, and its signs: the `_outline` of its files holds one of these sets. The first that fits counts.
TOOLS = {
    "asv": (asv.read, [{"commit_hash", "results"}]),
    "pyperf": (pyperf.read, [{"benchmarks[].runs"}]),
    "nvbench": (nvbench.read, [{"benchmarks[].states"}]),
    "pytest-benchmark": (pytest_benchmark.read, [{"machine_info", "benchmarks"}, {"benchmarks[].stats"}]),
    "google-benchmark": (google_benchmark.read, [{"context", "benchmarks"}, {"benchmarks[].real_time"}]),
    "hyperfine": (hyperfine.read, [{"results[].command"}]),
    "github-action-benchmark": (github_action.read, [{"entries{}"}]),
}
Found = tuple[str, Iterable[Measurement | Skipped]]


def read_paths(paths: Sequence[Path], hints: Hints) -> tuple[list[Contents], list[Skipped]]:
    """The files that hold results, and those in folders that were left out."""
    files: list[Contents] = []
    left_out: list[Skipped] = []
    points = 0
    for given in paths:
        before, passed = len(files), len(left_out)
        for path in files_under(given) if given.is_dir() else [given]:
            try:
                contents = read_file(path, hints)
            except BadInput as error:
                if path == given or not isinstance(error, Unrecognised):
                    raise BadInput(f"{path}: {error}") from None
                left_out.append(Skipped(str(path), str(error)))
                continue
            if contents:
                files.append(contents)
                if (points := points + len(contents.measurements)) > MAX_POINTS:
                    raise BadInput(f"more than {MAX_POINTS:,} points at once; import them in parts")
        if given.is_dir() and len(files) == before:
            example = "".join(f" ({first.where}: {first.reason})" for first in left_out[passed : passed + 1])
            raise BadInput(f"{given} holds no results that watchd can read{example}")
    if not files:
        raise BadInput(f"{paths[0]} only describes asv's results; name the folder that holds them")
    return files, left_out


def read_file(path: Path, hints: Hints) -> Contents | None:
    """None for a file that belongs with results and holds none."""
    text, guessed = read_text(path, hints.encoding)
    if not (found := _recognise(text, path, hints)):
        return None
    items = list(_finished(found[1], hints))
    measurements = [item for item in items if isinstance(item, Measurement)]
    skipped = [item for item in items if isinstance(item, Skipped)]
    if skipped and not measurements and found[0] not in TOOLS:
        raise BadInput(f"none of its rows is usable; {skipped[0].where}: {skipped[0].reason}")
    notes = [f"{path} is not UTF-8, and was read as Windows-1252; --encoding names another."] * guessed
    modified = datetime.fromtimestamp(path.stat().st_mtime, UTC)
    return Contents(str(path), found[0], modified, measurements, skipped, notes)


def _recognise(text: str, path: Path, hints: Hints) -> Found | None:
    try:
        documents = json_documents(text)
    except Unrecognised as error:
        try:
            header = csv_table.find_header(text)  # a title may begin with a bracket
        except BadInput:
            raise error from None
        if text.lstrip().startswith(("{", "[{", "[\n")):
            raise
        return "csv", csv_table.read(text, header, hints)
    if not documents:
        return "csv", csv_table.read(text, csv_table.find_header(text), hints)
    if len(documents) == 1:
        return _one_document(documents[0][1], path, hints)
    if {"name", "value"} <= json_lines.fields_of([document for _, document in documents]):
        return "jsonl", json_lines.read(documents, hints)
    raise Unrecognised("it holds several JSON documents, and they are not rows with name, time, value and unit")


def _one_document(document: Any, path: Path, hints: Hints) -> Found | None:
    outline = _outline(document) if isinstance(document, dict) else set()
    for tool, (read, signs) in TOOLS.items():
        if any(sign <= outline for sign in signs):
            try:
                found = list(read(document, path, hints))
            except BadInput as error:
                raise BadInput(f"read as a file of {tool}: {error}") from None
            return tool, found if tool == "github-action-benchmark" else told_apart(found)  # that one holds many runs
    if asv.is_companion(document):
        return None
    listed = document.get("points") if isinstance(document, dict) else document
    rows = listed if isinstance(listed, list) else [document]
    if rows and not {"name", "value"} <= json_lines.fields_of(rows):
        raise Unrecognised(f"it is JSON, but neither rows with name, time, value and unit nor from {', '.join(TOOLS)}")
    if rows is not listed:
        return "jsonl", json_lines.read([(1, document)], hints)
    timeless = rows is document and not json_lines.fields_of(rows) & {"time", "date"}
    items = json_lines.read_list(rows, hints)
    return ("github-action-benchmark", told_apart(items)) if timeless else ("json", items)


def _outline(document: dict[str, Any]) -> set[str]:
    """Each `key`; also `key{}` if it holds an object, and `key[].inner` for the keys of the objects that it lists."""
    outline = set(document)
    for key, value in document.items():
        if isinstance(value, dict):
            outline.add(key + "{}")
        elif isinstance(value, list):
            inner = set[str]().union(*(entry for entry in value if isinstance(entry, dict)))
            outline.update(f"{key}[].{name}" for name in inner)
    return outline


def _finished(items: Iterable[Measurement | Skipped], hints: Hints) -> Iterator[Measurement | Skipped]:
    excluded = matcher(hints.exclude)
    for item in items:
        if isinstance(item, Skipped):
            yield item
            continue
        name, unit = tidy(hints.prefix + tidy(item.name)), parse_unit(item.unit[:MAX_NAME])
        commit, machine = tidy(item.commit or hints.commit or ""), tidy(item.machine or hints.machine or "")
        value = unit.convert(item.value) + 0.0  # no negative zero
        if max(len(name), len(commit), len(machine), len(item.unit)) > MAX_NAME:
            raise BadInput(f"{item.place or quoted(name)}: a text is longer than {MAX_NAME:,} characters")
        if excluded(name):
            continue
        if not tidy(item.name):
            yield Skipped(item.place or "a benchmark", "it has no name")
        elif not math.isfinite(value) or (value < 0 and unit.name == "s"):
            yield Skipped(item.place or name, f"{item.value:g} {item.unit} is no possible value")
        else:
            better = item.better or (None if unit.better and not unit.guessed else hints.better)
            time = item.time or hints.time
            count = None if unit.count is None else Unit("ops", unit.count).convert(item.value)
            yield Measurement(
                name, value, unit.name, time, commit or None, machine or None, better, item.place, item.host, count
            )

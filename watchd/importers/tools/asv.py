"""asv's results folder: a file for each machine, commit and environment, in version 1 or 2."""

import itertools
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from watchd.errors import BadInput
from watchd.importers.files import json_documents, read_text
from watchd.importers.measurements import Hints, Measurement, Skipped, finite, no_number, quoted, shaped
from watchd.importers.times import read_time


class _File(Struct):
    commit_hash: str
    date: int | float | str
    results: dict[str, Any]
    params: dict[str, Any] = {}
    env_name: str | None = None
    python: str = ""
    requirements: dict[str, Any] = {}
    result_columns: list[str] | None = None
    benchmark_version: dict[str, Any] = {}


class _Result(Struct):
    result: Any = None
    params: list[list[Any]] | None = None
    version: Any = None


def is_companion(document: Any) -> bool:
    """machine.json or benchmarks.json, which lie among the results and hold none."""
    if not isinstance(document, dict) or "version" not in document:
        return False
    benchmarks = [entry for key, entry in document.items() if key != "version"]
    return (isinstance(document.get("machine"), str) and "value" not in document) or all(
        isinstance(entry, dict) and "param_names" in entry for entry in benchmarks
    )


def read(document: Any, path: Path, hints: Hints) -> Iterator[Measurement | Skipped]:
    file = shaped(document, _File)
    time = read_time(file.date, hints, "date")  # the commit's: asv is often run long afterwards, in any order
    machine = str(file.params.get("machine") or "")
    packages = (f"{name}{version or ''}" for name, version in sorted(file.requirements.items()))
    environment = file.env_name or "-".join((f"py{file.python}", *packages))
    units = _units_near(path)
    for name, entry in file.results.items():
        if file.result_columns and isinstance(entry, list):
            entry = dict(zip(file.result_columns, entry, strict=False))  # empty columns at the end are dropped
        found = shaped(entry, _Result) if isinstance(entry, dict) else _Result(entry)
        # An edit to a benchmark changes its version, and its results are no longer comparable.
        version = str(found.version or file.benchmark_version.get(name) or "")
        version = re.sub(r"^([0-9a-f]{8})[0-9a-f]{56}$", r"\1", version)
        label = f" [{environment}{f', version {version}' if version else ''}]"
        for case, result in _cases(name, found):
            if (value := finite(result)) is not None:
                unit = units.get(name) or _unit_by_name(name)
                yield Measurement(name + case + label, value, unit, time, file.commit_hash, machine)
            elif isinstance(result, float) and math.isnan(result):
                yield Skipped(name + case, "it was skipped")
            else:
                yield Skipped(name + case, "it failed" if result is None else no_number(result))


def _cases(name: str, found: _Result) -> list[tuple[str, Any]]:
    if found.result is None:
        return [("", None)]
    results, axes = found.result if isinstance(found.result, list) else [found.result], found.params or []
    if len(results) != math.prod(map(len, axes)):
        raise BadInput(f"the results of {quoted(name)} are not one for each combination of its parameters")
    # An address in a parameter's repr would make a new series of every run.
    cases = (
        re.sub(" at 0x[0-9a-fA-F]+", "", ", ".join(str(value).strip() for value in case))
        for case in itertools.product(*axes)
    )
    return [(f"({case})" if axes else "", result) for case, result in zip(cases, results, strict=True)]


def _unit_by_name(name: str) -> str:
    function = name.rpartition(".")[2].lower()
    return "s" if function.startswith("time") else "B" if function.startswith(("mem", "peakmem")) else "unit"


def _units_near(result: Path) -> dict[str, str]:
    for folder in result.resolve().parents[:2]:
        if (index := folder / "benchmarks.json").is_file():
            return _units(index, index.stat().st_mtime_ns)
    return {}


@lru_cache(maxsize=8)
def _units(index: Path, _modified: int) -> dict[str, str]:
    try:
        documents = json_documents(read_text(index, None)[0])
    except BadInput as error:
        raise BadInput(f"its units are in {index}, but {error}") from None
    listed = documents[0][1] if documents and isinstance(documents[0][1], dict) else {}
    return {name: str(entry["unit"]) for name, entry in listed.items() if isinstance(entry, dict) and entry.get("unit")}

"""github-action-benchmark's data.js. Its custom JSON is a list of rows without times, which json_lines reads."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from watchd.importers.measurements import Better, Hints, Measurement, Skipped, finite, shaped, told_apart
from watchd.importers.times import read_time
from watchd.importers.tools.google_benchmark import FITS, SAMPLE, Entry, benchmarks, split_aggregate, typical
from watchd.importers.units import Unit, parse_unit

# For the other tools the unit tells, and tells better: the action takes JMH's ops/s for lower-is-better.
STATED: dict[str, Better] = {"custombiggerisbetter": "higher", "customsmallerisbetter": "lower"}


class _Bench(Struct):
    name: str
    value: Any = None
    unit: str | None = None


class _Entry(Struct):
    date: int | float | str
    benches: list[_Bench]
    tool: str = ""
    commit: dict[str, Any] | None = None


class _File(Struct):
    entries: dict[str, list[_Entry]]


def read(document: Any, path: Path, hints: Hints) -> Iterator[Measurement | Skipped]:
    for suite, listed in shaped(document, _File).entries.items():
        for entry in listed:
            time, commit = read_time(entry.date, hints, "date"), str((entry.commit or {}).get("id") or "")
            better = STATED.get(entry.tool.lower())
            found = (
                Skipped(f"{suite}/{rows[0].name}", "it failed, or has no usable value")
                if (value := typical(rows)) is None
                else Measurement(f"{suite}/{rows[0].name}", value, rows[0].unit, time, commit, better=better)
                for rows in benchmarks(_rows(entry))
            )
            for one in told_apart(found):
                yield Skipped(f"{one.where} at {time:%Y-%m-%d %H:%M}", one.reason) if isinstance(one, Skipped) else one


def _rows(entry: _Entry) -> Iterator[Entry]:
    """Google Benchmark's repetitions come with their aggregates, and its errors as 0."""
    google, names = entry.tool == "googlecpp", {bench.name for bench in entry.benches}
    for bench in entry.benches:
        name, kind = split_aggregate(bench.name, names) if google else (bench.name, SAMPLE)
        written = re.split(r"\t|  ", (bench.unit or "").strip())[0]  # Go's further metrics follow the unit
        unit = Unit(written) if parse_unit(written).guessed else parse_unit(written)  # then its series decides
        value = finite(bench.value)
        if kind not in FITS:
            yield Entry(name, kind, None if google and not value else value and unit.convert(value), unit.name)

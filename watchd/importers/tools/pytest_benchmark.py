"""pytest-benchmark's --benchmark-json, and the files that it saves in .benchmarks/."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC
from pathlib import Path
from typing import Any

from msgspec import Struct

from watchd.importers.measurements import Hints, Measurement, Skipped, finite, no_number, shaped
from watchd.importers.times import read_time


class _Benchmark(Struct):
    fullname: str  # `name` can be the same in two files
    stats: dict[str, Any]


class _File(Struct):
    benchmarks: list[_Benchmark]
    datetime: str | None = None
    commit_info: dict[str, Any] | None = None
    machine_info: dict[str, Any] | None = None


def read(document: Any, path: Path, hints: Hints) -> Iterator[Measurement | Skipped]:
    file = shaped(document, _File)
    # Versions that write no zone write UTC.
    time = read_time(file.datetime, replace(hints, zone=UTC), "datetime") if file.datetime else None
    commit = str((file.commit_info or {}).get("id") or "")
    commit = "" if commit in ("unversioned", "unknown") else commit
    host = str((file.machine_info or {}).get("node") or "")
    for benchmark in file.benchmarks:
        median = benchmark.stats.get("median")  # `data` is often absent, and may be cut short
        if (value := finite(median)) is None:
            yield Skipped(benchmark.fullname, no_number(median))
        else:
            yield Measurement(benchmark.fullname, value, "s", time, commit, host=host)

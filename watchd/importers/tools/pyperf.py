"""pyperf's and pyperformance's JSON."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from watchd.errors import BadInput
from watchd.importers.measurements import Hints, Measurement, Skipped, middle, shaped
from watchd.importers.times import read_times


class _Run(Struct):
    values: list[Any] = []  # already for one loop; a calibration run has none
    metadata: dict[str, Any] = {}


class _Benchmark(Struct):
    runs: list[_Run]
    metadata: dict[str, Any] = {}


class _File(Struct):
    benchmarks: list[_Benchmark]
    metadata: dict[str, Any] = {}


def read(document: Any, path: Path, hints: Hints) -> Iterator[Measurement | Skipped]:
    file = shaped(document, _File)
    for number, benchmark in enumerate(file.benchmarks, 1):
        shared = file.metadata | benchmark.metadata
        about = shared | (benchmark.runs[0].metadata if benchmark.runs else {})
        if not about.get("name"):
            raise BadInput(f"benchmark {number} has no name")
        unit = str(about.get("unit") or "second")
        # --track-memory keeps the name that the benchmark has when it is timed.
        name = f"{about['name']}{' (memory)' * (unit == 'byte')}"
        if (value := middle(sample for run in benchmark.runs for sample in run.values)) is None:
            yield Skipped(name, "it has no values, or only warm-ups")
            continue
        dates = {str(date): "date" for run in benchmark.runs if (date := run.metadata.get("date", shared.get("date")))}
        time = min(read_times(dates, hints).values(), default=None)
        commit, host = str(about.get("commit_id") or ""), str(about.get("hostname") or "")
        yield Measurement(name, value, unit, time, commit, host=host)

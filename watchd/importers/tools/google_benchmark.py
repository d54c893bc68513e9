"""Google Benchmark's JSON."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from watchd.errors import BadInput
from watchd.importers.measurements import Hints, Measurement, Skipped, finite, middle, quoted, shaped
from watchd.importers.times import read_time
from watchd.importers.units import parse_unit

SAMPLE = ""
FITS = ("BigO", "RMS")  # curves fitted over a family of benchmarks: no measurements


class _Row(Struct):
    name: str
    run_name: str | None = None
    run_type: str | None = None
    aggregate_name: str | None = None
    family_index: int | None = None
    per_family_instance_index: int | None = None
    repetition_index: int | None = None
    real_time: Any = None
    time_unit: str = "ns"
    error_occurred: bool = False
    error_message: str = ""
    skipped: bool = False
    skip_message: str = ""


class _File(Struct):
    benchmarks: list[_Row]
    context: dict[str, Any] = {}


class Entry(NamedTuple):
    name: str
    kind: str  # SAMPLE, or an aggregate's name
    value: float | None
    unit: str = "s"
    why: str = ""  # it has no value
    family: object = None
    repetition: int | None = None


def split_aggregate(name: str, names: Collection[str]) -> tuple[str, str]:
    """The benchmark and the statistic, where only a suffix tells. A benchmark may itself be called `row_mean`."""
    base, _, suffix = name.rpartition("_")
    family = FITS if suffix in FITS else ("mean", "stddev") if suffix in ("mean", "median", "stddev", "cv") else ()
    return (base, suffix) if family and all(f"{base}_{other}" in names for other in family) else (name, SAMPLE)


def benchmarks(rows: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Each one's rows. Two may share a name, so rows are repetitions only if numbered, or if aggregates follow."""
    groups: list[list[Entry]] = []
    latest: dict[object, list[Entry]] = {}
    for row in rows:
        group = latest.get(key := (row.name, row.unit, row.family), [])
        if row.kind == SAMPLE:
            fresh = not group or group[-1].kind != SAMPLE or row.repetition == 0
        else:
            fresh = not group or any(one.kind == row.kind for one in group)
        if fresh:
            groups.append(group := [])
            latest[key] = group
        group.append(row)
    for group in groups:
        yield from [group] if group[-1].kind != SAMPLE or group[-1].repetition else ([row] for row in group)


def typical(rows: list[Entry]) -> float | None:
    """The median of the repetitions; in a file of aggregates only, their median, or else their mean."""
    found = (middle(row.value for row in rows if row.kind == kind) for kind in (SAMPLE, "median", "mean"))
    return next((value for value in found if value is not None), None)


def read(document: Any, path: Path, hints: Hints) -> Iterator[Measurement | Skipped]:
    file = shaped(document, _File)
    time = read_time(date, hints, "context.date") if (date := file.context.get("date")) else None
    names = {row.name for row in file.benchmarks}
    rows = []
    for row in file.benchmarks:
        name, kind = split_aggregate(row.name, names)
        if row.run_type and row.run_type.strip().lower() in ("iteration", "aggregate"):
            aggregate = row.run_type.strip().lower() == "aggregate"
            name = row.run_name or (name if aggregate else row.name)
            kind = (row.aggregate_name or row.name.rpartition("_")[2]) if aggregate else SAMPLE
        if kind in FITS:
            continue
        if (unit := parse_unit(row.time_unit)).name != "s":
            raise BadInput(f"{quoted(row.name)} has the time_unit {quoted(row.time_unit)}, which is no time")
        value, why = finite(row.real_time), "it has no usable real_time"
        if row.error_occurred or row.skipped:  # such a row still has a time, of 0
            why = f"it failed: {row.error_message}" if row.error_occurred else f"it was skipped: {row.skip_message}"
            value = None
        family = row.family_index, row.per_family_instance_index
        rows.append(Entry(name, kind, value and unit.convert(value), "s", why, family, row.repetition_index))
    for group in benchmarks(rows):
        if (value := typical(group)) is None:
            yield Skipped(group[0].name, group[0].why.removesuffix(": "))
        else:
            yield Measurement(group[0].name, value, "s", time, host=str(file.context.get("host_name") or ""))

"""JSON Lines, a JSON list of the same objects, and `watchd export --json`."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from watchd.errors import BadInput
from watchd.importers.measurements import MAX_POINTS, Hints, Measurement, Skipped
from watchd.importers.rows import Row, columns_of, read_rows, require_time, require_unit

_columns = lru_cache(maxsize=256)(columns_of)


def fields_of(objects: Iterable[Any]) -> set[str]:
    shapes = {tuple(entry) for entry in objects if isinstance(entry, dict)}
    return {field for keys in shapes for field in _columns(keys)[0]}


def read(lines: Sequence[tuple[int, Any]], hints: Hints) -> Iterator[Measurement | Skipped]:
    require_time(fields_of(entry for _, entry in lines), hints)
    return _read(((f"line {line}", entry) for line, entry in lines), hints)


def read_list(objects: Sequence[Any], hints: Hints) -> Iterator[Measurement | Skipped]:
    """It may have no times at all, as github-action-benchmark's custom JSON has none."""
    if len(objects) > MAX_POINTS:
        raise BadInput(f"it has more than {MAX_POINTS:,} rows; split it")
    return _read(((f"row {number}", entry) for number, entry in enumerate(objects, 1)), hints)


def _read(objects: Iterable[tuple[str, Any]], hints: Hints) -> Iterator[Measurement | Skipped]:
    rows, fields, any_unit = [], set[str](), ""
    for place, entry in objects:
        if not isinstance(entry, dict):
            raise BadInput(f"{place} is not an object with name, time, value and unit")
        columns, unit = _columns(tuple(entry))
        values = list(entry.values())
        cells = {field: _cell(values[column], field, place) for field, column in columns.items()}
        rows.append(Row(place, **({"unit": unit} | cells)))
        fields.update(columns)
        any_unit = any_unit or unit
    require_unit(fields, any_unit, rows, hints)
    return read_rows(rows, hints, dated=bool(fields & {"time", "date"}))


def _cell(value: Any, field: str, place: str) -> Any:
    if isinstance(value, str):
        return value.strip()
    if field == "value":
        return value
    if isinstance(value, dict | list):
        raise BadInput(f"{place}: `{field}` must be text, not a list or an object")
    return "" if value is None else str(value)

"""Rows of name, time, value and unit, whether they came from CSV or JSON Lines."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from watchd.errors import BadInput
from watchd.importers.measurements import Better, Hints, Measurement, Skipped, finite, no_number, quoted, tidy
from watchd.importers.numbers import check_thousands, read_numbers
from watchd.importers.times import read_times
from watchd.importers.units import parse_unit

# Where a table has several headings for one field, the first of these counts.
HEADINGS = {
    "name": ("name", "series", "series name", "benchmark", "benchmark name"),
    "time": ("time", "timestamp", "datetime", "date time", "time stamp"),
    "date": ("date",),
    "value": ("value",),
    "unit": ("unit", "units"),
    "commit": ("commit", "commit hash", "commit id", "commit sha", "sha", "revision"),
    "machine": ("machine", "machine name"),
    "better": ("better",),
}
_BRACKETS = re.compile(r"(.*?)[(\[](.*)[)\]]")
_CLOCK = re.compile(r"\d\d?[:.]\d\d(?!\d)")
_BETTER: dict[str, Better | None] = {"": None, "lower": "lower", "higher": "higher"}


class Row(Struct, frozen=True, gc=False):
    place: str
    name: str = ""
    time: str = ""
    date: str = ""
    value: Any = None
    unit: str = ""
    commit: str = ""
    machine: str = ""
    better: str = ""

    @property
    def when(self) -> str:
        """A spreadsheet often has the day in one column and the time of day in another."""
        return f"{self.date} {self.time}" if self.date and _CLOCK.match(self.time) else self.time or self.date


def columns_of(headings: Sequence[str]) -> tuple[dict[str, int], str]:
    """The column of each field, and the unit in a heading such as "Value (ms)"."""
    words, brackets = [], []
    for heading in headings:
        plain = unicodedata.normalize("NFKC", heading[:100]).strip()
        parts = _BRACKETS.fullmatch(plain)
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[^\w]|_", " ", parts[1] if parts else plain)
        words.append(" ".join(spaced.casefold().split()))
        brackets.append(parts[2].strip() if parts else "")
    columns = {}
    for field, spellings in HEADINGS.items():
        if heading := next((spelling for spelling in spellings if spelling in words), ""):
            columns[field] = words.index(heading)
    if {"name", "value"} <= columns.keys():
        for column in columns.values():
            if words.count(words[column]) > 1:
                raise BadInput(f"two columns are called {words[column]!r}; rename one")
    unit = brackets[columns["value"]] if "value" in columns else ""
    return columns, unit if parse_unit(unit).known else ""


def require_time(fields: Collection[str], hints: Hints) -> None:
    if "time" not in fields and "date" not in fields and not hints.time:
        raise BadInput("it has no `time`; add one, or give --time for all its rows")


def require_unit(fields: Collection[str], unit: str, rows: Sequence[Row], hints: Hints) -> None:
    typed = all(re.search(r"[^\d.,\s]$", str(row.value or "?")) for row in rows)  # such as "12 ms"
    if "unit" not in fields and not unit and hints.unit is None and not typed:
        raise BadInput("it has no `unit`; add one, or give --unit for all its rows, such as --unit ms")


def read_rows(
    rows: Sequence[Row], hints: Hints, *, semicolons: bool = False, dated: bool = True
) -> Iterator[Measurement | Skipped]:
    texts: dict[str, str] = {}
    for row in rows:
        if isinstance(row.value, str):
            texts.setdefault(row.value, row.place)
    numbers = read_numbers(texts, hints.decimal, semicolons)
    usable: list[tuple[Row, float, str]] = []
    for row in rows:
        value, typed = numbers.get(row.value, (None, "")) if isinstance(row.value, str) else (finite(row.value), "")
        if value is None or (typed and not row.unit and not parse_unit(typed).known):
            yield Skipped(row.place, no_number(row.value))
        elif typed and row.unit and parse_unit(typed) != parse_unit(row.unit):
            yield Skipped(row.place, f"{quoted(row.value)} is no number of {quoted(row.unit)}")
        elif not tidy(row.name) or (dated and not row.when and not hints.time):
            yield Skipped(row.place, f"it has no {'time' if tidy(row.name) else 'name'}")
        else:
            usable.append((row, value, row.unit or typed or hints.unit or ""))
    if not hints.decimal:
        check_thousands([(row.name, row.value, value) for row, value, _ in usable if isinstance(row.value, str)], texts)
    places: dict[str, str] = {}
    for row, _, _ in usable:
        if row.when:
            places.setdefault(row.when, row.place)
    times = read_times(places, hints)
    measurements = [
        Measurement(
            tidy(row.name), value, given, times.get(row.when), row.commit, tidy(row.machine), _better(row), row.place
        )
        for row, value, given in usable
    ]
    # Only a program writes `better`, and watchd's own export must come back as it was.
    if hints.letter_case != "keep" and (hints.letter_case or not any(row.better for row in rows)):
        measurements = _one_spelling(_one_spelling(measurements, "name", hints), "machine", hints)
    yield from measurements


def _better(row: Row) -> Better | None:
    if (word := row.better.casefold()) not in _BETTER:
        raise BadInput(f"{row.place}: `better` is lower or higher, not {quoted(row.better)}")
    return _BETTER[word]


def _one_spelling(measurements: list[Measurement], field: str, hints: Hints) -> list[Measurement]:
    """Names that differ only in letter case: a slip of the hand, or `ls -r` and `ls -R`?"""
    spellings: dict[str, list[str]] = defaultdict(list)
    for text, _ in Counter(getattr(measurement, field) for measurement in measurements).most_common():
        spellings[unicodedata.normalize("NFKC", text).casefold().rstrip(".")].append(text)
    if not (usual := {text: group[0] for group in spellings.values() for text in group[1:]}):
        return measurements
    if hints.letter_case:
        return [
            replace(one, **{field: usual[text]}) if (text := getattr(one, field)) in usual else one
            for one in measurements
        ]
    # Two spellings that were both measured at one time are two things.
    other = "machine" if field == "name" else "name"
    together = {(getattr(one, field), (getattr(one, other), one.time)) for one in measurements}
    distinct = {text for text, occasion in together if text in usual and (usual[text], occasion) in together}
    for measurement in measurements:
        if (text := getattr(measurement, field)) in usual and text not in distinct:
            raise BadInput(
                f"{measurement.place}: {quoted(text)} differs from {quoted(usual[text])} only in letter case, "
                "width or a final point; --letter-case ignore makes them one, and --letter-case keep leaves them two"
            )
    return measurements

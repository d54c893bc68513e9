"""CSV, as a program or a spreadsheet writes it."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from msgspec.structs import replace

from watchd.errors import BadInput
from watchd.importers.measurements import MAX_POINTS, Hints, Measurement, Skipped, Unrecognised, quoted
from watchd.importers.rows import Row, columns_of, read_rows, require_time, require_unit
from watchd.importers.units import parse_unit

HEADER_LINES = 100
MAX_CELLS = 30 * MAX_POINTS
LONGEST_HEADER = 20_000
_VALUE = re.compile("value", re.IGNORECASE)
_WHOLE = re.compile(r"[+-]?\d+(\.\d{3})*")
_FRACTION = re.compile(r"\d{1,15}(\.\d+)?([eE][+-]?\d+)? *(?P<unit>[^\d/.].*)?")
_WORDY = re.compile(r"(notes?|comments?|remarks?|description|branch|tags?|label|host|status|)", re.IGNORECASE)
_NO_WORDS = re.compile(r"[^a-z]*|[\d.,+-]+e[+-]?\d+|n/?a|nan|null|none|-?inf", re.IGNORECASE)
# The apostrophe that keeps a spreadsheet from running a name as a formula.
_GUARD = re.compile(r"'(?='*(\s*[-=+@＝＋－＠]|[\t\n]))")


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    cells: list[str]
    columns: dict[str, int]
    unit: str

    @cached_property
    def width(self) -> int:
        return max(index for index, cell in enumerate(self.cells) if cell) + 1


def find_header(text: str) -> Header:
    """The first line that names the columns, under whatever title."""
    stated = re.match(r'\s*"?sep=(.)', text, re.IGNORECASE)
    nearest: dict[str, int] = {}
    for number, line in enumerate(text[: HEADER_LINES * LONGEST_HEADER].split("\n")[:HEADER_LINES], 1):
        for separator in ",;\t|" + (stated[1] if stated and stated[1] not in '" ' else ""):
            cells = next(csv.reader([line[:LONGEST_HEADER]], delimiter=separator, skipinitialspace=True), [])
            columns, unit = columns_of(cells) if len(cells) > 1 else ({}, "")
            if {"name", "value"} <= columns.keys():
                return Header(number, separator, [cell.strip() for cell in cells], columns, unit)
            nearest = max(nearest, columns, key=len)
    if len(nearest) > 1:
        missing = " or ".join(f"`{field}`" for field in ("name", "value") if field not in nearest)
        raise Unrecognised(f"its header has no column {missing}; a table needs name, time, value and unit")
    raise Unrecognised(
        f"it is neither JSON nor a table with name, time, value and unit in one of its first {HEADER_LINES} lines"
    )


def read(text: str, header: Header, hints: Hints) -> Iterator[Measurement | Skipped]:
    if text.count("\n") > MAX_POINTS + HEADER_LINES:
        raise BadInput(f"it has more than {MAX_POINTS:,} lines; split it")
    if text.count(header.separator) > MAX_CELLS:
        raise BadInput(f"it has more than {MAX_CELLS:,} cells; split it, or drop the columns that are not imported")
    rows = list(_rows(text, header, hints))
    require_time(header.columns, hints)
    require_unit(header.columns, header.unit, [row for row in rows if not row.unit], hints)
    return read_rows(rows, hints, semicolons=header.separator == ";")


def _rows(text: str, header: Header, hints: Hints) -> Iterator[Row]:
    lines = islice(io.StringIO(text, newline="\n"), header.line, None)
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    guarded, above, following = "'" in text, header.line, header.line + 1
    unit_above, first = header.unit, True  # of the rows under the last header
    split: dict[int, tuple[int, str]] = {}  # by header: its first number that a comma may have cut in two
    wordy: set[int] = set()  # the headers whose column after the value is not one of numbers
    try:
        for record in reader:
            line, following = following, above + reader.line_num + 1
            cells = [cell.strip() for cell in record]
            if not any(cells) or (cells[0].startswith("#") and not any(cells[1:])):
                continue
            # Files that were joined keep their headers, which may differ in order and unit.
            if any(map(_VALUE.match, cells)):
                columns, unit = columns_of(cells)
                if {"name", "value"} <= columns.keys() and len(columns) >= min(len(header.columns), 3):
                    header = Header(line, header.separator, cells, columns, unit)
                    unit_above, first = unit, True
                    continue
            if guarded:
                cells = [cell[1:] if _GUARD.match(cell) else cell for cell in cells]
            cells += [""] * (header.width - len(cells))
            row = Row(f"line {line}", **{field: cells[column] for field, column in header.columns.items()})
            # An unquoted 1,5 moves every later cell along, and would be read as 1.
            shifted = row.unit.isdigit() and (len(record) > header.width or row.unit != "1")
            if shifted or any(cells[len(header.cells) :]):
                raise BadInput(
                    f"line {line} has more cells than the header, or a number for its unit; "
                    f"put quotes around a name or number that holds {quoted(header.separator)}"
                )
            if header.separator == "," and hints.decimal != "point":
                if number := _cut_number(header, cells):
                    split.setdefault(header.line, (line, number))
                if _no_number_follows(header, record, cut=bool(number)):
                    wordy.add(header.line)
                if header.line in wordy and header.line in split:
                    raise BadInput(
                        "line {}: {!r} may be one number; put quotes around it, ".format(*split[header.line])
                        + "or give --decimal point if these are two cells"
                    )
            if first and not row.name and not re.search(r"\d", row.value + row.when):  # a row of units
                below = row.value.strip("()[]")
                unit_above = unit_above or (below if parse_unit(below).known else "")
            else:
                yield replace(row, unit=unit_above) if unit_above and not row.unit else row
            first = False
    except csv.Error as error:
        raise BadInput(
            f"line {following}: a quote is misplaced or never closed, or a cell is too long ({error})"
        ) from None


def _cut_number(header: Header, cells: list[str]) -> str | None:
    """The value and the next cell, if together they read as a number such as 1,5 or 1,234.5 ms."""
    at = header.columns["value"]
    value, after = [*cells, ""][at : at + 2]
    if not _WHOLE.fullmatch(value) or not (rest := _FRACTION.fullmatch(after)):
        return None
    field = next((field for field, column in header.columns.items() if column == at + 1), None)
    if field in ("name", "time", "date") or (field == "commit" and len(after) >= 7):
        return None
    if field == "unit" and after == "1":  # a unit of its own, unless the real one follows
        return f"{value},1" if any(parse_unit(cell).known for cell in cells[at + 2 : at + 3]) else None
    return f"{value},{after}" if not rest["unit"] or parse_unit(rest["unit"]).known else None


def _no_number_follows(header: Header, record: list[str], *, cut: bool) -> bool:
    """Whether this row or the header shows that a number after the value is out of place."""
    at = header.columns["value"] + 1
    if at >= len(record) or at >= len(header.cells):
        return True
    if cut:
        longer = len(record) > len(header.cells)
        return longer or at in header.columns.values() or bool(_WORDY.fullmatch(header.cells[at]))
    return not _NO_WORDS.fullmatch(record[at].strip()) and not _FRACTION.fullmatch(record[at].strip())

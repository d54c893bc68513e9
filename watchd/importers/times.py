"""Times in their many spellings. A column is read whole: 31/01/2026 settles what 01/02/2026 means."""

import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any

from dateutil import parser

from watchd.errors import BadInput
from watchd.importers.measurements import Hints, quoted

YEARS = range(1970, 2200)
LONGEST = 100
_SERIAL_DAYS = (32_874, 73_051)  # 1990 to 2100, as spreadsheets count
_EPOCH_SECONDS = (631_152_000, 4_102_444_800)  # the same years
_NUMBER = re.compile(r"\d+([.,]\d+)?")
_DIGITS = re.compile(r"(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d?)(?!\d)\.?(?:[-T_, ]+(.*))?")
_DOTTED_CLOCK = re.compile(r"^\d\d?\.\d\d(\.\d\d)?(?!\d)")
# Those that mean one thing. CST, IST and BST each name several zones.
_ZONES = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "KST": 9}
_ZONES |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}


def read_time(value: Any, hints: Hints, where: str) -> datetime:
    return read_times({str(value): where}, hints)[str(value)]


def read_times(cells: Mapping[str, str], hints: Hints) -> dict[str, datetime]:
    """In UTC. `cells` gives the place where each text first stands."""
    plain = {cell: _plain(cell) for cell in cells}
    order = _date_order(cells, plain, hints.date_order)
    found = {}
    for cell, text in plain.items():
        try:
            time = _parse(text, order, hints.zone)
            if time.year not in YEARS:
                raise ValueError
            found[cell] = (time if time.tzinfo else time.replace(tzinfo=hints.zone)).astimezone(UTC)
        except BadInput as error:
            raise BadInput(f"{cells[cell]}: {quoted(cell)} {error}") from None
        except (ValueError, ArithmeticError, LookupError):
            raise BadInput(
                f"{cells[cell]}: {quoted(cell)} is no date from {YEARS[0]} to {YEARS[-1]} that watchd can read; "
                "write it like 2026-05-01 or 2026-05-01T14:30:00Z"
            ) from None
    return found


def _plain(cell: str) -> str:
    if len(cell) > LONGEST:
        return ""
    if not cell.isascii():
        cell = re.sub(r" ?[年月년월] ?", "-", re.sub("[日일]", " ", unicodedata.normalize("NFKC", cell)))
    return cell.strip()


def _day(parts: re.Match[str], order: str) -> date | None:
    named = dict(zip(order, (parts[1], parts[3], parts[4]), strict=True))
    century = {2: 1900 if int(named["y"]) >= 70 else 2000, 4: 0}.get(len(named["y"]))
    with suppress(ValueError):
        return None if century is None else date(century + int(named["y"]), int(named["m"]), int(named["d"]))
    return None


def _date_order(cells: Mapping[str, str], plain: Mapping[str, str], given: str | None) -> str:
    """The one order of day, month and year that fits every date written in digits."""
    dates = {cell: parts for cell, text in plain.items() if (parts := _DIGITS.fullmatch(text)) and len(parts[1]) < 3}
    marks = {parts[2] for parts in dates.values()}
    orders = [given] if given else ["dmy", "mdy", *["ymd"] * (marks == {"-"})]
    for cell, parts in dates.items():
        fitting = [order for order in orders if _day(parts, order)]
        if not fitting and any(_day(parts, order) for order in ("dmy", "mdy")):
            why = f"--date-order {given}" if given else f"the dates above it, which are {' or '.join(orders)}"
            raise BadInput(f"{cells[cell]}: the order of day and month in {quoted(cell)} does not fit {why}")
        orders = fitting or orders
    if marks == {"."}:  # those who write dates with points put the day first
        return orders[0]
    for cell, parts in dates.items():
        if len({_day(parts, order) for order in orders}) > 1:
            meanings = ", ".join(f"{_day(parts, order)} with --date-order {order}" for order in orders)
            raise BadInput(f"{cells[cell]}: {quoted(cell)} is ambiguous: {meanings}")
    return orders[0]


def _parse(text: str, order: str, zone: tzinfo) -> datetime:
    if _NUMBER.fullmatch(text):
        return _from_number(text)
    if parts := _DIGITS.fullmatch(text):
        if not (day := _day(parts, "ymd" if len(parts[1]) == 4 else order)):
            raise ValueError
        # ISO 8601 would take the 14.30 of a Nordic spreadsheet for a fraction.
        clock = _DOTTED_CLOCK.sub(lambda found: found[0].replace(".", ":"), parts[5] or "00:00")
        text = f"{day} {clock}"
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if not parts and not re.search("[A-Za-z]{3}", text):  # dateutil would guess at the order of bare numbers
        raise ValueError

    def named_zone(name: str | None, offset: int | None) -> tzinfo | None:
        if offset is not None:
            return timezone(timedelta(seconds=offset))
        if name in _ZONES:
            return timezone(timedelta(hours=_ZONES[name]))
        if name and zone is UTC:
            raise BadInput(f"has the ambiguous time zone {name}; name it with --timezone, such as America/Chicago")
        return None

    # dateutil reads GMT+1 as POSIX does, an hour behind; browsers and people mean an hour ahead.
    text = re.sub(r"(GMT|UTC) ?(?=[+-]\d)| \(.*\)$", "", text)
    return parser.parse(text, default=datetime(4, 1, 1), yearfirst=order == "ymd", tzinfos=named_zone)


def _from_number(text: str) -> datetime:
    if len(text) in (8, 12, 14) and text.isdigit() and text.startswith(("19", "20")):
        return datetime.fromisoformat(f"{text[:8]}T{text[8:] or '00'}")
    number = Decimal(text.replace(",", "."))
    if _SERIAL_DAYS[0] <= number < _SERIAL_DAYS[1]:
        return datetime(1899, 12, 30) + timedelta(seconds=round(number * 86_400))
    for parts in (1, 10**3, 10**6, 10**9):
        if _EPOCH_SECONDS[0] <= number / parts < _EPOCH_SECONDS[1]:
            return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=round(number * 10**6 / parts))
    raise ValueError

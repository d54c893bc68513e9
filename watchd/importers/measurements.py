"""What every format is read into, and what a user can say that a file does not."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from statistics import median
from typing import Any, Literal, TypeVar

import msgspec

from watchd.errors import BadInput
from watchd.text.phrases import shorten

T = TypeVar("T")
Better = Literal["lower", "higher"]

MAX_POINTS = 1_000_000
MAX_NAME = 4096


class Unrecognised(BadInput):
    """A file that is in none of the formats. In a folder it is left out; named by itself, it is an error."""


@dataclass(frozen=True)
class Hints:
    """The command's options. They fill gaps and settle doubts; only `machine` may overrule what a file implies."""

    time: datetime | None = None
    commit: str | None = None
    machine: str | None = None
    unit: str | None = None
    better: Better | None = None
    prefix: str = ""
    exclude: tuple[str, ...] = ()
    zone: tzinfo = UTC
    date_order: str | None = None  # "dmy", "mdy" or "ymd"
    decimal: str | None = None  # "point" or "comma"
    letter_case: str | None = None  # "keep" or "ignore"
    encoding: str | None = None


class Measurement(msgspec.Struct, frozen=True, gc=False):
    name: str
    value: float
    unit: str
    time: datetime | None = None
    commit: str | None = None
    machine: str | None = None
    better: Better | None = None  # set only where it was stated
    place: str = ""  # such as "line 3"
    host: str | None = None  # no machine's name: on a CI runner it changes with every job
    count: float | None = None  # its value for a series of `ops`, if its unit may be a count too, as Mops may


@dataclass(frozen=True)
class Skipped:
    where: str
    reason: str


@dataclass(frozen=True)
class Contents:
    """One file, with its names tidied and its units normalised."""

    path: str
    format: str
    modified: datetime
    measurements: list[Measurement]
    skipped: list[Skipped]
    notes: list[str]


def told_apart(found: Iterable[Measurement | Skipped]) -> Iterator[Measurement | Skipped]:
    """Of one run. Benchmarks that share a name become `name (1 of 2)`; one that failed keeps its place."""
    items = list(found)
    homes = {one.name: (one.machine, one.commit) for one in items if isinstance(one, Measurement)}
    keys = [
        (tidy(one.name), one.machine, one.commit)
        if isinstance(one, Measurement)
        else (tidy(one.where), *homes.get(one.where, ()))
        for one in items
    ]
    totals, seen = Counter(keys), Counter[object]()
    for key, one in zip(keys, items, strict=True):
        seen[key] += 1
        if isinstance(one, Measurement) and key[0] and totals[key] > 1:
            one = msgspec.structs.replace(one, name=f"{key[0]} ({seen[key]} of {totals[key]})")
        yield one


def finite(value: Any) -> float | None:
    """A JSON number, also one written as text."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and not isinstance(value, bool) else None


def middle(samples: Iterable[Any]) -> float | None:
    numbers = [number for number in map(finite, samples) if number is not None]
    return finite(median(numbers)) if numbers else None


def quoted(value: Any) -> str:
    return repr(shorten(value, 80)) if isinstance(value, str) else shorten(str(value), 80)


def no_number(value: Any) -> str:
    return "it has no value" if value in (None, "") else f"{quoted(value)} is no usable number"


@lru_cache(maxsize=65536)
def tidy(text: str) -> str:
    """One spelling for names that look the same: no colour codes, control characters or outer blanks."""
    text = re.sub("\x1b\\[[0-9;]*m|[\0\u200b\ufeff]", "", text.encode(errors="replace").decode())
    return unicodedata.normalize("NFC", re.sub("[\x01-\x1f\x7f-\xa0\u202f]", " ", text)).strip()


def shaped(document: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(document, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        cause = str(error).replace("`", "").replace("$.", "").replace("Object missing required field", "no key")
        raise BadInput(shorten(cause.replace("Expected", "expected").replace(" - at", " at"), 300)) from None

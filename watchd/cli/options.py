"""The options that commands share, and how their text is read."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from watchd.errors import BadInput, unknown
from watchd.host.control import now
from watchd.records.builds import Selection
from watchd.text.redaction import redacted

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_PLACEHOLDERS = ("", "why", "reason", "text", "todo")


class Profile(StrEnum):
    quick = "quick"
    full = "full"


def option(usage: str, meaning: str, **more: Any) -> Any:
    """`usage` is as the help prints it, such as "--force" or "--case KEY=VALUE". Choices take any letter case."""
    flags = [word for word in usage.split() if word.startswith("-")]
    metavar = next((word for word in usage.split() if word not in flags), None)
    return typer.Option(*flags, metavar=metavar, help=meaning, case_sensitive=False, **more)


def argument(usage: str, meaning: str) -> Any:
    return typer.Argument(metavar=usage, help=meaning, show_default=False)


def _positive(number: float | None) -> float | None:
    if number is not None and not 0 < number < math.inf:
        raise typer.BadParameter("must be a number above zero")
    return number


def _fraction(number: float | None) -> float | None:
    if number is not None and not 0 < number < 1:
        raise typer.BadParameter("must be a fraction above 0 and below 1, such as 0.02")
    return number


def _named(ref: str | None) -> str | None:
    if ref is not None and not ref.strip():
        raise typer.BadParameter("can't be empty")
    return ref


def _reason(text: str) -> str:
    """What stands in for a reason in an example tells the next reader nothing."""
    return "" if text.strip(" <>[]{}.…?").lower() in _PLACEHOLDERS else redacted(text)


ProjectOption = Annotated[Path | None, option("--project DIR", "The project; by default the nearest at or above here.")]
Json = Annotated[bool, option("--json", "Print one JSON document.")]
Studies = Annotated[list[str] | None, argument("[STUDY]...", "Names, or patterns with *. By default, all.")]
Cases = Annotated[list[str] | None, option("--case KEY=VALUE", "Only these cases; may be repeated.")]
Variants = Annotated[list[str] | None, option("--variant NAME", "A name, or a pattern with *; may be repeated.")]
ProfileOption = Annotated[Profile, option("--profile", "Which grid of cases.")]
Budget = Annotated[
    float | None,
    option("--budget SECONDS", "Seconds of rounds for each study; a large slowdown gets more.", callback=_positive),
]
Threshold = Annotated[
    float | None,
    option(
        "--threshold FRACTION", "The smallest change that counts, over any study's or setting's.", callback=_fraction
    ),
]
StudiesFrom = Annotated[
    str | None,
    option("--studies-from REF", "Every commit runs this one's studies; with `.`, the folder's.", callback=_named),
]
OneMachine = Annotated[str | None, option("--machine NAME", "Where; by default the local machine, or the only one.")]
AnyMachine = Annotated[str | None, option("--machine NAME", "Only this machine.")]
Reason = Annotated[str, option("--reason", "Why; it is kept.", callback=_reason, show_default=False)]
Who = Annotated[str | None, option("--who", "By default $WATCHD_USER, or else your login name.")]


def selection(
    studies: list[str] | None, cases: list[str] | None = None, variants: list[str] | None = None
) -> Selection:
    chosen: dict[str, tuple[str, ...]] = {}
    for text in cases or ():
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise BadInput(f"--case takes KEY=VALUE, not {text!r}")
        chosen[key.strip()] = (*chosen.get(key.strip(), ()), value)
    # A shell completes to the file's path.
    names = {name.removeprefix("./").removeprefix("studies/").removesuffix(".py") for name in studies or ()}
    return Selection(tuple(sorted(names)), chosen, tuple(sorted(set(variants or ()))))


def verdicts(fail_on: list[str] | None, known: Sequence[str], what: str) -> tuple[str, ...]:
    words = tuple(word.strip().lower() for text in fail_on or () for word in text.split(",") if word.strip())
    if stray := next((word for word in words if word not in known), None):
        raise BadInput(f"--fail-on: {unknown(what, stray, known)}")
    return words


def moment_from(text: str, *, ahead: bool) -> datetime:
    """From "3d", "12 hours" or an ISO date, which is in UTC unless it names a zone."""
    span = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|sec|second|m|min|minute|h|hour|d|day|w|week)s?", text.strip().lower())
    try:
        if span:
            return now() + (1 if ahead else -1) * timedelta(**{_UNITS[span[2][0]]: float(span[1])})
        time = datetime.fromisoformat(text.strip())
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise BadInput(f"{text!r} is neither a span such as 12h, 3d or 2w, nor a date such as 2027-01-31") from None


def expiry(text: str | None) -> datetime | None:
    until = None if text is None else moment_from(text, ahead=True)
    if until and until <= now():
        raise BadInput(f"{text!r} is in the past")
    return until

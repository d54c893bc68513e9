"""Times as they are typed on the command line."""

import re
from datetime import UTC, datetime, timedelta

from watchd.errors import BadInput
from watchd.host.control import now

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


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

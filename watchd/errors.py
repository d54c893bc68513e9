"""Errors that a user is meant to read."""

import difflib
from collections.abc import Iterable
from typing import Literal

StopReason = Literal["interrupted", "cancelled", "deadline", "budget", "paused"]
_IN_WORDS: dict[StopReason, str] = {
    "interrupted": "it was interrupted",
    "cancelled": "it was cancelled",
    "deadline": "its deadline came",
    "budget": "its budget ran out",
    "paused": "it makes way for other work",
}


class BadInput(Exception):
    """Bad usage, settings or input file: exit status 2."""


class Failure(Exception):
    """Something that should have worked did not: exit status 3."""


class Unbuilt(Failure):
    """A source could not be built, or given its packages: the machine itself works."""


class Stopped(BaseException):
    """A signal, `cancel` or a deadline ended the work early."""

    def __init__(self, reason: StopReason) -> None:
        self.reason, self.text = reason, _IN_WORDS[reason]


def unknown(what: str, name: str, known: Iterable[str], most: int = 12) -> str:
    """A message for a name that does not exist, with the nearest one that does."""
    names = sorted(set(known))
    by_lower = {other.lower(): other for other in names}
    if near := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f"unknown {what} {name!r}; did you mean {by_lower[near[0]]!r}?"
    listed = ", ".join(names[:most]) + (", …" if len(names) > most else "")
    return f"unknown {what} {name!r}; " + (f"known: {listed}" if names else "there is none")

"""Names chosen with * on the command line and in settings."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterable


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Only * is special: benchmarks' names are full of brackets and question marks."""
    parts = [fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", pattern)) for pattern in patterns]
    compiled = [re.compile(part) for part in parts]
    return lambda name: any(pattern.match(name) for pattern in compiled)


def overlap(one: str, other: str) -> bool:
    """Whether some name matches both."""
    if "*" not in one or "*" not in other:
        return matcher([one])(other) or matcher([other])(one)
    # Between their first and last stars, each can take in whatever the other demands.
    heads, tails = (sorted((text.split("*")[end] for text in (one, other)), key=len) for end in (0, -1))
    return heads[1].startswith(heads[0]) and tails[1].endswith(tails[0])


def expanded(asked: Iterable[str], known: Collection[str]) -> tuple[str, ...]:
    """Each pattern as the names that it matches. An exact name wins, and what matches nothing stays, to be refused."""
    names: set[str] = set()
    for text in asked:
        names.update([text] if text in known else list(filter(matcher([text]), known)) or [text])
    return tuple(sorted(names))

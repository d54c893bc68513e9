"""Names chosen with * on the command line."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterable


def matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Only * is special: benchmarks' names are full of brackets and question marks."""
    parts = [fnmatch.translate(re.sub(r"[\[?]", r"[\g<0>]", pattern)) for pattern in patterns]
    compiled = [re.compile(part) for part in parts]
    return lambda name: any(pattern.match(name) for pattern in compiled)


def expanded(asked: Iterable[str], known: Collection[str]) -> tuple[str, ...]:
    """Each pattern as the names that it matches. An exact name wins, and what matches nothing stays, to be refused."""
    names: set[str] = set()
    for text in asked:
        names.update([text] if text in known else list(filter(matcher([text]), known)) or [text])
    return tuple(sorted(names))

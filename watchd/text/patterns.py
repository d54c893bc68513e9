"""The one language of name patterns: * is any text, and every other character stands for itself."""

import re
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase

from watchd.errors import BadInput, unknown


def matcher(patterns: Iterable[str], *, shell: bool = False) -> Callable[[str], bool]:
    """Benchmarks' names are full of brackets and question marks. With `shell`, those may also be wildcards."""
    globs = [glob for text in patterns for glob in (re.sub(r"[\[?]", r"[\g<0>]", text), *[text] * shell)]
    return lambda name: any(fnmatchcase(name, glob) for glob in globs)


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


def series_chooser(patterns: Collection[str], names: Collection[str]) -> Callable[[str], bool]:
    """A pattern may also match a name's start up to a slash or a blank, such as a study. Each must match some name."""
    tests = {pattern: matcher((pattern, f"{pattern}/*", f"{pattern} *")) for pattern in patterns}
    for pattern, test in tests.items():
        if not any(map(test, names)):
            raise BadInput(unknown("series or study", pattern, {*names, *(name.partition("/")[0] for name in names)}))
    return lambda name: not tests or any(test(name) for test in tests.values())

"""The part of a study's API that names benchmarks which a repository already has."""

import os
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

Patterns = str | Sequence[str]


class Adopted(NamedTuple):
    kind: str  # "script", "pytest" or "asv"
    path: str
    args: tuple[str, ...]
    cwd: str
    only: tuple[str, ...]
    skip: tuple[str, ...]
    timers: tuple[str, ...]
    setup: str


def adopted(
    earlier: Sequence[Adopted],
    kind: str,
    path: str,
    args: Sequence[Any] | str,
    cwd: str,
    only: Patterns,
    skip: Patterns,
    timers: Patterns = (),
    setup: str = "each",
) -> Adopted:
    if earlier and {kind, earlier[0].kind} != {"script"}:
        raise ValueError("a study takes several scripts, or one suite; give this one a study of its own")
    if setup not in ("each", "once"):
        raise ValueError(f"setup is 'each' or 'once', not {setup!r}")
    words = shlex.split(args) if isinstance(args, str) else map(str, args)
    lists = (_texts(name, value) for name, value in (("only", only), ("skip", skip), ("timers", timers)))
    return Adopted(kind, _inside(path), (*words,), _inside(cwd), next(lists), next(lists), next(lists), setup)


def _inside(path: str) -> str:
    """Both sides would run the same file if it lay outside their builds."""
    plain = os.path.normpath(path)
    if plain.startswith(("/", "../")) or plain == "..":
        raise ValueError(f"give {os.fspath(path)!r} as a path from the project's top, and inside it")
    return plain


def _texts(option: str, value: Patterns) -> tuple[str, ...]:
    texts: tuple[Any, ...] = (value,) if isinstance(value, str) or callable(value) else tuple(value)
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f"{option}= takes names as text, not {value!r}")
    return texts

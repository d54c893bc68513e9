"""Options that commands share, and how they print."""

import json
import math
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from rich.console import Console
from rich.text import Text

from watchd.config.privacy import Secrets, secrets_of
from watchd.config.settings import Settings
from watchd.errors import BadInput, unknown
from watchd.host.control import Control
from watchd.records.builds import Selection
from watchd.text.phrases import printable
from watchd.text.redaction import redacted

QUIET_SECONDS = 10  # between progress lines where they can't replace each other


class Profile(StrEnum):
    quick = "quick"
    full = "full"


def _positive(number: float | None) -> float | None:
    if number is not None and not 0 < number < math.inf:
        raise typer.BadParameter("must be a number above zero")
    return number


def _fraction(number: float | None) -> float | None:
    if number is not None and not 0 < number < 1:
        raise typer.BadParameter("must be a fraction above 0 and below 1, such as 0.02")
    return number


ProjectOption = Annotated[
    Path | None, typer.Option("--project", metavar="DIR", help="The project; by default the nearest at or above here.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Studies = Annotated[
    list[str] | None,
    typer.Argument(metavar="[STUDY]...", help="Names, or patterns with *. By default, all.", show_default=False),
]
Cases = Annotated[
    list[str] | None, typer.Option("--case", metavar="KEY=VALUE", help="Only these cases; may be repeated.")
]
Variants = Annotated[
    list[str] | None, typer.Option("--variant", metavar="NAME", help="Only these variants; may be repeated.")
]
ProfileOption = Annotated[Profile, typer.Option("--profile", case_sensitive=False, help="Which grid of cases.")]
Budget = Annotated[
    float | None,
    typer.Option("--budget", metavar="SECONDS", callback=_positive, help="Most seconds of rounds for each study."),
]
Threshold = Annotated[
    float | None,
    typer.Option(
        "--threshold",
        metavar="FRACTION",
        callback=_fraction,
        help="The smallest change that counts, over any study's or setting's.",
    ),
]
OneMachine = Annotated[
    str | None, typer.Option("--machine", metavar="NAME", help="Where; by default the local machine, or the only one.")
]
AnyMachine = Annotated[str | None, typer.Option("--machine", metavar="NAME", help="Only this machine.")]
Reason = Annotated[str, typer.Option("--reason", callback=redacted, help="Why; it is kept.", show_default=False)]
Who = Annotated[str | None, typer.Option("--who", help="By default $WATCHD_USER, or else your login name.")]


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


def _show(lines: Iterable[Text | str]) -> None:
    console = Console(soft_wrap=True, highlight=False)
    texts = (line if isinstance(line, Text) else Text(printable(line)) for line in lines)
    console.print(Text("\n").join(map(_without_secrets, texts)))


@cache
def _secrets() -> Secrets:
    return secrets_of(Settings())


def _without_secrets(text: Text) -> Text:
    """A record may be older than the variable that makes a secret of its words."""
    hidden = _secrets().certain
    return Text(hidden.redact(text.plain)) if hidden.found_in(text.plain.encode(errors="replace")) else text


def answer(as_json: bool, document: Any, lines: Iterable[Text | str]) -> None:
    if as_json:
        text = json.dumps(msgspec.to_builtins(document, enc_hook=str), allow_nan=False, indent=1)
        print(_secrets().certain.redact(text) if _secrets().found_in(text.encode()) else text)
    else:
        _show(lines)


def tell(text: str) -> None:
    print(printable(_secrets().redact(text)), file=sys.stderr, flush=True)


@contextmanager
def progress() -> Iterator[Control]:
    """Progress on standard error. It is drawn between trials, and never by a thread of its own during one."""
    live, last = sys.stderr.isatty(), time.monotonic()
    width = Console(stderr=True).width - 1

    def draw(text: str) -> None:
        print(f"\r\x1b[K{printable(text)[:width]}", end="", file=sys.stderr, flush=True)

    def say(text: str) -> None:
        if live:
            draw("")
        tell(text)

    def update(text: str) -> None:
        nonlocal last
        if live:
            draw(text)
        elif time.monotonic() - last > QUIET_SECONDS:
            last = time.monotonic()
            tell(text)

    try:
        yield Control(say, update)
    finally:
        if live:
            draw("")

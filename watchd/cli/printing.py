"""Answers on standard output; messages and progress on standard error."""

import json
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import msgspec
from rich.console import Console
from rich.text import Text

from watchd.config.privacy import Secrets, secrets_of
from watchd.config.settings import Settings
from watchd.host.control import Control
from watchd.text.phrases import printable

QUIET_SECONDS = 10  # between progress lines where they can't replace each other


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

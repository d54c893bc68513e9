"""Reads watchd.toml as people save it, and says what is wrong with it in its own words."""

import math
import re
import tomllib
from dataclasses import fields, is_dataclass
from datetime import time
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec

from watchd.config.decoding import decode_text
from watchd.config.settings import Settings
from watchd.errors import BadInput, unknown

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
# tomllib takes quadratic time over the parts of a dotted key.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:^|[{{,])[ \t\[]*+(?:{_KEY_PART}){{{MAX_DEPTH}}}", re.MULTILINE)


def read_settings(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None


def parse_settings(raw: bytes, name: str = "watchd.toml") -> Settings:
    if len(raw) > MAX_BYTES:
        raise BadInput(f"{name}: larger than 1 MiB")
    text = decode_text(raw)
    try:
        if _DEEP_KEY.search(text):
            raise RecursionError
        document = tomllib.loads(text + "\n")  # so that a mistake in the last line names it too
        _check_depth(document, MAX_DEPTH)
        return msgspec.convert(_tidy(document, Settings, ""), Settings, strict=False)
    except RecursionError:
        raise BadInput(f"{name}: nested too deeply, past {MAX_DEPTH} levels") from None
    except (msgspec.ValidationError, ValueError) as error:
        # A webhook's URL pasted into the wrong place is still a secret.
        message = re.sub(r"""(\b\w+://|hooks\.slack\.com)[^\s'"]*""", "[a URL]", str(error))
        cause, _, place = message.partition(" - at `$.")
        raise BadInput(f"{name}: " + (f"{place.rstrip('`')}: " if place else "") + _in_toml_words(cause)) from None


def _check_depth(value: Any, levels: int) -> None:
    if isinstance(value, dict | list):
        if not levels:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, levels - 1)


def _tidy(value: Any, kind: Any, place: str) -> Any:
    """Refuses unknown keys, and forgives what has one meaning: letter case, one item for a list, "2%"."""
    options = get_args(kind)
    if get_origin(kind) is tuple:
        return [_tidy(item, options[0], place) for item in (value if isinstance(value, list) else [value])]
    if get_origin(kind) is Literal and isinstance(value, str):
        if value.strip().lower() not in options:
            raise ValueError(f"{place}: {unknown('value', value, options)}")
        return value.strip().lower()
    if isinstance(value, str) and "\0" in value:
        raise ValueError(f"{place}: holds a NUL character")
    if isinstance(value, str) and "\ufffd" in value:  # in a comment, such bytes do no harm
        raise ValueError(f"{place}: the value can't be read; save the file as UTF-8")
    if isinstance(value, time):
        return value.isoformat()
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{place}: must be a finite number")
    if isinstance(value, str) and "threshold" in place and re.fullmatch(r"(\d+|\d*[.,]\d+) ?%", value):
        return float(value[:-1].replace(",", ".")) / 100
    if not isinstance(value, dict):
        return value
    table = next((option for option in (kind, *options) if is_dataclass(option)), None)
    if table is None:
        return {_tidy(key, None, place): _tidy(item, None, f"{place}.{key}") for key, item in value.items()}
    known = {entry.name: entry.type for entry in fields(table)}
    tidied = {}
    for key, item in value.items():
        plain = key.strip().lower().replace("-", "_")
        if plain not in known:
            raise ValueError((f"[{place}]: " if place else "") + _misplaced(key, plain, known))
        if plain in tidied:
            raise ValueError(f"{place}.{plain} is given twice".lstrip("."))
        tidied[plain] = _tidy(item, known[plain], f"{place}.{plain}".lstrip("."))
    return tidied


def _misplaced(key: str, plain: str, known: dict[str, Any]) -> str:
    homes = [
        entry.name
        for entry in fields(Settings)
        for table in (entry.type, *get_args(entry.type))
        if is_dataclass(table) and plain in {inner.name for inner in fields(table)}
    ]
    return f"unknown key {key!r}; it belongs under [{homes[0]}]" if len(homes) == 1 else unknown("key", key, known)


def _in_toml_words(cause: str) -> str:
    types = {"`float`": "a number", "`int`": "a whole number", "`str`": "text", "`bool`": "true or false"}
    types |= {"`array`": "a list", "`object`": "a table"}
    phrases = {" | null": "", "Object missing required field": "needs the key", "Expected": "expected"}
    for theirs, ours in (phrases | types).items():  # in this order, since a type reads `float | null`
        cause = cause.replace(theirs, ours)
    return cause

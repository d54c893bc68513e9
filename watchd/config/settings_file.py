"""Reads watchd.toml as people save it, and says what is wrong with it in its own words."""

import math
import re
import tomllib
from dataclasses import fields, is_dataclass
from datetime import time
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec

from watchd.config.decoding import looks_western, plain_lines, unicode_encoding
from watchd.config.settings import Settings
from watchd.errors import BadInput, unknown

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MOST_REPAIRS = 30
# tomllib takes quadratic time over the parts of a dotted key.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:^|[{{,])[ \t\[]*+(?:{_KEY_PART}){{{MAX_DEPTH}}}", re.MULTILINE)
_BARE = re.compile(r"""(?P<key>\s*[\w."'-]+\s*=\s*)(?P<value>[^#"']*?)(?P<rest>\s*(#.*)?)""")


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
        document = _load(text)
        _check_depth(document, MAX_DEPTH)
        # In a comment, a wrong guess at the encoding does no harm.
        if not unicode_encoding(raw) and not looks_western(raw) and not repr(document).isascii():
            raise ValueError("it is not UTF-8, so a value in it can't be read; save it as UTF-8")
        return msgspec.convert(_tidy(document, Settings, ""), Settings, strict=False)
    except RecursionError:
        raise BadInput(f"{name}: nested too deeply, past {MAX_DEPTH} levels") from None
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{name}: {_without_urls(str(error))}{_advice(text, error)}") from None
    except (msgspec.ValidationError, ValueError) as error:
        cause, _, place = _without_urls(str(error)).partition(" - at `$.")
        raise BadInput(f"{name}: " + (f"{place.rstrip('`')}: " if place else "") + _in_toml_words(cause)) from None


def _load(text: str) -> dict[str, Any]:
    """Only a line that TOML refuses is respelled, so nothing inside a string is ever touched."""
    lines = text.split("\n")
    for _ in range(MOST_REPAIRS):
        try:
            return tomllib.loads("\n".join(lines))
        except tomllib.TOMLDecodeError as error:
            at = _line_of(error)
            if (respelled := _respelled(lines[at])) is None:
                raise
            lines[at] = respelled
    return tomllib.loads("\n".join(lines))


def _line_of(error: tomllib.TOMLDecodeError) -> int:
    """As an index. An error at the end of the document names no line."""
    return int(found[1]) - 1 if (found := re.search(r"at line (\d+), column \d+\)$", str(error))) else -1


def _respelled(line: str) -> str | None:
    """True, 0,02 and 2% have one meaning each; 1,000 has two."""
    if not (parts := _BARE.fullmatch(line[:1000])):
        return None
    value = parts["value"]
    if value.lower() in ("true", "false"):
        value = value.lower()
    elif re.fullmatch(r"\d+([.,]\d+)? ?%", value):
        value = f'"{value}"'
    elif re.fullmatch(r"0,\d+|\d+,(\d\d?|\d{4,})", value):
        value = value.replace(",", ".")
    return parts["key"] + value if value != parts["value"] else None


def _advice(text: str, error: tomllib.TOMLDecodeError) -> str:
    """It never quotes the line, which may hold a secret."""
    line = text.split("\n")[_line_of(error)].strip()[:1000]
    value = line.partition("=")[2].strip()
    causes = (
        (re.search("[“”‘’]", line), 'it has curly quotes, and TOML needs straight ones (")'),
        (line.startswith("```"), "remove the ``` lines that came along from Markdown"),
        (re.match(r"\d+[,. ']\d\d\d\b", value), "write numbers with a decimal point and no thousands separator"),
        (re.match(r"[\d.]+ ?[a-zA-Z]+\s*(#|$)", value), "write the number without its unit; times are in seconds"),
        (re.match(r'"[^"]*\\', value), "a backslash needs single quotes around its text, such as 'a\\b'"),
        (re.match(r"[^\W\d]|[@/~]|\./", value), 'text needs quotes around it ("…")'),
        (re.match(r"[\w-]+: ", line), "TOML writes key = value, with no colon"),
        (re.match(r"[^=\[\"'#]+$", line), "a title or remark needs a # before it"),
    )
    return next((f"; {advice}" for found, advice in causes if found), "")


def _check_depth(value: Any, levels: int) -> None:
    if isinstance(value, dict | list):
        if not levels:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, levels - 1)


def _without_urls(message: str) -> str:
    """A webhook's URL pasted into the wrong place is still a secret."""
    return re.sub(r"""(\b\w+://|hooks\.slack\.com)[^\s'"]*""", "[a URL]", message)


def decode_text(raw: bytes) -> str:
    return plain_lines(raw.decode(unicode_encoding(raw) or "cp1252", errors="replace"))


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
        return {key: _tidy(item, None, f"{place}.{key}") for key, item in value.items()}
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
    words = {
        " | null": "",
        "`float`": "a number",
        "`int`": "a whole number",
        "`str`": "text",
        "`bool`": "true or false",
    }
    words |= {"`array`": "a list", "`object`": "a table", "Object missing required field": "needs the key"}
    for theirs, ours in words.items():
        cause = cause.replace(theirs, ours)
    return cause.replace("Expected", "expected")

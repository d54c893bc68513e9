"""Finds JSON documents among log lines, and the values of a field in them."""

import codecs
import json
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from watchd.text.redaction import clipped, redacted
from watchd.worker.faults import Refusal

MOST_BROKEN = 10_000

# Objects, and lists of them, may stand anywhere. Logs are full of numbers and brackets, so those must begin a line.
_START = re.compile(r'(?P<anywhere>(?:\[\s{0,200})?\{\s{0,200}")|^(?:\[(?=\s{0,200}[-\d"\[])|-?\d[\d.eE+-]*$)', re.M)
_LINE_END = re.compile(r"[ \t]*$", re.M)
_MARGIN = re.compile(r'\n(?=[^\s"\]}])')
_COLOURS = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_DECODER = json.JSONDecoder()


class Broken(NamedTuple):
    """Something that began as JSON."""

    start: int
    at: int
    end: int
    cause: str


class Scan(NamedTuple):
    text: str
    documents: list[Any]
    broken: list[Broken]

    def place(self, broken: Broken) -> str:
        line = self.text.count("\n", 0, broken.at) + 1
        near = " ".join(self.text[max(broken.start, broken.at - 30) : broken.at + 20].split())
        around = self.text[max(0, broken.at - 4096) : broken.at + 4096]  # `near` may hold half a secret
        return f"broken JSON on line {line}: {broken.cause}" + f", near {near!r}" * (redacted(around) == around)

    def broken_with(self, key: str) -> Broken | None:
        """The first that may have held this key. To pass over it would be to drop a value unseen."""
        return next((one for one in self.broken if self.text.find(f'"{key}"', one.start, one.end) >= 0), None)


# One replacement character for all stray bytes would make two outputs equal. Goldens hold them as Latin-1.
codecs.register_error("as-latin-1", lambda e: (e.object[e.start : e.end].decode("latin-1"), e.end))  # type: ignore[union-attr]


def decode(data: bytes) -> str:
    text = data.decode(json.detect_encoding(data), errors="as-latin-1")
    return _COLOURS.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))


def scan(data: bytes) -> Scan:
    found, at = Scan(decode(data), [], []), 0
    while start := _START.search(found.text, at):
        value, at, cause = _parse(found.text, start.start())
        if cause is None:
            if start["anywhere"] or _LINE_END.match(found.text, at):
                found.documents.append(value)
        elif start["anywhere"]:
            # It takes in the indented lines below, or objects inside it would pass for documents.
            end = _MARGIN.search(found.text, at - 1)
            found.broken.append(Broken(start.start(), at, end.start() if end else len(found.text), cause))
            if len(found.broken) > MOST_BROKEN:
                raise Refusal(f"more than {MOST_BROKEN:,} pieces of broken JSON, first {found.place(found.broken[0])}")
            at = found.broken[-1].end
        else:
            at = start.end()
    return found


def _parse(text: str, start: int) -> tuple[Any, int, str | None]:
    """A document and its end, or where and why it broke. The window grows, since an error costs the text's length."""
    size = 256
    while True:
        window, whole = text[start : start + size], start + size >= len(text)
        try:
            value, length = _DECODER.raw_decode(window)
            return value, start + length, None
        except json.JSONDecodeError as error:
            if whole or (error.pos < size - 16 and not error.msg.startswith("Unterminated")):
                return None, start + error.pos, error.msg.removesuffix(" at").lower()
        except RecursionError:
            raise Refusal("JSON that is nested too deeply to read") from None
        except ValueError:
            raise Refusal("JSON with an integer that is too long to read") from None
        size *= 8


def pick(documents: Sequence[Any], path: str, where: Mapping[str, Any]) -> list[Any]:
    """Every value at a dotted path. A list on the way is followed into each item, unless the path gives an index."""
    found = []
    waiting = [(document, path.split(".") if path else [], frozenset(where)) for document in reversed(documents)]
    while waiting:
        value, parts, unmet = waiting.pop()
        if isinstance(value, dict):
            if any(key in value and not _alike(value[key], wanted) for key, wanted in where.items()):
                continue
            unmet = frozenset(key for key in unmet if key not in value)
        if not parts:
            found += [] if unmet else [value]
        elif isinstance(value, dict):  # a key may hold dots itself
            count = next((n for n in range(len(parts), 0, -1) if ".".join(parts[:n]) in value), None)
            waiting += [(value[".".join(parts[:count])], parts[count:], unmet)] if count else []
        elif isinstance(value, list) and re.fullmatch(r"-?\d+", parts[0]):
            waiting += [(value[int(parts[0])], parts[1:], unmet)] if -len(value) <= int(parts[0]) < len(value) else []
        elif isinstance(value, list):
            waiting += [(item, parts, unmet) for item in reversed(value) if isinstance(item, (dict, list))]
    return found


def _alike(value: Any, wanted: Any) -> bool:
    """A placeholder is filled in as text, so "64" stands for 64 too."""
    if value == wanted or isinstance(value, (dict, list)):
        return bool(value == wanted)
    try:
        return isinstance(wanted, str) and not isinstance(value, str) and json.loads(wanted) == value
    except ValueError:
        return False


def paths_in(documents: Sequence[Any]) -> list[str]:
    """Some of the fields that there are, nearest first, to suggest in place of one that is missing."""

    def walk() -> Iterator[str]:
        waiting = deque(("", document) for document in (*documents[:100], *documents[-100:]))
        while waiting:
            path, value = waiting.popleft()
            if isinstance(value, dict):
                waiting += ((f"{path}.{key}" if path else key, item) for key, item in islice(value.items(), 200))
            elif isinstance(value, list) and value and isinstance(value[0], dict):
                waiting.append((path, value[0]))
            elif path:
                yield clipped(path, 80)

    return list(dict.fromkeys(islice(walk(), 5000)))

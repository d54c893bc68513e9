"""From paths to text and JSON, within the limits of size and nesting."""

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from watchd.config.decoding import plain_lines
from watchd.errors import BadInput
from watchd.importers.measurements import MAX_POINTS, Unrecognised

MAX_BYTES = 128 << 20
MAX_FILES = 50_000
MAX_DEPTH = 64
MAX_CONTAINERS = 4 * MAX_POINTS
# Comments, and the assignment that github-action-benchmark's data.js starts with. It is parsed, never run.
_OPENING = re.compile(r"(?:\s++|(?://|#).*+)*+(?:window\.BENCHMARK_DATA\s*=\s*)?(?=[\[{])")
_GAP = re.compile(r"(?:[\s;,]++|(?://|#).*+)*+")
_DECODER = json.JSONDecoder()
WESTERN = "cp1252"
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# Western words have an accent here and there. Words of nothing else are another script, misread.
_GARBLED = re.compile(r"[\xa1-\xff]{4}|(?<![A-Za-z\xa1-\xff])[\xa1-\xff]{2,3}(?![A-Za-z\xa1-\xff])")


def files_under(folder: Path) -> list[Path]:
    """In the order of their names. Hidden entries and Python environments hold no results."""

    def refuse(error: OSError) -> None:
        raise BadInput(f"{error.filename}: {error.strerror}")

    found: list[Path] = []
    for root, folders, names in os.walk(folder, onerror=refuse):
        if "pyvenv.cfg" in names or "conda-meta" in folders:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += filter(Path.is_file, (Path(root, name) for name in sorted(names) if not name.startswith(".")))
        if len(found) > MAX_FILES:
            raise BadInput(f"{folder} holds more than {MAX_FILES:,} files; import it in parts")
    return found


def read_text(path: Path, encoding: str | None) -> tuple[str, bool]:
    """The text, and whether its encoding was a guess."""
    import chardet

    raw = _read_bytes(path)
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise Unrecognised("it is a workbook or an archive; save the sheet as CSV, or unpack it")
    uncoloured = raw.replace(b"\x1b", b"")  # many control codes would pass for a binary file
    found = chardet.detect(uncoloured, include_encodings=(*_UNICODE, WESTERN), max_bytes=MAX_BYTES, compat_names=False)
    if not found["encoding"] and b"\0" in raw:
        raise Unrecognised("it is not text")
    used = found["encoding"] if found["encoding"] in _UNICODE else encoding or WESTERN
    try:
        text = plain_lines(raw.decode(used))
    except UnicodeError:
        raise BadInput(f"it is not valid {used}: it was cut short or damaged, or needs another --encoding") from None
    if used == WESTERN and not encoding and _GARBLED.search(text):
        raise BadInput("it is not UTF-8; name its encoding with --encoding, such as cp1251, gbk, cp932 or cp1252")
    if "```" in text:  # copied from Markdown
        text = re.sub(r"^```\w* *$", "", text, flags=re.MULTILINE)
    if not text.strip():
        raise Unrecognised("it is empty")
    return text, used == WESTERN and not encoding and not text.isascii()


def _read_bytes(path: Path) -> bytes:
    limit = f"{MAX_BYTES >> 20} MiB"
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES or len(raw := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise Unrecognised(f"it is larger than {limit}; split it")
    except OSError as error:
        raise BadInput(error.strerror) from None
    if raw.startswith(b"\x1f\x8b"):
        try:
            raw = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise Unrecognised(f"it is a damaged gzip file ({error})") from None
        if len(raw) > MAX_BYTES:
            raise Unrecognised(f"it is larger than {limit} when decompressed; split it")
    return raw


def json_documents(text: str) -> list[tuple[int, Any]]:
    """Each document with its line; none if the text does not begin as JSON."""
    if not (opening := _OPENING.match(text)):
        return []
    if text.count("{") + text.count("[") > MAX_CONTAINERS:
        raise Unrecognised(f"it has more than {MAX_CONTAINERS:,} lists and objects; split it")
    if text.count("\n{") > MAX_POINTS:
        raise Unrecognised(f"it has more than {MAX_POINTS:,} rows; split it")
    too_deep = Unrecognised(f"it is nested more than {MAX_DEPTH} levels deep")
    try:
        documents = list(_documents(text, opening.end()))
    except RecursionError:
        raise too_deep from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at').lower()} at line {error.lineno}, column {error.colno}"
        if not text[error.pos :].strip():
            cause = "it ends too early, as if cut short"
        elif text[: error.pos + 1].rstrip("]} \n\t").endswith(",") and text[error.pos] in ",]}":
            cause = f"a comma follows the last item, before line {error.lineno}, column {error.colno}"
        raise Unrecognised(f"it is not valid JSON: {cause}") from None
    except ValueError:
        raise Unrecognised("it has a number with thousands of digits") from None
    level = [document for _, document in documents if isinstance(document, dict | list)]
    for _ in range(MAX_DEPTH):
        inner = (entry.values() if isinstance(entry, dict) else entry for entry in level)
        level = [item for items in inner for item in items if type(item) in (dict, list)]
    if level:
        raise too_deep
    return documents


def _documents(text: str, start: int) -> Iterator[tuple[int, Any]]:
    line = text.count("\n", 0, start) + 1
    for _ in range(MAX_POINTS):
        document, end = _DECODER.raw_decode(text, start)
        yield line, document
        following = gap.end() if (gap := _GAP.match(text, end)) else end
        if following == len(text):
            return
        line, start = line + text.count("\n", start, following), following
    raise Unrecognised(f"it has more than {MAX_POINTS:,} rows; split it")

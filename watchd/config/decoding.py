"""Bytes to text, for files that people save with any editor or spreadsheet."""

import codecs
import re

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16's, which it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# Western text has its accents here and there among ASCII letters. Other scripts, and damaged UTF-8, come in runs.
_NOT_WESTERN = re.compile(
    rb"[\xa1-\xff]{4}|(?<![A-Za-z\xa1-\xff])[\xa1-\xff]{2,3}(?![A-Za-z\xa1-\xff])|[\xc2-\xdf][\x80-\xbf]"
    rb"|[\x81-\x83\x86-\x89\x8b\x8d\x8f\x90\x98\x9b\x9d]"
)


def unicode_encoding(raw: bytes) -> str | None:
    """The encoding that the bytes themselves show, or None for a legacy one."""
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return encoding
    even, odd = raw[:200:2].count(0), raw[1:200:2].count(0)
    if abs(even - odd) > len(raw[:200]) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    try:
        raw.decode()
    except UnicodeDecodeError:
        return None
    return "utf-8"


def looks_western(raw: bytes) -> bool:
    """Whether Windows-1252 is a fair reading of bytes in a legacy encoding."""
    return not _NOT_WESTERN.search(raw)


def plain_lines(text: str) -> str:
    # Text pasted from a web page brings no-break and zero-width spaces along; joined files, their byte-order marks.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\u00a0", " ")
    return text.replace("\u200b", "").replace("\ufeff", "").rstrip("\x1a")

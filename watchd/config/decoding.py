"""Bytes to text, for files that people save with any editor."""

import json


def decode_text(raw: bytes, errors: str = "replace") -> str:
    """UTF-8, 16 or 32, with or without a byte-order mark."""
    return plain_lines(raw.decode(json.detect_encoding(raw), errors))


def plain_lines(text: str) -> str:
    # Text pasted from a web page brings no-break and zero-width spaces along; joined files, their byte-order marks.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\u00a0", " ")
    return text.replace("\u200b", "").replace("\ufeff", "").rstrip("\x1a")

"""Finds the secrets among variables, and cuts them from text. Workers use it too, so it needs only the library."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

# Shorter strings turn up by chance, and hiding them would damage honest text.
SHORTEST = 8
_USER_IN_URL = re.compile(r"(?<=://)[^/\s]{1,2000}@")
_PASSWORD = r"(PASSWORD|PASSWD|PASSPHRASE|SSHPASS|_PWD)(_|$)"
_SECRET = (
    rf"{_PASSWORD}|(TOKEN|SECRET|CREDENTIAL|(?<!MON)(?<!HOT)KEY|(?<!BY)(?<!COM)(?<!ASK)PASS(?!ES))S?\d*(_|$)"
    r"|(^|_)(PAT|AUTH|AUTHORIZATION|COOKIE|SIG|SIGNATURE)\d*(_|$)"
)
# Such a variable tells of a secret, or means another sort of key or token.
_HARMLESS = (
    r"_(FILE|PATH|DIR|SOCK|NAME|USER|USERNAME|HOST|TYPE|MODE|METHOD|PROVIDER|BACKEND|HELPER|ENV|IDS)$"
    r"|(^|_)(BOS|EOS|PAD|UNK|SEP|CLS|MASK|STOP|SPECIAL|CACHE|SORT|PUBLIC)_?(TOKEN|KEY)S?$"
)


def secrets_in(variables: Mapping[str, str]) -> set[str]:
    found = {value for name, whole in variables.items() for value in _secrets(name, whole.strip())}
    # A key of several lines, or behind "Bearer", is seldom printed whole.
    parts = (part for value in found if "://" not in value for part in re.findall(r"[\w+/-]{20,}", value, re.ASCII))
    return {value for value in found.union(filter(unmistakable, parts)) if len(value) >= SHORTEST}


def _secrets(name: str, value: str) -> Iterator[str]:
    yield from credentials_in(value)
    # As in a URL's query, a connection string or a compiler's flags.
    for key, text in [(name, value), *re.findall(r"(?<![\w-])([\w-]+)=[\"']?([^\s&;,\"']+)", value)]:
        key = key.upper().replace("-", "_")
        if re.match(r"[\w+]+://", text):
            yield from [text] if "HOOK" in key else []
        elif re.search(_SECRET, key) and not re.search(_HARMLESS, key) and not _is_path(text):
            plain = re.fullmatch(r"[\d.,_ +-]{,15}|<.*>|(?i:disabled|required|optional)", text)
            yield from [text] if re.search(_PASSWORD, key) or not plain else []


def _is_path(text: str) -> bool:
    """A key in base64 may start with a slash too."""
    return text.startswith(("~/", "./", "../")) or (text[:1] == "/" and os.path.isdir("/" + text.split("/")[1]))  # noqa: PTH112


def credentials_in(text: str) -> Iterator[str]:
    for scheme, user in re.findall(r"(\w{1,20})://([^/\s]{1,2000})@", text):
        name, _, password = user.partition(":")
        # A user name alone is a token only over HTTP; over SSH it is just an account.
        token = password if password not in ("", "x-oauth-basic") else name if scheme.startswith("http") else ""
        yield from (token, unquote(token))


def unmistakable(value: str) -> bool:
    """Whether nothing holds it by chance, as a file may hold the password `postgres`."""
    return len(value) >= 16 and bool(re.search(r"\d\D+\d|\d{4}|[a-z][A-Z]{2}", value))


def spellings(values: Iterable[str]) -> tuple[str, ...]:
    """Longest first. A repr may lie within JSON, so escapes are applied twice."""
    found = set(values)
    for value in list(found):
        data = os.fsencode(value)
        found |= {quote(data), quote(data, safe=""), quote_plus(data), repr(data)[2:-1]}
        found |= {shlex.quote(f" {value}")[2:-1], value.replace("/", "\\/")}
    for _ in range(2):
        escaped = ((repr(f'"{one}')[2:-1], repr(one)[1:-1], json.dumps(one)[1:-1]) for one in found)
        found = found.union(*escaped)
    return tuple(sorted(found, key=len, reverse=True))


def redact(text: str, spelled: Iterable[str]) -> str:
    for value in spelled:
        if value.isdigit():  # not within another number
            text = re.sub(rf"(?<![\d.]){value}(?!\d)", "[secret]", text)
        else:
            text = text.replace(value, "[secret]")
    return _USER_IN_URL.sub("", text)


def redacted(text: str) -> str:
    """Without the secrets of this process's own variables."""
    return redact(text, spellings(secrets_in(os.environ)))


def clipped(text: str, most: int) -> str:
    """Half a secret could no longer be found. A URL may be one that only the settings know, so none is halved."""
    text = redacted(text)
    return text if len(text) <= most else re.sub(r"(?<=://)\S*$", "", text[:most])

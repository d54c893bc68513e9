"""Spells the folders that differ from build to build alike, so that a build's own path is no change."""

import os
import re
from typing import Any

_HOME = os.environ.get("WATCHD_BUILDS_UNDER")
HOMES = tuple({f"{_HOME}/", f"{os.path.realpath(_HOME)}/"}) if _HOME else ()
_FOLDER = r"(?:(?:builds|copies)/[0-9a-f]{16}|environments(/[0-9a-f]{16}))"


class Spelling:
    """Outputs and inputs are hashed in many places, so this is the process's own state."""

    former: tuple[str, str] | None = None  # a build's folder and the environments', as a golden once saw them
    used = False


def unplaced(value: Any) -> Any:
    """Text or bytes with such folders by a fixed name. Any other value comes back as it is."""
    for home in HOMES:
        if isinstance(value, str) and home in value:
            value = re.sub(re.escape(home) + _FOLDER, _spell, value)
        elif isinstance(value, (bytes, bytearray)) and os.fsencode(home) in value:
            value = os.fsencode(re.sub(re.escape(home) + _FOLDER, _spell, os.fsdecode(bytes(value))))
    return value


def _spell(match: re.Match[str]) -> str:
    Spelling.used = True
    if Spelling.former:
        return Spelling.former[1] + match[1] if match[1] else Spelling.former[0]
    return "$ENVIRONMENT" if match[1] else "$BUILD"

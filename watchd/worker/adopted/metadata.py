"""Answers for the build's own package when that is asked for its version, as if it were installed."""

import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from watchd.worker.faults import build_root


class _OwnPackage:
    """It comes last, so an installed copy answers first."""

    def find_spec(self, *_: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        from importlib.metadata import Distribution

        name, version = _declared()
        if name and _normal(getattr(context, "name", None) or "") == _normal(name):
            text = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            methods = {"read_text": lambda _, file: text if file == "METADATA" else None}
            yield type("Own", (Distribution,), methods | {"locate_file": lambda _, path: Path(build_root(), path)})()


@cache
def offer() -> None:
    sys.meta_path.append(_OwnPackage())


@cache
def _declared() -> tuple[str | None, str]:
    """Python 3.10 has no TOML parser, and setup.py can only be read as text."""
    files = (Path(build_root(), name) for name in ("pyproject.toml", "setup.cfg", "setup.py"))
    text = "\n".join(file.read_text(errors="replace") for file in files if file.is_file())
    name = re.search(r"""(?m)(?:^\s*|setup\(\s*)name\s*=\s*["']?([\w.-]+)""", text)
    version = re.search(r"""(?m)^\s*version\s*=\s*["']?(\d[\w.+]*)""", text)
    return name and name[1], version[1] if version else "0"


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()

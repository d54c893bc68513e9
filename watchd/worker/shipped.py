"""Hides the shipped kernels, which an editable install of watchd puts on every worker's path."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any


class _Without:
    def __init__(self, finder: Any) -> None:
        self.finder, self.invalidate_caches = finder, finder.invalidate_caches

    def find_spec(self, name: str, target: Any = None) -> ModuleSpec | None:
        return None if name == "kernels" else self.finder.find_spec(name, target)


def hide_shipped_kernels() -> None:
    """transformers would take them for Hugging Face's package of that name, and so would a project for its own."""
    checkout = Path(__file__).parents[2]
    if (checkout / "templates" / "demo").is_dir() and PathFinder.find_spec("kernels", [str(checkout)]):
        sys.path_importer_cache[str(checkout)] = _Without(sys.path_importer_cache[str(checkout)])

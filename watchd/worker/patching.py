"""Changes a module as soon as it has loaded, before anything can import a name from it."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from watchd.worker.preloading import OWN_PATCHES

Change = Callable[[Any], Any]


class _AfterImport:
    def __init__(self) -> None:
        self.changes: dict[str, list[Change]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.changes:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if (spec := finder.find_spec(name, path, target)) is not None:
                if spec.loader and not isinstance(spec.loader, type):
                    self._follow(spec.loader)
                return spec
        return None

    def _follow(self, loader: Any) -> None:
        load = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            load(module)
            for change in self.changes.pop(module.__name__, ()):
                change(module)

        loader.exec_module = exec_module


_FINDER = _AfterImport()


def on_import(module: str, change: Change) -> None:
    """At once, if it has loaded."""
    if sys.modules.get(module) is not None:
        change(sys.modules[module])
        return
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _FINDER.changes.setdefault(module, []).append(change)


def replace(module: str, path: str, wrap: Change) -> None:
    """Puts `wrap(real)` in place of a function or a `Class.method`, in the releases that have it."""

    def change(holder: Any) -> None:
        *owners, name = path.split(".")
        for owner in owners:
            holder = getattr(holder, owner, None)
        real = getattr(holder, name, None)
        if real is not None and not any(real is one for names in OWN_PATCHES.values() for one in names.values()):
            setattr(holder, name, ours := wrap(real))
            OWN_PATCHES.setdefault(module, {})[path] = ours

    on_import(module, change)

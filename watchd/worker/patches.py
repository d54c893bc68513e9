"""Notices that a build has replaced something in a framework. What is imported after that may bind the replacement."""

import sys
from collections.abc import Collection
from types import FunctionType
from typing import Any

from watchd.worker.faults import build_root

Namespaces = dict[str, dict[str, Any]]


def namespaces(packages: Collection[str]) -> Namespaces:
    modules = ((name, module) for name, module in list(sys.modules.items()) if name.partition(".")[0] in packages)
    return {name: dict(getattr(module, "__dict__", ())) for name, module in modules}


def patched(packages: Collection[str], before: Namespaces) -> bool:
    old: set[int] = set()
    for module, names in namespaces(packages).items():
        former = before.get(module, {})
        for name, value in names.items():
            if former.get(name, names) is value or not callable(value):
                continue
            home = _home(value)
            if home.startswith(build_root()):
                return True
            if callable(former.get(name)):
                # A framework wraps functions of its own too, but with new ones.
                old = old or {id(one) for values in before.values() for one in values.values()}
                if id(value) in old or not any(f"/{package}/" in home for package in packages):
                    return True
    return False


def _home(value: Any) -> str:
    """The file that defines it. `functools.wraps` fakes a function's module, but not its code."""
    if type(value) is FunctionType:
        return value.__code__.co_filename
    kind = value if issubclass(type(value), type) else type(value)
    return str(getattr(sys.modules.get(str(kind.__module__)), "__dict__", {}).get("__file__"))

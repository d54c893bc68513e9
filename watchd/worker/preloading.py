"""Finds which frameworks a build imports, and imports them ahead of it in a fork server.

A framework reads variables as it loads, and a study may set those first. So each import is noted with the variables
that had been changed by then, and a server makes it under the same ones.
"""

import importlib
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from types import ModuleType

from watchd.worker import patches
from watchd.worker.faults import build_root
from watchd.worker.records import Import, Imported, Preloaded

# Slow to import, and known to hold nothing that two forks must not share.
FRAMEWORKS = frozenset({
    "diffusers", "einops", "equinox", "flax", "jax", "jaxlib", "ml_dtypes", "mlx", "networkx", "numpy", "optax",
    "pandas", "pytest", "scipy", "sklearn", "sympy", "timm", "torch", "torchaudio", "torchvision", "transformers",
    "triton",
})  # fmt: skip
# They hash the whole compiler, once in each process.
_COMPILER_KEYS = {"triton.runtime.cache": "triton_key", "torch._inductor.codecache": "torch_key"}
# With this, asking PyTorch whether there is a GPU does not start CUDA.
_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"
_IMPORTER = "_find_and_load_unlocked"
# What watchd itself has replaced for an adopted benchmark, by module. That is no patch of the build's.
OWN_PATCHES: patches.Namespaces = {}


class FrameworkWanted(BaseException):
    """Ends a scout: a worker that loads a study only as far as the first framework that its server lacks."""


class ImportWatch:
    """An import finder that finds nothing. It stands behind the build's own, so it sees only installed packages."""

    def __init__(self, scout: bool = False, checks: bool = False) -> None:
        """Only a worker that `checks` is asked what it imported."""
        self.scout, self.variables, self.path = scout, dict(os.environ), list(sys.path)
        self.modules, self.before = set(sys.modules), patches.namespaces(FRAMEWORKS if checks else ())
        self.imports: list[Import] = []
        self.asked: set[str] = set()
        self.folders: set[str] = set()  # that the build had put on `sys.path` when it imported a framework
        self.wanted: Imported | None = None

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        self.asked.add(top := name.partition(".")[0])
        # `importlib.util.find_spec` asks too, and imports nothing. Another finder may pass the question on.
        if top not in FRAMEWORKS or _IMPORTER not in (sys._getframe(2).f_code.co_name, sys._getframe(3).f_code.co_name):
            return
        self.imports.append(Import(module=name, changes=_sorted(changes_since(self.variables))))
        added = (entry for entry in sys.path if entry not in self.path and not entry.endswith("/studies"))
        self.folders.update(
            entry for entry in added if not entry.endswith("/setuptools/_vendor")
        )  # which it adds itself
        if self.scout and name == top and threading.current_thread() is threading.main_thread():
            self.wanted = self.wanted or self._report(self.imports[-1:])  # now, before a `finally` undoes anything
            raise FrameworkWanted

    def imported(self) -> Imported:
        return self.wanted or self._report([one for one in self.imports if one.module in sys.modules])

    def _report(self, imports: list[Import]) -> Imported:
        folders = self.folders.union(entry for entry in self.path if entry.startswith(build_root()[:-1]))
        names = {entry.name.partition(".")[0] for folder in folders for entry in Path(folder).glob("*")}
        added = (name for name in sys.modules.keys() - self.modules if "." not in name)
        stand_ins = (name for name in added if not getattr(sys.modules[name], "__dict__", {}).get("__spec__"))
        before = self.before | {name: self.before.get(name, {}) | own for name, own in OWN_PATCHES.items()}
        return Imported(
            imports=tuple(imports),
            offered=tuple(names.union(stand_ins)),
            patched=patches.patched(FRAMEWORKS, before),
            changes=_sorted(changes_since(self.variables)),
        )


def _sorted(changes: Mapping[str, str | None]) -> tuple[tuple[str, str | None], ...]:
    return tuple(sorted(changes.items()))


def changes_since(variables: Mapping[str, str]) -> dict[str, str | None]:
    now = dict(os.environ)
    return {name: now.get(name) for name in now.keys() | variables.keys() if now.get(name) != variables.get(name)}


def change(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def preload(imports: Sequence[tuple[str, list[tuple[str, str | None]]]]) -> Preloaded:
    """Imports these in order, and stops at the first after which a fork would not be safe."""
    watch, done, start = ImportWatch(), 0, perf_counter()
    sys.meta_path.insert(0, watch)
    for module, changes in imports:
        if module not in sys.modules:
            ours = {_ASK_NVML: "1", **dict(changes)}
            before = {name: os.environ.get(name) for name in ours}
            change(ours)
            try:
                importlib.import_module(module)
            except Exception:  # the worker meets it again, in its study's own words
                break
            change(before)
            if not _can_fork():
                break
        done += 1
    sys.meta_path.remove(watch)
    for module, key in _COMPILER_KEYS.items():
        with suppress(Exception):  # no public interface, and only a saving
            getattr(sys.modules[module], key)()
    return Preloaded(done=done, asked=tuple(watch.asked), seconds=perf_counter() - start)


def _can_fork() -> bool:
    """A fork has none of its parent's other threads, and can't use its parent's CUDA."""
    if _threads() > 1:  # OpenBLAS ends its own before a fork, and starts them again when it needs them
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
    opened = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    return _threads() == 1 and "/dev/nvidia-uvm" not in opened


def _threads() -> int:
    return len(list(Path("/proc/self/task").iterdir()))

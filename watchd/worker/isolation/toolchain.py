"""Keeps the tools that Inductor chooses from the study's own Triton kernels.

Inductor points Triton at PyTorch's ptxas, and under some settings at CUDA's libdevice, for the rest of the process.
A kernel's machine code would then depend on whether a `torch.compile` had come before it, and so would its time.
So those choices hold only while Inductor compiles.
"""

import os
import sys
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

from watchd.worker.patching import replace

_INDUCTOR = "torch._inductor.async_compile"
_KNOBS = {"TRITON_PTXAS_PATH": "ptxas", "TRITON_LIBDEVICE_PATH": "libdevice_path"}  # Triton's, by their variables


class _InductorTools:
    """In force from the first entry to the last exit: entries nest, and Inductor compiles templates in threads."""

    def __init__(self) -> None:
        self.lock, self.entries = threading.Lock(), 0
        self.unset: set[str] = set()  # Inductor leaves alone what the user has set
        self.chosen: dict[str, str] = {}  # it chooses only once

    def __enter__(self) -> None:
        with self.lock:
            if not self.entries:
                self.unset = _KNOBS.keys() - os.environ.keys()
                os.environ.update({name: self.chosen[name] for name in self.unset & self.chosen.keys()})
                # Inductor skips this if its pool or its cache has a kernel, but may compile other tilings of it here.
                if choose_ptxas := getattr(sys.modules.get(_INDUCTOR), "_set_triton_ptxas_path", None):
                    choose_ptxas()
                if self.unset & os.environ.keys():
                    _forget_version()
            self.entries += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.entries -= 1
            if not self.entries:
                for name in self.unset & os.environ.keys():
                    self.chosen[name] = os.environ.pop(name)
                    if knobs := sys.modules.get("triton.knobs"):
                        delattr(knobs.nvidia, _KNOBS[name])
                    _forget_version()


_TOOLS = _InductorTools()


def install() -> None:
    replace(_INDUCTOR, "AsyncCompile.triton", _with_tools)  # where it chooses
    replace("torch._inductor.runtime.triton_heuristics", "CachingAutotuner._precompile_config", _with_tools)


def _with_tools(step: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(step)
    def compiling(*arguments: Any, **keywords: Any) -> Any:
        with _TOOLS:
            return step(*arguments, **keywords)

    return compiling


def _forget_version() -> None:
    """Triton's cache keys hold the version of the first ptxas that it met, whichever one made the kernel."""
    if backend := sys.modules.get("triton.backends.nvidia.compiler"):
        backend.get_ptxas_version.cache_clear()

"""Keeps the tools that Inductor chooses from the study's own Triton kernels.

Inductor points Triton at PyTorch's ptxas, and under some settings at CUDA's libdevice, for the rest of the process.
A kernel's machine code would then depend on whether a `torch.compile` had come before it, and so would its time.
"""

import os
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from watchd.worker.patching import replace

_INDUCTOR = "torch._inductor.async_compile"
_KNOBS = {"TRITON_PTXAS_PATH": "ptxas", "TRITON_LIBDEVICE_PATH": "libdevice_path"}  # Triton's, by their variables

_chosen: dict[str, str] = {}  # by Inductor, which leaves alone what the user has set


def install() -> None:
    replace(_INDUCTOR, "AsyncCompile.triton", _noting_choices)
    for method in ("_pack_args", "_do_compile"):  # they run only for a launch that has to compile
        replace("triton.runtime.jit", f"JITFunction.{method}", _without_choices)


def _noting_choices(compile_kernel: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(compile_kernel)
    def noting(*arguments: Any, **keywords: Any) -> Any:
        unset = _KNOBS.keys() - os.environ.keys()
        # Inductor skips this if its pool or its cache has the kernel, but may still compile other tilings of it here.
        if choose_ptxas := getattr(sys.modules[_INDUCTOR], "_set_triton_ptxas_path", None):
            choose_ptxas()
        if unset & os.environ.keys():
            _forget_version()
        try:
            return compile_kernel(*arguments, **keywords)
        finally:
            _chosen.update({name: os.environ[name] for name in unset & os.environ.keys()})

    return noting


def _without_choices(step: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(step)
    def plain(*arguments: Any, **keywords: Any) -> Any:
        if not (hidden := [name for name, value in _chosen.items() if os.environ.get(name) == value]):
            return step(*arguments, **keywords)
        with (knobs := sys.modules["triton.knobs"].nvidia).scope():
            for name in hidden:
                del os.environ[name]
                delattr(knobs, _KNOBS[name])
            _forget_version()
            try:
                return step(*arguments, **keywords)
            finally:
                _forget_version()

    return plain


def _forget_version() -> None:
    """Triton's cache keys hold the version of the first ptxas that it met, whichever one made the kernel."""
    if backend := sys.modules.get("triton.backends.nvidia.compiler"):
        backend.get_ptxas_version.cache_clear()

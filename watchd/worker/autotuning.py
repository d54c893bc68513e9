"""Holds autotuners to one choice in all of a build's workers, so that its bits repeat and its times are of one kernel.

A choice is a small file in the build's caches. builds/tuning.py hands those on to other builds.
"""

import hashlib
import importlib.util
import inspect
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from watchd.worker.faults import build_root
from watchd.worker.patching import on_import

TRITON = "triton.runtime.autotuner"
INDUCTOR = "inductor/*/*.best_config", "inductor/cache/*"  # as in builds/tuning.py
XLA = "xla/*.textproto"
MOST_RECORDED = 1 << 16  # bytes of Inductor's and XLA's choices, for each cell


class _State:
    held = True
    used: dict[str, str] | None = None  # by the cell that is being checked
    imposed: dict[str, str] = {}  # noqa: RUF012


def _caches() -> Path:
    """The build's own, also in a worker whose compile caches are empty."""
    return Path(build_root()).parent / "caches"


def install() -> None:
    """Before the study loads, and so makes its kernels."""
    on_import(TRITON, _hook)


def hold(held: bool) -> dict[str, str]:
    """A study that times compilation wants tuning in that time, and is not held. Returns the variables that it set."""
    _State.held = held
    if not held:
        return {}
    ours = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
    for path in (path for pattern in INDUCTOR for path in _caches().glob(pattern)):
        if not (copy := ours / path.relative_to(_caches() / "inductor")).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    if not (
        os.environ.get("CUDA_VISIBLE_DEVICES") and "jax" in sys.modules and importlib.util.find_spec("jax_plugins")
    ):
        return {}
    (folder := _caches() / "xla").mkdir(exist_ok=True)
    flags = f'--xla_gpu_per_fusion_autotune_cache_dir="{folder}" {os.environ.get("XLA_FLAGS", "")}'
    os.environ["XLA_FLAGS"] = flags
    return {"XLA_FLAGS": flags}


def impose(choices: dict[str, str]) -> None:
    """Another build's, for Triton kernels of the same name and key, whatever their code."""
    _State.imposed = {name.rpartition(".")[0]: text for name, text in choices.items()}


@contextmanager
def recording() -> Iterator[dict[str, str]]:
    """Inductor and XLA don't say which of their choices a call used, so the newest of the build's stand for them."""
    used = _State.used = {}
    try:
        yield used
    finally:
        _State.used = None
    patterns = [*INDUCTOR * ("torch._inductor" in sys.modules), *[XLA] * ("jax" in sys.modules)]
    with suppress(OSError):
        paths = [path for pattern in patterns for path in _caches().glob(pattern) if path.suffix != ".tmp"]
        room = MOST_RECORDED
        for path in sorted(paths, key=lambda path: -path.stat().st_mtime):
            if (room := room - path.stat().st_size) >= 0:
                used[str(path.relative_to(_caches()))] = path.read_text(errors="replace")


class _Choices(dict[Any, Any]):
    """Stands in for the cache of a Triton autotuner, which asks `in` before it tunes."""

    def __init__(self, tuner: Any) -> None:
        self.tuner = tuner

    def __reduce__(self) -> tuple[Any, ...]:
        """`torch.compile` copies autotuners."""
        return dict, (dict(self),)

    def __contains__(self, key: object) -> bool:
        if not super().__contains__(key):
            self._adopt(key)
        if _State.used is not None and key in self.keys():
            _State.used[self._name(key)] = str(self[key])
        return super().__contains__(key)

    def __setitem__(self, key: Any, config: Any) -> None:
        super().__setitem__(key, config)
        if _State.held and not _State.imposed:
            path = _caches() / self._name(key)
            path.parent.mkdir(parents=True, exist_ok=True)
            (draft := path.with_name(f".{os.getpid()}")).write_text(str(config))
            with suppress(FileExistsError):  # of workers that tune side by side, the first decides
                os.link(draft, path)
            draft.unlink()
            self._adopt(key)

    def _adopt(self, key: object) -> None:
        name = self._name(key)
        text = _State.imposed.get(name.rpartition(".")[0])
        if text is None and _State.held and (path := _caches() / name).exists():
            text = path.read_text()
        if config := next((config for config in self.tuner.configs if str(config) == text), None):
            super().__setitem__(key, config)

    def _name(self, key: object) -> str:
        """A kernel whose code or configurations have changed is tuned anew, as it would be in use."""
        function = self.tuner.base_fn
        code = getattr(self.tuner.fn, "src", None) or inspect.getsource(function)
        case, version = _digest(function.__module__, key), _digest(code, *map(str, self.tuner.configs))
        return f"choices/{function.__name__[:150]}.{case}.{version}"


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _hook(module: Any) -> None:
    make = module.Autotuner.__init__

    def made(tuner: Any, *arguments: Any, **keywords: Any) -> None:
        make(tuner, *arguments, **keywords)
        tuner.cache = _Choices(tuner)

    module.Autotuner.__init__ = made

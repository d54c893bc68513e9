"""Seeds the generators of benchmarks that do not, so that a cell's inputs owe nothing to the cells before it."""

import zlib
from functools import cache, wraps
from typing import Any

from watchd.worker import adapters
from watchd.worker.patching import on_import, replace

MOST_FOLLOWED = 64

_last = [0]
_generators: list[tuple[Any, Any]] = []  # NumPy's, each with its first state


def seed(reason: str = "") -> None:
    """Each reason has numbers of its own."""
    _follow_imports()
    _last[0] = zlib.crc32(reason.encode(errors="replace")) >> 1
    adapters.seed(_last[0])


def rewind_generators() -> None:
    for generator, state in _generators:
        generator.state = state


@cache
def _follow_imports() -> None:
    """A framework that a benchmark imports must start as one that a fork server has imported for it."""
    on_import("numpy.random", lambda module: module.seed(_last[0]))
    on_import("torch", lambda module: module.manual_seed(_last[0]))
    on_import("mlx.core", lambda module: module.random.seed(_last[0]))
    replace("numpy.random", "default_rng", _seeded)


def _seeded(default_rng: Any) -> Any:
    @wraps(default_rng)
    def seeded(seed: Any = None) -> Any:
        made = default_rng(_last[0] if seed is None else seed)
        if len(_generators) < MOST_FOLLOWED:
            _generators.append((made.bit_generator, made.bit_generator.state))
        return made

    return seeded

"""One small adapter for each framework. An adapter loads only after the study has imported its framework."""

from __future__ import annotations

import importlib
import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

_MODULES = {"numpy": "for_numpy", "torch": "for_torch", "jax": "for_jax", "mlx.core": "for_mlx"}
_loaded: dict[str, Adapter] = {}


class Bits(NamedTuple):
    dtype: str
    shape: list[int]
    data: memoryview  # row-major, in this machine's byte order


class Adapter:
    """What the worker needs from a framework. The defaults suit one that is eager and runs on the host."""

    lazy = False
    deep_copies = True  # whether a deep copy lies in memory of its own

    def owns(self, value: Any) -> bool:
        raise NotImplementedError

    def bits(self, value: Any) -> Bits:
        raise NotImplementedError

    def plain(self, value: Any) -> Any:
        """An exotic array as a dense one, or as a nest of them."""
        return value

    def checksum(self, value: Any) -> Bits:
        """Bytes that differ when the value does; for inputs, which can be too large to copy off a device."""
        return self.bits(value)

    def layout(self, value: Any) -> str:
        """The device and the strides, or nothing for a row-major array on the host."""
        return ""

    def copy_views(self, values: list[Any]) -> dict[int, Any]:
        """Copies, by the original's id, of the arrays whose strides or shared memory `deepcopy` would lose."""
        return {}

    def size(self, value: Any) -> int:
        return int(value.nbytes)

    def storage(self, value: Any) -> tuple[int, int]:
        """What tells the memory under an array from any other, and its bytes."""
        return id(value), self.size(value)

    def on_device(self, value: Any) -> bool:
        return False

    def seed(self, seed: int) -> None:
        """Seeds the global generator."""

    def finish(self, values: list[Any]) -> None:
        """Waits until lazy arrays are computed; all of them, if none is named."""

    def synchronizer(self) -> Callable[[], Any] | None:
        """A function that waits for all queued device work, if there can be any."""
        return None

    def garbage_like(self, value: Any) -> Callable[[], Any] | None:
        """A maker of arrays that take the same kind of memory as `value` and fill it with garbage."""
        return None

    def displace(self, draw: random.Random) -> Any:
        """Something to hold on to, so that the next device allocations land somewhere new."""

    def reset_peak(self) -> int | None:
        """Restarts the count of peak device memory, and returns what is in use now."""
        return None

    def peak(self) -> int:
        return 0


def active() -> list[Adapter]:
    for framework, module in _MODULES.items():
        if framework not in _loaded and sys.modules.get(framework) is not None:
            _loaded[framework] = importlib.import_module(f"{__name__}.{module}").ADAPTER
    return list(_loaded.values())


def owner(value: Any) -> Adapter | None:
    if type(value) in (int, float, str, list, tuple, dict):
        return None
    return next((adapter for adapter in active() if adapter.owns(value)), None)


def seed(value: int) -> None:
    random.seed(value)
    for adapter in active():
        adapter.seed(value)


def synchronizer() -> Callable[[], Any]:
    waits = [wait for adapter in active() if (wait := adapter.synchronizer())]
    return (lambda: [wait() for wait in waits]) if len(waits) > 1 else waits[0] if waits else tuple


def uses_cuda() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.cuda.is_initialized())


def healthy() -> bool:
    """False after an error such as an illegal memory access, which spoils all later work on the device."""
    try:
        synchronizer()()
    except Exception:
        return False
    return True

"""One small adapter for each framework. An adapter loads only after the study has imported its framework."""

from __future__ import annotations

import importlib
import random
import sys
from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import Any, NamedTuple

from watchd.worker.adapters import cuda_driver

_MODULES = {
    "numpy": "for_numpy",
    "torch": "for_torch",
    "jax": "for_jax",
    "mlx.core": "for_mlx",
    "transformers.cache_utils": "for_transformers",
}
BALLAST = 256 << 20  # bytes that push everything else out of a GPU's last cache
_loaded: dict[str, Adapter] = {}


class Bits(NamedTuple):
    dtype: str
    shape: list[int]
    data: memoryview  # row-major, in this machine's byte order


class Node(NamedTuple):
    """A value as its framework takes it apart."""

    children: Mapping[Any, Any]
    static: Any = None  # what else the framework needs to put it together again


class Setting(NamedTuple):
    """State of the whole process that decides what a call computes, or how fast."""

    get: Callable[[], Any]
    set: Callable[[Any], Any]


class Adapter:
    """What the worker needs from a framework. The defaults suit one that is eager and runs on the host."""

    lazy = False
    deep_copies = True  # whether a deep copy lies in memory of its own

    def owns(self, value: Any) -> bool:
        """Whether it is one of the framework's arrays."""
        return False

    def bits(self, value: Any) -> Bits:
        raise NotImplementedError

    def plain(self, value: Any) -> Any:
        """An exotic array as a dense one, or as a nest of them."""
        return value

    def wraps(self, value: Any) -> bool:
        """Whether an array's values lie in other arrays, which `plain` gives."""
        return False

    def node(self, value: Any) -> Node | None:
        """The parts of a container that the framework knows, such as a registered pytree."""
        return None

    def checksum(self, value: Any) -> Bits:
        """Bytes that differ when the value does; for inputs, which can be too large to copy off a device."""
        return self.bits(value)

    def donated(self, value: Any) -> bool:
        """Whether a call has taken the array's memory, so that it has no values left."""
        return False

    def mark(self, value: Any) -> str | None:
        """Text that differs when the value does, where that is far cheaper to get than its bytes."""
        return None

    def layout(self, value: Any) -> str:
        """The device and the strides, or nothing for a row-major array on the host."""
        return ""

    def copy_views(self, values: list[Any]) -> dict[int, Any]:
        """Copies, by the original's id, of the arrays whose strides or shared memory `deepcopy` would lose."""
        return {}

    def copiers(self, values: list[Any]) -> list[Callable[[dict[int, Any]], None]]:
        """For the objects that `deepcopy` would spoil: the steps that put sound copies into its `memo` first."""
        return []

    def complete_copy(self, value: Any, memo: dict[int, Any]) -> None:
        """Adds what `deepcopy` has left out of an array's copy, which is in its `memo`."""

    def size(self, value: Any) -> int:
        return int(value.nbytes)

    def storage(self, value: Any) -> tuple[int, int]:
        """What tells the memory under an array from any other, and its bytes."""
        return id(value), self.size(value)

    def on_device(self, value: Any) -> bool:
        return False

    def seed(self, seed: int) -> None:
        """Seeds the global generator."""

    def generator(self) -> Hashable:
        """The global generator's state."""
        return None

    def rewind(self, state: Any) -> None:
        """Puts the global generator back into such a state."""

    def rewinder(self, value: Any) -> Callable[[], Any] | None:
        """If it is one of the framework's generators: what puts it back into its present state."""
        return None

    def settings(self) -> dict[str, Setting]:
        return {}

    def defers(self, value: Any) -> bool:
        """Whether arrays of this one's type may be handed out before they are computed."""
        return self.lazy

    def backlog(self, values: list[Any]) -> Hashable:
        """A mark of the work still to be done for these arrays. It is false if there is known to be none."""
        return None

    def finish(self, values: list[Any]) -> None:
        """Waits until lazy arrays are computed; all of them, if none is named."""

    def waits(self) -> list[Callable[[], Any]]:
        """A function for each device in use, which waits for all that is queued there."""
        return []

    def garbage_like(self, value: Any) -> Callable[[], Any] | None:
        """A maker of arrays that take the same kind of memory as `value` and fill it with garbage."""
        return None

    def displace(self, draw: random.Random) -> Any:
        """Something to hold on to, so that the next device allocations land somewhere new."""

    def release(self) -> None:
        """Gives the device's free blocks back, for other workers to use."""

    def device_memory(self) -> int:
        """Bytes that its arrays hold on devices."""
        return 0

    def evict(self) -> bool:
        """Empties the last cache of the device that it computes on. False if that is the host."""
        return False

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
    if own := next((adapter for adapter in active() if adapter.owns(value)), None):
        return own
    return _dlpack() if hasattr(type(value), "__dlpack__") or hasattr(type(value), "__cuda_array_interface__") else None


@cache
def _dlpack() -> Adapter:
    adapter: Adapter = importlib.import_module(f"{__name__}.for_dlpack").ADAPTER
    return adapter


def node(value: Any) -> Node | None:
    """In a fixed order, whichever framework was imported first: two of them may know one type."""
    active()
    known = (_loaded[framework].node(value) for framework in reversed(_MODULES) if framework in _loaded)
    return next((found for found in known if found is not None), None)


def seed(value: int) -> None:
    random.seed(value)
    for adapter in active():
        adapter.seed(value)


def synchronizer() -> Callable[[], Any]:
    waits = [wait for adapter in active() for wait in adapter.waits()]
    if not uses_cuda():  # PyTorch's waits cover what other libraries queue
        waits += cuda_driver.waits()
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

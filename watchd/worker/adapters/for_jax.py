"""JAX."""

import random
import sys
from collections.abc import Hashable
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from watchd.worker.adapters import BALLAST, Adapter, Bits, Node, Setting, for_numpy
from watchd.worker.faults import Refusal

MOST_FILLING = 1 / 8  # of a device's memory
_FLAGS = (
    "enable_x64",
    "default_matmul_precision",
    "default_device",
    "default_prng_impl",
    "threefry_partitionable",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "disable_jit",
    "debug_nans",
    "debug_infs",
)


class Jax(Adapter):
    lazy = True

    def owns(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def plain(self, value: Any) -> Any:
        return jax.random.key_data(value) if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key) else value

    def node(self, value: Any) -> Node | None:
        children, tree = jax.tree_util.tree_flatten_with_path(value, is_leaf=lambda part: part is not value)
        if (data := tree.node_data()) is None:
            return None
        names = [jax.tree_util.keystr(path, simple=True) for path, _ in children]
        keys = names if len(set(names)) == len(names) else range(len(names))
        return Node({key: child for key, (_, child) in zip(keys, children, strict=True)}, data[1])

    def bits(self, value: Any) -> Bits:
        return for_numpy.ADAPTER.bits(np.asarray(value))

    def donated(self, value: Any) -> bool:
        return bool(value.is_deleted())

    def checksum(self, value: Any) -> Bits:
        if self.donated(value):
            raise Refusal("an input was donated, and is gone; if the variant should do that, declare mutates=True")
        return self.bits(value)

    def layout(self, value: Any) -> str:
        return " ".join(sorted(device.platform for device in value.devices() if device.platform != "cpu"))

    def on_device(self, value: Any) -> bool:
        return any(device.platform != "cpu" for device in value.devices())

    def settings(self) -> dict[str, Setting]:
        names = [name for flag in _FLAGS if hasattr(jax.config, name := f"jax_{flag}")]
        return {name: Setting(partial(getattr, jax.config, name), partial(jax.config.update, name)) for name in names}

    def backlog(self, values: list[Any]) -> Hashable:
        """An array never changes, and whether it is ready depends on the moment. New work comes as new arrays."""
        return tuple(map(id, values))

    def finish(self, values: list[Any]) -> None:
        for value in values or jax.live_arrays():
            if not value.is_deleted():  # an object may still hold one that it donated
                value.block_until_ready()

    def displace(self, draw: random.Random) -> Any:
        sizes = (draw.randrange(1, 1 << 20), draw.randrange(1 << 21, 1 << 25)) if _devices() else ()
        return [jax.device_put(np.empty(size, np.uint8)) for size in sizes]

    def device_memory(self) -> int:
        return _counted("bytes_in_use")

    def evict(self) -> bool:
        for device in _devices():
            _ballast(device).sum().block_until_ready()
        return bool(_devices())

    def reset_peak(self) -> int | None:
        """JAX's count of the peak can't be reset, so the memory in use is filled up to it."""
        gaps = {
            device: _counted("peak_bytes_in_use", device) - _counted("bytes_in_use", device) for device in _devices()
        }
        if not gaps or any(gap > _counted("bytes_limit", device) * MOST_FILLING for device, gap in gaps.items()):
            return None
        self.filling = [jax.device_put(np.empty(gap, np.uint8), device) for device, gap in gaps.items()]
        self.finish(self.filling)
        return self.device_memory()

    def peak(self) -> int:
        self.filling = []
        return _counted("peak_bytes_in_use")


def _devices() -> list[Any]:
    """Its accelerators. Asking for the back end would start it, perhaps before the study has configured it."""
    started = getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", bool)
    return list(jax.local_devices()) if started() and jax.default_backend() != "cpu" else []


def _counted(name: str, device: Any = None) -> int:
    return sum((one.memory_stats() or {}).get(name, 0) for one in ([device] if device else _devices()))


@cache
def _ballast(device: Any) -> Any:
    return jax.device_put(np.ones(BALLAST // 4, np.float32), device)


ADAPTER = Jax()

"""MLX."""

import io
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import mlx.core as mx

from watchd.worker.adapters import BALLAST, Adapter, Bits, Setting

_WORDS = {1: mx.uint8, 2: mx.uint16, 4: mx.uint32, 8: mx.uint64}


class Mlx(Adapter):
    lazy = True
    deep_copies = False

    def owns(self, value: Any) -> bool:
        return isinstance(value, mx.array)

    def bits(self, value: Any) -> Bits:
        # As words, since bfloat16 has no buffer format; and in its own shape, since a dimension is an int32.
        # On the CPU, since Metal has no float64.
        words = mx.contiguous(mx.view(value, _WORDS[value.itemsize], stream=mx.cpu), stream=mx.cpu)
        data = memoryview(words).cast("B") if value.size else memoryview(b"")
        return Bits(str(value.dtype).rpartition(".")[2], list(value.shape), data)

    def copy_views(self, values: list[Any]) -> dict[int, Any]:
        """A deep copy shares its buffer, so the first write to it would copy all of it, inside the timing."""
        return {id(one): mx.where(True, one, one, stream=mx.cpu if one.dtype == mx.float64 else None) for one in values}

    def seed(self, seed: int) -> None:
        mx.random.seed(seed)

    def generator(self) -> Hashable:
        high, low = mx.random.state[0].tolist()
        return int(high << 32 | low)

    def rewind(self, state: Any) -> None:
        mx.random.seed(state)  # a key is its seed's two halves

    def settings(self) -> dict[str, Setting]:
        return {
            "MLX's default device": Setting(mx.default_device, mx.set_default_device),
            "MLX's default stream": Setting(lambda: mx.default_stream(mx.default_device()), mx.set_default_stream),
        }

    def backlog(self, values: list[Any]) -> Hashable:
        """MLX tells in no other way whether an array has been evaluated."""
        mx.export_to_dot(graph := io.StringIO(), *values)
        return graph.getvalue() if "->" in graph.getvalue() else None

    def finish(self, values: list[Any]) -> None:
        mx.eval(values)

    def waits(self) -> list[Callable[[], Any]]:
        if mx.default_device() == mx.cpu:
            return [mx.synchronize]
        return [mx.synchronize, partial(mx.synchronize, mx.default_stream(mx.cpu))]

    def device_memory(self) -> int:
        return int(mx.get_active_memory()) if mx.default_device() == mx.gpu else 0

    def evict(self) -> bool:
        if on_gpu := mx.default_device() == mx.gpu:
            mx.eval(_ballast().sum())
        return bool(on_gpu)

    def reset_peak(self) -> int | None:
        mx.reset_peak_memory()
        return int(mx.get_active_memory())

    def peak(self) -> int:
        return int(mx.get_peak_memory())


@cache
def _ballast() -> Any:
    return mx.arange(BALLAST // 4, dtype=mx.uint32)


ADAPTER = Mlx()

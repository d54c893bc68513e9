"""MLX."""

from typing import Any

import mlx.core as mx

from watchd.worker.adapters import Adapter, Bits


class Mlx(Adapter):
    lazy = True
    deep_copies = False

    def owns(self, value: Any) -> bool:
        return isinstance(value, mx.array)

    def bits(self, value: Any) -> Bits:
        # As bytes, since bfloat16 has no buffer format.
        data = memoryview(mx.contiguous(value.reshape(-1)).view(mx.uint8)) if value.size else memoryview(b"")
        return Bits(str(value.dtype).rpartition(".")[2], list(value.shape), data)

    def seed(self, seed: int) -> None:
        mx.random.seed(seed)

    def finish(self, values: list[Any]) -> None:
        mx.eval(values)

    def synchronizer(self) -> Any:
        return mx.synchronize

    def reset_peak(self) -> int | None:
        mx.reset_peak_memory()
        return int(mx.get_active_memory())

    def peak(self) -> int:
        return int(mx.get_peak_memory())


ADAPTER = Mlx()

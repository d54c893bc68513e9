"""PyTorch, on a CPU or a CUDA GPU."""

import ctypes
import os
import random
from collections.abc import Callable
from typing import Any

import torch

from watchd.worker.adapters import Adapter, Bits

_ROW = 1 << 14  # bytes that one checksum covers
_ROWS_AT_ONCE = 1 << 12


class Torch(Adapter):
    def __init__(self) -> None:
        if (ceiling := os.environ.get("WATCHD_GPU_BYTES")) and torch.cuda.is_available():
            total = torch.cuda.get_device_properties(0).total_memory
            torch.cuda.set_per_process_memory_fraction(min(1.0, float(ceiling) / total))

    def owns(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def plain(self, value: Any) -> Any:
        if value.is_meta:
            return f"meta {value.dtype} {tuple(value.shape)}"
        if value.is_nested:
            return list(value.unbind())
        if value.is_quantized:
            return {"codes": value.int_repr(), "values": value.dequantize()}
        if value.layout != torch.strided:
            entries = value.to_sparse().coalesce()
            return {"shape": tuple(value.shape), "indices": entries.indices(), "values": entries.values()}
        return value

    def bits(self, value: Any) -> Bits:
        return _labelled(value, _bytes(value))

    def checksum(self, value: Any) -> Bits:
        data = _bytes(value)
        whole = data.numel() // _ROW * _ROW
        if not value.is_cuda or not whole:
            return _labelled(value, data)
        # Odd weights make each row's sum depend on every word and on its place.
        weights = torch.arange(_ROW // 4, device=value.device) * 0x1E3779B97F4A7C16 + 0x2545F4914F6CDD1D
        rows = data[:whole].view(-1, _ROW).split(_ROWS_AT_ONCE)
        sums = [(part.clone().view(torch.int32) * weights).sum(1).view(torch.uint8) for part in rows]
        return _labelled(value, torch.cat([*sums, data[whole:]]))

    def layout(self, value: Any) -> str:
        device = value.device.type if self.on_device(value) else ""
        return device if value.is_contiguous() else f"{device}{value.stride()}"

    def size(self, value: Any) -> int:
        return int(value.numel() * value.element_size())

    def storage(self, value: Any) -> tuple[int, int]:
        try:
            return value.untyped_storage().data_ptr(), value.untyped_storage().nbytes()
        except RuntimeError:  # a sparse tensor, or a subclass that wraps others
            return super().storage(value)

    def on_device(self, value: Any) -> bool:
        return bool(value.device.type != "cpu")

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def synchronizer(self) -> Any:
        if torch.cuda.is_initialized():
            return torch.cuda.synchronize  # the whole device, so side streams too
        return torch.mps.synchronize if torch.backends.mps.is_available() else None

    def garbage_like(self, value: Any) -> Callable[[], Any]:
        size, device = self.size(value), value.device
        return lambda: torch.full((size,), 0x7B, dtype=torch.uint8, device=device)

    def displace(self, draw: random.Random) -> Any:
        if not torch.cuda.is_initialized():
            return None
        # The allocator would hand a freed block straight back; it keeps one pool for small blocks and one for large.
        torch.cuda.empty_cache()
        room = min(
            512 << 20, torch.cuda.mem_get_info()[0] // 32, int(os.environ.get("WATCHD_GPU_BYTES", 1 << 40)) // 16
        )
        sizes = [draw.randrange(1, 1 << 20) for _ in range(2)] + [draw.randrange(1 << 21, max(room, 1 << 22))]
        return [torch.empty(size, dtype=torch.uint8, device="cuda") for size in sizes]

    def reset_peak(self) -> int | None:
        if not torch.cuda.is_initialized():
            return None
        torch.cuda.reset_peak_memory_stats()
        # Bytes asked for, not bytes granted, which depend on what blocks happen to be free.
        return int(torch.cuda.memory_stats().get("requested_bytes.all.current", 0))

    def peak(self) -> int:
        return int(torch.cuda.memory_stats().get("requested_bytes.all.peak", 0))


def _bytes(value: Any) -> Any:
    flat = value.detach().resolve_conj().resolve_neg()
    if not flat.numel():
        return torch.empty(0, dtype=torch.uint8)
    if flat.element_size() == 1:
        flat = flat.view(torch.uint8)  # packed dtypes have no copy kernel of their own
    return flat.contiguous().as_strided((flat.numel(),), (1,)).view(torch.uint8)


def _labelled(value: Any, data: Any) -> Bits:
    host = data.cpu().contiguous()
    view: Any = (ctypes.c_char * host.numel()).from_address(host.data_ptr())  # PyTorch needs no NumPy, nor do we
    view.owner = host
    return Bits(str(value.dtype).removeprefix("torch."), list(value.shape), memoryview(view).cast("B"))


ADAPTER = Torch()

"""PyTorch, on a CPU or an accelerator."""

import copy
import ctypes
import hashlib
import os
import random
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import torch

from watchd.worker.adapters import Adapter, Bits, Node, Setting, inductor_paths, torch_copies, torch_settings
from watchd.worker.faults import Refusal

_ROW = 1 << 14  # bytes that one checksum covers
_ROWS_AT_ONCE = 1 << 12
_MARKED_BYTES = 1 << 20


class Torch(Adapter):
    def __init__(self) -> None:
        inductor_paths.quote_libraries(torch.__file__)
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
        if value.is_mkldnn:
            return value.to_dense()
        if self.wraps(value):
            return _unwrapped(value)
        if value.layout != torch.strided:
            entries = value.to_sparse().coalesce()
            return {"shape": tuple(value.shape), "indices": entries.indices(), "values": entries.values()}
        return value

    def wraps(self, value: Any) -> bool:
        if type(value) in (torch.Tensor, torch.nn.Parameter):
            return bool(value._is_zerotensor())
        if value.is_meta or value.is_nested or value.layout != torch.strided or not value.numel():
            return False
        try:
            return not value.untyped_storage().data_ptr()
        except RuntimeError:
            return True

    def node(self, value: Any) -> Node | None:
        if (kind := torch.utils._pytree.SUPPORTED_NODES.get(type(value))) is None:
            return None
        children, context = kind.flatten_fn(value)
        return Node(dict(enumerate(children)), context)

    def bits(self, value: Any) -> Bits:
        return _labelled(value, _bytes(value))

    def checksum(self, value: Any) -> Bits:
        data = _bytes(value)
        whole = data.numel() // _ROW * _ROW
        if not value.is_cuda or not whole:
            return _labelled(value, data)
        # Odd weights make each row's sum depend on every word and on its place.
        weights = torch.arange(_ROW // 4, device=value.device) * 0x1E3779B97F4A7C16 + 0x2545F4914F6CDD1D
        return _labelled(value, _row_sums(data, weights))

    def mark(self, value: Any) -> str | None:
        if not value.is_cuda or self.size(value) < _MARKED_BYTES:
            return None
        dtype, shape, sums = _labelled(value, _row_sums(_bytes(value), _random_weights().to(value.device)))
        return f"{dtype}{shape} {hashlib.sha256(sums).hexdigest()}"

    def layout(self, value: Any) -> str:
        device = value.device.type if self.on_device(value) else ""
        return device if value.is_contiguous() else f"{device}{value.stride()}"

    def copiers(self, values: list[Any]) -> list[Callable[[dict[int, Any]], None]]:
        return torch_copies.copiers(values)

    def complete_copy(self, value: Any, memo: dict[int, Any]) -> None:
        """A parameter's copy has no gradient, and an optimizer would skip it."""
        if isinstance(value, torch.nn.Parameter) and value.grad is not None and memo[id(value)].grad is None:
            memo[id(value)].grad = copy.deepcopy(value.grad.detach() if value.grad.grad_fn else value.grad, memo)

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

    def generator(self) -> Hashable:
        states: list[tuple[Any, tuple[int, ...], Any]] = [(torch, (), torch.get_rng_state())]
        states += [(module, (index,), module.get_rng_state(index)) for module, index in _devices()]
        if torch.backends.mps.is_available():
            states.append((torch.mps, (), torch.mps.get_rng_state()))
        return tuple((module, index, ctypes.string_at(one.data_ptr(), len(one))) for module, index, one in states)

    def rewind(self, state: Any) -> None:
        for module, index, data in state:
            module.set_rng_state(torch.frombuffer(bytearray(data), dtype=torch.uint8), *index)
        for module, index in set(_devices()) - {(module, *index) for module, index, _ in state}:
            module.default_generators[index].manual_seed(torch.initial_seed())  # as it was when it came into use

    def rewinder(self, value: Any) -> Callable[[], Any] | None:
        return partial(value.set_state, value.get_state()) if issubclass(type(value), torch.Generator) else None

    def settings(self) -> dict[str, Setting]:
        return torch_settings.settings()

    def defers(self, value: Any) -> bool:
        """The result of a functional collective, alone or as a DTensor's shard."""
        return hasattr(value, "trigger_wait") or hasattr(value, "_local_tensor")

    def finish(self, values: list[Any]) -> None:
        for value in values:
            if hasattr(shard := getattr(value, "_local_tensor", value), "trigger_wait"):
                shard.trigger_wait()

    def waits(self) -> list[Callable[[], Any]]:
        # Whole devices, so side streams too.
        waits: list[Callable[[], Any]] = [partial(module.synchronize, index) for module, index in _devices()]
        return [*waits, torch.mps.synchronize] if torch.backends.mps.is_available() else waits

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

    def release(self) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()

    def device_memory(self) -> int:
        mps = torch.mps.current_allocated_memory() if torch.backends.mps.is_available() else 0
        return int(mps + _counted("current"))

    def reset_peak(self) -> int | None:
        for module, index in _devices():
            module.reset_peak_memory_stats(index)
        return _counted("current") if _devices() else None

    def peak(self) -> int:
        return _counted("peak")


def _counted(when: str) -> int:
    """Bytes asked for, not bytes granted, which depend on what blocks are free. cudaMallocAsync tells only those."""
    counts = (module.memory_stats(index) for module, index in _devices())
    return sum(one.get(f"requested_bytes.all.{when}") or one.get(f"allocated_bytes.all.{when}", 0) for one in counts)


def _devices() -> list[tuple[Any, int]]:
    """Each accelerator in use, as its module and its index."""
    found = []
    for kind in ("cuda", "xpu", torch._C._get_privateuse1_backend_name()):
        if getattr(module := getattr(torch, kind, None), "is_initialized", bool)():
            assert module
            indices, current = range(module.device_count()), module.current_device()
            # To wait for a GPU that has no context would make one.
            used = torch._C._cuda_hasPrimaryContext if kind == "cuda" else module.max_memory_reserved
            found += [(module, index) for index in indices if index == current or used(index)]
    return found


def _unwrapped(value: Any) -> Any:
    """What a tensor with no memory of its own stands for."""
    if hasattr(value, "trigger_wait"):
        return value.trigger_wait()
    if hasattr(value, "_local_tensor"):  # a DTensor. To gather it would wait for ranks that are not asked to
        return value._local_tensor
    if hasattr(value, "_masked_data"):  # what lies under a mask is no output
        return {"data": value.to_tensor(0), "mask": value.get_mask()}
    if value._is_zerotensor():
        return torch.zeros_like(value)
    if hasattr(value, "__tensor_flatten__"):
        names, context = value.__tensor_flatten__()
    else:
        names = [name for name, part in vars(value).items() if isinstance(part, torch.Tensor)]
        context = {name: part for name, part in vars(value).items() if isinstance(part, (int, float))} or None
    if not names:
        raise Refusal(f"a {type(value).__name__} has no values that watchd can read; convert it to a plain tensor")
    return Node({name: getattr(value, name) for name in names}, (f"{value.dtype} {tuple(value.shape)}", context))


def _row_sums(data: Any, weights: Any) -> Any:
    whole = data.numel() // _ROW * _ROW
    rows = data[:whole].view(-1, _ROW).split(_ROWS_AT_ONCE)
    sums = [(part.clone().view(torch.int32) * weights).sum(1).view(torch.uint8) for part in rows]
    return torch.cat([*sums, data[whole:]])


@cache
def _random_weights() -> Any:
    """Under weights that rise evenly, a few last bits that flip up and down could cancel."""
    draw = random.Random(0)
    return torch.tensor([draw.getrandbits(63) | 1 for _ in range(_ROW // 4)], dtype=torch.int64, device="cpu")


def _bytes(value: Any) -> Any:
    flat = value.detach().resolve_conj().resolve_neg()
    if not flat.numel():
        return torch.empty(0, dtype=torch.uint8)
    if flat.element_size() == 1:
        flat = flat.view(torch.uint8)  # packed dtypes have no copy kernel of their own
    return flat.contiguous().as_strided((flat.numel(),), (1,)).view(torch.uint8)


def _labelled(value: Any, data: Any) -> Bits:
    host = data.cpu().contiguous()
    if host.numel() and not host.data_ptr():
        raise Refusal(f"a {type(value).__name__} has no memory that watchd can read; convert it to a plain tensor")
    view: Any = (ctypes.c_char * host.numel()).from_address(host.data_ptr())  # PyTorch needs no NumPy, nor do we
    view.owner = host
    return Bits(str(value.dtype).removeprefix("torch."), list(value.shape), memoryview(view).cast("B"))


ADAPTER = Torch()

"""Block attention in Triton, as a function that autograd can differentiate."""

from typing import Any

import torch
from torch import Tensor

from kernels.block_attention.keys import dkv_kernel, sum_kernel
from kernels.block_attention.mask import Mask
from kernels.block_attention.queries import dq_kernel, forward_kernel
from kernels.block_attention.tiles import SHARED_MEMORY, Tile, Tiles, compact_tiles, default_tiles
from kernels.device import INTERPRETED

# isort: split
from triton import cdiv
from triton.tools.tensor_descriptor import TensorDescriptor

HEAD_SIZES = (16, 32, 64, 128, 256)
DTYPES = (torch.bfloat16, torch.float16, torch.float32)


def block_attention(q: Tensor, k: Tensor, v: Tensor, mask: Mask, tiles: Tiles | None = None) -> Tensor:
    """softmax(q kᵀ / √D) v under `mask`. q is (batch, heads, length, D); k and v are (batch, KV heads, length, D)."""
    _refuse(q, k, v, mask)
    tiles = tiles or _tiles_for(q, k)
    if INTERPRETED and q.dtype == torch.bfloat16:  # the interpreter computes garbage in bf16
        return block_attention(q.float(), k.float(), v.float(), mask, tiles).bfloat16()
    return _Attention.apply(q, k, v, mask, tiles)


def _tiles_for(q: Tensor, k: Tensor) -> Tiles:
    if q.is_cuda and torch.cuda.get_device_properties(q.device).shared_memory_per_block_optin < SHARED_MEMORY:
        return compact_tiles(k.shape[:2].numel(), q.element_size())
    return default_tiles(q.shape[:3].numel(), k.shape[:2].numel(), q.element_size())


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, q: Tensor, k: Tensor, v: Tensor, mask: Mask, tiles: Tiles) -> Tensor:
        q, k, v = map(_packed, (q, k, v))
        with torch.cuda.device_of(q):
            out, lse = forward(q, k, v, mask, tiles.forward)
        context.save_for_backward(q, k, v, out, lse)
        context.mask, context.tiles = mask, tiles
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        (q, k, v, out, lse), mask, tiles, dout = context.saved_tensors, context.mask, context.tiles, _packed(dout)
        if q.is_cuda:  # autograd's thread may have no CUDA context yet, and a descriptor needs one
            torch.cuda.set_device(q.device)
        dq, delta = query_gradient(q, k, v, out, lse, dout, mask, tiles.dq)
        if not any(context.needs_input_grad[1:3]):
            return dq, None, None, None, None
        return dq, *key_gradients(q, k, v, lse, dout, delta, mask, tiles.dkv, tiles.splits), None, None


def forward(q: Tensor, k: Tensor, v: Tensor, mask: Mask, tile: Tile) -> tuple[Tensor, Tensor]:
    """The output, and each row's log-sum-exp in base 2."""
    out, lse = torch.empty_like(q), q.new_empty(q.shape[:3], dtype=torch.float32)
    keys, values = (_streamed(tensor, tile.keys, tile) for tensor in (k, v))
    forward_kernel[_row_grid(q, k, tile)](q, keys, values, out, lse, *_lengths(mask), **_settings(q, k, tile))
    return out, lse


def query_gradient(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, dout: Tensor, mask: Mask, tile: Tile
) -> tuple[Tensor, Tensor]:
    """dQ, and each row's out · dout."""
    dq, delta = torch.empty_like(q), torch.empty_like(lse)
    keys, values = (_streamed(tensor, tile.keys, tile) for tensor in (k, v))
    dq_kernel[_row_grid(q, k, tile)](
        q, keys, values, out, lse, dout, dq, delta, *_lengths(mask), **_settings(q, k, tile)
    )
    return dq, delta


def key_gradients(
    q: Tensor, k: Tensor, v: Tensor, lse: Tensor, dout: Tensor, delta: Tensor, mask: Mask, tile: Tile, splits: int
) -> tuple[Tensor, Tensor]:
    """dK and dV."""
    settings, groups, actions = _settings(q, k, tile), k.shape[:2].numel(), mask.length - mask.prefix
    # No tile of keys takes more steps: an action tile's rows are those of the chunks that it touches.
    most = settings["G"] * cdiv(max(mask.prefix, min(actions, tile.keys + 2 * (mask.chunk - 1))), tile.rows)
    quota = cdiv(most, splits)
    splits, key_tiles = cdiv(most, quota), cdiv(mask.prefix, tile.keys) + cdiv(actions, tile.keys)
    whole = torch.empty_like(k), torch.empty_like(v)
    parts = whole if splits == 1 else k.new_empty((2, splits, *k.shape), dtype=torch.float32).unbind()
    queries, douts = (_streamed(tensor, tile.rows, tile) for tensor in (q, dout))
    sizes = *_lengths(mask), quota, groups
    dkv_kernel[splits * groups, 2, key_tiles](queries, k, v, lse, douts, delta, *parts, *sizes, **settings)
    if splits > 1:
        # Small slices keep many loads in flight on a GPU; the interpreter pays for each program.
        size = tile.keys if INTERPRETED else 4
        shared = {name: settings[name] for name in ("G", "D", "ROWS", "KEYS")}
        sum_kernel[groups, tile.keys // size, key_tiles](*parts, *whole, *sizes, **shared, SLICE=size)
    return whole


def _lengths(mask: Mask) -> tuple[int, int, int]:
    return mask.length, mask.prefix, min(mask.chunk, mask.length)


def _settings(q: Tensor, k: Tensor, tile: Tile) -> dict[str, Any]:
    shape = {"G": q.shape[1] // k.shape[1], "D": q.shape[3], "SCALE": q.shape[3] ** -0.5}
    launch = {"num_warps": tile.warps, "num_stages": tile.stages}
    return {**shape, "ROWS": tile.rows, "KEYS": tile.keys, "TMA": tile.tma, **launch}


def _row_grid(q: Tensor, k: Tensor, tile: Tile) -> tuple[int]:
    return (k.shape[:2].numel() * cdiv(q.shape[1] // k.shape[1] * q.shape[2], tile.rows),)


def _streamed(tensor: Tensor, count: int, tile: Tile) -> Any:
    if not tile.tma:
        return tensor
    batch, heads, length, size = tensor.shape
    return TensorDescriptor(tensor, [batch * heads, length, size], [length * size, size, 1], [1, count, size])


def _packed(tensor: Tensor) -> Tensor:
    """Contiguous, and aligned for 16-byte loads."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


def _refuse(q: Tensor, k: Tensor, v: Tensor, mask: Mask) -> None:
    shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (q, k, v))
    if q.dim() != 4 or k.dim() != 4 or k.shape != v.shape or (len(k), *k.shape[2:]) != (len(q), *q.shape[2:]):
        raise ValueError(f"q must be (batch, heads, length, D), and k and v (batch, KV heads, length, D), not {shapes}")
    if not q.numel() or not k.numel():
        raise ValueError(f"q, k and v must not be empty, but are {shapes}")
    _, heads, length, size = q.shape
    if heads % k.shape[1]:
        raise ValueError(f"the {k.shape[1]} KV heads must divide the {heads} query heads")
    if size not in HEAD_SIZES:
        raise ValueError(f"the head size must be one of {HEAD_SIZES}, not {size}")
    if length != mask.length:
        raise ValueError(f"{mask} has {mask.length} tokens, but q has {length}")
    if q.dtype not in DTYPES or not q.dtype == k.dtype == v.dtype:
        raise ValueError(f"q, k and v must all be bfloat16, float16 or float32, not {q.dtype}, {k.dtype}, {v.dtype}")
    if not q.device == k.device == v.device or (q.device.type == "cpu" and not INTERPRETED):
        raise ValueError(f"q, k and v must be on one GPU, not on {q.device}, {k.device}, {v.device}")

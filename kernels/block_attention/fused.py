"""Block attention in Triton, as a function that autograd can differentiate."""

from typing import Any

import torch
from torch import Tensor

from kernels.block_attention import launch
from kernels.block_attention.mask import Mask
from kernels.block_attention.tiles import SHARED_MEMORY, Tiles, compact_tiles, default_tiles
from kernels.device import INTERPRETED
from kernels.operands import capability

HEAD_SIZES = (16, 32, 64, 128, 256)
DTYPES = (torch.bfloat16, torch.float16, torch.float32)


def block_attention(q: Tensor, k: Tensor, v: Tensor, mask: Mask, tiles: Tiles | None = None) -> Tensor:
    """softmax(q kᵀ / √D) v under `mask`. q is (batch, heads, length, D); k and v are (batch, KV heads, length, D)."""
    _refuse(q, k, v, mask)
    if INTERPRETED and q.dtype == torch.bfloat16:  # the interpreter computes garbage in bf16
        return block_attention(q.float(), k.float(), v.float(), mask, tiles or _tiles_for(q, k)).bfloat16()
    with torch.cuda.device_of(q):
        if tiles is None and capability() == 90 and q.element_size() == 2 and q.shape[3] >= 64:
            from kernels.block_attention.hopper import launch as hopper  # only a compiling Triton can load Gluon

            return _Attention.apply(q, k, v, hopper, (mask,))
        return _Attention.apply(q, k, v, launch, (mask, tiles or _tiles_for(q, k)))


def _tiles_for(q: Tensor, k: Tensor) -> Tiles:
    small = q.is_cuda and torch.cuda.get_device_properties(q.device).shared_memory_per_block_optin < SHARED_MEMORY
    return (compact_tiles if small else default_tiles)(k.shape[:2].numel(), q.element_size())


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    """`kernels` is one of the two `launch` modules, and `settings` are its functions' last arguments."""

    @staticmethod
    def forward(context: Any, q: Tensor, k: Tensor, v: Tensor, kernels: Any, settings: tuple[Any, ...]) -> Tensor:
        q, k, v = map(_packed, (q, k, v))
        out, lse = kernels.forward(q, k, v, *settings)
        context.save_for_backward(q, k, v, out, lse)
        context.kernels, context.settings = kernels, settings
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        (q, k, v, out, lse), kernels, dout = context.saved_tensors, context.kernels, _packed(dout)
        if q.is_cuda:  # autograd's thread may have no CUDA context yet, and a descriptor needs one
            torch.cuda.set_device(q.device)
        dq, delta = kernels.query_gradient(q, k, v, out, lse, dout, *context.settings)
        if not any(context.needs_input_grad[1:3]):
            return dq, None, None, None, None
        return dq, *kernels.key_gradients(q, k, v, lse, dout, delta, *context.settings), None, None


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

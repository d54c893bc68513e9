"""Block attention with PyTorch's own means: SDPA, compiled matmuls, and FlexAttention.

Each takes the masks that its maker built ahead. Where actions need the prefix detached, they get a copy of it.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

from kernels.block_attention.mask import Mask


@cache
def dense_masks(mask: Mask, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """To add to the scores of the prefix rows, and of the action rows."""
    # With rows aligned like this, SDPA makes no padded copy in each call.
    rows, keys = torch.arange(mask.length, device=device), torch.arange(-(-mask.length // 16) * 16, device=device)
    whole = torch.where(mask.sees(rows[:, None], keys), 0.0, -torch.inf).to(dtype)
    return whole[: mask.prefix, : mask.prefix], whole[mask.prefix :, : mask.length]


def sdpa(q: Tensor, k: Tensor, v: Tensor, masks: tuple[Tensor, Tensor]) -> Tensor:
    return _in_two_calls(_sdpa, q, k, v, masks)


def sdpa_cudnn(q: Tensor, k: Tensor, v: Tensor, masks: tuple[Tensor, Tensor]) -> Tensor:
    """With no other back end to fall back on."""
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return _in_two_calls(partial(scaled_dot_product_attention, enable_gqa=k.shape[1] < q.shape[1]), q, k, v, masks)


def manual(q: Tensor, k: Tensor, v: Tensor, masks: tuple[Tensor, Tensor]) -> Tensor:
    return _compiled(matmuls)(q, k, v, masks)


def matmuls(q: Tensor, k: Tensor, v: Tensor, masks: tuple[Tensor, Tensor]) -> Tensor:
    """What `manual` compiles."""
    return _in_two_calls(_manual, q, k, v, masks)


def _in_two_calls(attend: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, masks: tuple[Tensor, ...]) -> Tensor:
    """Prefix rows, then action rows. That also skips the corner in which the prefix would meet the actions."""
    sizes = [len(mask) for mask in masks]
    if not all(sizes):
        return attend(q, k, v, masks[0] if sizes[0] else masks[1])
    (q0, q1), (k0, k1), (v0, v1) = (tensor.split(sizes, 2) for tensor in (q, k, v))
    if k.requires_grad or v.requires_grad:
        k, v = torch.cat([k0.detach(), k1], 2), torch.cat([v0.detach(), v1], 2)
    return torch.cat([attend(q0, k0, v0, masks[0]), attend(q1, k, v, masks[1])], 2)


def _for_each_head(shared: Tensor, heads: int) -> Tensor:
    """A view, if there is one KV head or one for each query head."""
    return shared[:, :, None].expand(-1, -1, heads // shared.shape[1], -1, -1).flatten(1, 2)


def _sdpa(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    # Not enable_gqa: the memory-efficient kernel lacks it, so with a mask SDPA may fall back on plain matmuls.
    return scaled_dot_product_attention(q, _for_each_head(k, q.shape[1]), _for_each_head(v, q.shape[1]), mask)


def _manual(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    # The heads that share keys become rows of one matmul, whose backward pass then sums over them too.
    scores = q.reshape(*k.shape[:2], -1, q.shape[3]) @ k.mT
    weights = (scores.view(*q.shape[:3], -1).float() * q.shape[3] ** -0.5 + mask).softmax(-1)
    return (weights.to(v.dtype).view(scores.shape) @ v).view(q.shape)


@cache
def block_mask(mask: Mask, gradients: bool, device: torch.device, blocks: tuple[int, int] = (64, 64)) -> Any:
    """With `gradients`, the keys are the prefix for its own rows, and then all tokens for the action rows."""
    prefix, sees = mask.prefix, mask.sees

    def plain(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return sees(query, key)

    def doubled(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return ((query < prefix) & sees(query, key)) | ((query >= prefix) & (key >= prefix) & sees(query, key - prefix))

    keys = mask.length + prefix * gradients
    return create_block_mask(doubled if gradients else plain, None, None, mask.length, keys, device, blocks)


def flex(q: Tensor, k: Tensor, v: Tensor, blocks: Any, options: Mapping[str, Any] | None = None) -> Tensor:
    """`options` are FlexAttention's kernel options."""
    return _compiled(_flex)(q, k, v, blocks, {"BACKEND": "TRITON", **(options or {})})


def _flex(q: Tensor, k: Tensor, v: Tensor, blocks: Any, options: dict[str, Any]) -> Tensor:
    if prefix := blocks.seq_lengths[1] - k.shape[2]:
        # Under enable_gqa one backward program would walk all the heads of its keys, leaving most of the GPU idle.
        k, v = (_for_each_head(tensor, q.shape[1]) for tensor in (k, v))
        k, v = (torch.cat([t[:, :, :prefix], t[:, :, :prefix].detach(), t[:, :, prefix:]], 2) for t in (k, v))
    return flex_attention(q, k, v, block_mask=blocks, enable_gqa=k.shape[1] < q.shape[1], kernel_options=options)


@cache
def _compiled(function: Callable[..., Tensor]) -> Any:
    """Each shape gets code of its own, whatever came before it. With fullgraph, nothing falls back on eager mode."""
    compiled = torch.compile(function, dynamic=False, fullgraph=True)
    return torch._dynamo.config.patch(recompile_limit=4096, accumulated_recompile_limit=4096)(compiled)

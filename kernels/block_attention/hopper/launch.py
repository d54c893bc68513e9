"""Launches the Hopper kernels. Grids follow from the shapes and the card, never from a timing, so the bits do too."""

import heapq
import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from triton import cdiv
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from kernels.block_attention.hopper import keys, queries
from kernels.block_attention.hopper.tiles import SIDE, in_shared
from kernels.block_attention.mask import Mask
from kernels.block_attention.shares import add_shares, deal
from kernels.operands import overlapped

MOST_SPLITS = 16
OVERHEAD = 4  # steps that a program takes to start and to write, or the shares to be added
TOKENS = SIDE.value


def forward(q: Tensor, k: Tensor, v: Tensor, mask: Mask) -> tuple[Tensor, Tensor]:
    """The output, and each row's log-sum-exp in base 2."""
    out, lse = torch.empty_like(q), q.new_empty(q.shape[:3], dtype=torch.float32)
    _over_rows(queries.forward_kernel, q, k, v, [out], [lse], mask)
    return out, lse


def query_gradient(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, dout: Tensor, mask: Mask
) -> tuple[Tensor, Tensor]:
    """dQ, and each row's out · dout."""
    dq, delta = torch.empty_like(q), torch.empty_like(lse)
    _over_rows(queries.dq_kernel, q, k, v, [out, dout, dq], [lse, delta], mask)
    return dq, delta


def key_gradients(
    q: Tensor, k: Tensor, v: Tensor, lse: Tensor, dout: Tensor, delta: Tensor, mask: Mask
) -> tuple[Tensor, Tensor]:
    """dK and dV."""
    G, groups = q.shape[1] // k.shape[1], k.shape[:2].numel()
    shares = deal(k, G, mask, TOKENS, TOKENS, _splits(mask, G, groups, _count_sms(q)))
    keys.dkv_kernel[shares.splits * groups, shares.tiles](
        *map(_tiled, (q, k, v, dout)), lse, delta, *shares.parts, *mask.sizes, shares.quota, groups, G, **overlapped()
    )
    return add_shares(shares, k, G, mask)


@lru_cache(1024)
def _splits(mask: Mask, G: int, groups: int, sms: int) -> int:
    """The number of shares with which the last program ends soonest, as the GPU deals them out to its SMs."""
    prefix = [mask.prefix - (0 if start < mask.prefix // 2 else start) for start in range(0, mask.prefix, TOKENS)]
    actions = [min(TOKENS + mask.chunk, mask.length - mask.prefix)] * cdiv(mask.length - mask.prefix, TOKENS)
    tiles = [G * cdiv(rows, TOKENS) for rows in prefix + actions]  # their steps

    def duration(splits: int) -> int:
        ends, quota = [0] * sms, cdiv(max(tiles), splits)
        for share in (min(quota, steps - done) for steps in tiles for done in range(0, steps, quota)):
            for _ in range(groups):
                heapq.heapreplace(ends, ends[0] + share + OVERHEAD)
        return max(ends) + OVERHEAD * (splits > 1)

    return 1 if groups * len(tiles) > 3 * sms else min(range(1, MOST_SPLITS + 1), key=duration)


def _over_rows(
    kernel: Any, q: Tensor, k: Tensor, v: Tensor, like_q: list[Tensor], by_row: list[Tensor], mask: Mask
) -> None:
    G = q.shape[1] // k.shape[1]
    heads = math.gcd(G, 8)  # in a tile: the fewer tokens it spans, the tighter its mask
    bundles, tiles = q.shape[:2].numel() // heads, cdiv(mask.length, TOKENS // heads)
    sms = _count_sms(q)
    warp_groups = 1 if bundles * tiles <= sms else 2
    jobs = bundles * cdiv(tiles, warp_groups)
    tensors = _tiled(q, heads), _tiled(k), _tiled(v), *(_tiled(tensor, heads) for tensor in like_q), *by_row
    kernel[(min(jobs, sms),)](*tensors, *mask.sizes, bundles, jobs, G, warp_groups, **overlapped())


def _count_sms(tensor: Tensor) -> int:
    """Tensors on no GPU are only compiled for, as if on an H200."""
    return int(torch.cuda.get_device_properties(tensor.device).multi_processor_count) if tensor.is_cuda else 132


def _tiled(tensor: Tensor, heads: int = 1) -> TensorDescriptor:
    *_, length, D = tensor.shape
    shape, strides = [tensor.shape[:2].numel(), length, D], [length * D, D, 1]
    return TensorDescriptor(tensor, shape, strides, [heads, TOKENS // heads, D], in_shared(3))

"""Shares of dK and dV.

A step is one tile of rows of one query head. With few KV heads there are too few tiles of keys to fill a GPU, so their
steps are dealt out, `quota` to a program, and a kernel adds the parts in order. With no atomics, the bits repeat.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from kernels.block_attention.mask import Mask
from kernels.block_attention.ranges import LENGTHS, own_keys
from kernels.device import INTERPRETED
from kernels.operands import admit_next, await_inputs, overlapped

# isort: split
import triton
import triton.language as tl


class Shares(NamedTuple):
    parts: tuple[Tensor, Tensor]  # of dK and dV: fp32 (splits, groups, length, D), or with one share the results
    splits: int
    quota: int
    tiles: int  # of keys
    rows: int  # in a tile
    keys: int


def deal(k: Tensor, G: int, mask: Mask, rows: int, keys: int, splits: int) -> Shares:
    """Up to `splits` shares for each tile of keys."""
    actions = mask.length - mask.prefix
    # No tile of keys takes more steps: an action tile's rows are those of the chunks that it touches.
    most = G * triton.cdiv(max(mask.prefix, min(actions, keys + 2 * (mask.chunk - 1))), rows)
    quota = triton.cdiv(most, splits)
    splits, tiles = triton.cdiv(most, quota), triton.cdiv(mask.prefix, keys) + triton.cdiv(actions, keys)
    shape, dtype = (k.shape, k.dtype) if splits == 1 else ((splits, *k.shape), torch.float32)
    dk, dv = k.new_empty(shape, dtype=dtype), k.new_empty(shape, dtype=dtype)
    return Shares((dk, dv), splits, quota, tiles, rows, keys)


def add_shares(shares: Shares, k: Tensor, G: int, mask: Mask) -> tuple[Tensor, Tensor]:
    if shares.splits == 1:
        return shares.parts
    whole, groups = (torch.empty_like(k), torch.empty_like(k)), k.shape[:2].numel()
    # Small slices keep many loads in flight on a GPU; the interpreter pays for each program.
    size = shares.keys if INTERPRETED else 4
    sizes = *mask.sizes, shares.quota, groups, G, k.shape[3], shares.rows, shares.keys, size
    sum_kernel[groups, shares.keys // size, shares.tiles](*shares.parts, *whole, *sizes, **overlapped())
    return whole


@triton.jit(do_not_specialize=[*LENGTHS, "quota", "groups"])
def sum_kernel(
    dk_parts: tl.tensor,
    dv_parts: tl.tensor,
    dk: tl.tensor,
    dv: tl.tensor,
    length: tl.tensor,
    prefix: tl.tensor,
    chunk: tl.tensor,
    quota: tl.tensor,
    groups: tl.tensor,
    G: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    SLICE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Adds the parts that were written, for SLICE keys of a tile."""
    start, end, _, per_head = own_keys(tl.program_id(2), length, prefix, chunk, ROWS, KEYS)
    key = start + tl.program_id(1) * SLICE + tl.arange(0, SLICE)[:, None]
    at = (tl.program_id(0).to(tl.int64) * length + key) * D + tl.arange(0, D)[None, :]
    dks, dvs = tl.zeros((SLICE, D), tl.float32), tl.zeros((SLICE, D), tl.float32)
    await_inputs(OVERLAP)
    for part in range(tl.cdiv(G * per_head, quota)):
        offset = groups.to(tl.int64) * part * length * D
        dks += tl.load(dk_parts + offset + at, key < end, 0.0)
        dvs += tl.load(dv_parts + offset + at, key < end, 0.0)
    admit_next(OVERLAP)
    tl.store(dk + at, dks, key < end)
    tl.store(dv + at, dvs, key < end)

"""Launches the portable kernels, which take any dtype on any GPU, and run under the interpreter."""

from typing import Any

import torch
from torch import Tensor

from kernels.block_attention.keys import dkv_kernel
from kernels.block_attention.mask import Mask
from kernels.block_attention.queries import dq_kernel, forward_kernel
from kernels.block_attention.shares import add_shares, deal
from kernels.block_attention.tiles import Tile, Tiles

# isort: split
from triton import cdiv


def forward(q: Tensor, k: Tensor, v: Tensor, mask: Mask, tiles: Tiles) -> tuple[Tensor, Tensor]:
    """The output, and each row's log-sum-exp in base 2."""
    out, lse, tile = torch.empty_like(q), q.new_empty(q.shape[:3], dtype=torch.float32), tiles.forward
    forward_kernel[_row_grid(q, k, tile)](q, k, v, out, lse, *mask.sizes, **_settings(q, k, tile))
    return out, lse


def query_gradient(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, dout: Tensor, mask: Mask, tiles: Tiles
) -> tuple[Tensor, Tensor]:
    """dQ, and each row's out · dout."""
    dq, delta, tile = torch.empty_like(q), torch.empty_like(lse), tiles.dq
    dq_kernel[_row_grid(q, k, tile)](q, k, v, out, lse, dout, dq, delta, *mask.sizes, **_settings(q, k, tile))
    return dq, delta


def key_gradients(
    q: Tensor, k: Tensor, v: Tensor, lse: Tensor, dout: Tensor, delta: Tensor, mask: Mask, tiles: Tiles
) -> tuple[Tensor, Tensor]:
    """dK and dV."""
    settings, groups = _settings(q, k, tiles.dkv), k.shape[:2].numel()
    shares = deal(k, settings["G"], mask, tiles.dkv.rows, tiles.dkv.keys, tiles.splits)
    dkv_kernel[shares.splits * groups, 2, shares.tiles](
        q, k, v, lse, dout, delta, *shares.parts, *mask.sizes, shares.quota, groups, **settings
    )
    return add_shares(shares, k, settings["G"], mask)


def _settings(q: Tensor, k: Tensor, tile: Tile) -> dict[str, Any]:
    shape = {"G": q.shape[1] // k.shape[1], "D": q.shape[3], "ROWS": tile.rows, "KEYS": tile.keys}
    parts = {"STEP": min(tile.step, q.shape[3]), "CHANNELS": min(tile.channels, q.shape[3])}
    return {**shape, **parts, "num_warps": tile.warps, "num_stages": tile.stages}


def _row_grid(q: Tensor, k: Tensor, tile: Tile) -> tuple[int]:
    return (k.shape[:2].numel() * cdiv(q.shape[1] // k.shape[1] * q.shape[2], tile.rows),)

"""Window attention for a block of draft tokens, over a circular buffer whose keys are also its values.

Every query sees the buffer's valid entries and all the block's rows, in no order. A head's sink logit
enters only the denominator. B counts requests, T a block's tokens, H heads, C a head's channels and W the window.
"""

from dataclasses import dataclass

import torch

from kernels.operands import empty_bf16, operand, require

# isort: split
import triton
import triton.language as tl

LONGEST_BLOCK = 16
LONGEST_WINDOW = 256


@dataclass(frozen=True)
class Tile:
    rows: int = 64
    channels: int = 128  # of the output
    step: int = 128  # channels summed at a time for the scores
    warps: int = 4

    def __post_init__(self) -> None:
        if any(size < 16 or size.bit_count() != 1 for size in (self.rows, self.channels, self.step)):
            raise ValueError(f"a tile's sizes must be powers of two from 16, unlike those of {self}")


TILE = Tile()


def window_attention(
    q: torch.Tensor,
    block: torch.Tensor,
    buffer: torch.Tensor,
    ends: torch.Tensor,
    sinks: torch.Tensor,
    *,
    tile: Tile = TILE,
) -> torch.Tensor:
    """Like q. `ends` counts each request's tokens so far; token t lies in the buffer at t mod W."""
    require("q", q, torch.bfloat16, ("B", "T", "H", "C"), q)
    B, T, H, C = q.shape
    require("block", block, torch.bfloat16, (B, T, C), q)
    require("buffer", buffer, torch.bfloat16, (B, "W", C), q)
    require("ends", ends, torch.int32, (B,), q)
    require("sinks", sinks, torch.float32, (H,), q)
    if T > LONGEST_BLOCK or (W := buffer.shape[1]) > LONGEST_WINDOW:
        raise ValueError(
            f"at most {LONGEST_BLOCK} tokens and a window of {LONGEST_WINDOW} fit, not {T} and {buffer.shape[1]}"
        )
    out, keys = empty_bf16(q.shape, q), max(16, triton.next_power_of_2(W))
    _window_kernel[(triton.cdiv(T * H, tile.rows), triton.cdiv(C, tile.channels), B)](
        *(q, block, buffer, ends, sinks, out, T, H, C, W, keys, tile.rows, tile.channels, tile.step),
        num_warps=tile.warps,
    )
    return out.bfloat16()


@triton.jit
def _rows(start: tl.tensor, rows: tl.tensor, count: tl.tensor, channels: tl.tensor, C: tl.constexpr) -> tl.tensor:
    mask = (rows[:, None] < count) & (channels[None, :] < C)
    return operand(tl.load(start + rows[:, None] * C + channels[None, :], mask, 0.0))


@triton.jit
def _window_kernel(
    q: tl.tensor,
    block: tl.tensor,
    buffer: tl.tensor,
    ends: tl.tensor,
    sinks: tl.tensor,
    out: tl.tensor,
    T: tl.constexpr,
    H: tl.constexpr,
    C: tl.constexpr,
    W: tl.constexpr,
    KEYS: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    request, rows = tl.program_id(2), tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    q, block, buffer = q + request * T * H * C, block + request * T * C, buffer + request * W * C
    past, fresh, valid = tl.arange(0, KEYS), tl.arange(0, 16), tl.minimum(tl.load(ends + request), W)
    sink = tl.load(sinks + rows % H)
    channels = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    past_values, fresh_values = _rows(buffer, past, valid, channels, C), _rows(block, fresh, T, channels, C)

    old, new = tl.zeros((ROWS, KEYS), tl.float32), tl.zeros((ROWS, 16), tl.float32)
    for start in range(0, C, STEP):
        summed = start + tl.arange(0, STEP)
        queries = _rows(q, rows, T * H, summed, C)
        old = tl.dot(queries, tl.trans(_rows(buffer, past, valid, summed, C)), old)
        new = tl.dot(queries, tl.trans(_rows(block, fresh, T, summed, C)), new)
    old = tl.where(past[None, :] < valid, old * C**-0.5, -float("inf"))
    new = tl.where(fresh[None, :] < T, new * C**-0.5, -float("inf"))

    top = tl.maximum(tl.maximum(tl.max(old, 1), tl.max(new, 1)), sink)
    old, new = tl.exp(old - top[:, None]), tl.exp(new - top[:, None])
    total = tl.sum(old, 1) + tl.sum(new, 1) + tl.exp(sink - top)
    mixed = tl.dot(operand(old), past_values, tl.dot(operand(new), fresh_values))
    at = (request * T * H + rows)[:, None] * C + channels[None, :]
    tl.store(out + at, mixed / total[:, None], (rows[:, None] < T * H) & (channels[None, :] < C))

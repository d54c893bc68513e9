"""Stream mixes: a row's four streams are projected in fp32 to 24 numbers, which are divided by the row's RMS.

The first four become sigmoid gates that gather the streams, the next four doubled sigmoid gates that spread a result
over them, and the rest a 4×4 matrix that mixes them, made doubly stochastic by 20 Sinkhorn rounds.
"""

from typing import NamedTuple

import torch

from kernels.drafter.norm import EPSILON
from kernels.operands import require, row_block

# isort: split
import triton
import triton.language as tl

STREAMS = 4
NUMBERS = 24
ROUNDS = 20
SPLITS = 40
WARPS = 4
MOST_SPLITS = 256


class Mixes(NamedTuple):
    gather: torch.Tensor  # (rows, 4)
    spread: torch.Tensor  # (rows, 4)
    matrix: torch.Tensor  # (rows, 4, 4)


def stream_mixes(x: torch.Tensor, weight: torch.Tensor, *, splits: int = SPLITS) -> Mixes:
    """The projection's sum is split among programs, since 24 outputs alone would leave the card idle."""
    require("x", x, torch.bfloat16, ("rows", STREAMS, "width"), x)
    rows, K = len(x), x[0].numel()
    require("weight", weight, torch.float32, (NUMBERS, K), x)
    if not 1 <= splits <= MOST_SPLITS:
        raise ValueError(f"splits must be from 1 to {MOST_SPLITS}, not {splits}")
    block, step = row_block(rows), 128
    span = triton.cdiv(K, splits * step) * step
    splits = triton.cdiv(K, span)
    sums = weight.new_empty((rows, splits, 32))
    _project_kernel[(splits, triton.cdiv(rows, block))](x, weight, sums, rows, K, span, block, step, num_warps=WARPS)
    mixes = Mixes(*(weight.new_empty((rows, *shape)) for shape in ((4,), (4,), (4, 4))))
    _gates_kernel[(rows,)](sums, *mixes, K, splits, triton.next_power_of_2(splits), ROUNDS, EPSILON, num_warps=1)
    return mixes


@triton.jit(do_not_specialize=["count"])
def _project_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    K: tl.tensor,
    span: tl.tensor,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Partial sums of the 24 numbers, and after them of the squares."""
    split, rows, numbers = tl.program_id(0), tl.program_id(1) * ROWS + tl.arange(0, ROWS), tl.arange(0, 32)
    total, squares = tl.zeros((ROWS, 32), tl.float32), tl.zeros((ROWS, STEP), tl.float32)
    for start in range(0, span, STEP):
        k = (split * span + start + tl.arange(0, STEP))[None, :]
        values = tl.load(x + rows[:, None] * K + k, (rows[:, None] < count) & (k < K), 0.0).to(tl.float32)
        weights = tl.load(weight + numbers[:, None] * K + k, (numbers[:, None] < 24) & (k < K), 0.0)
        # bf16 is exact in tf32, so the weights' top bits and their remainder give fp32's precision in two products.
        top = (weights.to(tl.int32, bitcast=True) & -0x2000).to(tl.float32, bitcast=True)
        total = tl.dot(values, tl.trans(top), tl.dot(values, tl.trans(weights - top), total))
        squares += values * values
    total = tl.where(numbers[None, :] == 24, tl.sum(squares, 1)[:, None], total)
    tl.store(sums + (rows[:, None] * tl.num_programs(0) + split) * 32 + numbers[None, :], total, rows[:, None] < count)


@triton.jit
def _gates_kernel(
    sums: tl.tensor,
    gather: tl.tensor,
    spread: tl.tensor,
    matrix: tl.tensor,
    K: tl.tensor,
    SPLITS: tl.constexpr,
    PADDED: tl.constexpr,
    ROUNDS: tl.constexpr,
    EPSILON: tl.constexpr,
) -> None:
    row, splits, numbers = tl.program_id(0), tl.arange(0, PADDED)[:, None], tl.arange(0, 32)
    total = tl.sum(tl.load(sums + (row * SPLITS + splits) * 32 + numbers[None, :], splits < SPLITS, 0.0), 0)
    total *= tl.rsqrt(tl.sum(tl.where(numbers == 24, total, 0.0)) / K + EPSILON)
    tl.store(gather + row * 4 + numbers, tl.sigmoid(total), numbers < 4)
    tl.store(spread + row * 4 + numbers - 4, 2 * tl.sigmoid(total), (numbers >= 4) & (numbers < 8))

    entries = tl.arange(0, 16)
    square = tl.reshape(tl.gather(total, 8 + entries, 0), (4, 4))
    square = tl.exp(square - tl.max(square, 1, keep_dims=True))
    for _ in range(ROUNDS):
        square /= tl.sum(square, 1, keep_dims=True) + EPSILON
        square /= tl.sum(square, 0, keep_dims=True) + EPSILON
    tl.store(matrix + row * 16 + entries, tl.reshape(square, (16,)))

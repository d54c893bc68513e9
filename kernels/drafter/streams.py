"""What the mixes do to a row's four streams: gather them into one input, and spread a result back over them."""

import torch

from kernels.drafter.mixes import STREAMS, Mixes
from kernels.operands import admit_next, await_inputs, empty_bf16, overlapped, require

# isort: split
import triton
import triton.language as tl

BLOCK = 512


def gather_streams(streams: torch.Tensor, mixes: Mixes) -> torch.Tensor:
    """bf16 (rows, 4, width) to (rows, width)."""
    rows, width = _sizes(streams, mixes)
    out = empty_bf16((rows, width), streams)
    _gather_kernel[(rows, triton.cdiv(width, BLOCK))](streams, mixes.gather, out, width, BLOCK, **overlapped())
    return out.bfloat16()


def update_streams(streams: torch.Tensor, mixes: Mixes, y: torch.Tensor) -> torch.Tensor:
    """matrixᵀ streams + spread · y. y is (rows, width), in bf16 or fp32."""
    rows, width = _sizes(streams, mixes)
    require("y", y, torch.float32 if y.dtype == torch.float32 else torch.bfloat16, (rows, width), streams)
    out, grid = empty_bf16(streams.shape, streams), (rows, triton.cdiv(width, BLOCK))
    _update_kernel[grid](streams, mixes.matrix, mixes.spread, y, out, width, BLOCK, **overlapped())
    return out.bfloat16()


def _sizes(streams: torch.Tensor, mixes: Mixes) -> tuple[int, int]:
    require("streams", streams, torch.bfloat16, ("rows", STREAMS, "width"), streams)
    for name, part in mixes._asdict().items():
        require(name, part, torch.float32, (len(streams), *[STREAMS] * (1 + (name == "matrix"))), streams)
    return len(streams), streams.shape[2]


@triton.jit
def _gather_kernel(
    streams: tl.tensor, gates: tl.tensor, out: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr, OVERLAP: tl.constexpr
) -> None:
    row, at = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    await_inputs(OVERLAP)
    admit_next(OVERLAP)
    total = tl.zeros((BLOCK,), tl.float32)
    for stream in tl.static_range(4):
        values = tl.load(streams + (row * 4 + stream) * width + at, at < width).to(tl.float32)
        total += tl.load(gates + row * 4 + stream) * values
    tl.store(out + row * width + at, total, at < width)


@triton.jit
def _update_kernel(
    streams: tl.tensor,
    matrix: tl.tensor,
    gates: tl.tensor,
    y: tl.tensor,
    out: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row, new = tl.program_id(0), tl.arange(0, 4)[:, None]
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    await_inputs(OVERLAP)
    admit_next(OVERLAP)
    total = tl.load(gates + row * 4 + new) * tl.load(y + row * width + at, at < width).to(tl.float32)
    for old in tl.static_range(4):
        values = tl.load(streams + (row * 4 + old) * width + at, at < width).to(tl.float32)
        total += tl.load(matrix + (row * 4 + old) * 4 + new) * values
    tl.store(out + (row * 4 + new) * width + at, total, at < width)

"""SwiGLU for a few rows: (x Upᵀ) · silu(x Gateᵀ), in bf16 with fp32 sums.

x is (M, K) with M ≤ 16, and each weight is (N, K). At these sizes the time is that of reading the weights. Each program
is one warp that streams up to 16 rows of them once. All programs are resident from the start, equally many on each SM,
so none is left to end alone.
"""

from typing import Any

import torch

from kernels.operands import admit_next, await_inputs, empty_bf16, operand, overlapped, require

# isort: split
import triton
import triton.language as tl

MAX_ROWS = 16
# Eight programs of this size fit in an SM's shared memory. Longer steps or a deeper pipeline would take two waves.
TILE = {"BLOCK_N": 16, "BLOCK_K": 128}
LAUNCH = {"num_warps": 1, "num_stages": 3}


@triton.jit
def _own_rows(N: tl.tensor, BLOCK_N: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's even share of the weights' rows, and where it ends."""
    program, programs = tl.program_id(0).to(tl.int64), tl.num_programs(0)
    first, end = (program * N // programs).to(tl.int32), ((program + 1) * N // programs).to(tl.int32)
    return first + tl.arange(0, BLOCK_N), end


@triton.jit
def _tile(
    pointer: tl.tensor, rows: tl.tensor, end: tl.tensor, k: tl.tensor, K: tl.tensor, WHOLE: tl.constexpr
) -> tl.tensor:
    inside = (rows[:, None] < end) & ((k[None, :] < K) | WHOLE)
    return operand(tl.load(pointer + rows[:, None] * K + k[None, :], inside, 0.0))


@triton.jit(do_not_specialize=["M"])
def _matmul_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    BLOCK_M: tl.constexpr,
    WHOLE: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    n, end = _own_rows(N, BLOCK_N)
    m, total = tl.arange(0, BLOCK_M), tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    await_inputs(OVERLAP)
    for start in range(0, K, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        total = tl.dot(_tile(weight, n, end, k, K, WHOLE), tl.trans(_tile(x, m, M, k, K, WHOLE)), total)
    admit_next(OVERLAP)
    tl.store(out + m[None, :] * N + n[:, None], total, (m[None, :] < M) & (n[:, None] < end))


@triton.jit(do_not_specialize=["M"])
def _fused_kernel(
    x: tl.tensor,
    up: tl.tensor,
    gate: tl.tensor,
    out: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    BLOCK_M: tl.constexpr,
    WHOLE: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    n, end = _own_rows(N, BLOCK_N)
    m = tl.arange(0, BLOCK_M)
    ups, gates = tl.zeros((BLOCK_N, BLOCK_M), tl.float32), tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    await_inputs(OVERLAP)
    for start in range(0, K, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        rows = tl.trans(_tile(x, m, M, k, K, WHOLE))  # on the right, where an instruction takes 8 rows and not 16
        ups = tl.dot(_tile(up, n, end, k, K, WHOLE), rows, ups)
        gates = tl.dot(_tile(gate, n, end, k, K, WHOLE), rows, gates)
    admit_next(OVERLAP)
    tl.store(out + m[None, :] * N + n[:, None], ups * gates * tl.sigmoid(gates), (m[None, :] < M) & (n[:, None] < end))


def skinny_matmul(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """x Weightᵀ."""
    return _launch(_matmul_kernel, x, weight)


def fused_swiglu(x: torch.Tensor, up: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    """One launch that reads each weight once."""
    return _launch(_fused_kernel, x, up, gate)


def _launch(kernel: Any, x: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
    if x.dim() != 2 or not 1 <= len(x) <= MAX_ROWS:
        raise ValueError(f"x must be (M, K) with M from 1 to {MAX_ROWS}, not {tuple(x.shape)}")
    require("x", x, torch.bfloat16, ("M", "K"), x)
    (M, K), N = x.shape, len(weights[0])
    for weight in weights:
        require("each weight", weight, torch.bfloat16, (N or "N", K), x)
    out, whole = empty_bf16((M, N), x), K % TILE["BLOCK_K"] == 0
    SMs = torch.cuda.get_device_properties(x.device).multi_processor_count if x.is_cuda else 1
    programs = triton.cdiv(N, SMs * TILE["BLOCK_N"]) * SMs
    kernel[(programs,)](x, *weights, out, M, N, K, 8 if M <= 8 else 16, whole, **TILE, **LAUNCH, **overlapped())
    return out.bfloat16()

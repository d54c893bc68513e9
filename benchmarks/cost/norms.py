"""RMSNorm and LayerNorm with their backward passes, as a Triton library would have them.

y = (x − μ) / σ · w, where RMSNorm takes μ as 0.
"""

from typing import Any

import torch
import triton
import triton.language as tl

PROGRAMS = 132  # of the backward pass: each sums the weight's gradient over its rows


@triton.jit
def _normalised(x: tl.tensor, N: tl.constexpr, CENTRE: tl.constexpr) -> tl.tensor:
    if CENTRE:
        x -= tl.sum(x) / N
    scale = tl.rsqrt(tl.sum(x * x) / N + 1e-6)
    return x * scale, scale


@triton.jit
def _forward(X: tl.tensor, W: tl.tensor, Y: tl.tensor, N: tl.constexpr, CENTRE: tl.constexpr) -> None:
    columns = tl.arange(0, N)
    at = tl.program_id(0) * N + columns
    unit, _ = _normalised(tl.load(X + at).to(tl.float32), N, CENTRE)
    tl.store(Y + at, unit * tl.load(W + columns))


@triton.jit
def _backward(
    X: tl.tensor,
    W: tl.tensor,
    DY: tl.tensor,
    DX: tl.tensor,
    DW: tl.tensor,
    rows: tl.tensor,
    N: tl.constexpr,
    CENTRE: tl.constexpr,
) -> None:
    columns = tl.arange(0, N)
    w, dw = tl.load(W + columns).to(tl.float32), tl.zeros([N], tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        at = row * N + columns
        unit, scale = _normalised(tl.load(X + at).to(tl.float32), N, CENTRE)
        dy = tl.load(DY + at).to(tl.float32)
        dw += dy * unit
        dx = dy * w - unit * tl.sum(dy * w * unit) / N
        if CENTRE:
            dx -= tl.sum(dy * w) / N
        tl.store(DX + at, dx * scale)
    tl.store(DW + tl.program_id(0) * N + columns, dw)


class Norm(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any, w: Any, centre: bool) -> Any:
        ctx.save_for_backward(x, w)
        ctx.centre = centre
        _forward[(len(x),)](x, w, y := torch.empty_like(x), len(w), centre, num_warps=8)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Any) -> Any:
        x, w = ctx.saved_tensors
        dx, dw = torch.empty_like(x), x.new_empty((PROGRAMS, len(w)), dtype=torch.float32)
        _backward[(PROGRAMS,)](x, w, dy, dx, dw, len(x), len(w), ctx.centre, num_warps=8)
        return dx, dw.sum(0).to(w.dtype), None

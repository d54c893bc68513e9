"""The router: each row takes the experts with the best sigmoid scores, and their shares add up to 1.5."""

import torch

from kernels.operands import admit_next, await_inputs, overlapped, require

# isort: split
import triton
import triton.language as tl

SHARES = 1.5
ROWS, STEP = 8, 1024


def route(x: torch.Tensor, router: torch.Tensor, top: int) -> tuple[torch.Tensor, torch.Tensor]:
    """int64 and fp32 (rows, top): each row's experts, best first, and their shares. A tie goes to the lower number."""
    require("x", x, torch.bfloat16, ("rows", "width"), x)
    rows, width = x.shape
    require("the router", router, torch.float32, ("experts", width), x)
    if not 1 <= top <= (E := len(router)):
        raise ValueError(f"top must be from 1 to the {E} experts, not {top}")
    logits, shares = router.new_empty((rows, E)), router.new_empty((rows, top))
    choice = torch.empty_like(shares, dtype=torch.int64)
    _logits_kernel[(E, triton.cdiv(rows, ROWS))](x, router, logits, rows, width, ROWS, STEP, **overlapped())
    sizes = E, triton.next_power_of_2(E), top, triton.next_power_of_2(top)
    _top_kernel[(rows,)](logits, choice, shares, *sizes, SHARES, num_warps=1, **overlapped())
    return choice, shares


@triton.jit(do_not_specialize=["count"])
def _logits_kernel(
    x: tl.tensor,
    router: tl.tensor,
    logits: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    expert, rows = tl.program_id(0), tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    await_inputs(OVERLAP)
    admit_next(OVERLAP)
    total = tl.zeros((ROWS, STEP), tl.float32)
    for start in tl.static_range(0, WIDTH, STEP):
        k = start + tl.arange(0, STEP)[None, :]
        values = tl.load(x + rows[:, None] * WIDTH + k, (rows[:, None] < count) & (k < WIDTH), 0.0)
        total += values.to(tl.float32) * tl.load(router + expert * WIDTH + k, k < WIDTH, 0.0)
    tl.store(logits + rows * tl.num_programs(0) + expert, tl.sum(total, 1), rows < count)


@triton.jit
def _top_kernel(
    logits: tl.tensor,
    choice: tl.tensor,
    shares: tl.tensor,
    E: tl.constexpr,
    PADDED: tl.constexpr,
    TOP: tl.constexpr,
    RANKS: tl.constexpr,
    SHARES: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    row, every, ranks = tl.program_id(0), tl.arange(0, PADDED), tl.arange(0, RANKS)
    await_inputs(OVERLAP)
    admit_next(OVERLAP)
    left, scores = tl.load(logits + row * E + every, every < E, -float("inf")), tl.zeros((RANKS,), tl.float32)
    for rank in tl.static_range(TOP):
        best, expert = tl.max(left, 0, return_indices=True)
        tl.store(choice + row * TOP + rank, expert)
        left, scores = tl.where(every == expert, -float("inf"), left), tl.where(ranks == rank, tl.sigmoid(best), scores)
    tl.store(shares + row * TOP + ranks, scores * (SHARES / tl.sum(scores)), ranks < TOP)

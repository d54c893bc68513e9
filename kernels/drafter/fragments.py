"""Tensors whose place in a warp's registers is fixed, so that weights go from memory into matrix instructions directly.

Only Gluon, Triton's lower-level language, can say which thread holds what, and it has no interpreter. A kernel that
takes its ranges and products from here is Gluon on a GPU, and plain Triton under the interpreter.

A tensor's first axis is its DEPTH: the program's warps form so many teams, each with its own part of a sum.
"""

from kernels.device import INTERPRETED
from kernels.operands import COMPILED

# isort: split
import triton
import triton.language as tl

if not INTERPRETED:
    from triton.experimental import gluon
    from triton.experimental.gluon import language as gl
    from triton.experimental.gluon.language.nvidia.ampere import mma_v2

jit = triton.jit if INTERPRETED else gluon.jit


@jit
def deal(DEPTH: tl.constexpr, COUNT: tl.constexpr, RUN: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The indices of a (DEPTH, COUNT, RUN) tensor whose runs go to a team's threads in turn, or if 32, to each warp."""
    if COMPILED:
        L: tl.constexpr = gl.BlockedLayout([1, 1, RUN], [1, 32, 1], [DEPTH, gl.num_warps() // DEPTH, 1], [2, 1, 0])
        team = gl.arange(0, DEPTH, gl.SliceLayout(1, gl.SliceLayout(2, L)))
        thread = gl.arange(0, COUNT, gl.SliceLayout(0, gl.SliceLayout(2, L)))
        run = gl.arange(0, RUN, gl.SliceLayout(0, gl.SliceLayout(1, L)))
    else:
        team, thread, run = tl.arange(0, DEPTH), tl.arange(0, COUNT), tl.arange(0, RUN)
    return team[:, None, None], thread[None, :, None], run[None, None, :]


@jit
def zeros(DEPTH: tl.constexpr, COUNT: tl.constexpr) -> tl.tensor:
    """(DEPTH, COUNT, 8) sums."""
    if COMPILED:
        L: tl.constexpr = gl.NVMMADistributedLayout([2, 0], [DEPTH, gl.num_warps() // DEPTH, 1], [1, 16, 8])
        total = gl.full((DEPTH, COUNT, 8), 0.0, tl.float32, L)
    else:
        total = tl.full((DEPTH, COUNT, 8), 0.0, tl.float32)
    return total


@jit
def multiply_add(left: tl.tensor, right: tl.tensor, total: tl.tensor) -> tl.tensor:
    """It does not compile unless both operands already lie where the instruction wants them."""
    if COMPILED:
        left = gl.convert_layout(left, gl.DotOperandLayout(0, total.type.layout, 2), assert_trivial=True)
        right = gl.convert_layout(right, gl.DotOperandLayout(1, total.type.layout, 2), assert_trivial=True)
        total = mma_v2(left, right, total)
    else:
        total = tl.dot(left, right, total)
    return total


@jit
def add_teams(total: tl.tensor) -> tuple[tl.tensor, ...]:
    """The (COUNT, 8) sum over the depth, and its indices as a column and a row."""
    DEPTH: tl.constexpr = total.shape[0]
    COUNT: tl.constexpr = total.shape[1]
    if COMPILED:
        if DEPTH > 1:  # each thread gets all the terms of a few sums
            L: tl.constexpr = gl.BlockedLayout([DEPTH, 1, 1], [1, 8, 4], [1, gl.num_warps() // 2, 2], [1, 2, 0])
            total = gl.convert_layout(total, L)
        total = gl.sum(total, 0)
        down = gl.arange(0, COUNT, gl.SliceLayout(1, total.type.layout))
        across = gl.arange(0, 8, gl.SliceLayout(0, total.type.layout))
    else:
        total, down, across = tl.sum(total, 0), tl.arange(0, COUNT), tl.arange(0, 8)
    return total, down[:, None], across[None, :]


@jit
def like(values: tl.tensor, other: tl.tensor) -> tl.tensor:
    return gl.convert_layout(values, other.type.layout) if COMPILED else values

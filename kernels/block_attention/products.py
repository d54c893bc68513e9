"""Products of tiles, some of the D channels at a time. A tile is given as pointers to its tokens.

An fp32 operand is split into bf16 pieces for the tensor cores, and a whole tile's pieces would not fit in registers.
"""

from kernels.operands import COMPILED

# isort: split
import triton
import triton.language as tl


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor, total: tl.tensor) -> tl.tensor:
    # Six products of three pieces each keep nearly all the bits of fp32.
    return tl.dot(a.to(b.dtype), b, total, input_precision="bf16x6" if COMPILED and b.dtype == tl.float32 else None)


@triton.jit
def tokens(source: tl.tensor, head: tl.tensor, token: tl.tensor, length: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """Pointers into a (heads, length, D) tensor. Tokens past its end repeat the last, and must be masked."""
    return source + head.to(tl.int64) * length * D + tl.minimum(token, length - 1) * D


@triton.jit
def scores_of(left: tl.tensor, right: tl.tensor, D: tl.constexpr, STEP: tl.constexpr) -> tl.tensor:
    """left rightᵀ."""
    total = tl.zeros((left.shape[0], right.shape[0]), tl.float32)
    for start in range(0, D, STEP):
        channels = start + tl.arange(0, STEP)[None, :]
        total = _dot(tl.load(left[:, None] + channels), tl.trans(tl.load(right[:, None] + channels)), total)
    return total


@triton.jit
def no_totals(COUNT: tl.constexpr, D: tl.constexpr, CHANNELS: tl.constexpr) -> tl.tuple:
    """A (COUNT, D) accumulator, in parts."""
    return (tl.zeros((COUNT, CHANNELS), tl.float32),) * (D // CHANNELS)


@triton.jit
def accumulate(totals: tl.tuple, weights: tl.tensor, right: tl.tensor, decay: tl.tensor) -> tl.tuple:
    """totals · decay + weights right."""
    CHANNELS: tl.constexpr = totals[0].shape[1]
    sums: tl.tuple = ()
    for part in tl.static_range(len(totals)):
        tile = tl.load(right[:, None] + (part * CHANNELS + tl.arange(0, CHANNELS)[None, :]))
        sums += (_dot(weights, tile, totals[part] * decay),)
    return sums


@triton.jit
def store(target: tl.tensor, totals: tl.tuple, factor: tl.tensor, exists: tl.tensor) -> None:
    CHANNELS: tl.constexpr = totals[0].shape[1]
    for part in tl.static_range(len(totals)):
        tl.store(
            target[:, None] + (part * CHANNELS + tl.arange(0, CHANNELS)[None, :]),
            totals[part] * factor,
            exists[:, None],
        )

"""A grouped matmul with e4m3 weights, a power-of-two scale for each 32×32 block, and bf16 activations.

Column k of the weights is stored beside column k + K/2. The kernel loads such pairs as 16-bit words, which arrive in
the register layout that a bf16 matrix instruction wants. Single bytes would have to be gathered into it.
"""

import math
from dataclasses import dataclass

import torch

from kernels.operands import (
    COMPILED,
    admit_next,
    await_inputs,
    capability,
    empty_bf16,
    operand,
    overlapped,
    require,
    row_block,
)

# isort: split
import triton
import triton.language as tl

SIDE = 32
LARGEST = 448.0
LARGEST_SCALE = 2**7  # times 2¹²⁰, it is still a bf16 number


@dataclass(frozen=True)
class Fp8:
    pairs: torch.Tensor  # e4m3 (groups, N, K/2, 2), with no NaN
    scales: torch.Tensor  # fp32 (groups, N/32, K/32), powers of two up to 128

    def __post_init__(self) -> None:
        require("the weights", self.pairs, torch.float8_e4m3fn, ("groups", "N", "K/2", 2), self.pairs)
        G, N, K = self.shape
        _require_whole_blocks(self.shape)
        require("the scales", self.scales, torch.float32, (G, N // SIDE, K // SIDE), self.pairs)
        if self.pairs.is_meta:
            return
        if not ((self.scales.frexp().mantissa == 0.5) & (self.scales <= LARGEST_SCALE)).all():
            raise ValueError(f"scales must be powers of two up to {LARGEST_SCALE}")
        if (self.pairs.view(torch.uint8) & 127 == 127).any():
            raise ValueError("no weight may be NaN, which the kernel would read as 480")

    @property
    def shape(self) -> tuple[int, int, int]:
        G, N, half, _ = self.pairs.shape
        return G, N, 2 * half


@dataclass(frozen=True)
class Tile:
    n: int = 64
    k: int = 256
    warps: int = 4
    stages: int = 4

    def __post_init__(self) -> None:
        if self.n not in (16, 32, 64) or self.k < 2 * SIDE or self.k.bit_count() != 1:
            raise ValueError(
                f"a tile's n must be 16, 32 or 64, and its k a power of two from 64, not {self.n} and {self.k}"
            )
        if self.warps not in (1, 2, 4, 8) or self.stages < 1:
            raise ValueError(f"a tile needs 1, 2, 4 or 8 warps and at least one stage, unlike {self}")


TILE = Tile()


def quantise(weights: torch.Tensor) -> Fp8:
    _require_whole_blocks(weights.shape)
    blocks = weights.float().unflatten(2, (-1, SIDE)).unflatten(1, (-1, SIDE))
    scales = (blocks.abs().amax((2, 4), keepdim=True) / LARGEST).log2().ceil().clamp(min=-100).exp2()
    if not weights.is_meta and not (scales <= LARGEST_SCALE).all():
        raise ValueError(f"weights must be finite and at most {LARGEST * LARGEST_SCALE:.0f} in size")
    values = (blocks / scales).to(torch.float8_e4m3fn).reshape(weights.shape)
    return Fp8(paired(values), scales[:, :, 0, :, 0].contiguous())


def paired(values: torch.Tensor) -> torch.Tensor:
    """e4m3 (groups, N, K), as a checkpoint holds it, in the kernel's order."""
    _require_whole_blocks(values.shape)
    return values.unflatten(2, (2, -1)).mT.contiguous()


def widen(weights: Fp8) -> torch.Tensor:
    """Exactly the same weights in bf16, as (groups, N, K)."""
    scales = weights.scales.repeat_interleave(SIDE, 1).repeat_interleave(SIDE, 2)
    return (weights.pairs.float().mT.flatten(2) * scales).bfloat16()


def grouped_matmul(x: torch.Tensor, weights: Fp8, *, tile: Tile = TILE) -> torch.Tensor:
    """(rows, groups, K) to (rows, groups, N)."""
    G, N, K = weights.shape
    require("x", x, torch.bfloat16, ("rows", G, K), weights.pairs)
    out, rows, n = empty_bf16((len(x), G, N), x), 8 if len(x) <= 8 else row_block(len(x)), math.gcd(tile.n, N)
    _fp8_kernel[(N // n, G, triton.cdiv(len(x), rows))](
        *(x, weights.pairs.view(torch.int16), weights.scales, out, len(x), G, N, K, rows, n, tile.k // 2),
        HOPPER=capability() == 90,
        **overlapped(),
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
    return out.bfloat16()


def _require_whole_blocks(shape: tuple[int, ...]) -> None:
    if len(shape) != 3:
        raise ValueError(f"weights must be (groups, N, K), not {tuple(shape)}")
    _, N, K = shape
    if N % SIDE or K % (2 * SIDE):
        raise ValueError(f"N must be a multiple of {SIDE} and K of {2 * SIDE}, not {N} and {K}")


@triton.jit
def _factors(
    scales: tl.tensor, start: tl.tensor, left: tl.tensor, K: tl.constexpr, BLOCK_N: tl.constexpr, PAIRS: tl.constexpr
) -> tl.tensor:
    """Each weight's scale × 2¹²⁰, in the columns from `start`, of which `left` exist."""
    HIGH: tl.constexpr = (BLOCK_N + 31) // 32
    blocks = tl.arange(0, PAIRS // 32)[None, :]
    inside = (blocks * 32 < left) | (K // 2 % PAIRS == 0)
    own = tl.load(scales + tl.arange(0, HIGH)[:, None] * (K // 32) + start // 32 + blocks, inside, 0.0)
    factors = tl.broadcast_to(operand(own * 2.0**120)[:, None, :, None], (HIGH, BLOCK_N // HIGH, PAIRS // 32, 32))
    return tl.reshape(factors, (BLOCK_N, PAIRS))


@triton.jit
def _scaled(words: tl.tensor, low: tl.tensor, high: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """An e4m3 number's bits, moved to their places in a bf16, are its value × 2⁻¹²⁰. Hopper's own cast is slower."""
    if COMPILED:
        low, high = tl.inline_asm_elementwise(
            """{
            .reg .b32 low, high, zero;
            mov.b32 zero, 0x80008000;
            prmt.b32 low, $2, 0, 0xA280;
            prmt.b32 high, $2, 0, 0xB391;
            shl.b32 low, low, 4;
            shl.b32 high, high, 4;
            and.b32 low, low, 0x87F087F0;
            and.b32 high, high, 0x87F087F0;
            fma.rn.bf16x2 $0, low, $3, zero;
            fma.rn.bf16x2 $1, high, $4, zero;
            }""",
            "=r,=r,r,r,r",
            [words, low, high],
            (tl.bfloat16, tl.bfloat16),
            is_pure=True,
            pack=2,
        )
    else:
        low, high = _moved(words.to(tl.int32) << 24) * low, _moved(words.to(tl.int32) << 16) * high
    return low, high


@triton.jit
def _moved(top_byte: tl.tensor) -> tl.tensor:
    return ((top_byte >> 4).to(tl.uint32, bitcast=True) & 0x87F00000).to(tl.float32, bitcast=True)


@triton.jit(do_not_specialize=["count"])
def _fp8_kernel(
    x: tl.tensor,
    words: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    G: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    PAIRS: tl.constexpr,
    HOPPER: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    HALF: tl.constexpr = K // 2
    first, group = tl.program_id(0) * BLOCK_N, tl.program_id(1)
    n, rows = first + tl.arange(0, BLOCK_N)[:, None], tl.program_id(2) * ROWS + tl.arange(0, ROWS)[None, :]
    x, words = x + (rows * G + group) * K, words + (group * N + n) * HALF
    scales += (group * N + first) // 32 * (K // 32)
    total = tl.zeros((BLOCK_N, ROWS), tl.float32)
    for start in range(0, HALF, PAIRS):
        if HOPPER:  # Triton 3.6 does not wait for the previous step's second dot, which may still read `high`
            tl.inline_asm_elementwise("wgmma.wait_group.sync.aligned 0;", "=r", [], tl.int32, is_pure=False, pack=1)
        k = start + tl.arange(0, PAIRS)
        inside = (k < HALF) | (HALF % PAIRS == 0)
        low, high = _scaled(
            tl.load(words + k[None, :], inside[None, :], 0),
            _factors(scales, start, HALF - start, K, BLOCK_N, PAIRS),
            _factors(scales, HALF + start, HALF - start, K, BLOCK_N, PAIRS),
        )
        wanted = (rows < count) & inside[:, None]
        total = tl.dot(low, operand(tl.load(x + k[:, None], wanted, 0.0)), total)
        total = tl.dot(high, operand(tl.load(x + HALF + k[:, None], wanted, 0.0)), total)
    admit_next(OVERLAP)
    tl.store(out + (rows * G + group) * N + n, total, rows < count)

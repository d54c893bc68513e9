"""A grouped matmul with e4m3 weights, a power-of-two scale for each 32×32 block, and bf16 activations."""

from dataclasses import dataclass

import torch

from kernels.operands import COMPILED, admit_next, await_inputs, empty_bf16, operand, overlapped, require

# isort: split
import triton
import triton.language as tl

SIDE = 32
LARGEST = 448.0


@dataclass(frozen=True)
class Fp8:
    values: torch.Tensor  # e4m3 (groups, N, K), with no NaN
    scales: torch.Tensor  # fp32 (groups, N/32, K/32)


@dataclass(frozen=True)
class Tile:
    n: int = 16
    k: int = 256
    warps: int = 1
    stages: int = 4

    def __post_init__(self) -> None:
        if self.n not in (16, SIDE) or self.k < SIDE or self.k.bit_count() != 1:
            raise ValueError(
                f"a tile's n must be 16 or 32, and its k a power of two from 32, not {self.n} and {self.k}"
            )


TILE = Tile()


def quantise(weights: torch.Tensor) -> Fp8:
    if weights.dim() != 3 or weights.shape[1] % SIDE or weights.shape[2] % SIDE:
        raise ValueError(f"weights must be (groups, N, K) with N and K multiples of {SIDE}, not {tuple(weights.shape)}")
    blocks = weights.float().unflatten(2, (-1, SIDE)).unflatten(1, (-1, SIDE))
    scales = (blocks.abs().amax((2, 4), keepdim=True) / LARGEST).log2().ceil().clamp(min=-100).exp2()
    if not weights.is_meta and not (scales <= 2**7).all():
        raise ValueError(f"weights must be finite and at most {LARGEST * 2**7:.0f} in size")
    return Fp8((blocks / scales).to(torch.float8_e4m3fn).view(weights.shape), scales[:, :, 0, :, 0].contiguous())


def widen(weights: Fp8) -> torch.Tensor:
    """Exactly the same weights in bf16."""
    return (weights.values.float() * weights.scales.repeat_interleave(SIDE, 1).repeat_interleave(SIDE, 2)).bfloat16()


def grouped_matmul(x: torch.Tensor, weights: Fp8, *, tile: Tile = TILE) -> torch.Tensor:
    """(rows, groups, K) to (rows, groups, N)."""
    require("the weights", weights.values, torch.float8_e4m3fn, ("groups", "N", "K"), x)
    G, N, K = weights.values.shape
    if N % SIDE or K % SIDE:
        raise ValueError(f"N and K must be multiples of {SIDE}, not {N} and {K}")
    require("the scales", weights.scales, torch.float32, (G, N // SIDE, K // SIDE), x)
    require("x", x, torch.bfloat16, ("rows", G, K), x)
    # Every program stages x in shared memory beside its weights, padding included, so 20 rows go as 16 + 8.
    out, rows, more = empty_bf16((len(x), G, N), x), 8 if len(x) <= 8 else 16, 0 if len(x) <= 16 else 8
    _fp8_kernel[(N // tile.n, G, triton.cdiv(len(x), rows + more))](
        *(x, weights.values.view(torch.uint8), weights.scales, out, len(x), G, N, K, rows, more, tile.n, tile.k),
        **overlapped(),
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
    return out.bfloat16()


@triton.jit
def _scaled(codes: tl.tensor, scales: tl.tensor) -> tl.tensor:
    """An e4m3 number's bits, moved to their places in a bf16, are its value × 2⁻¹²⁰. Hopper's own cast is slower."""
    if COMPILED:
        values = tl.inline_asm_elementwise(
            """{
            .reg .b32 low, high, zero;
            mov.b32 zero, 0x80008000;
            prmt.b32 low, $2, 0, 0x9180;
            prmt.b32 high, $2, 0, 0xB3A2;
            shl.b32 low, low, 4;
            shl.b32 high, high, 4;
            and.b32 low, low, 0x87F087F0;
            and.b32 high, high, 0x87F087F0;
            fma.rn.bf16x2 $0, low, $3, zero;
            fma.rn.bf16x2 $1, high, $4, zero;
            }""",
            "=r,=r,r,r,r",
            [codes, (scales * 2.0**120).to(tl.bfloat16)],
            tl.bfloat16,
            is_pure=True,
            pack=4,
        )
    else:
        bits = (codes.to(tl.int8, bitcast=True).to(tl.int32) << 20).to(tl.uint32, bitcast=True) & 0x87F00000
        values = bits.to(tl.float32, bitcast=True) * (scales * 2.0**120)
    return values


@triton.jit(do_not_specialize=["count"])
def _fp8_kernel(
    x: tl.tensor,
    codes: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    G: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    ROWS: tl.constexpr,
    MORE: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    first, group = tl.program_id(0) * BLOCK_N, tl.program_id(1)
    n, top = first + tl.arange(0, BLOCK_N)[:, None], tl.program_id(2) * (ROWS + MORE)
    rows, more = top + tl.arange(0, ROWS)[None, :], top + ROWS + tl.arange(0, 8)[None, :]
    x, out, scales = x + group * K, out + group * N, scales + (group * N + first) // 32 * (K // 32)
    total, rest = tl.zeros((BLOCK_N, ROWS), tl.float32), tl.zeros((BLOCK_N, 8), tl.float32)
    for start in range(0, K, BLOCK_K):
        k, blocks = start + tl.arange(0, BLOCK_K), start // 32 + tl.arange(0, BLOCK_K // 32)
        inside = (k < K) | (K % BLOCK_K == 0)
        scale = tl.load(scales + blocks, (blocks < K // 32) | (K % BLOCK_K == 0), 0.0)
        scale = tl.reshape(tl.broadcast_to(scale[None, :, None], (BLOCK_N, BLOCK_K // 32, 32)), (BLOCK_N, BLOCK_K))
        block = _scaled(tl.load(codes + (group * N + n) * K + k[None, :], inside[None, :], 0), scale)
        column = x + k[:, None]
        total = tl.dot(block, operand(tl.load(column + rows * G * K, (rows < count) & inside[:, None], 0.0)), total)
        if MORE:
            rest = tl.dot(block, operand(tl.load(column + more * G * K, (more < count) & inside[:, None], 0.0)), rest)
    admit_next(OVERLAP)
    tl.store(out + rows * G * N + n, total, rows < count)
    if MORE:
        tl.store(out + more * G * N + n, rest, more < count)

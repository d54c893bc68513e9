"""Trellis-packed weights in the EXL3 format, and their decoding.

A 16×16 tile is a circular string of 256·bits bits, in 32-bit words that are each read from the top. The state of its
weight t is the 16 bits that end at bit (t + 1)·bits, and a hash turns that into a nearly normal fp16 value.
"""

from dataclasses import dataclass, replace

import torch

from kernels.operands import COMPILED, require

# isort: split
import triton
import triton.language as tl

MOST_BITS = 6  # eight neighbouring states must fit in 64 bits
HADAMARD = 128


@dataclass(frozen=True)
class Layer:
    """For each of E experts, P projections from K to N: y = H(H(x · before) W) · after."""

    weights: torch.Tensor  # int32 (E, P, K/16, N/16, 8·bits), or decoded ahead: fp16 (E, P, N, K)
    before: torch.Tensor  # fp16 (E, P, K)
    after: torch.Tensor  # fp16 (E, P, N)

    def __post_init__(self) -> None:
        require("before", self.before, torch.float16, ("E", "P", "K"), self.weights)
        E, P, K = self.before.shape
        require("after", self.after, torch.float16, (E, P, "N"), self.weights)
        N = self.after.shape[2]
        if K % HADAMARD or N % HADAMARD:
            raise ValueError(f"a layer's widths must be multiples of {HADAMARD}, not {K} and {N}")
        if self.weights.dtype == torch.float16:
            require("decoded weights", self.weights, torch.float16, (E, P, N, K), self.weights)
            return
        require("packed weights", self.weights, torch.int32, (E, P, K // 16, N // 16, "8·bits"), self.weights)
        if (words := self.weights.shape[-1]) % 8 or words > 8 * MOST_BITS:
            raise ValueError(f"a tile must have 8·bits words, for 1 to {MOST_BITS} bits, not {words}")

    @property
    def shape(self) -> tuple[int, int, int, int]:
        E, P, K = self.before.shape
        return E, P, K, self.after.shape[2]

    @property
    def bits(self) -> int:
        return 16 if self.weights.dtype == torch.float16 else int(self.weights.shape[-1]) // 8

    def expert(self, e: int) -> "Layer":
        return Layer(self.weights[e : e + 1], self.before[e : e + 1], self.after[e : e + 1])

    def projection(self, p: int) -> "Layer":
        return Layer(*(part[:, p : p + 1].contiguous() for part in (self.weights, self.before, self.after)))


def random_layer(K: int, N: int, bits: int, device: str, *, experts: int = 1, projections: int = 1) -> Layer:
    """Any bits decode. The scales keep a normal input normal."""

    def scales(length: int, size: float) -> torch.Tensor:
        spread = torch.rand(experts, projections, length, device=device) - 0.5
        return (size * (spread + 0.75 * spread.sign())).half()

    shape = (experts, projections, K // 16, N // 16, 4 * bits)
    words = torch.empty(shape, dtype=torch.int64, device=device).random_(-(2**63), None).view(torch.int32)
    return Layer(words, scales(K, 1.0), scales(N, K**-0.5))


def decode(layer: Layer) -> Layer:
    """The same layer with its weights in fp16."""
    if layer.bits == 16:
        return layer
    E, P, K, N = layer.shape
    weights = torch.empty((E, P, N, K), dtype=torch.float16, device=layer.weights.device)
    decoded = replace(layer, weights=weights)
    _decode_kernel[(N // 64, K // 128, E * P)](layer.weights, weights, K, N, layer.bits, 64, 128)
    return decoded


@triton.jit
def _decode_kernel(
    words: tl.tensor,
    out: tl.tensor,
    K: tl.tensor,
    N: tl.tensor,
    BITS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    n, k, matrix = tl.program_id(0) * BLOCK_N, tl.program_id(1) * BLOCK_K, tl.program_id(2)
    at = (matrix * N + n + tl.arange(0, BLOCK_N))[:, None] * K + k + tl.arange(0, BLOCK_K)[None, :]
    tl.store(out + at, load_weights(words, matrix, n, k, K, N, BITS, BLOCK_N, BLOCK_K))


@triton.jit
def load_weights(
    weights: tl.tensor,
    matrix: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    K: tl.tensor,
    N: tl.tensor,
    BITS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """The (BLOCK_N, BLOCK_K) weights of one matrix from output n and input k on, in fp16."""
    if BITS == 16:
        rows = weights + (matrix * N + n + tl.arange(0, BLOCK_N))[:, None] * K
        block = tl.load(rows + k + tl.arange(0, BLOCK_K)[None, :])
    else:
        # One flat range, so that a warp's 32 threads share a tile.
        at = tl.arange(0, BLOCK_K * BLOCK_N // 8)
        down, across = at // (2 * BLOCK_N), at // 32 % (BLOCK_N // 16)
        corner = weights + (((matrix * K + k) // 16) * (N // 16) + n // 16) * (8 * BITS)
        values = _values(_states(corner + (down * (N // 16) + across) * (8 * BITS), at % 32, BITS))
        # A lane's eight weights are just those that its thread feeds to a matrix instruction, so no data moves here.
        values = tl.reshape(values, (BLOCK_K // 16, BLOCK_N // 16, 8, 4, 2, 2, 2))
        block = tl.reshape(tl.permute(values, (1, 4, 2, 0, 5, 3, 6)), (BLOCK_N, BLOCK_K))
    return block


@triton.jit
def _states(tiles: tl.tensor, lanes: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    """(…, 2, 2, 2). Each of a tile's 32 lanes cuts eight states from the 64 bits that end with its last."""
    end = (lanes + 1) * 8 * BITS
    last, spare = (end - 1) // 32 + 8 * BITS, (-end & 31).to(tl.uint64)
    first = tl.load(tiles + (last - 2) % (8 * BITS)).to(tl.uint32, bitcast=True).to(tl.uint64)
    second = tl.load(tiles + (last - 1) % (8 * BITS)).to(tl.uint32, bitcast=True).to(tl.uint64)
    third = tl.load(tiles + last % (8 * BITS)).to(tl.uint32, bitcast=True).to(tl.uint64)
    window = ((second << 32 | third) >> spare) & 0xFFFFFFFF
    if BITS > 2:
        window |= ((first << 32 | second) >> spare) << 32
    even = tl.join(tl.join(window >> 7 * BITS, window >> 3 * BITS), tl.join(window >> 5 * BITS, window >> BITS))
    odd = tl.join(tl.join(window >> 6 * BITS, window >> 2 * BITS), tl.join(window >> 4 * BITS, window))
    return tl.join(even, odd).to(tl.uint32) & 0xFFFF


@triton.jit
def _values(states: tl.tensor) -> tl.tensor:
    """(1024 + s) × 0.00676727294921875 − 10.3828125, rounded once, where s is the sum of the hashed state's bytes."""
    hashed = states * 0x83DCD12D
    if COMPILED:
        # Adding s to the bits of the fp16 number 1024 gives 1024 + s.
        values = tl.inline_asm_elementwise(
            """{
            .reg .b32 low, high, scale, shift;
            dp4a.u32.u32 low, $1, 0x01010101, 0x6400;
            dp4a.u32.u32 high, $2, 0x01010101, 0x6400;
            prmt.b32 low, low, high, 0x5410;
            mov.b32 scale, 0x1EEE1EEE;
            mov.b32 shift, 0xC931C931;
            fma.rn.f16x2 $0, low, scale, shift;
            }""",
            "=r,r,r",
            [hashed],
            tl.float16,
            is_pure=True,
            pack=2,
        )
    else:
        s = (hashed & 255) + (hashed >> 8 & 255) + (hashed >> 16 & 255) + (hashed >> 24)
        values = ((1024 + s).to(tl.float32) * 0.00676727294921875 - 10.3828125).to(tl.float16)  # exact until the cast
    return values

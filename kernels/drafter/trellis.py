"""Trellis-packed weights in the EXL3 format, and their decoding.

A 16×16 tile is a circular string of 256·bits bits, in 32-bit words that are each read from the top. The state of its
weight t is the 16 bits that end at bit (t + 1)·bits, and a hash turns that into a nearly normal fp16 value.
"""

from dataclasses import dataclass, replace

import torch

from kernels.drafter.strips import decode_kernel
from kernels.operands import require

MOST_BITS = 6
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
        if self.weights.data_ptr() % 8:
            raise ValueError("packed weights must start at a multiple of 8 bytes, since words are read in pairs")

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
    decode_kernel[(N // 128, K // 64, E * P)](layer.weights, weights, K, N, layer.bits, 128, num_warps=8)
    return decoded

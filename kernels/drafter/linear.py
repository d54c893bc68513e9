"""A trellis layer for a few rows: y = H(H(x · before) W) · after, with W decoded inside the matmul.

H is the normalised Hadamard transform of each 128 columns. The matmul splits K among programs, to fill the card, and
the last transform adds their fp32 partial sums in a fixed order. S counts the matmul's rows, or slots.
"""

from dataclasses import dataclass

import torch

from kernels.drafter.trellis import HADAMARD, Layer, load_weights
from kernels.operands import empty_bf16, require, row_block

# isort: split
import triton
import triton.language as tl


@dataclass(frozen=True)
class Tile:
    n: int = 128
    k: int = 64
    warps: int = 4
    programs: int = 512  # K is split until there are this many

    def __post_init__(self) -> None:
        if not {self.n, self.k} <= {16, 32, 64, 128}:
            raise ValueError(f"a tile's n and k must be 16, 32, 64 or 128, not {self.n} and {self.k}")


TILE = Tile()
MOST_SPLITS = 40


def linear(x: torch.Tensor, layer: Layer, *, wide: bool = False, tile: Tile = TILE) -> torch.Tensor:
    """bf16 (rows, K) to (rows, P·N), the projections side by side: in bf16, or with `wide` in fp32."""
    E, _, K, _ = layer.shape
    if E != 1:
        raise ValueError(f"the layer must have one expert, not {E}")
    require("x", x, torch.bfloat16, ("rows", K), layer.weights)
    return transform_outputs(multiply(transform_inputs(x, layer), layer, tile=tile), layer, wide=wide)


def transform_inputs(x: torch.Tensor, layer: Layer, choice: torch.Tensor | None = None) -> torch.Tensor:
    """fp16 (P, S, K). `choice` (rows, top) gives each row that many slots, and names each slot's expert."""
    E, P, K, _ = layer.shape
    top = 1 if choice is None else choice.shape[1]
    out = torch.empty((P, len(x) * top, K), dtype=torch.float16, device=x.device)
    _inputs_kernel[(len(x) * top, K // HADAMARD, P)](x, layer.before, choice, out, E, K, top, num_warps=1)
    return out


def multiply(x: torch.Tensor, layer: Layer, choice: torch.Tensor | None = None, *, tile: Tile = TILE) -> torch.Tensor:
    """fp16 (P, S, K) to partial sums (P, S, splits, N)."""
    (E, P, K, N), S = layer.shape, x.shape[1]
    rows = row_block(S if choice is None else len(choice))
    # Rows and projections have no say in the split, so that a row's bits do not depend on its company.
    blocks, steps = N // tile.n * (1 if choice is None else choice.shape[1]), K // tile.k
    choices = [s for s in range(1, MOST_SPLITS + 1) if steps % s == 0]
    splits = next((s for s in choices if s * blocks >= tile.programs), choices[-1])
    sums = torch.empty((P, S, splits, N), dtype=torch.float32, device=x.device)
    grid = (N // tile.n, splits, P * (triton.cdiv(S, rows) if choice is None else S))
    slots = 1 if choice is None else max(16, triton.next_power_of_2(S))
    _trellis_kernel[grid](
        *(x, layer.weights, choice, sums, E, P, S, K, N, K // splits, layer.bits, slots, rows, tile.n, tile.k),
        num_warps=tile.warps,
        num_stages=3 if layer.bits == 16 else 1,  # decoding is bound by arithmetic, and a pipeline adds to it
    )
    return sums


def transform_outputs(sums: torch.Tensor, layer: Layer, *, wide: bool = False) -> torch.Tensor:
    """Partial sums (P, S, splits, N) to (S, P·N)."""
    P, S, splits, N = sums.shape
    out = sums.new_empty((S, P * N)) if wide else empty_bf16((S, P * N), sums)
    _outputs_kernel[(S, N // HADAMARD, P)](sums, layer.after, out, N, splits, num_warps=1)
    return out if wide else out.bfloat16()


@triton.jit
def hadamard(x: tl.tensor) -> tl.tensor:
    for _ in tl.static_range(7):
        a, b = tl.split(tl.reshape(x, (64, 2)))
        x = tl.reshape(tl.trans(tl.join(a + b, a - b)), (128,))
    return x * 128**-0.5


@triton.jit
def expert_of(choice: tl.tensor, slot: tl.tensor, E: tl.tensor) -> tl.tensor:
    """Kept within the weights: a graph's replay cannot check it on the host."""
    return tl.minimum(tl.maximum(tl.load(choice + slot), 0), E - 1).to(tl.int32)


@triton.jit
def finish(sums: tl.tensor, after: tl.tensor, n: tl.tensor, N: tl.tensor, SPLITS: tl.constexpr) -> tl.tensor:
    """The layer's output at 128 columns n, from one slot's partial sums."""
    scale, total = tl.load(after + n).to(tl.float32), tl.load(sums + n)
    for split in tl.static_range(1, SPLITS):
        total += tl.load(sums + split * N + n)
    return hadamard(total) * scale


@triton.jit(do_not_specialize=["E", "top"])
def _inputs_kernel(
    x: tl.tensor, before: tl.tensor, choice: tl.tensor, out: tl.tensor, E: tl.tensor, K: tl.tensor, top: tl.tensor
) -> None:
    slot, k, p = tl.program_id(0), tl.program_id(1) * 128 + tl.arange(0, 128), tl.program_id(2)
    matrix = p if choice is None else expert_of(choice, slot, E) * tl.num_programs(2) + p
    scaled = tl.load(x + slot // top * K + k).to(tl.float32) * tl.load(before + matrix * K + k).to(tl.float32)
    tl.store(out + (p * tl.num_programs(0) + slot) * K + k, hadamard(scaled).to(tl.float16))


@triton.jit(do_not_specialize=["E", "P", "S"])
def _trellis_kernel(
    x: tl.tensor,
    weights: tl.tensor,
    choice: tl.tensor,
    sums: tl.tensor,
    E: tl.tensor,
    P: tl.tensor,
    S: tl.tensor,
    K: tl.tensor,
    N: tl.tensor,
    span: tl.tensor,
    BITS: tl.constexpr,
    SLOTS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    n, split, p, group = tl.program_id(0) * BLOCK_N, tl.program_id(1), tl.program_id(2) % P, tl.program_id(2) // P
    if choice is None:
        matrix, slots = p, group * ROWS + tl.arange(0, ROWS)
    else:
        # An expert's first slot takes the others along, so its weights are decoded once, and nothing is sorted.
        expert, every = expert_of(choice, group, E), tl.arange(0, SLOTS)
        same = (every < S) & (expert_of(choice, tl.minimum(every, S - 1), E) == expert)
        earlier = tl.sum((same & (every < group)).to(tl.int32))
        if earlier % ROWS != 0:
            return
        seen = tl.cumsum(same.to(tl.int32))  # the slot of a rank is the number of slots that have seen no more
        slots = tl.sum((seen[None, :] <= earlier + tl.arange(0, ROWS)[:, None]).to(tl.int32), 1)
        matrix = expert * P + p
    inputs = x + (p * S + slots)[None, :] * K + tl.arange(0, BLOCK_K)[:, None]
    total = tl.zeros((BLOCK_N, ROWS), tl.float32)
    for step in range(span // BLOCK_K):
        k = tl.multiple_of(split * span + step * BLOCK_K, BLOCK_K)
        block = load_weights(weights, matrix, n, k, K, N, BITS, BLOCK_N, BLOCK_K)
        total = tl.dot(block, tl.load(inputs + k, slots[None, :] < S, 0.0), total)
    at = ((p * S + slots) * tl.num_programs(1) + split)[None, :] * N + n + tl.arange(0, BLOCK_N)[:, None]
    tl.store(sums + at, total, slots[None, :] < S)


@triton.jit
def _outputs_kernel(sums: tl.tensor, after: tl.tensor, out: tl.tensor, N: tl.tensor, SPLITS: tl.constexpr) -> None:
    slot, n, p = tl.program_id(0), tl.program_id(1) * 128 + tl.arange(0, 128), tl.program_id(2)
    y = finish(sums + (p * tl.num_programs(0) + slot) * SPLITS * N, after + p * N, n, N, SPLITS)
    tl.store(out + (slot * tl.num_programs(2) + p) * N + n, y)

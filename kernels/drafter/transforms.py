"""The two ends of a trellis layer: H(x · before), and H(sums) · after.

H is the normalised Hadamard transform of each 128 columns. S counts the matmul's rows, or slots.
"""

import torch

from kernels.device import INTERPRETED
from kernels.drafter.trellis import HADAMARD, Layer
from kernels.operands import admit_next, await_inputs, empty_bf16, overlapped, prefetch

# isort: split
import triton
import triton.language as tl

SLOTS = 64 if INTERPRETED else 4  # in a program: one to a warp, but the interpreter pays by the program
REGISTERS = 96  # for a kernel that calls `finish`. Left alone, ptxas takes so few that it waits for memory twice


def transform_inputs(
    x: torch.Tensor, layer: Layer, choice: torch.Tensor | None = None, *, by_rows: bool = False
) -> torch.Tensor:
    """fp16 (P, K/32, S, 32) in the order of `place_of`, or with `by_rows` (P, S, K).

    `choice` (rows, top) gives each row that many slots, and names each slot's expert.
    """
    E, P, K, _ = layer.shape
    top = 1 if choice is None else choice.shape[1]
    S = len(x) * top
    out = x.new_empty((P, S, K) if by_rows else (P, K // 32, S, 32), dtype=torch.float16)
    _inputs_kernel[grid_for(S, K, P)](x, layer.before, choice, out, E, S, top, K, SLOTS, by_rows, **overlapped())
    return within_range(out)


def grid_for(S: int, width: int, P: int = 1) -> tuple[int, int, int]:
    return width // HADAMARD, triton.cdiv(S, SLOTS), P


def within_range(inputs: torch.Tensor) -> torch.Tensor:
    """A graph cannot ask the host. In one, a row that overflows gives no finite output."""
    capturing = inputs.is_cuda and torch.cuda.is_current_stream_capturing()
    if not capturing and not inputs.is_meta and not inputs.cpu().isfinite().all():
        raise ValueError("a layer's inputs must be finite, and within fp16's range once scaled and transformed")
    return inputs


def transform_outputs(sums: torch.Tensor, layer: Layer, *, wide: bool = False) -> torch.Tensor:
    """Partial sums (P, S, splits, N) to (S, P·N)."""
    P, S, splits, N = sums.shape
    out = sums.new_empty((S, P * N)) if wide else empty_bf16((S, P * N), sums)
    _outputs_kernel[grid_for(S, N, P)](sums, layer.after, out, S, N, splits, SLOTS, maxnreg=REGISTERS, **overlapped())
    return out if wide else out.bfloat16()


@triton.jit
def hadamard(x: tl.tensor) -> tl.tensor:
    """Of each row of a (slots, 128) tensor."""
    at = tl.arange(0, 128)[None, :]
    for level in tl.static_range(7):
        # A value's partner is their sum as integers, less its own bits: one shuffle at most, and no shared memory.
        pairs = tl.reshape(x, (x.numel >> level + 1, 2, 1 << level)).to(tl.int32, bitcast=True)
        other = tl.reshape(tl.sum(pairs, 1, keep_dims=True) - pairs, x.shape).to(tl.float32, bitcast=True)
        x = other + tl.where(at & 1 << level == 0, x, -x)
    return x * 128**-0.5


@triton.jit
def place_of(slot: tl.tensor, k: tl.tensor, S: tl.tensor) -> tl.tensor:
    """Where the matmul wants input k: a warp then reads its share of eight slots as one run of memory."""
    return ((k // 64 * 2 + k // 4 % 2) * S + slot) * 32 + k // 16 % 4 * 8 + k // 2 % 2 * 4 + k // 8 % 2 * 2 + k % 2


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


@triton.jit
def own_block(S: tl.tensor, SLOTS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's slots, the 128 columns of each, and which of the slots exist."""
    slot = tl.program_id(1) * SLOTS + tl.arange(0, SLOTS)[:, None]
    columns = tl.broadcast_to(tl.program_id(0) * 128 + tl.arange(0, 128)[None, :], (SLOTS, 128))
    return tl.minimum(slot, S - 1), columns, slot < S


@triton.jit(do_not_specialize=["E", "S", "top"])
def _inputs_kernel(
    x: tl.tensor,
    before: tl.tensor,
    choice: tl.tensor,
    out: tl.tensor,
    E: tl.tensor,
    S: tl.tensor,
    top: tl.tensor,
    K: tl.tensor,
    SLOTS: tl.constexpr,
    BY_ROWS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    slot, k, exists = own_block(S, SLOTS)
    p = tl.program_id(2)
    if choice is None:
        prefetch(before + p * K + k)
    await_inputs(OVERLAP)
    admit_next(OVERLAP)
    matrix = p if choice is None else expert_of(choice, slot, E) * tl.num_programs(2) + p
    scaled = tl.load(x + slot // top * K + k).to(tl.float32) * tl.load(before + matrix * K + k).to(tl.float32)
    place = slot * K + k if BY_ROWS else place_of(slot, k, S)
    tl.store(out + p * S * K + place, hadamard(scaled).to(tl.float16), exists)


@triton.jit(do_not_specialize=["S"])
def _outputs_kernel(
    sums: tl.tensor,
    after: tl.tensor,
    out: tl.tensor,
    S: tl.tensor,
    N: tl.tensor,
    SPLITS: tl.constexpr,
    SLOTS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    slot, n, exists = own_block(S, SLOTS)
    p = tl.program_id(2)
    prefetch(after + p * N + n)
    admit_next(OVERLAP)
    await_inputs(OVERLAP)
    y = finish(sums + (p * S + slot) * SPLITS * N, after + p * N, n, N, SPLITS)
    tl.store(out + (slot * tl.num_programs(2) + p) * N + n, y, exists)

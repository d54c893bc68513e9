"""Routed experts: for each row, Σ share · down(silu(min(gate, 10)) · clamp(up, ±10)) over its chosen experts."""

from dataclasses import dataclass

import torch
from torch.nn.functional import silu

from kernels.drafter.linear import TILE, Tile, expert_of, finish, hadamard, linear, multiply, transform_inputs
from kernels.drafter.trellis import HADAMARD, Layer, decode
from kernels.operands import empty_bf16, require

# isort: split
import triton
import triton.language as tl

LIMIT = 10.0
MOST_SLOTS = 256


@dataclass(frozen=True)
class Experts:
    gate_up: Layer  # two projections, from the width to the inner width
    down: Layer

    def __post_init__(self) -> None:
        E, P, width, inner = self.gate_up.shape
        if P != 2 or self.down.shape != (E, 1, inner, width):
            raise ValueError(
                f"gate_up must be (E, 2, K, N) and down (E, 1, N, K), not {self.gate_up.shape} and {self.down.shape}"
            )

    def expert(self, e: int) -> "Experts":
        return Experts(self.gate_up.expert(e), self.down.expert(e))

    def decoded(self) -> "Experts":
        return Experts(decode(self.gate_up), decode(self.down))


def activate(gate_up: torch.Tensor) -> torch.Tensor:
    gate, up = gate_up.chunk(2, -1)
    return silu(gate.clamp(max=LIMIT)) * up.clamp(-LIMIT, LIMIT)


def one_expert(x: torch.Tensor, expert: Experts) -> torch.Tensor:
    """bf16 (rows, width) to fp32."""
    return linear(activate(linear(x, expert.gate_up, wide=True)).bfloat16(), expert.down, wide=True)


def grouped_experts(
    x: torch.Tensor, experts: Experts, choice: torch.Tensor, shares: torch.Tensor, *, tile: Tile = TILE
) -> torch.Tensor:
    """Five launches for any routing. `choice` is int64 (rows, top), and a number that names no expert adds nothing."""
    gate_up, down = experts.gate_up, experts.down
    E, _, width, inner = gate_up.shape
    require("x", x, torch.bfloat16, ("rows", width), gate_up.weights)
    require("choice", choice, torch.int64, (len(x), "top"), x)
    require("shares", shares, torch.float32, choice.shape, x)
    if (S := choice.numel()) > MOST_SLOTS:
        raise ValueError(f"rows × top must be at most {MOST_SLOTS}, not {S}")
    sums = multiply(transform_inputs(x, gate_up, choice), gate_up, choice, tile=tile)
    hidden = torch.empty((1, S, inner), dtype=torch.float16, device=x.device)
    _activate_kernel[(S, inner // HADAMARD)](
        sums, gate_up.after, down.before, choice, hidden, E, inner, sums.shape[2], LIMIT, num_warps=1
    )
    sums, out = multiply(hidden, down, choice, tile=tile), empty_bf16(x.shape, x)
    _combine_kernel[(len(x), width // HADAMARD)](
        sums, down.after, choice, shares, out, E, width, sums.shape[2], choice.shape[1], num_warps=1
    )
    return out.bfloat16()


@triton.jit(do_not_specialize=["E"])
def _activate_kernel(
    sums: tl.tensor,
    after: tl.tensor,
    before: tl.tensor,
    choice: tl.tensor,
    out: tl.tensor,
    E: tl.tensor,
    N: tl.tensor,
    SPLITS: tl.constexpr,
    LIMIT: tl.constexpr,
) -> None:
    """Ends gate and up, and begins down."""
    slot, n = tl.program_id(0), tl.program_id(1) * 128 + tl.arange(0, 128)
    expert = expert_of(choice, slot, E)
    gate = finish(sums + slot * SPLITS * N, after + 2 * expert * N, n, N, SPLITS)
    up = finish(sums + (tl.num_programs(0) + slot) * SPLITS * N, after + (2 * expert + 1) * N, n, N, SPLITS)
    gate, up = tl.where(gate > LIMIT, LIMIT, gate), tl.where(up > LIMIT, LIMIT, tl.where(up < -LIMIT, -LIMIT, up))
    hidden = gate * tl.sigmoid(gate) * up * tl.load(before + expert * N + n).to(tl.float32)
    tl.store(out + slot * N + n, hadamard(hidden).to(tl.float16))


@triton.jit(do_not_specialize=["E"])
def _combine_kernel(
    sums: tl.tensor,
    after: tl.tensor,
    choice: tl.tensor,
    shares: tl.tensor,
    out: tl.tensor,
    E: tl.tensor,
    N: tl.tensor,
    SPLITS: tl.constexpr,
    TOP: tl.constexpr,
) -> None:
    row, n = tl.program_id(0), tl.program_id(1) * 128 + tl.arange(0, 128)
    total = tl.zeros((128,), tl.float32)
    for rank in tl.static_range(TOP):
        slot = row * TOP + rank
        expert = expert_of(choice, slot, E)
        y = finish(sums + slot * SPLITS * N, after + expert * N, n, N, SPLITS)
        total += tl.where(expert == tl.load(choice + slot), tl.load(shares + slot) * y, 0.0)
    tl.store(out + row * N + n, total)

"""Routed experts: for each row, Σ share · down(silu(min(gate, 10)) · clamp(up, ±10)) over its chosen experts."""

from dataclasses import dataclass

import torch
from torch.nn.functional import silu

from kernels.device import INTERPRETED
from kernels.drafter.linear import Tile, multiply, octets_for, require_inputs
from kernels.drafter.transforms import (
    REGISTERS,
    SLOTS,
    expert_of,
    finish,
    grid_for,
    hadamard,
    own_block,
    place_of,
    transform_inputs,
    transform_outputs,
    within_range,
)
from kernels.drafter.trellis import Layer, decode
from kernels.operands import admit_next, await_inputs, empty_bf16, overlapped, require

# isort: split
import triton
import triton.language as tl

LIMIT = 10.0
MOST_SLOTS = 256
# The limit lets more warps run in the usual case, in which an expert has few rows.
TILE = Tile(n=128 if INTERPRETED else 64, warps=2, teams=2, programs=512, registers=72)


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
    require_inputs(x, expert.gate_up)
    hidden = _activate(multiply(transform_inputs(x, expert.gate_up), expert.gate_up), expert)
    return transform_outputs(multiply(hidden, expert.down), expert.down, wide=True)


def grouped_experts(
    x: torch.Tensor, experts: Experts, choice: torch.Tensor, shares: torch.Tensor, *, tile: Tile = TILE
) -> torch.Tensor:
    """Six launches for any routing. `choice` is int64 (rows, top), and a number that names no expert adds nothing."""
    gate_up, down = experts.gate_up, experts.down
    E, _, width, _ = gate_up.shape
    require("x", x, torch.bfloat16, ("rows", width), gate_up.weights)
    require("choice", choice, torch.int64, (len(x), "top"), x)
    require("shares", shares, torch.float32, choice.shape, x)
    if (S := choice.numel()) > MOST_SLOTS:
        raise ValueError(f"rows × top must be at most {MOST_SLOTS}, not {S}")
    plan = _plan(choice, E)
    hidden = _activate(multiply(transform_inputs(x, gate_up, choice), gate_up, plan, tile=tile), experts, choice)
    sums, out = multiply(hidden, down, plan, tile=tile), empty_bf16(x.shape, x)
    _combine_kernel[grid_for(len(x), width)](
        *(sums, down.after, choice, shares, out, E, len(x), width, sums.shape[2], choice.shape[1], SLOTS),
        maxnreg=REGISTERS,
        **overlapped(),
    )
    return out.bfloat16()


def _plan(choice: torch.Tensor, E: int) -> torch.Tensor:
    """int32 (rows, top, 1 + group size). For a slot that leads a group: its expert, then the group's slots. Else −1."""
    size, S = 8 * octets_for(len(choice)), choice.numel()
    plan = choice.new_empty((*choice.shape, 1 + size), dtype=torch.int32)
    _plan_kernel[(S,)](choice, plan, E, size, max(16, triton.next_power_of_2(S)), num_warps=1, **overlapped())
    return plan


def _activate(sums: torch.Tensor, experts: Experts, choice: torch.Tensor | None = None) -> torch.Tensor:
    """Gate's and up's partial sums to down's transformed inputs."""
    (_, S, splits, inner), E = sums.shape, experts.down.shape[0]
    hidden = sums.new_empty((1, inner // 32, S, 32), dtype=torch.float16)
    _activate_kernel[grid_for(S, inner)](
        *(sums, experts.gate_up.after, experts.down.before, choice, hidden, E, S, inner, splits, LIMIT, SLOTS),
        maxnreg=REGISTERS,
        **overlapped(),
    )
    return within_range(hidden)


@triton.jit(do_not_specialize=["E"])
def _plan_kernel(
    choice: tl.tensor, plan: tl.tensor, E: tl.tensor, SIZE: tl.constexpr, PADDED: tl.constexpr, OVERLAP: tl.constexpr
) -> None:
    """An expert's first slot takes the others along, so its weights are decoded once, and nothing is sorted."""
    slot, S, every, rank = tl.program_id(0), tl.num_programs(0), tl.arange(0, PADDED), tl.arange(0, 32)
    await_inputs(OVERLAP)
    admit_next(OVERLAP)
    expert = expert_of(choice, slot, E)
    same = (every < S) & (expert_of(choice, tl.minimum(every, S - 1), E) == expert)
    earlier = tl.sum((same & (every < slot)).to(tl.int32))
    seen = tl.cumsum(same.to(tl.int32))  # the slot of a rank is the number of slots that have seen no more
    plan += slot * (SIZE + 1)
    tl.store(plan, tl.where(earlier % SIZE == 0, expert, -1))
    tl.store(plan + 1 + rank, tl.sum((seen[None, :] <= earlier + rank[:, None]).to(tl.int32), 1), rank < SIZE)


@triton.jit(do_not_specialize=["E", "S"])
def _activate_kernel(
    sums: tl.tensor,
    after: tl.tensor,
    before: tl.tensor,
    choice: tl.tensor,
    out: tl.tensor,
    E: tl.tensor,
    S: tl.tensor,
    N: tl.tensor,
    SPLITS: tl.constexpr,
    LIMIT: tl.constexpr,
    SLOTS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    admit_next(OVERLAP)
    slot, n, exists = own_block(S, SLOTS)
    expert = 0 if choice is None else expert_of(choice, slot, E)
    gate = finish(sums + slot * SPLITS * N, after + 2 * expert * N, n, N, SPLITS)
    up = finish(sums + (S + slot) * SPLITS * N, after + (2 * expert + 1) * N, n, N, SPLITS)
    gate, up = tl.where(gate > LIMIT, LIMIT, gate), tl.where(up > LIMIT, LIMIT, tl.where(up < -LIMIT, -LIMIT, up))
    hidden = gate * tl.sigmoid(gate) * up * tl.load(before + expert * N + n).to(tl.float32)
    tl.store(out + place_of(slot, n, S), hadamard(hidden).to(tl.float16), exists)


@triton.jit(do_not_specialize=["E", "rows"])
def _combine_kernel(
    sums: tl.tensor,
    after: tl.tensor,
    choice: tl.tensor,
    shares: tl.tensor,
    out: tl.tensor,
    E: tl.tensor,
    rows: tl.tensor,
    N: tl.tensor,
    SPLITS: tl.constexpr,
    TOP: tl.constexpr,
    SLOTS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    await_inputs(OVERLAP)
    admit_next(OVERLAP)
    row, n, exists = own_block(rows, SLOTS)
    total = tl.zeros((SLOTS, 128), tl.float32)
    for rank in tl.static_range(TOP):
        slot = row * TOP + rank
        expert = expert_of(choice, slot, E)
        y = finish(sums + slot * SPLITS * N, after + expert * N, n, N, SPLITS)
        total += tl.where(expert == tl.load(choice + slot), tl.load(shares + slot) * y, 0.0)
    tl.store(out + row * N + n, total, exists)

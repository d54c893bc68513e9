"""A trellis layer for a few rows: y = H(H(x · before) W) · after, with W decoded inside the matmul.

The matmul is bound by the instructions that decode, so its warps share nothing until their sums are done. To fill the
card, K is split among a program's teams of warps and then among programs. Partial sums are added in a fixed order.
"""

import math
from dataclasses import dataclass

import torch

from kernels.device import INTERPRETED
from kernels.drafter.fragments import add_teams, deal, jit, multiply_add, zeros
from kernels.drafter.strips import find_strips, load_strips
from kernels.drafter.transforms import transform_inputs, transform_outputs
from kernels.drafter.trellis import Layer
from kernels.operands import admit_next, await_inputs, overlapped, prefetch, require

# isort: split
import triton
import triton.language as tl


@dataclass(frozen=True)
class Tile:
    n: int = 32  # outputs
    warps: int = 1  # in a team, which share the outputs
    teams: int = 4
    programs: int = 1024  # K is split until there are this many
    registers: int | None = None  # the most for a thread that decodes

    def __post_init__(self) -> None:
        if not {self.warps, self.teams} <= {1, 2, 4} or self.n not in (16, 32, 64, 128) or self.n < 16 * self.warps:
            raise ValueError(
                f"a tile needs 1, 2 or 4 warps and teams, and an n of 16, 32, 64 or 128 "
                f"with 16 outputs for each warp, unlike {self}"
            )


TILE = Tile(n=128) if INTERPRETED else Tile()  # the interpreter pays for each program
MOST_ROWS = 32  # in a program
MOST_SPLITS = 10
NARROW = 1280  # outputs, up to which half a tile fills the card better
LONG = 4  # steps, from which asking for the next step's weights ahead pays for its instructions


def linear(x: torch.Tensor, layer: Layer, *, wide: bool = False, tile: Tile = TILE) -> torch.Tensor:
    """bf16 (rows, K) to (rows, P·N), the projections side by side: in bf16, or with `wide` in fp32."""
    require_inputs(x, layer)
    return transform_outputs(multiply(transform_inputs(x, layer), layer, tile=tile), layer, wide=wide)


def require_inputs(x: torch.Tensor, layer: Layer) -> None:
    E, _, K, _ = layer.shape
    if E != 1:
        raise ValueError(f"the layer must have one expert, not {E}")
    require("x", x, torch.bfloat16, ("rows", K), layer.weights)


def octets_for(rows: int) -> int:
    """A matrix instruction takes eight rows. A program multiplies its weights by this many octets of them."""
    return int(triton.cdiv(min(rows, MOST_ROWS), 8))


def multiply(x: torch.Tensor, layer: Layer, plan: torch.Tensor | None = None, *, tile: Tile = TILE) -> torch.Tensor:
    """Transformed inputs to partial sums (P, S, splits, N). With several experts, `plan` groups the slots."""
    (_, P, K, N), S, packed = layer.shape, x.shape[2], layer.bits < 16
    # Rows and projections have no say in the split, so that a row's bits do not depend on its company.
    n = max(tile.n // 2, 16 * tile.warps) if N <= NARROW and not INTERPRETED else tile.n
    blocks, teams = N // n * (1 if plan is None else plan.shape[1]), math.gcd(tile.teams, K // 64)
    steps = K // (64 * teams)
    choices = [s for s in range(1, MOST_SPLITS + 1) if steps % s == 0]
    splits = next((s for s in choices if s * blocks >= tile.programs), choices[-1])
    sums = torch.empty((P, S, splits, N), dtype=torch.float32, device=x.device)
    octets = octets_for(S) if plan is None else plan.shape[2] // 8
    grid = (N // n, splits, P * (triton.cdiv(S, 8 * octets) if plan is None else S))
    _trellis_kernel[grid](
        *(x, layer.weights, plan, sums, P, S, K, N, steps // splits, layer.bits, octets, teams, n),
        AHEAD=packed and plan is None and steps // splits >= LONG,
        num_warps=teams * tile.warps,
        maxnreg=tile.registers if packed else None,
        **overlapped(),
    )
    return sums


@jit(do_not_specialize=["P", "S", "steps"])
def _trellis_kernel(
    x: tl.tensor,
    weights: tl.tensor,
    plan: tl.tensor,
    sums: tl.tensor,
    P: tl.tensor,
    S: tl.tensor,
    K: tl.tensor,
    N: tl.tensor,
    steps: tl.tensor,
    BITS: tl.constexpr,
    OCTETS: tl.constexpr,
    DEPTH: tl.constexpr,
    BLOCK_N: tl.constexpr,
    AHEAD: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    n, split, p, group = tl.program_id(0) * BLOCK_N, tl.program_id(1), tl.program_id(2) % P, tl.program_id(2) // P
    k = split * steps * (DEPTH * 64)
    span = x + (p * K + k) * S, sums + (p * S * tl.num_programs(1) + split) * N + n, S, N, steps
    if plan is None:
        places = find_strips(weights, (p, n, k), K, N, BITS, DEPTH, BLOCK_N)
        if BITS < 16:
            prefetch(places[0])
        await_inputs(OVERLAP)
        _sum_span(span, places, group * 8 * OCTETS, BITS, OCTETS, AHEAD, OVERLAP)
    else:
        await_inputs(OVERLAP)
        plan += group * (8 * OCTETS + 1)
        expert = tl.load(plan)
        if expert >= 0:
            places = find_strips(weights, (expert * P + p, n, k), K, N, BITS, DEPTH, BLOCK_N)
            if OCTETS > 1 and tl.load(plan + 9) < S:
                _sum_span(span, places, plan + 1, BITS, OCTETS, AHEAD, OVERLAP)
            else:  # as a rule, few rows choose any one expert
                _sum_span(span, places, plan + 1, BITS, 1, AHEAD, OVERLAP)


@jit
def _sum_span(
    span: tl.tuple,
    places: tl.tuple,
    slots: tl.tensor,
    BITS: tl.constexpr,
    OCTETS: tl.constexpr,
    AHEAD: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """`slots` is the program's first slot, or points to a list of them. A slot that is not there is S or more."""
    x, sums, S, N, steps = span
    DEPTH: tl.constexpr = places[0].shape[0]
    LISTED: tl.constexpr = slots.dtype.is_ptr()
    team, lane, run = deal(DEPTH, 32, 8)
    inputs: tl.tuple = ()
    for octet in tl.static_range(OCTETS):
        slot = tl.load(slots + 8 * octet + lane // 4) if LISTED else slots + 8 * octet + lane // 4
        inputs += (x + ((team * 2 * S + tl.minimum(slot, S - 1)) * 32 + lane % 4 * 8) + run,)
    totals, stride = (zeros(DEPTH, places[0].shape[1] // 2),) * OCTETS, DEPTH * (64 if BITS == 16 else 2 * BITS * N)
    for step in range(steps):
        if AHEAD:
            prefetch(places[0] + tl.minimum(step + 1, steps - 1) * stride)
        weights, done = load_strips(places, step * stride, BITS), step * (DEPTH * 64 * S)
        added: tl.tuple = ()
        for octet in tl.static_range(OCTETS):
            # From the order of `place_of` to that of the weights' columns. No data moves.
            rows = tl.join(tl.load(inputs[octet] + done), tl.load(inputs[octet] + S * 32 + done))
            rows = tl.permute(tl.reshape(rows, (DEPTH, 8, 4, 2, 2, 2, 2)), (0, 6, 3, 4, 2, 5, 1))
            added += (multiply_add(weights, tl.reshape(rows, (DEPTH, 64, 8)), totals[octet]),)
        totals = added
    admit_next(OVERLAP)
    for octet in tl.static_range(OCTETS):
        total, n, row = add_teams(totals[octet])
        slot = tl.load(slots + 8 * octet + row) if LISTED else slots + 8 * octet + row
        tl.store(sums + slot * tl.num_programs(1) * N + n, total, slot < S)

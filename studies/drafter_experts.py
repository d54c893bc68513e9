"""Routed experts: grouped kernels, against sorting the rows for a matmul of each expert."""

from functools import partial
from typing import Any

import torch

from kernels.device import DEVICE
from kernels.drafter.experts import Experts, grouped_experts, one_expert
from kernels.drafter.model import EXPERT_BITS, TOP, normal, random_experts
from kernels.drafter.plain import sorted_experts
from kernels.drafter.router import SHARES
from studies._drafter import ONE_ROUNDING, ROWS, screen, size_of

ROUTINGS = ("shared", "distinct")  # all rows choose the same experts, or no two do
LOUDNESS = {"small": 8.0, "full": 1.0}  # at 8, gates and ups meet their limits

study = screen(
    [{"routing": routing, "rows": 2} for routing in ROUTINGS],
    [{"routing": routing, "rows": rows} for routing in ROUTINGS for rows in ROWS],
    # A call reads so little of all the experts that copies of them would stay warm.
    cold=lambda size: size == "full",
)


@study.setup
def inputs(size: str, routing: str, rows: int) -> tuple[Any, ...]:
    sizes = size_of(size)
    slots = torch.arange(rows * TOP, device=DEVICE).view(rows, TOP)
    choice = torch.randperm(sizes.experts, device=DEVICE)[slots % TOP if routing == "shared" else slots]
    shares = SHARES * torch.rand(rows, TOP, device=DEVICE).softmax(1)
    experts = random_experts(sizes, sizes.experts, EXPERT_BITS, DEVICE)
    return normal(rows, sizes.width, device=DEVICE, std=LOUDNESS[size]), experts, choice, shares


def planned(
    ahead: bool, x: torch.Tensor, experts: Experts, choice: torch.Tensor, shares: torch.Tensor
) -> tuple[Any, ...]:
    """Reading the routing on the host is left out of the time, in these candidates' favour."""
    used, counts = (part.tolist() for part in choice.unique(return_counts=True))
    return x, [experts.expert(e).decoded() if ahead else experts.expert(e) for e in used], choice, shares, counts


def leeway(size: str) -> float:
    """Outputs are about 50 times this. One expert at a time, its activations are rounded to bf16."""
    return 0.01 * LOUDNESS[size] ** 2


study.reference(grouped_experts, name="grouped")
study.variant(
    partial(sorted_experts, run=one_expert),
    name="sorted",
    prepare=partial(planned, False),
    rtol=ONE_ROUNDING,
    atol=leeway,
)
study.variant(sorted_experts, name="torch", prepare=partial(planned, True), rtol=ONE_ROUNDING, atol=leeway)

"""The shared expert's gate and up projections: two calls against one."""

import torch

from kernels.device import DEVICE
from kernels.drafter.linear import linear
from kernels.drafter.model import BITS, normal
from kernels.drafter.trellis import Layer, random_layer
from studies._drafter import ROWS, screen, size_of

study = screen([{"rows": 3}], [{"rows": rows} for rows in ROWS], cold=lambda size: size == "full" and "rotate")


@study.setup
def inputs(size: str, rows: int) -> tuple[torch.Tensor, Layer]:
    sizes = size_of(size)
    return normal(rows, sizes.width, device=DEVICE), random_layer(sizes.width, sizes.inner, BITS, DEVICE, projections=2)


@study.reference(prepare=lambda x, both: (x, both.projection(0), both.projection(1)))
def two_calls(x: torch.Tensor, gate: Layer, up: Layer) -> tuple[torch.Tensor, ...]:
    return linear(x, gate), linear(x, up)


@study.variant
def one_call(x: torch.Tensor, both: Layer) -> tuple[torch.Tensor, ...]:
    return tuple(linear(x, both).chunk(2, 1))

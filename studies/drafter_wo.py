"""`wo_a` with fp8 weights: other tiles, and a bf16 batched matmul of the widened weights."""

from functools import partial

import torch

from kernels.device import DEVICE
from kernels.drafter import plain
from kernels.drafter.fp8 import Fp8, Tile, grouped_matmul, widen
from kernels.drafter.model import normal, random_wo_a
from studies._drafter import ONE_ROUNDING, ROWS, screen, size_of

TILES = ((32, 128, 2, 2), (32, 128, 4, 2), (32, 128, 4, 3), (16, 128, 2, 3), (32, 64, 2, 3), (32, 256, 2, 2))

study = screen(
    [{"rows": 3}, {"rows": 20}], [{"rows": rows} for rows in ROWS], cold=lambda size: size == "full" and "rotate"
)


@study.setup
def inputs(size: str, rows: int) -> tuple[torch.Tensor, Fp8]:
    sizes = size_of(size)
    return normal(rows, sizes.groups, sizes.group_width, device=DEVICE), random_wo_a(sizes, DEVICE)


study.reference(grouped_matmul, name="current")
for tile in TILES:
    name = "n{}_k{}_w{}_s{}".format(*tile)
    study.variant(partial(grouped_matmul, tile=Tile(*tile)), name=name, rtol=ONE_ROUNDING, atol=1e-4)
# cuBLAS may round partial sums to bf16.
study.variant(plain.grouped_matmul, name="torch", prepare=lambda x, w: (x, widen(w)), rtol=ONE_ROUNDING, atol=0.02)

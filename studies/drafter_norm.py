"""RMSNorm: other numbers of warps, and PyTorch's own fused kernel."""

from functools import partial

import torch

from kernels.device import DEVICE
from kernels.drafter import plain
from kernels.drafter.model import normal, random_gain
from kernels.drafter.norm import rms_norm
from studies._drafter import ONE_ROUNDING, ROWS, screen, size_of

study = screen([{"rows": 3}], [{"rows": rows} for rows in ROWS])


@study.setup
def inputs(size: str, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    width = size_of(size).width
    return normal(rows, width, device=DEVICE), random_gain(width, DEVICE)


study.reference(rms_norm, name="current")
for count in (1, 2, 4, 8):  # the last is the current one again: what no change looks like
    study.variant(partial(rms_norm, warps=count), name=f"w{count}", rtol=ONE_ROUNDING)
study.variant(plain.rms_norm, name="torch", rtol=2 * ONE_ROUNDING)

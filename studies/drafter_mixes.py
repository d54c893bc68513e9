"""Stream mixes: other splits of the projection, and plain PyTorch."""

from functools import partial

import torch

from kernels.device import DEVICE
from kernels.drafter import plain
from kernels.drafter.mixes import STREAMS, stream_mixes
from kernels.drafter.model import normal, random_mixes
from studies._drafter import ROWS, screen, size_of

study = screen([{"rows": 3}], [{"rows": rows} for rows in ROWS])


@study.setup
def inputs(size: str, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    sizes = size_of(size)
    return normal(rows, STREAMS, sizes.width, device=DEVICE), random_mixes(sizes, DEVICE)


study.reference(stream_mixes, name="current")
for count in (10, 20, 80):
    study.variant(partial(stream_mixes, splits=count), name=f"split{count}", atol=5e-5)
study.variant(plain.stream_mixes, name="torch", atol=5e-5)

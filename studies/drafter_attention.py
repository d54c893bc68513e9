"""Window attention with sinks: other tiles, and plain PyTorch."""

from functools import partial

import torch

from kernels.device import DEVICE
from kernels.drafter import plain
from kernels.drafter.model import ENDS, TOKENS, normal
from kernels.drafter.window import Tile, window_attention
from studies._drafter import ONE_ROUNDING, REQUESTS, screen, size_of

TILES = ((16, 256, 64, 4), (32, 256, 64, 4), (16, 128, 64, 4), (32, 128, 64, 4), (16, 256, 32, 8))

study = screen([{"requests": 2}], [{"requests": count} for count in REQUESTS])


@study.setup
def inputs(size: str, requests: int) -> tuple[torch.Tensor, ...]:
    sizes = size_of(size)
    ends = ENDS if size == "full" else (sizes.window // 2, *ENDS)  # the model's own windows are all full
    return (
        normal(requests, TOKENS, sizes.heads, sizes.channels, device=DEVICE),
        normal(requests, TOKENS, sizes.channels, device=DEVICE),
        normal(requests, sizes.window, sizes.channels, device=DEVICE),
        torch.tensor(ends[:requests], dtype=torch.int32, device=DEVICE),
        3 + normal(sizes.heads, device=DEVICE, dtype=torch.float32),  # large enough to matter beside 133 keys
    )


# Outputs are about 0.14. A share may round to the next bf16 number, and PyTorch rounds the scores too.
study.reference(window_attention, name="current")
for tile in TILES:
    name = "r{}_c{}_k{}_w{}".format(*tile)
    study.variant(partial(window_attention, tile=Tile(*tile)), name=name, rtol=ONE_ROUNDING, atol=3e-3)
study.variant(plain.window_attention, name="torch", rtol=2 * ONE_ROUNDING, atol=0.015)

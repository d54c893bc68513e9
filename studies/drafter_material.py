"""One trellis layer: weights decoded inside the matmul, against weights decoded ahead. Transforms are always timed."""

import torch

from kernels.device import DEVICE, INTERPRETED
from kernels.drafter.linear import linear
from kernels.drafter.model import BITS, Size, dense_shapes, normal
from kernels.drafter.transforms import transform_inputs, transform_outputs
from kernels.drafter.trellis import Layer, decode, random_layer
from studies._drafter import ONE_ROUNDING, ROWS, screen, size_of

LAYERS = (*dense_shapes(Size()), "shared")

study = screen(
    [{"layer": "wq_b", "rows": 3}, {"layer": "head", "rows": 1}],
    [{"layer": layer, "rows": rows} for layer in LAYERS for rows in ROWS],
    cold=lambda size, layer: "rotate" if size == "full" and layer != "head" else False,  # the head is 8 times an L2
)


@study.setup
def inputs(size: str, layer: str, rows: int) -> tuple[torch.Tensor, Layer]:
    sizes = size_of(size)
    K, N, bits = (dense_shapes(sizes) | {"shared": (sizes.width, sizes.inner, BITS)})[layer]
    return normal(rows, K, device=DEVICE), random_layer(K, N, bits, DEVICE)


def decoded(x: torch.Tensor, weights: Layer) -> tuple[torch.Tensor, Layer]:
    return x, decode(weights)


@study.reference
def packed(x: torch.Tensor, weights: Layer) -> torch.Tensor:
    return linear(x, weights)


study.variant(packed, name="ahead", prepare=decoded, rtol=ONE_ROUNDING, atol=1e-4)


@study.variant(prepare=decoded, rtol=ONE_ROUNDING, atol=1e-3)
def ahead_torch(x: torch.Tensor, weights: Layer) -> torch.Tensor:
    rows, matrix = transform_inputs(x, weights, by_rows=True)[0], weights.weights[0, 0].T
    sums = rows.float() @ matrix.float() if INTERPRETED else torch.mm(rows, matrix, out_dtype=torch.float32)
    return transform_outputs(sums[None, :, None], weights)


@study.metric(unit="B")
def extra_bytes(inputs: tuple[torch.Tensor, Layer]) -> int:
    return int(inputs[1].weights.nbytes) if inputs[1].bits == 16 else 0

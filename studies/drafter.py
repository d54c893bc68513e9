"""The whole draft step, with subsets of its trellis weights decoded ahead to fp16."""

from functools import partial
from typing import Any

from kernels.device import DEVICE, INTERPRETED
from kernels.drafter.model import (
    SUBSETS,
    Model,
    Requests,
    decode_ahead,
    layers_of,
    random_bias,
    random_model,
    random_requests,
)
from kernels.drafter.picking import Bias
from kernels.drafter.step import draft
from studies._drafter import REQUESTS, screen, size_of

study = screen([{"requests": 1}], [{"requests": count} for count in REQUESTS], compilers=1 if INTERPRETED else 4)


@study.setup
def inputs(size: str, requests: int) -> tuple[Model, Bias, Requests]:
    sizes = size_of(size)
    return random_model(sizes, DEVICE), random_bias(sizes, DEVICE), random_requests(sizes, requests, DEVICE)


@study.reference
def packed(model: Model, bias: Bias, batch: Requests) -> dict[str, Any]:
    return draft(model, bias, batch)._asdict()


def decoded(subset: str, model: Model, bias: Bias, batch: Requests) -> tuple[Model, Bias, Requests]:
    return decode_ahead(model, subset), bias, batch


for name in SUBSETS:
    study.variant(
        packed, name=f"ahead_{name}", prepare=partial(decoded, name), rtol={"confidences": 0.05}, atol={"margins": 0.05}
    )


@study.metric(unit="B")
def extra_bytes(inputs: tuple[Model, Bias, Requests]) -> int:
    return sum(layer.weights.nbytes for layer in layers_of(inputs[0]) if layer.bits == 16)

"""The reply to the host: packed and copied after the graph, or inside it. The bytes must be the same."""

from collections.abc import Callable
from itertools import product

import torch

from kernels.device import DEVICE, INTERPRETED
from kernels.drafter.model import TOKENS, normal, random_bias, random_model, random_requests
from kernels.drafter.picking import Picks, cached_bias, pick
from kernels.drafter.reply import Reply, packed_after, packed_inside
from kernels.drafter.step import logits_of
from studies._drafter import REQUESTS, screen, size_of

# `graph` is what comes before the reply: the picks alone, or the whole step. A case without `gap_ms` is not timed.
EXACT = [
    {"graph": "picks", "requests": requests, "outputs": outputs, "margins": margins, "cache": cache}
    for requests, outputs, margins, cache in product(REQUESTS, range(1, TOKENS + 1), (True, False), ("hit", "miss"))
]
TIMED = [
    {"graph": graph, "requests": requests, "outputs": TOKENS, "margins": True, "cache": "hit", "gap_ms": gap}
    for graph in ("picks", "step")
    for requests, gap in ((1, 0), (4, 0), (1, 42))
]

study = screen(
    [case for case in EXACT if case["requests"] == 2 and case["outputs"] == 2],
    EXACT + TIMED,
    clock="wall",
    timed=lambda case: "gap_ms" in case and not INTERPRETED,
    pace=lambda case: case.get("gap_ms", 0) / 1000,
    threshold=0.05,  # the host's clock
)


@study.setup
def inputs(size: str, graph: str, requests: int, outputs: int, margins: bool, cache: str) -> Callable[[], Picks]:
    sizes = size_of(size)
    batch, bias = random_requests(sizes, requests, DEVICE), random_bias(sizes, DEVICE)
    model = random_model(sizes, DEVICE) if graph == "step" else None
    given = normal(requests, outputs, sizes.vocabulary, device=DEVICE, dtype=torch.float32)

    def step() -> Picks:
        return pick(logits_of(model, batch) if model else given, batch.last, bias, margins=margins)

    # Random weights favour no token, so the cache is made again around the tokens that this step looks up.
    seen = torch.cat([batch.last, step().ids.flatten()]).long()
    others = (bias.places >= 0).index_fill(0, seen, False).nonzero()[:, 0]
    bias = cached_bias(bias.codes, bias.keys, torch.cat([seen, others])[: sizes.frequent] if cache == "hit" else others)
    return step


def ask(reply: Reply) -> bytes:
    return reply()


study.reference(ask, name="after", prepare=packed_after)
study.variant(ask, name="inside", prepare=packed_inside)

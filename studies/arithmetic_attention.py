"""Attention for the newest token: over the whole prefix, against one query over cached keys and values."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from kernels.arithmetic.costs import attention_operations
from kernels.arithmetic.decoding import attend_all, attend_last
from studies._arithmetic import REPEATABLE, SIZES, placed, threshold
from watchd import Study

LENGTHS = [19, 32, 64, 128, 256]

study = Study(
    grid={"model": ["small"], "batch": [4], "length": LENGTHS},
    full={"model": ["10m"], "batch": [1, 32], "length": LENGTHS},
    env=REPEATABLE,
    threshold=threshold,
    budget={"quick": 40},
)


@study.setup
def inputs(model: str, batch: int, length: int) -> Any:
    size = SIZES[model]
    shape = (3, batch, size.heads, length, size.width // size.heads)
    return placed(tuple(np.random.default_rng(0).standard_normal(shape, np.float32)))


@study.reference
def whole_prefix(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    return attend_all(q, k, v)[1]


@study.variant(atol=3e-6)  # outputs are about 0.2
def cached_query(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    return attend_last(q, k, v)


@study.metric(kind="estimated")
def operations(variant: str, model: str, batch: int, length: int) -> int:
    return batch * attention_operations(SIZES[model].width, length if variant == "whole_prefix" else 1, length)


@study.summary
def gains(cells: list[Any]) -> Iterator[dict[str, Any]]:
    """Operations, estimated from shapes, beside the measured gain of one cached query."""
    for cached in (cell for cell in cells if cell.variant == "cached_query" and cell.speedup):
        for whole in (cell for cell in cells if cell.case == cached.case and cell is not cached and cell.seconds):
            counts = int(whole.figures["operations"]), int(cached.figures["operations"])
            yield cached.case | {
                "whole prefix": f"{counts[0]:,}",
                "cached query": f"{counts[1]:,}",
                "gain, estimated": counts[0] / counts[1],
                "gain, measured": cached.speedup,
            }

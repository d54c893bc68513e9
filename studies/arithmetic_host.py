"""What the host adds to decoding one example: a profile of the Python loop, and the cost of a dispatch."""

import cProfile
import io
import pstats
from collections.abc import Callable, Iterator
from typing import Any

import jax

from kernels.arithmetic.decoding import jit_full, jit_step
from kernels.arithmetic.model import Weights
from kernels.arithmetic.problems import GENERATED
from studies._arithmetic import REPEATABLE, host_inputs, placed, threshold, verify_fp32
from watchd import Study

study = Study(
    grid={"model": ["small"]}, full={"model": ["10m"]}, env=REPEATABLE, threshold=threshold, budget={"quick": 35}
)
increment = jax.jit(lambda tokens: tokens + 1)


@study.setup
def inputs(model: str) -> Any:
    return placed(host_inputs(model, batch=1))


study.reference(jit_step, check=verify_fp32)
study.variant(jit_full, check=verify_fp32)


@study.variant(check=False)
def dispatch(weights: Weights, prompts: jax.Array) -> jax.Array:
    return increment(prompts)


@study.artefact(name="profile.txt")
def profile(call: Callable[[], Any]) -> str:
    with cProfile.Profile() as profiler:
        for _ in range(10):
            call()
    text = io.StringIO()
    pstats.Stats(profiler, stream=text).strip_dirs().sort_stats("tottime").print_stats(20)
    return text.getvalue()


@study.summary
def overhead(cells: list[Any]) -> Iterator[dict[str, Any]]:
    """The Python loop's cost: estimated from a trivial compiled call, and measured against the compiled loop."""
    speedups = {cell.variant: cell.speedup for cell in cells if cell.speedup}
    for trivial in (cell for cell in cells if cell.variant == "dispatch" and cell.speedup):
        calls = GENERATED + 1  # one makes the buffers
        yield {
            "µs a dispatch": trivial.seconds * 1e6,
            "dispatches in jit_step": calls,
            "their share, estimated": f"{calls / trivial.speedup:.1%}",
            "saved by jit_full, measured": f"{1 - 1 / speedups['jit_full']:.1%}" if "jit_full" in speedups else None,
        }

"""Compiling the arithmetic model: the first call against steady state, and recompiles as the prefix grows."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import jax

from kernels.arithmetic.decoding import begin, growing, jit_full, jit_step, kv_cache
from kernels.arithmetic.problems import GENERATED
from studies._arithmetic import REPEATABLE, host_inputs, placed, threshold, verify_fp32
from watchd import Study

# One case for each profile, since the count below is of the whole process.
study = Study(
    grid=[{"model": "tiny", "batch": 1, "steps": 3}],
    full=[{"model": "10m", "batch": 1, "steps": GENERATED}],
    env=REPEATABLE,
    compile_cache=False,
    threshold=threshold,
    budget={"quick": 70},
)
PROGRAMS = {"jit_step": "padded_step", "growing": "growing_step", "jit_full": "jit_full", "kv_cache": "kv_cache"}
compiled: Counter[str] = Counter()


def count(event: str, seconds: float, **details: Any) -> None:
    if event == "/jax/core/compile/backend_compile_duration":
        compiled[details["fun_name"]] += 1


jax.monitoring.register_event_duration_secs_listener(count)


@study.setup
def inputs(model: str, batch: int, steps: int) -> Any:
    weights, prompts = placed(host_inputs(model, batch))
    begin(prompts, steps)  # starts the compiler, or whichever variant came first would pay for that
    return weights, prompts, steps


study.reference(jit_step, check=verify_fp32)
for decoder in (growing, jit_full, kv_cache):
    study.variant(decoder, check=verify_fp32)


@study.metric(threshold=0.01)
def compiles(variant: str) -> int:
    return compiled[f"jit({PROGRAMS[variant]})"]


@study.summary
def first_calls(cells: list[Any]) -> Iterator[dict[str, Any]]:
    """The first call, with nothing cached, against steady state."""
    for cell in (cell for cell in cells if cell.seconds):
        yield {
            "variant": cell.variant,
            "steps": cell.case["steps"],
            "compiles": cell.figures["compiles"],
            "first call ms": cell.figures["first_call"] * 1e3,
            "steady ms": cell.seconds * 1e3,
            "first over steady": cell.figures["first_call"] / cell.seconds,
        }

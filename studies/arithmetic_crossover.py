"""The batch at which a GPU overtakes the CPU, decoding with the arithmetic model's KV cache."""

import os
from collections.abc import Iterator
from typing import Any

import jax

from kernels.arithmetic.decoding import Decoded, kv_cache
from studies._arithmetic import REPEATABLE, host_inputs, placed, threshold, verify_fp32
from watchd import Study

study = Study(
    grid={"model": ["small"], "batch": [1, 8, 32, 128, 512, 1024]},
    full={"model": ["10m"], "batch": [1, 2, 4, 8, 32, 128]},  # beyond, one call takes a CPU many seconds
    needs="cuda",
    env=REPEATABLE | {"JAX_PLATFORMS": ""},  # a machine set to "cuda" would have no CPU back end
    work=lambda batch: {"items": batch},
    threshold=threshold,
    budget={"quick": 100},
    compilers=12,
)
study.setup(lambda model, batch: host_inputs(model, batch))


def on(platform: str) -> dict[str, Any]:
    """Moves the inputs before the timing, and checks that the work followed them."""

    def check(output: Decoded, *, model: str) -> None:
        assert output["logits"].devices() == {jax.devices(platform)[0]}, f"it did not run on the {platform}"
        verify_fp32(output, model=model)

    return {"name": platform, "prepare": lambda *inputs: placed(inputs, jax.devices(platform)[0]), "check": check}


study.reference(kv_cache, **on("cpu"))
study.variant(kv_cache, **on("gpu"))


@study.summary
def crossover(cells: list[Any]) -> Iterator[dict[str, Any]]:
    """The smallest batch from which the GPU stays ahead, by the whole 95% interval of its speed-up."""
    gpu = {cell.case["batch"]: cell for cell in cells if cell.variant == "gpu" and cell.speedup_low}
    ahead = [batch for batch in gpu if all(cell.speedup_low > 1 for other, cell in gpu.items() if other >= batch)]
    if gpu:
        yield {
            "batches measured": ", ".join(map(str, sorted(gpu))),
            "CPU threads": os.environ.get("NPROC"),
            "GPU ahead from": min(ahead, default="none of them"),
            "its speed-up there": gpu[min(ahead)].speedup if ahead else None,
            "at the largest": gpu[max(gpu)].speedup,
        }

"""What the arithmetic studies share: sizes, inputs, and the check of a decoder's output."""

import os
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernels.arithmetic.decoding import Decoded, score
from kernels.arithmetic.model import Size, Weights, random_weights
from kernels.arithmetic.problems import encode, problems

SIZES = {
    "tiny": Size(layers=1, width=48, heads=3, mlp=192),  # the time to compile goes by layers
    "small": Size(layers=2, width=48, heads=3, mlp=192),
    "10m": Size(layers=6, width=384, heads=6, mlp=1536),
}
DTYPES = {"fp32": jnp.float32, "bf16": jnp.bfloat16, "fp16": jnp.float16}
# The most RMS error in logits, whose own RMS is about 1; one logit may be off by PEAK times as much.
ROUNDING = {"fp32": 5e-6, "bf16": 0.025, "fp16": 0.003, "int8": 0.03}
PEAK = 5

# XLA times GPU kernels while it compiles and keeps the fastest, so each process could get other bits. Untuned, its
# own matmuls get tiles of 16×8 whatever the shape, so they are left to cuBLAS.
REPEATABLE = {"XLA_FLAGS": "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"}

if "WATCHD_CACHE" in os.environ:
    jax.config.update("jax_compilation_cache_dir", f"{os.environ['WATCHD_CACHE']}/jax")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # Or the folder's path is part of each key, and a copy of the build finds nothing.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")


def threshold(model: str) -> float | None:
    """Coarse for the quick profile's models, so that a few rounds decide: each starts JAX twice."""
    return None if model == "10m" else 0.10


@cache
def host_weights(model: str) -> Weights:
    return random_weights(SIZES[model])


def host_inputs(model: str, batch: int, dtype: str = "fp32") -> tuple[Weights, Any]:
    """Fresh copies, made by NumPy: their bits owe nothing to the device, and set-up compiles nothing."""
    weights = jax.tree.map(lambda weight: weight.astype(DTYPES[dtype]), host_weights(model))
    return weights, np.array([encode(problem) for problem in problems(batch)], np.int32)


def placed(inputs: Any, device: Any = None) -> Any:
    """Committed to a device, JAX's first by default. A compiled call runs where its inputs are."""
    return jax.device_put(inputs, device or jax.devices()[0])


def exact_logits(output: Decoded, model: str) -> Any:
    """The uncached fp32 model's, over the output's own tokens, so that one flipped token spoils no later step."""
    tokens = np.asarray(output["tokens"])
    return np.asarray(score(*placed((*host_inputs(model, len(tokens)), tokens))))


def verify(output: Decoded, model: str, *formats: str) -> None:
    """Holds a decoder to the rounding of its number formats."""
    tokens, logits = np.asarray(output["tokens"]), np.asarray(output["logits"])
    error = np.abs(logits - exact_logits(output, model))
    rms, limit = np.sqrt(np.mean(error**2)), np.linalg.norm([ROUNDING[name] for name in formats])
    assert rms <= limit and error.max() <= PEAK * limit, (
        f"over the same tokens its logits are off the uncached fp32 model's by {rms:.2g} RMS (limit {limit:.2g}) "
        f"and at most {error.max():.2g} (limit {PEAK * limit:.2g}), most at step {error.max((0, 2)).argmax()}"
    )
    assert (tokens == logits.argmax(-1)).all(), "its tokens are not those of its largest logits"
    assert np.mean(tokens[:, 1:] != tokens[:, :-1]) >= 0.5, "its tokens mostly repeat, which checks little"


def verify_fp32(output: Decoded, *, model: str) -> None:
    verify(output, model, "fp32")

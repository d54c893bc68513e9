"""Greedy decoding with a character-level transformer: a compiled loop, a KV cache and int8 weights, in JAX."""

import os
from typing import Any

import jax
import numpy as np
import psutil

from kernels.arithmetic.costs import cache_bytes
from kernels.arithmetic.decoding import Decoded, jit_full, jit_step, kv_cache
from kernels.arithmetic.model import Weights, quantise
from studies import _arithmetic_tables as tables
from studies._arithmetic import DTYPES, REPEATABLE, SIZES, exact_logits, host_inputs, placed, threshold, verify
from watchd import Skip, Study

study = Study(
    grid=[
        {"model": "small", "dtype": dtype, "batch": batch}
        for dtype, batch in (("fp32", 1), ("fp32", 16), ("bf16", 8), ("fp16", 8))
    ],
    full={"model": ["10m"], "dtype": list(DTYPES), "batch": [1, 8, 32, 128, 512, 1024]},
    env=REPEATABLE,
    timed=lambda model, dtype: model != "small" or dtype == "fp32",  # most CPUs only emulate 16 bits
    work=lambda batch: {"items": batch},
    threshold=threshold,
    budget={"quick": 100},
    compilers=12,
)


@study.setup
def inputs(model: str, dtype: str, batch: int) -> Any:
    if model == "10m" and jax.default_backend() == "cpu" and batch > 32 * int(os.environ.get("NPROC", 1)):
        raise Skip("needs a GPU, or one of measure.threads for every 32 examples")
    return placed(host_inputs(model, batch, dtype))


def right(output: Decoded, *, model: str, dtype: str) -> None:
    verify(output, model, dtype)


def right_for_int8(output: Decoded, *, model: str, dtype: str) -> None:
    verify(output, model, dtype, "int8")


study.reference(jit_step, check=right)
study.variant(jit_full, check=right)
study.variant(kv_cache, check=right)
study.variant(
    kv_cache, name="quant_int8", prepare=lambda weights, prompts: (quantise(weights), prompts), check=right_for_int8
)


@study.metric(better="higher")
def token_agreement(output: Decoded, model: str) -> Any:
    return np.mean(exact_logits(output, model).argmax(-1) == np.asarray(output["tokens"]))


@study.metric(better=None)
def logit_error(output: Decoded, model: str) -> Any:
    return np.abs(exact_logits(output, model) - np.asarray(output["logits"])).max()


@study.metric(unit="B", kind="estimated")
def weights_size(inputs: tuple[Weights, jax.Array]) -> int:
    return sum(weight.nbytes for weight in jax.tree.leaves(inputs[0]))


@study.metric(unit="B", kind="estimated")
def cache_size(variant: str, model: str, dtype: str, batch: int) -> int | None:
    cached = variant in ("kv_cache", "quant_int8")
    return cache_bytes(SIZES[model], batch, np.dtype(DTYPES[dtype]).itemsize) if cached else None


@study.metric(unit="B", better=None)  # it includes whatever else the worker has run
def rss() -> int:
    return psutil.Process().memory_info().rss


for table in (tables.accuracy, tables.memory, tables.scaling, tables.best, tables.waste):
    study.summary(table)

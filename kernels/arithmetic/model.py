"""A character-level transformer in JAX: pre-norm blocks, learnt positions, causal attention and a GELU MLP.

B is the batch, T the positions computed, S the positions attended to, D the width, H the heads, C a head's channels,
F the MLP's width and V the vocabulary. Activations have the weights' dtype; sums and logits are fp32.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kernels.arithmetic.problems import ALPHABET, GENERATED, PROMPT

ACCUMULATE = jnp.float32
CONTEXT = PROMPT + GENERATED - 1  # the last token is never fed back
MATRICES = ("qkv", "out", "up", "down")

Weights = dict[str, Any]
Cache = list[tuple[jax.Array, jax.Array]]  # keys and values (B, H, S, C) of each layer


@dataclass(frozen=True)
class Size:
    layers: int
    width: int
    heads: int
    mlp: int


class Int8(NamedTuple):
    values: jax.Array  # (inputs, *outputs)
    scales: jax.Array  # (*outputs)


def random_weights(size: Size, seed: int = 0) -> Weights:
    """In fp32, on the host.

    Positions weigh as much as tokens and the head is not tied to the embedding, or it would repeat one token.
    """
    draw, D, F = np.random.default_rng(seed), size.width, size.mlp

    def normal(*shape: int) -> Any:
        return draw.standard_normal(shape, np.float32)

    def matrix(*shape: int) -> Any:
        return normal(*shape) * shape[0] ** -0.5

    layers = [
        {
            "attention_gain": 1 + 0.1 * normal(D),
            "qkv": matrix(D, 3, size.heads, D // size.heads),
            "out": matrix(D, D),
            "mlp_gain": 1 + 0.1 * normal(D),
            "up": matrix(D, F),
            "down": matrix(F, D),
        }
        for _ in range(size.layers)
    ]
    return {
        "tokens": normal(len(ALPHABET), D),
        "positions": normal(CONTEXT, D),
        "layers": layers,
        "gain": 1 + 0.1 * normal(D),
        "head": matrix(D, len(ALPHABET)),
    }


def quantise(weights: Weights) -> Weights:
    """The layers' matrices in int8, with a scale for each output channel, on the device that they were on."""

    def pack(matrix: jax.Array) -> Int8:
        wide = np.asarray(matrix, np.float32)
        scales = np.abs(wide).max(0) / 127
        return Int8(*jax.device_put((np.rint(wide / scales).astype(np.int8), scales), matrix.sharding))

    return weights | {"layers": [layer | {name: pack(layer[name]) for name in MATRICES} for layer in weights["layers"]]}


def contract(subscripts: str, a: jax.Array, b: jax.Array) -> jax.Array:
    # By default a GPU rounds fp32 operands to TF32, which has the precision of fp16.
    precision = jax.lax.Precision.HIGHEST if a.dtype == jnp.float32 else None
    return jnp.einsum(subscripts, a, b, precision=precision, preferred_element_type=ACCUMULATE)


def linear(subscripts: str, x: jax.Array, weight: jax.Array | Int8) -> jax.Array:
    if isinstance(weight, Int8):
        return (contract(subscripts, x, weight.values.astype(x.dtype)) * weight.scales).astype(x.dtype)
    return contract(subscripts, x, weight).astype(x.dtype)


def norm(x: jax.Array, gain: jax.Array) -> jax.Array:
    wide = x.astype(ACCUMULATE)
    centred = wide - wide.mean(-1, keepdims=True)
    return (centred * jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain).astype(x.dtype)


def attend(q: jax.Array, k: jax.Array, v: jax.Array, start: jax.Array | int) -> jax.Array:
    """Queries (B, H, T, C) at positions from `start`, over keys and values (B, H, S, C) at positions from 0."""
    T, S, C = q.shape[2], k.shape[2], q.shape[3]
    scores = contract("bhtc,bhsc->bhts", q, k) * C**-0.5
    visible = jnp.arange(S) <= start + jnp.arange(T)[:, None]  # (T, S)
    shares = jax.nn.softmax(jnp.where(visible, scores, -jnp.inf)).astype(v.dtype)
    return contract("bhts,bhsc->bhtc", shares, v).astype(v.dtype)


def transform(
    weights: Weights, tokens: jax.Array, cache: Cache | None = None, start: jax.Array | int = 0
) -> tuple[jax.Array, Cache]:
    """States (B, T, D) of tokens (B, T) at positions from `start`, and the cache with their keys and values in it."""
    x = weights["tokens"][tokens] + jax.lax.dynamic_slice_in_dim(weights["positions"], start, tokens.shape[1])
    written = []
    for number, layer in enumerate(weights["layers"]):
        qkv = linear("btd,dnhc->btnhc", norm(x, layer["attention_gain"]), layer["qkv"])
        q, k, v = qkv.transpose(2, 0, 3, 1, 4)  # each (B, H, T, C)
        if cache is not None:
            k = jax.lax.dynamic_update_slice_in_dim(cache[number][0], k, start, axis=2)
            v = jax.lax.dynamic_update_slice_in_dim(cache[number][1], v, start, axis=2)
        written.append((k, v))
        mixed = attend(q, k, v, start).transpose(0, 2, 1, 3).reshape(x.shape)  # (B, T, D)
        x = x + linear("btd,de->bte", mixed, layer["out"])
        inner = jax.nn.gelu(linear("btd,df->btf", norm(x, layer["mlp_gain"]), layer["up"]))  # (B, T, F)
        x = x + linear("btf,fd->btd", inner, layer["down"])
    return x, written


def unembed(weights: Weights, x: jax.Array) -> jax.Array:
    """Logits (…, V) of states (…, D)."""
    return contract("...d,dv->...v", norm(x, weights["gain"]), weights["head"]).astype(jnp.float32)


def empty_cache(weights: Weights, batch: int, length: int) -> Cache:
    qkv = weights["layers"][0]["qkv"]
    _, _, H, C = (qkv.values if isinstance(qkv, Int8) else qkv).shape
    zeros = jnp.zeros((batch, H, length, C), weights["tokens"].dtype)
    return [(zeros, zeros) for _ in weights["layers"]]

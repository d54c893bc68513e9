"""A Gemma-style decoder in MLX, with 4-bit weights and fp32 compute, whose last layers reuse one layer's K and V.

B rows, T new positions, P cached ones, width D, H query heads and G KV heads of size E, MLP width F, vocabulary V.
"""

from dataclasses import dataclass
from itertools import count

import mlx.core as mx

BITS = 4
EPSILON = 1e-6
ROPE_BASE = 10_000.0
LOGIT_CAP = 30.0

KV = tuple[mx.array, mx.array]  # keys and values, each (B, G, P, E)
Cache = list[KV]  # one for each layer that has its own


@dataclass(frozen=True)
class Config:
    layers: int
    sharing: int  # so many of them, at the end, read the K and V of the last layer before them
    width: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int
    vocabulary: int
    group: int  # weights for each scale and bias


@dataclass(frozen=True)
class Matrix:
    """(out, in), where a weight is scale × code + bias."""

    codes: mx.array  # (out, in / 8), eight to a uint32
    scales: mx.array  # (out, in / group)
    biases: mx.array


@dataclass(frozen=True)
class KVProjection:
    key: Matrix  # (G·E, D)
    value: Matrix
    key_norm: mx.array  # (E,)


@dataclass(frozen=True)
class Layer:
    query: Matrix  # (H·E, D)
    query_norm: mx.array  # (E,)
    kv: KVProjection | None
    out: Matrix  # (D, H·E)
    gate: Matrix  # (F, D)
    up: Matrix
    down: Matrix  # (D, F)
    norms: tuple[mx.array, ...]  # (D,) before and after attention, then before and after the MLP


@dataclass(frozen=True)
class Model:
    config: Config
    embedding: Matrix  # (V, D), tied to the output
    layers: list[Layer]
    norm: mx.array  # (D,)


def random_model(config: Config) -> Model:
    """The same weights each time, whatever the state of the global generator."""
    seeds = count()

    def normal(*shape: int) -> mx.array:
        return mx.random.normal(shape, key=mx.random.key(next(seeds)))

    def matrix(rows: int, columns: int) -> Matrix:
        return Matrix(*mx.quantize(normal(rows, columns) * columns**-0.5, config.group, BITS))

    def gain(size: int) -> mx.array:
        return 1 + 0.1 * normal(size)

    D, E, F = config.width, config.head_size, config.mlp_width
    H, G, owners = config.heads, config.kv_heads, config.layers - config.sharing
    layers = [
        Layer(
            query=matrix(H * E, D),
            query_norm=gain(E),
            kv=KVProjection(matrix(G * E, D), matrix(G * E, D), gain(E)) if index < owners else None,
            out=matrix(D, H * E),
            gate=matrix(F, D),
            up=matrix(F, D),
            down=matrix(D, F),
            norms=tuple(gain(D) for _ in range(4)),
        )
        for index in range(config.layers)
    ]
    return Model(config, matrix(config.vocabulary, D), layers, gain(D))


def embed(model: Model, tokens: mx.array) -> mx.array:
    """(B, T) to (B, T, D)."""
    table, config = model.embedding, model.config
    rows = mx.dequantize(table.codes[tokens], table.scales[tokens], table.biases[tokens], config.group, BITS)
    return rows * config.width**0.5


def decoder(model: Model, x: mx.array, past: Cache | None = None, window: int | None = None) -> tuple[mx.array, Cache]:
    """Embeddings (B, T, D) to hidden states (B, window, D), and a new cache of P + T positions.

    A sharing layer writes no K or V, so its work at one position reaches no other. It is enough to run it on the last
    `window` positions, if no others are read.
    """
    config = model.config
    offset = past[0][0].shape[2] if past else 0  # the position of x[:, 0]
    cache: Cache = []
    for index, layer in enumerate(model.layers):
        if window and layer.kv is None:
            x, offset = x[:, -window:], offset + x.shape[1] - window
        before_attention, after_attention, before_mlp, after_mlp = layer.norms
        normed = _norm(x, before_attention)
        if layer.kv:
            cache.append(_keys_and_values(config, layer.kv, normed, offset, past[index] if past else None))
        x = x + _norm(_attention(config, layer, normed, offset, cache[-1]), after_attention)
        x = x + _norm(_mlp(config, layer, _norm(x, before_mlp)), after_mlp)
    return x[:, -window:] if window else x, cache


def vocab_projection(model: Model, hidden: mx.array) -> mx.array:
    """(B, D) to logits (B, V)."""
    logits = _linear(model.config, model.embedding, _norm(hidden, model.norm))
    return LOGIT_CAP * mx.tanh(logits / LOGIT_CAP)


def _keys_and_values(config: Config, kv: KVProjection, x: mx.array, offset: int, past: KV | None) -> KV:
    keys = _rope(_norm(_heads(config, kv.key, x), kv.key_norm), offset)  # (B, G, T, E)
    values = _heads(config, kv.value, x)
    if past is None:
        return keys, values
    return mx.concatenate([past[0], keys], axis=2), mx.concatenate([past[1], values], axis=2)


def _attention(config: Config, layer: Layer, x: mx.array, offset: int, kv: KV) -> mx.array:
    queries = _rope(_norm(_heads(config, layer.query, x), layer.query_norm), offset)  # (B, H, T, E)
    # MLX's causal mask lines the last query up with the last key.
    mixed = mx.fast.scaled_dot_product_attention(queries, *kv, scale=config.head_size**-0.5, mask="causal")
    return _linear(config, layer.out, mixed.transpose(0, 2, 1, 3).flatten(2))  # (B, T, D)


def _mlp(config: Config, layer: Layer, x: mx.array) -> mx.array:
    gate = _linear(config, layer.gate, x)  # (B, T, F)
    gelu = gate * mx.sigmoid(1.5957691216057308 * (gate + 0.044715 * gate * gate * gate))  # the tanh form
    return _linear(config, layer.down, gelu * _linear(config, layer.up, x))


def _heads(config: Config, weight: Matrix, x: mx.array) -> mx.array:
    """(B, T, D) to (B, heads, T, E)."""
    return _linear(config, weight, x).reshape(*x.shape[:2], -1, config.head_size).transpose(0, 2, 1, 3)


def _linear(config: Config, weight: Matrix, x: mx.array) -> mx.array:
    return mx.quantized_matmul(x, weight.codes, weight.scales, weight.biases, group_size=config.group, bits=BITS)


def _norm(x: mx.array, gain: mx.array) -> mx.array:
    return mx.fast.rms_norm(x, gain, EPSILON)


def _rope(x: mx.array, offset: int) -> mx.array:
    return mx.fast.rope(x, x.shape[-1], traditional=False, base=ROPE_BASE, scale=1.0, offset=offset)

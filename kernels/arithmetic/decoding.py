"""Ways to decode greedily with the arithmetic model.

Each takes prompts (B, P) and gives `tokens` (B, N) with the `logits` (B, N, V) that they were chosen from. None waits
for the device between steps.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from kernels.arithmetic.model import CONTEXT, Cache, Weights, attend, empty_cache, transform, unembed
from kernels.arithmetic.problems import ALPHABET, GENERATED

Decoded = dict[str, jax.Array]


class Progress(NamedTuple):
    """Arrays of their final size, so that one compiled step serves every position."""

    tokens: jax.Array  # (B, N)
    logits: jax.Array  # (B, N, V)
    done: jax.Array  # steps so far

    def record(self, logits: jax.Array) -> "Progress":
        tokens = jax.lax.dynamic_update_index_in_dim(self.tokens, logits.argmax(-1), self.done, axis=1)
        return Progress(tokens, jax.lax.dynamic_update_index_in_dim(self.logits, logits, self.done, 1), self.done + 1)

    def decoded(self) -> Decoded:
        return {"tokens": self.tokens, "logits": self.logits}


# With the prompts kept, the buffers are committed to their device. Otherwise the second step would compile again.
@partial(jax.jit, static_argnames="steps", keep_unused=True)
def begin(prompts: jax.Array, steps: int) -> Progress:
    B, P = prompts.shape
    if not 1 <= steps <= CONTEXT + 1 - P:  # XLA would clamp the positions in silence
        raise ValueError(f"a prompt of {P} tokens leaves room for 1 to {CONTEXT + 1 - P} steps, not {steps}")
    return Progress(jnp.zeros((B, steps), jnp.int32), jnp.zeros((B, steps, len(ALPHABET)), jnp.float32), jnp.int32(0))


@partial(jax.jit, donate_argnames="progress")
def padded_step(weights: Weights, prompts: jax.Array, progress: Progress) -> Progress:
    """A forward pass over all P + N − 1 positions. The causal mask hides those that are yet to be written."""
    states, _ = transform(weights, jnp.concatenate([prompts, progress.tokens[:, :-1]], axis=1))
    last = jax.lax.dynamic_index_in_dim(states, prompts.shape[1] - 1 + progress.done, axis=1, keepdims=False)
    return progress.record(unembed(weights, last))


@partial(jax.jit, static_argnames="done", donate_argnames="progress")
def growing_step(weights: Weights, prompts: jax.Array, progress: Progress, done: int) -> Progress:
    states, _ = transform(weights, jnp.concatenate([prompts, progress.tokens[:, :done]], axis=1))
    return progress.record(unembed(weights, states[:, -1]))


def jit_step(weights: Weights, prompts: jax.Array, steps: int = GENERATED) -> Decoded:
    """A compiled forward pass in a Python loop."""
    progress: Progress = begin(prompts, steps)
    for _ in range(steps):
        progress = padded_step(weights, prompts, progress)
    return progress.decoded()


def growing(weights: Weights, prompts: jax.Array, steps: int = GENERATED) -> Decoded:
    """The same with no padding: each step has a longer input, and so a program of its own."""
    progress: Progress = begin(prompts, steps)
    for done in range(steps):
        progress = growing_step(weights, prompts, progress, done)
    return progress.decoded()


@partial(jax.jit, static_argnames="steps")
def jit_full(weights: Weights, prompts: jax.Array, steps: int = GENERATED) -> Decoded:
    """The loop compiled too. Each step still computes the whole prefix."""
    progress: Progress = jax.lax.fori_loop(
        0, steps, lambda _, progress: padded_step(weights, prompts, progress), begin(prompts, steps)
    )
    return progress.decoded()


@partial(jax.jit, static_argnames="steps")
def kv_cache(weights: Weights, prompts: jax.Array, steps: int = GENERATED) -> Decoded:
    """One pass over the prompt fills a cache of keys and values; each further step computes one position."""
    B, P = prompts.shape

    def step(_: jax.Array, carried: tuple[Progress, Cache]) -> tuple[Progress, Cache]:
        progress, cache = carried
        token = jax.lax.dynamic_slice_in_dim(progress.tokens, progress.done - 1, 1, axis=1)  # (B, 1)
        states, cache = transform(weights, token, cache, start=P + progress.done - 1)
        return progress.record(unembed(weights, states[:, 0])), cache

    progress: Progress = begin(prompts, steps)
    states, cache = transform(weights, prompts, empty_cache(weights, B, P + steps - 1))
    progress, _ = jax.lax.fori_loop(1, steps, step, (progress.record(unembed(weights, states[:, -1])), cache))
    return progress.decoded()


@jax.jit
def score(weights: Weights, prompts: jax.Array, tokens: jax.Array) -> jax.Array:
    """The logits (B, N, V) that come before each of these fixed tokens, from one uncached pass."""
    states, _ = transform(weights, jnp.concatenate([prompts, tokens[:, :-1]], axis=1))
    return unembed(weights, states[:, prompts.shape[1] - 1 :])


@jax.jit
def attend_all(q: jax.Array, k: jax.Array, v: jax.Array) -> tuple[jax.Array, jax.Array]:
    """One layer's attention in an uncached step: all rows (B, H, S, C), and the last, which the step is for."""
    rows = attend(q, k, v, 0)
    return rows, rows[:, :, -1:]  # both, or the compiler could drop the rows that nothing reads


@jax.jit
def attend_last(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    """The same in a cached step: the last row (B, H, 1, C) alone."""
    return attend(q[:, :, -1:], k, v, k.shape[2] - 1)

"""The kernels in which a program owns query rows and streams keys: the forward pass and dQ.

A group is one KV head of one example. Its G query heads are folded into the rows, token by token, so a tile spans few
tokens: its mask is tight, and one read of K and V serves every head.
"""

from kernels.block_attention.products import accumulate, no_totals, scores_of, store, tokens
from kernels.block_attention.ranges import LENGTHS, LOG2_E, first_key, hide, reach, route

# isort: split
import triton
import triton.language as tl


@triton.jit
def _own_rows(length: tl.tensor, G: tl.constexpr, ROWS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's group, its first and last token, and each row's token, place in memory and existence."""
    # Late rows see the most keys, so they start first.
    tiles = tl.cdiv(length * G, ROWS)
    groups = tl.num_programs(0) // tiles
    group, start = tl.program_id(0) % groups, (tiles - 1 - tl.program_id(0) // groups) * ROWS
    rows = start + tl.arange(0, ROWS)
    # Rows past the end repeat the last token, and are not stored.
    token = tl.minimum(rows // G, length - 1)
    place = (group.to(tl.int64) * G + rows % G) * length + token
    return group, start // G, tl.minimum((start + ROWS - 1) // G, length - 1), token, place, rows < length * G


@triton.jit(do_not_specialize=LENGTHS)
def forward_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    lse: tl.tensor,
    length: tl.tensor,
    prefix: tl.tensor,
    chunk: tl.tensor,
    G: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    STEP: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Writes the output, and each row's log-sum-exp in base 2."""
    group, first, last, token, place, exists = _own_rows(length, G, ROWS)
    way, seen = route(first, last, prefix, chunk, KEYS), reach(token, prefix, chunk)
    # Finite, since with no prefix a row may see nothing in its first steps.
    top = tl.full((ROWS,), -1e30, tl.float32)
    mass, totals = tl.zeros((ROWS,), tl.float32), no_totals(ROWS, D, CHANNELS)
    for step in range(way[3]):
        key = first_key(step, way, KEYS) + tl.arange(0, KEYS)
        scores = scores_of(q + place * D, tokens(k, group, key, length, D), D, STEP)
        if step >= way[0]:
            scores = hide(scores, key, seen)
        new_top = tl.maximum(top, tl.max(scores, 1) * (D**-0.5 * LOG2_E))
        weights, decay = tl.exp2(scores * (D**-0.5 * LOG2_E) - new_top[:, None]), tl.exp2(top - new_top)
        top, mass = new_top, mass * decay + tl.sum(weights, 1)
        totals = accumulate(totals, weights, tokens(v, group, key, length, D), decay[:, None])
    store(out + place * D, totals, (1 / mass)[:, None], exists)
    tl.store(lse + place, top + tl.log2(mass), exists)


@triton.jit(do_not_specialize=LENGTHS)
def dq_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    lse: tl.tensor,
    dout: tl.tensor,
    dq: tl.tensor,
    delta: tl.tensor,
    length: tl.tensor,
    prefix: tl.tensor,
    chunk: tl.tensor,
    G: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    STEP: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Writes dQ, and each row's delta = out · dout, which dK needs too."""
    group, first, last, token, place, exists = _own_rows(length, G, ROWS)
    way, seen = route(first, last, prefix, chunk, KEYS), reach(token, prefix, chunk)
    deltas = tl.zeros((ROWS,), tl.float32)
    for start in range(0, D, STEP):
        at = place[:, None] * D + (start + tl.arange(0, STEP)[None, :])
        deltas += tl.sum(tl.load(dout + at).to(tl.float32) * tl.load(out + at).to(tl.float32), 1)
    tl.store(delta + place, deltas, exists)
    lses, totals = tl.load(lse + place), no_totals(ROWS, D, CHANNELS)
    for step in range(way[3]):
        key = first_key(step, way, KEYS) + tl.arange(0, KEYS)
        keys = tokens(k, group, key, length, D)
        scores = scores_of(q + place * D, keys, D, STEP)
        dweights = scores_of(dout + place * D, tokens(v, group, key, length, D), D, STEP)
        if step >= way[0]:
            scores = hide(scores, key, seen)
        weights = tl.exp2(scores * (D**-0.5 * LOG2_E) - lses[:, None])
        totals = accumulate(totals, weights * (dweights - deltas[:, None]), keys, 1.0)
    store(dq + place * D, totals, D**-0.5, exists)

"""The kernels in which a program owns query rows and streams keys: the forward pass and dQ.

A group is one KV head of one example. Its G query heads are folded into the rows, token by token, so a tile spans few
tokens: its mask is tight, and one read of K and V serves every head.
"""

import kernels.device  # noqa: F401

# isort: split
import triton
import triton.language as tl

LENGTHS = ["length", "prefix", "chunk"]
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, total: tl.tensor = None) -> tl.tensor:
    # Three tf32 products keep nearly all the bits of fp32.
    return tl.dot(a.to(b.dtype), b, total, input_precision="tf32x3" if b.dtype == tl.float32 else None)


@triton.jit
def load_tokens(
    source: tl.tensor,
    head: tl.tensor,
    start: tl.tensor,
    length: tl.tensor,
    COUNT: tl.constexpr,
    D: tl.constexpr,
    TMA: tl.constexpr,
) -> tl.tensor:
    """COUNT tokens of one head of a (heads, length, D) tensor, with zeros past its end."""
    if TMA:
        tile = source.load([head, start, 0]).reshape(COUNT, D)
    else:
        token = tl.arange(0, COUNT)[:, None]
        first = source + (head.to(tl.int64) * length + start) * D
        tile = tl.load(first + (token * D + tl.arange(0, D)[None, :]), token < length - start, 0.0)
    return tile


@triton.jit
def _reach(token: tl.tensor, prefix: tl.tensor, chunk: tl.tensor) -> tuple[tl.tensor, ...]:
    """A token sees the keys before the first of these, and those from the second to the third."""
    own = prefix + tl.maximum(token - prefix, 0) // chunk * chunk
    return tl.minimum(tl.maximum(token + 1, prefix // 2), prefix), own, tl.where(token < prefix, own, own + chunk)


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


@triton.jit
def _route(
    first: tl.tensor, last: tl.tensor, prefix: tl.tensor, chunk: tl.tensor, KEYS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Of the steps over keys: how many need no mask, which one jumps over other chunks, how far, and their number."""
    all_see, chunks_start, _ = _reach(first, prefix, chunk)
    some_see, _, chunks_end = _reach(last, prefix, chunk)
    jump_at = tl.cdiv(some_see, KEYS)
    resume = tl.maximum(jump_at * KEYS, chunks_start)
    steps = jump_at + tl.cdiv(tl.maximum(chunks_end - resume, 0), KEYS)
    # A path around the loop would make ptxas wait for each of the loop's matrix instructions in turn.
    tl.assume(steps > 0)
    return all_see // KEYS, jump_at, resume - jump_at * KEYS, steps


@triton.jit
def _hide(scores: tl.tensor, start: tl.tensor, end: tl.tensor, own: tl.tensor, own_end: tl.tensor) -> tl.tensor:
    key = start + tl.arange(0, scores.shape[1])[None, :]
    return tl.where((key < end[:, None]) | ((key >= own[:, None]) & (key < own_end[:, None])), scores, -float("inf"))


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
    SCALE: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    TMA: tl.constexpr,
) -> None:
    """Writes the output, and each row's log-sum-exp in base 2."""
    group, first, last, token, place, exists = _own_rows(length, G, ROWS)
    unmasked, jump_at, jump, steps = _route(first, last, prefix, chunk, KEYS)
    end, own, own_end = _reach(token, prefix, chunk)
    at = place[:, None] * D + tl.arange(0, D)[None, :]
    queries = tl.load(q + at)
    # Finite, since with no prefix a row may see nothing in its first steps.
    top = tl.full((ROWS,), -1e30, tl.float32)
    mass, total = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS, D), tl.float32)
    # One loop with a branch: a second loop for the masked steps would fill the pipeline of loads again.
    for step in range(steps):
        start = step * KEYS + tl.where(step < jump_at, 0, jump)
        scores = dot(queries, tl.trans(load_tokens(k, group, start, length, KEYS, D, TMA)))
        if step >= unmasked:
            scores = _hide(scores, start, end, own, own_end)
        new_top = tl.maximum(top, tl.max(scores, 1) * (SCALE * LOG2_E))
        weights, decay = tl.exp2(scores * (SCALE * LOG2_E) - new_top[:, None]), tl.exp2(top - new_top)
        top, mass = new_top, mass * decay + tl.sum(weights, 1)
        total = dot(weights, load_tokens(v, group, start, length, KEYS, D, TMA), total * decay[:, None])
    tl.store(out + at, total * (1 / mass)[:, None], exists[:, None])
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
    SCALE: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    TMA: tl.constexpr,
) -> None:
    """Writes dQ, and each row's delta = out · dout, which dK needs too."""
    group, first, last, token, place, exists = _own_rows(length, G, ROWS)
    unmasked, jump_at, jump, steps = _route(first, last, prefix, chunk, KEYS)
    end, own, own_end = _reach(token, prefix, chunk)
    at = place[:, None] * D + tl.arange(0, D)[None, :]
    douts = tl.load(dout + at)
    deltas = tl.sum(douts.to(tl.float32) * tl.load(out + at).to(tl.float32), 1)
    tl.store(delta + place, deltas, exists)
    queries, lses = tl.load(q + at), tl.load(lse + place)
    total = tl.zeros((ROWS, D), tl.float32)
    for step in range(steps):
        start = step * KEYS + tl.where(step < jump_at, 0, jump)
        keys = load_tokens(k, group, start, length, KEYS, D, TMA)
        scores = dot(queries, tl.trans(keys))
        dweights = dot(douts, tl.trans(load_tokens(v, group, start, length, KEYS, D, TMA)))
        if step >= unmasked:
            scores = _hide(scores, start, end, own, own_end)
        weights = tl.exp2(scores * (SCALE * LOG2_E) - lses[:, None])
        total = dot(weights * (dweights - deltas[:, None]), keys, total)
    tl.store(dq + at, total * SCALE, exists[:, None])

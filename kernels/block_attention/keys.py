"""The kernels in which a program owns keys and streams query rows: dK and dV.

At head size 256 two accumulators don't fit in the registers, so a program makes one or the other. A step is one tile
of rows of one query head. With few KV heads there are too few tiles of keys to fill a GPU, so their steps are dealt
out, `quota` to a program, and a second kernel adds the parts in order. There are no atomics, so the bits repeat.
"""

from kernels.block_attention.queries import LENGTHS, LOG2_E, dot, load_tokens

# isort: split
import triton
import triton.language as tl


@triton.jit
def _learns_from(key: tl.tensor, action: tl.tensor, prefix: tl.tensor, chunk: tl.tensor) -> tuple[tl.tensor, ...]:
    """The range of rows that send a key a gradient. Actions see the prefix, but send it none."""
    own = prefix + tl.maximum(key - prefix, 0) // chunk * chunk
    return tl.where(action, own, tl.where(key < prefix // 2, 0, key)), tl.where(action, own + chunk, prefix)


@triton.jit
def _own_keys(
    tile: tl.tensor, length: tl.tensor, prefix: tl.tensor, chunk: tl.tensor, ROWS: tl.constexpr, KEYS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """A tile's range of keys, its first row, and its steps for each head. No tile holds both prefix and actions."""
    beyond = tile - tl.cdiv(prefix, KEYS)
    action = beyond >= 0
    start = tl.where(action, prefix + beyond * KEYS, tile * KEYS)
    end = tl.minimum(start + KEYS, tl.where(action, length, prefix))
    first_row, _ = _learns_from(start, action, prefix, chunk)
    _, end_row = _learns_from(end - 1, action, prefix, chunk)
    return start, end, first_row, tl.cdiv(end_row - first_row, ROWS)


@triton.jit
def _accumulate(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    lse: tl.tensor,
    dout: tl.tensor,
    delta: tl.tensor,
    parts: tl.tensor,
    length: tl.tensor,
    prefix: tl.tensor,
    chunk: tl.tensor,
    quota: tl.tensor,
    groups: tl.tensor,
    G: tl.constexpr,
    D: tl.constexpr,
    SCALE: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    TMA: tl.constexpr,
    DK: tl.constexpr,
) -> None:
    group, part = tl.program_id(0) % groups, tl.program_id(0) // groups
    # Early keys are seen by the most rows, and start first.
    start, end, first_row, per_head = _own_keys(tl.program_id(2), length, prefix, chunk, ROWS, KEYS)
    if part * quota < G * per_head:
        action = start >= prefix
        low, high = _learns_from(start + tl.arange(0, KEYS), action, prefix, chunk)
        all_from, _ = _learns_from(start + KEYS - 1, action, prefix, chunk)
        _, all_until = _learns_from(start, action, prefix, chunk)
        keys = load_tokens(k, group, start, length, KEYS, D, False)
        if DK:
            values = load_tokens(v, group, start, length, KEYS, D, False)
        total = tl.zeros((KEYS, D), tl.float32)
        head, top = group * G + part * quota // per_head, first_row + part * quota % per_head * ROWS
        end_row, steps = first_row + per_head * ROWS, tl.minimum(quota, G * per_head - part * quota)
        tl.assume(steps > 0)
        for _step in range(steps):
            row = top + tl.arange(0, ROWS)
            place = head.to(tl.int64) * length
            queries = load_tokens(q, head, top, length, ROWS, D, TMA)
            douts = load_tokens(dout, head, top, length, ROWS, D, TMA)
            lses = tl.load(lse + place + row, row < length, 0.0)
            scores = dot(keys, tl.trans(queries))
            if DK:
                deltas = tl.load(delta + place + row, row < length, 0.0)
                dweights = dot(values, tl.trans(douts))
            if (top < all_from) | (top + ROWS > all_until):
                scores = tl.where(
                    (row[None, :] >= low[:, None]) & (row[None, :] < high[:, None]), scores, -float("inf")
                )
            weights = tl.exp2(scores * (SCALE * LOG2_E) - lses[None, :])
            if DK:
                weights *= dweights - deltas[None, :]
            total = dot(weights, queries if DK else douts, total)
            wraps = top + ROWS == end_row
            head, top = tl.where(wraps, head + 1, head), tl.where(wraps, first_row, top + ROWS)
        first, own = parts + (tl.program_id(0).to(tl.int64) * length + start) * D, tl.arange(0, KEYS)[:, None]
        tl.store(first + (own * D + tl.arange(0, D)[None, :]), total * SCALE if DK else total, own < end - start)


@triton.jit(do_not_specialize=[*LENGTHS, "quota", "groups"])
def dkv_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    lse: tl.tensor,
    dout: tl.tensor,
    delta: tl.tensor,
    dk_parts: tl.tensor,
    dv_parts: tl.tensor,
    length: tl.tensor,
    prefix: tl.tensor,
    chunk: tl.tensor,
    quota: tl.tensor,
    groups: tl.tensor,
    G: tl.constexpr,
    D: tl.constexpr,
    SCALE: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    TMA: tl.constexpr,
) -> None:
    """Writes (parts, groups, length, D). A tile with few steps leaves its later parts unwritten."""
    tensors, sizes = (q, k, v, lse, dout, delta), (length, prefix, chunk, quota, groups)
    if tl.program_id(1) == 0:
        _accumulate(*tensors, dk_parts, *sizes, G, D, SCALE, ROWS, KEYS, TMA, DK=True)
    else:
        _accumulate(*tensors, dv_parts, *sizes, G, D, SCALE, ROWS, KEYS, TMA, DK=False)


@triton.jit(do_not_specialize=[*LENGTHS, "quota", "groups"])
def sum_kernel(
    dk_parts: tl.tensor,
    dv_parts: tl.tensor,
    dk: tl.tensor,
    dv: tl.tensor,
    length: tl.tensor,
    prefix: tl.tensor,
    chunk: tl.tensor,
    quota: tl.tensor,
    groups: tl.tensor,
    G: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    SLICE: tl.constexpr,
) -> None:
    """Adds the parts that were written, for SLICE keys of a tile."""
    start, end, _, per_head = _own_keys(tl.program_id(2), length, prefix, chunk, ROWS, KEYS)
    key = start + tl.program_id(1) * SLICE + tl.arange(0, SLICE)[:, None]
    at = (tl.program_id(0).to(tl.int64) * length + key) * D + tl.arange(0, D)[None, :]
    dks, dvs = tl.zeros((SLICE, D), tl.float32), tl.zeros((SLICE, D), tl.float32)
    for part in range(tl.cdiv(G * per_head, quota)):
        offset = groups.to(tl.int64) * part * length * D
        dks += tl.load(dk_parts + offset + at, key < end, 0.0)
        dvs += tl.load(dv_parts + offset + at, key < end, 0.0)
    tl.store(dk + at, dks, key < end)
    tl.store(dv + at, dvs, key < end)

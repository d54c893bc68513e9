"""The kernel in which a program owns keys and streams a share of the query rows: dK and dV.

At head size 256 two accumulators don't fit in the registers, so a program makes one or the other.
"""

from kernels.block_attention.products import accumulate, no_totals, scores_of, store, tokens
from kernels.block_attention.ranges import LENGTHS, LOG2_E, learns_from, next_rows, own_keys

# isort: split
import triton
import triton.language as tl


@triton.jit
def _gradient(
    tensors: tl.tuple,
    parts: tl.tensor,
    sizes: tl.tuple,
    G: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    STEP: tl.constexpr,
    CHANNELS: tl.constexpr,
    DK: tl.constexpr,
) -> None:
    q, k, v, lse, dout, delta = tensors
    length, prefix, chunk, quota, groups = sizes
    group, done = tl.program_id(0) % groups, tl.program_id(0) // groups * quota
    # Early keys are seen by the most rows, and start first.
    start, end, first_row, per_head = own_keys(tl.program_id(2), length, prefix, chunk, ROWS, KEYS)
    steps = tl.minimum(quota, G * per_head - done)
    if steps > 0:
        action, key = start >= prefix, start + tl.arange(0, KEYS)
        low, high = learns_from(key, action, prefix, chunk)
        head, top = group * G + done // per_head, first_row + done % per_head * ROWS
        totals = no_totals(KEYS, D, CHANNELS)
        for _step in range(steps):
            row = top + tl.arange(0, ROWS)
            queries, douts = tokens(q, head, row, length, D), tokens(dout, head, row, length, D)
            scores = scores_of(tokens(k, group, key, length, D), queries, D, STEP)
            scores = tl.where((row[None, :] >= low[:, None]) & (row[None, :] < high[:, None]), scores, -float("inf"))
            weights = tl.exp2(scores * (D**-0.5 * LOG2_E) - tl.load(tokens(lse, head, row, length, 1))[None, :])
            if DK:
                dweights = scores_of(tokens(v, group, key, length, D), douts, D, STEP)
                weights *= dweights - tl.load(tokens(delta, head, row, length, 1))[None, :]
            totals = accumulate(totals, weights, queries if DK else douts, 1.0)
            head, top = next_rows(head, top, first_row, per_head, ROWS)
        store(tokens(parts, tl.program_id(0), key, length, D), totals, D**-0.5 if DK else 1.0, key < end)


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
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    STEP: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Writes (parts, groups, length, D). A tile with few steps leaves its later parts unwritten."""
    tensors, sizes = (q, k, v, lse, dout, delta), (length, prefix, chunk, quota, groups)
    if tl.program_id(1) == 0:
        _gradient(tensors, dk_parts, sizes, G, D, ROWS, KEYS, STEP, CHANNELS, DK=True)
    else:
        _gradient(tensors, dv_parts, sizes, G, D, ROWS, KEYS, STEP, CHANNELS, DK=False)

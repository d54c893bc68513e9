"""dK and dV, for a tile of 64 keys and a share of the rows that see them.

At head size 256 a warp group has room for one accumulator. So one group makes the weights and dV, and hands the
weights to the other, which makes dK. No product is computed twice.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma, warpgroup_mma, warpgroup_mma_wait

from kernels.block_attention.hopper.tiles import (
    GROUP_REGISTERS,
    LOADER_REGISTERS,
    SIDE,
    as_operand,
    columns_of,
    fetch,
    held,
    in_registers,
    new_ring,
    put,
    release,
    rows_of,
    start_scores,
    take,
    zeros,
)
from kernels.block_attention.ranges import LENGTHS, LOG2_E, learns_from, next_rows, own_keys
from kernels.operands import admit_next, await_inputs


@gluon.jit
def _load(tensors: gl.tuple, rings: gl.tuple, group: gl.tensor, start: gl.tensor, walk: gl.tuple) -> None:
    q, k, v, dout = tensors
    own, stream, _ = rings
    head, top, first_row, per_head, steps = walk
    fetch(own, gl.to_tensor(0), k, group, start)
    for step in range(steps):
        fetch(stream, 2 * step, q, head, top)
        if step == 0:
            fetch(own, gl.to_tensor(1), v, group, start)
        fetch(stream, 2 * step + 1, dout, head, top)
        head, top = next_rows(head, top, first_row, per_head, SIDE)


@gluon.jit
def _of_rows(source: gl.tensor, head: gl.tensor, top: gl.tensor, length: gl.tensor) -> gl.tensor:
    first = source + (head.to(gl.int64) * length + top)
    return gl.load(first + columns_of(SIDE), columns_of(SIDE) < length - top, 0.0)[None, :]


@gluon.jit
def _write(
    parts: gl.tensor,
    total: gl.tensor,
    start: gl.tensor,
    end: gl.tensor,
    length: gl.tensor,
    spare: gl.shared_memory_descriptor,
) -> None:
    D: gl.constexpr = total.shape[1]
    if parts.dtype.element_ty != gl.float32:  # as they lie in registers, 16-bit sums would fill only half a sector
        spare.store(total.to(spare.dtype))
        total = spare.load(gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))
    key = gl.arange(0, SIDE, gl.SliceLayout(1, total.type.layout))[:, None]
    channel = gl.arange(0, D, gl.SliceLayout(0, total.type.layout))[None, :]
    first = parts + (gl.program_id(0).to(gl.int64) * length + start) * D
    gl.store(first + (key * D + channel), total, key < end - start)


@gluon.jit
def _make_dv(
    lse: gl.tensor, parts: gl.tensor, rings: gl.tuple, sizes: gl.tuple, start: gl.tensor, end: gl.tensor, walk: gl.tuple
) -> None:
    own, stream, handed = rings
    length, prefix, chunk = sizes
    head, top, first_row, per_head, steps = walk
    action = start >= prefix
    low, high = learns_from(start + rows_of(SIDE), action, prefix, chunk)
    all_from, _ = learns_from(start + SIDE - 1, action, prefix, chunk)
    _, all_until = learns_from(start, action, prefix, chunk)
    keys = take(own, gl.to_tensor(0))
    D: gl.constexpr = keys.shape[1]
    total = zeros(D)
    for step in range(steps):
        lses = _of_rows(lse, head, top, length)
        scores = warpgroup_mma_wait(0, [start_scores(held(own, 0, step), take(stream, 2 * step))])
        release(stream, 2 * step)
        if (top < all_from) | (top + SIDE > all_until):
            row = top + columns_of(SIDE)[None, :]
            scores = gl.where((row >= low[:, None]) & (row < high[:, None]), scores, -float("inf"))
        weights = gl.exp2(scores * (D**-0.5 * LOG2_E) - lses)
        put(handed, step, weights)
        total = warpgroup_mma(as_operand(weights, keys), take(stream, 2 * step + 1), total)
        release(stream, 2 * step + 1)
        head, top = next_rows(head, top, first_row, per_head, SIDE)
    _write(parts, total, start, end, length, keys)


@gluon.jit
def _make_dk(
    delta: gl.tensor,
    parts: gl.tensor,
    rings: gl.tuple,
    length: gl.tensor,
    start: gl.tensor,
    end: gl.tensor,
    walk: gl.tuple,
) -> None:
    own, stream, handed = rings
    head, top, first_row, per_head, steps = walk
    values = take(own, gl.to_tensor(1))
    D: gl.constexpr = values.shape[1]
    total = zeros(D)
    for step in range(steps):
        deltas = _of_rows(delta, head, top, length)
        dweights = warpgroup_mma_wait(0, [start_scores(held(own, 1, step), take(stream, 2 * step + 1))])
        release(stream, 2 * step + 1)
        dscores = take(handed, step).load(in_registers(SIDE)).to(gl.float32) * (dweights - deltas)
        release(handed, step)
        total = warpgroup_mma(as_operand(dscores, values), take(stream, 2 * step), total)
        release(stream, 2 * step)
        head, top = next_rows(head, top, first_row, per_head, SIDE)
    _write(parts, total * D**-0.5, start, end, length, values)


@gluon.jit(do_not_specialize=[*LENGTHS, "quota", "groups"])
def dkv_kernel(
    q: tma.tensor_descriptor,
    k: tma.tensor_descriptor,
    v: tma.tensor_descriptor,
    dout: tma.tensor_descriptor,
    lse: gl.tensor,
    delta: gl.tensor,
    dk_parts: gl.tensor,
    dv_parts: gl.tensor,
    length: gl.tensor,
    prefix: gl.tensor,
    chunk: gl.tensor,
    quota: gl.tensor,
    groups: gl.tensor,
    G: gl.constexpr,
    OVERLAP: gl.constexpr,
) -> None:
    """Writes (parts, groups, length, D). A tile with few steps leaves its later parts unwritten."""
    D: gl.constexpr = q.block_shape[2]
    group, done = gl.program_id(0) % groups, gl.program_id(0) // groups * quota
    # Early keys are seen by the most rows, and start first.
    start, end, first_row, per_head = own_keys(gl.program_id(1), length, prefix, chunk, SIDE, SIDE)
    steps = gl.minimum(quota, G * per_head - done)
    await_inputs(OVERLAP)
    if steps > 0:
        rings = new_ring(q.dtype, 2, D, 1), new_ring(q.dtype, 4, D, 2), new_ring(q.dtype, 2, SIDE, 1)
        walk = group * G + done // per_head, first_row + done % per_head * SIDE, first_row, per_head, steps
        gl.warp_specialize(
            [
                (_make_dv, (lse, dv_parts, rings, (length, prefix, chunk), start, end, walk)),
                (_make_dk, (delta, dk_parts, rings, length, start, end, walk)),
                (_load, ((q, k, v, dout), rings, group, start, walk)),
            ],
            [4, 1],
            [GROUP_REGISTERS, LOADER_REGISTERS],
        )
    admit_next(OVERLAP)

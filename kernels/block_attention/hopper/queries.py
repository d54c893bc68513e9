"""The forward pass and dQ. A warp group owns 64 query rows: a few tokens of several heads that share their keys.

A job is the rows of all of a program's groups. Programs stay resident and work through their jobs, so the keys of the
next job load while the last one is written.
"""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma, warpgroup_mma, warpgroup_mma_wait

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
    release,
    rows_of,
    start_scores,
    take,
    write,
    zeros,
)
from kernels.block_attention.ranges import LENGTHS, LOG2_E, first_key, hide, reach, route
from kernels.operands import admit_next, await_inputs


@gluon.jit
def _seat(number: gl.tensor) -> gl.tensor:
    """Jobs are dealt back and forth, longest first, which evens out the programs' loads."""
    return gl.where(number % 2 == 0, gl.program_id(0), gl.num_programs(0) - 1 - gl.program_id(0))


@gluon.jit
def _job_count(sizes: gl.tuple) -> gl.tensor:
    jobs = sizes[4]
    rounds = jobs // gl.num_programs(0)
    return rounds + (_seat(rounds) < jobs % gl.num_programs(0)).to(gl.int32)


@gluon.jit
def _job(number: gl.tensor, sizes: gl.tuple, q: tma.tensor_descriptor, GROUPS: gl.constexpr) -> tuple[Any, ...]:
    """Its first head, its first token, and its route over the keys."""
    length, prefix, chunk, bundles, jobs = sizes
    job = jobs - 1 - (number * gl.num_programs(0) + _seat(number))  # late tokens see the most keys
    first = job // bundles * (GROUPS * q.block_shape[1])
    last = gl.minimum(first + GROUPS * q.block_shape[1], length) - 1
    return job % bundles * q.block_shape[0], first, route(first, last, prefix, chunk, SIDE)


@gluon.jit
def _own_rows(head: gl.tensor, first: gl.tensor, sizes: gl.tuple, q: tma.tensor_descriptor) -> tuple[Any, ...]:
    """Each row's place among all rows, whether it exists, and the keys that it sees."""
    length, prefix, chunk, _, _ = sizes
    token = first + rows_of(SIDE) % q.block_shape[1]
    place = (head + rows_of(SIDE) // q.block_shape[1]).to(gl.int64) * length + token
    return place, token < length, reach(gl.minimum(token, length - 1), prefix, chunk)


@gluon.jit
def _visible(scores: gl.tensor, step: gl.tensor, way: gl.tuple, seen: gl.tuple) -> gl.tensor:
    if step >= way[0]:
        scores = hide(scores, first_key(step, way, SIDE) + columns_of(SIDE), seen)
    return scores


@gluon.jit
def _by_row(values: gl.tensor, D: gl.constexpr) -> gl.tensor:
    return gl.convert_layout(values, gl.SliceLayout(1, in_registers(D)), assert_trivial=True)[:, None]


@gluon.jit
def _fetch_rows(
    ring: gl.tuple,
    turn: gl.tensor,
    source: tma.tensor_descriptor,
    head: gl.tensor,
    first: gl.tensor,
    GROUPS: gl.constexpr,
) -> None:
    for group in gl.static_range(GROUPS):
        fetch(ring, turn + group, source, head, first + group * source.block_shape[1])


@gluon.jit
def _load_forward(tensors: gl.tuple, rings: gl.tuple, sizes: gl.tuple, G: gl.constexpr, GROUPS: gl.constexpr) -> None:
    q, k, v, _, _ = tensors
    rows, stream = rings
    turn = 0
    for number in range(_job_count(sizes)):
        head, first, way = _job(number, sizes, q, GROUPS)
        for step in range(way[3]):
            fetch(stream, turn, k, head // G, first_key(step, way, SIDE))
            if step == 0:
                _fetch_rows(rows, number * GROUPS, q, head, first, GROUPS)
            fetch(stream, turn + 1, v, head // G, first_key(step, way, SIDE))
            turn += 2


@gluon.jit
def _softmax_step(scores: gl.tensor, top: gl.tensor, mass: gl.tensor, D: gl.constexpr) -> tuple[gl.tensor, ...]:
    new_top = gl.maximum(top, gl.max(scores, 1) * (D**-0.5 * LOG2_E))
    weights, decay = gl.exp2(scores * (D**-0.5 * LOG2_E) - new_top[:, None]), gl.exp2(top - new_top)
    return weights, decay, new_top, mass * decay + gl.sum(weights, 1)


@gluon.jit
def _attend(tensors: gl.tuple, rings: gl.tuple, sizes: gl.tuple, GROUP: gl.constexpr, GROUPS: gl.constexpr) -> None:
    q, _, _, out, lse = tensors
    rows, stream = rings
    D: gl.constexpr = q.block_shape[2]
    turn = 0
    for number in range(_job_count(sizes)):
        head, first, way = _job(number, sizes, q, GROUPS)
        own, first = number * GROUPS + GROUP, first + GROUP * q.block_shape[1]
        place, exists, seen = _own_rows(head, first, sizes, q)
        queries = take(rows, own)
        scores = warpgroup_mma_wait(0, [start_scores(queries, take(stream, turn))])
        release(stream, turn)
        # Finite, since with no prefix a row may see nothing in its first steps.
        top = gl.full((SIDE,), -1e30, gl.float32, gl.SliceLayout(1, in_registers(SIDE)))
        weights, decay, top, mass = _softmax_step(_visible(scores, 0, way, seen), top, gl.zeros_like(top), D)
        ready, total, values = as_operand(weights, queries), zeros(D), take(stream, turn + 1)
        for step in range(1, way[3]):
            # This step's softmax runs while the step before is multiplied by its values.
            pending_scores = start_scores(held(rows, own, step), take(stream, turn + 2))
            pending_total = warpgroup_mma(ready, values, total * _by_row(decay, D), is_async=True)
            scores = warpgroup_mma_wait(1, [pending_scores])
            release(stream, turn + 2)
            weights, decay, top, mass = _softmax_step(_visible(scores, step, way, seen), top, mass, D)
            values = take(stream, turn + 3)  # here, its loop keeps ptxas from moving the next wait above the softmax
            total, ready = warpgroup_mma_wait(0, [pending_total, ready])
            release(stream, turn + 1)
            ready = as_operand(weights, queries)
            turn += 2
        if GROUPS == 2:  # a reader that skipped a turn could mistake it for its own next one
            take(rows, own ^ 1)
            release(rows, own ^ 1)
        total = warpgroup_mma(ready, values, total * _by_row(decay, D))
        release(stream, turn + 1)
        turn += 2
        gl.store(lse + place, top + gl.log2(mass), exists)
        write(out, head, first, total * _by_row(1 / mass, D), queries)
        release(rows, own)


@gluon.jit(do_not_specialize=[*LENGTHS, "bundles", "jobs"])
def forward_kernel(
    q: tma.tensor_descriptor,
    k: tma.tensor_descriptor,
    v: tma.tensor_descriptor,
    out: tma.tensor_descriptor,
    lse: gl.tensor,
    length: gl.tensor,
    prefix: gl.tensor,
    chunk: gl.tensor,
    bundles: gl.tensor,
    jobs: gl.tensor,
    G: gl.constexpr,
    GROUPS: gl.constexpr,
    OVERLAP: gl.constexpr,
) -> None:
    """Writes the output, and each row's log-sum-exp in base 2. A bundle is the heads that share a tile."""
    D: gl.constexpr = q.block_shape[2]
    # With a spare slot for queries, the next job's first tile arrives before this job is written.
    rings = new_ring(q.dtype, GROUPS + 1, D, GROUPS), new_ring(q.dtype, 6 - GROUPS, D, GROUPS)
    tensors, sizes = (q, k, v, out, lse), (length, prefix, chunk, bundles, jobs)
    await_inputs(OVERLAP)
    admit_next(OVERLAP)
    if GROUPS == 1:
        gl.warp_specialize(
            [(_attend, (tensors, rings, sizes, 0, 1)), (_load_forward, (tensors, rings, sizes, G, 1))],
            [1],
            [LOADER_REGISTERS],
        )
    else:
        gl.warp_specialize(
            [
                (_attend, (tensors, rings, sizes, 0, 2)),
                (_attend, (tensors, rings, sizes, 1, 2)),
                (_load_forward, (tensors, rings, sizes, G, 2)),
            ],
            [4, 1],
            [GROUP_REGISTERS, LOADER_REGISTERS],
        )


@gluon.jit
def _load_backward(tensors: gl.tuple, rings: gl.tuple, sizes: gl.tuple, G: gl.constexpr, GROUPS: gl.constexpr) -> None:
    q, k, v, out, dout, _, _, _ = tensors
    rows, gradients, stream = rings
    turn = 0
    for number in range(_job_count(sizes)):
        head, first, way = _job(number, sizes, q, GROUPS)
        _fetch_rows(stream, turn, out, head, first, GROUPS)
        _fetch_rows(gradients, number * GROUPS, dout, head, first, GROUPS)
        turn += GROUPS
        for step in range(way[3]):
            fetch(stream, turn, v, head // G, first_key(step, way, SIDE))
            if step == 0:
                _fetch_rows(rows, number * GROUPS, q, head, first, GROUPS)
            fetch(stream, turn + 1, k, head // G, first_key(step, way, SIDE))
            turn += 2


@gluon.jit
def _deltas(
    stream: gl.tuple, turn: gl.tensor, douts: gl.shared_memory_descriptor, GROUP: gl.constexpr, GROUPS: gl.constexpr
) -> gl.tensor:
    """Each row's out · dout. The other group's outputs pass through the same ring."""
    D: gl.constexpr = douts.shape[1]
    for group in gl.static_range(GROUPS):
        outs = take(stream, turn + group)
        if group == GROUP:
            products = zeros(SIDE)
            for start in gl.static_range(0, D, SIDE):
                some = outs.slice(start, SIDE, 1).load(in_registers(SIDE)).to(gl.float32)
                products += some * douts.slice(start, SIDE, 1).load(in_registers(SIDE)).to(gl.float32)
            fence_async_shared()
        release(stream, turn + group)
    return gl.sum(products, 1)


@gluon.jit
def _differentiate(
    tensors: gl.tuple, rings: gl.tuple, sizes: gl.tuple, GROUP: gl.constexpr, GROUPS: gl.constexpr
) -> None:
    q, _, _, _, _, dq, lse, delta = tensors
    rows, gradients, stream = rings
    D: gl.constexpr = q.block_shape[2]
    turn = 0
    for number in range(_job_count(sizes)):
        head, first, way = _job(number, sizes, q, GROUPS)
        own, first = number * GROUPS + GROUP, first + GROUP * q.block_shape[1]
        place, exists, seen = _own_rows(head, first, sizes, q)
        lses = gl.load(lse + place, exists, 0.0)
        douts = take(gradients, own)
        deltas = _deltas(stream, turn, douts, GROUP, GROUPS)
        gl.store(delta + place, deltas, exists)
        turn += GROUPS
        queries, total = take(rows, own), zeros(D)
        for step in range(way[3]):
            pending_dweights = start_scores(held(gradients, own, step), take(stream, turn))
            keys = take(stream, turn + 1)
            pending_scores = start_scores(held(rows, own, step), keys)
            dweights = warpgroup_mma_wait(1, [pending_dweights])
            release(stream, turn)
            scores = _visible(warpgroup_mma_wait(0, [pending_scores]), step, way, seen)
            dscores = gl.exp2(scores * (D**-0.5 * LOG2_E) - lses[:, None]) * (dweights - deltas[:, None])
            total = warpgroup_mma(as_operand(dscores, keys), keys, total)
            release(stream, turn + 1)
            turn += 2
        release(gradients, own)
        write(dq, head, first, total * D**-0.5, queries)
        release(rows, own)


@gluon.jit(do_not_specialize=[*LENGTHS, "bundles", "jobs"])
def dq_kernel(
    q: tma.tensor_descriptor,
    k: tma.tensor_descriptor,
    v: tma.tensor_descriptor,
    out: tma.tensor_descriptor,
    dout: tma.tensor_descriptor,
    dq: tma.tensor_descriptor,
    lse: gl.tensor,
    delta: gl.tensor,
    length: gl.tensor,
    prefix: gl.tensor,
    chunk: gl.tensor,
    bundles: gl.tensor,
    jobs: gl.tensor,
    G: gl.constexpr,
    GROUPS: gl.constexpr,
    OVERLAP: gl.constexpr,
) -> None:
    """Writes dQ, and each row's delta = out · dout, which dK needs too."""
    D: gl.constexpr = q.block_shape[2]
    # Shared memory holds seven tiles.
    rings = (
        new_ring(q.dtype, GROUPS, D, 1),
        new_ring(q.dtype, GROUPS, D, 1),
        new_ring(q.dtype, 7 - 2 * GROUPS, D, GROUPS),
    )
    tensors, sizes = (q, k, v, out, dout, dq, lse, delta), (length, prefix, chunk, bundles, jobs)
    await_inputs(OVERLAP)
    admit_next(OVERLAP)
    if GROUPS == 1:
        gl.warp_specialize(
            [(_differentiate, (tensors, rings, sizes, 0, 1)), (_load_backward, (tensors, rings, sizes, G, 1))],
            [1],
            [LOADER_REGISTERS],
        )
    else:
        gl.warp_specialize(
            [
                (_differentiate, (tensors, rings, sizes, 0, 2)),
                (_differentiate, (tensors, rings, sizes, 1, 2)),
                (_load_backward, (tensors, rings, sizes, G, 2)),
            ],
            [4, 1],
            [GROUP_REGISTERS, LOADER_REGISTERS],
        )

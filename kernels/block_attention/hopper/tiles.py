"""Tiles of 64 tokens: their layouts, their products, and the rings of shared memory through which they arrive.

A ring is its slots, a barrier for each that says it is full, and one that says it is free. The tiles that pass through
it are numbered by `turn`.
"""

from typing import Any

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, mbarrier, tma, warpgroup_mma

SIDE = gl.constexpr(64)
# A loading warp gives up its registers to the two groups that hold accumulators.
GROUP_REGISTERS, LOADER_REGISTERS = gl.constexpr(240), gl.constexpr(24)

# Triton 3.6 has the longer names.
_load = getattr(tma, "async_load", tma.async_copy_global_to_shared)
_store = getattr(tma, "async_store", tma.async_copy_shared_to_global)
_synchronise = getattr(gl, "barrier", None) or gl.thread_barrier


@gluon.constexpr_function
def in_shared(rank: int) -> Any:
    return gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=rank)


@gluon.constexpr_function
def in_registers(columns: int) -> Any:
    return gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[4, 1], instr_shape=[16, columns, 16])


@gluon.jit
def rows_of(COLUMNS: gl.constexpr) -> gl.tensor:
    return gl.arange(0, SIDE, gl.SliceLayout(1, in_registers(COLUMNS)))


@gluon.jit
def columns_of(COLUMNS: gl.constexpr) -> gl.tensor:
    return gl.arange(0, COLUMNS, gl.SliceLayout(0, in_registers(COLUMNS)))


@gluon.jit
def zeros(COLUMNS: gl.constexpr) -> gl.tensor:
    return gl.zeros((SIDE, COLUMNS), gl.float32, in_registers(COLUMNS))


@gluon.jit
def start_scores(left: gl.shared_memory_descriptor, right: gl.shared_memory_descriptor) -> Any:
    """Begins left rightᵀ."""
    return warpgroup_mma(left, right.permute((1, 0)), zeros(SIDE), use_acc=False, is_async=True)


@gluon.jit
def as_operand(weights: gl.tensor, tile: gl.shared_memory_descriptor) -> gl.tensor:
    """Ready to multiply `tile` from the left. No data moves."""
    layout: gl.constexpr = gl.DotOperandLayout(0, in_registers(tile.shape[1]), 2)
    return gl.convert_layout(weights.to(tile.dtype), layout, assert_trivial=True)


@gluon.jit
def new_ring(dtype: gl.constexpr, SLOTS: gl.constexpr, COLUMNS: gl.constexpr, READERS: gl.constexpr) -> Any:
    slots = gl.allocate_shared_memory(dtype, (SLOTS, SIDE, COLUMNS), in_shared(2))
    full = gl.allocate_shared_memory(gl.int64, (SLOTS, 1), mbarrier.MBarrierLayout())
    free = gl.allocate_shared_memory(gl.int64, (SLOTS, 1), mbarrier.MBarrierLayout())
    for slot in gl.static_range(SLOTS):
        mbarrier.init(full.index(slot), 1)
        mbarrier.init(free.index(slot), READERS)
    return slots, full, free


@gluon.jit
def _claim(ring: gl.tuple, turn: gl.tensor) -> tuple[Any, Any]:
    slots, full, free = ring
    slot = turn % slots.shape[0]
    mbarrier.wait(free.index(slot), (turn // slots.shape[0] & 1) ^ 1)
    return slots.index(slot), full.index(slot)


@gluon.jit
def fetch(ring: gl.tuple, turn: gl.tensor, source: tma.tensor_descriptor, head: gl.tensor, token: gl.tensor) -> None:
    """Copies a tile of a (heads, length, D) tensor in, with zeros past the length."""
    tile, full = _claim(ring, turn)
    mbarrier.expect(full, source.block_type.nbytes)
    _load(source, [head, token, 0], full, tile.reshape(source.block_shape))


@gluon.jit
def put(ring: gl.tuple, turn: gl.tensor, values: gl.tensor) -> None:
    tile, full = _claim(ring, turn)
    tile.store(values.to(tile.dtype))
    _arrive(full)


@gluon.jit
def take(ring: gl.tuple, turn: gl.tensor) -> Any:
    slots, full, _ = ring
    slot = turn % slots.shape[0]
    mbarrier.wait(full.index(slot), turn // slots.shape[0] & 1)
    return slots.index(slot)


@gluon.jit
def held(ring: gl.tuple, turn: gl.tensor, step: gl.tensor) -> Any:
    """A tile already taken. The step adds 0, but keeps ptxas from holding its 16 parts' addresses in registers."""
    slots, _, _ = ring
    return slots.index(turn % slots.shape[0] + (step >> 30))


@gluon.jit
def release(ring: gl.tuple, turn: gl.tensor) -> None:
    slots, _, free = ring
    _arrive(free.index(turn % slots.shape[0]))


@gluon.jit
def _arrive(barrier: gl.shared_memory_descriptor) -> None:
    _synchronise()  # one thread arrives for all four warps
    mbarrier.arrive(barrier)


@gluon.jit
def write(
    target: tma.tensor_descriptor,
    head: gl.tensor,
    token: gl.tensor,
    values: gl.tensor,
    through: gl.shared_memory_descriptor,
) -> None:
    """Copies a tile out, by way of a slot that the caller holds."""
    through.store(values.to(through.dtype))
    fence_async_shared()
    _synchronise()
    _store(target, [head, token, 0], through.reshape(target.block_shape))
    tma.store_wait(0)

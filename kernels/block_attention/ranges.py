"""The mask as the kernels see it: the keys that a tile of rows must visit, and the rows that a tile of keys must."""

import kernels.device  # noqa: F401

# isort: split
import triton
import triton.language as tl

LENGTHS = ["length", "prefix", "chunk"]
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def reach(token: tl.tensor, prefix: tl.tensor, chunk: tl.tensor) -> tuple[tl.tensor, ...]:
    """A token sees the keys before the first of these, and those from the second to the third."""
    own = prefix + tl.maximum(token - prefix, 0) // chunk * chunk
    return tl.minimum(tl.maximum(token + 1, prefix // 2), prefix), own, tl.where(token < prefix, own, own + chunk)


@triton.jit
def route(
    first: tl.tensor, last: tl.tensor, prefix: tl.tensor, chunk: tl.tensor, KEYS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Of the steps over keys: how many need no mask, which one jumps over other chunks, how far, and their number."""
    all_see, chunks_start, _ = reach(first, prefix, chunk)
    some_see, _, chunks_end = reach(last, prefix, chunk)
    jump_at = (some_see + KEYS - 1) // KEYS
    resume = tl.maximum(jump_at * KEYS, chunks_start)
    steps = jump_at + (tl.maximum(chunks_end - resume, 0) + KEYS - 1) // KEYS
    # A path around the loop would make ptxas wait for each of the loop's matrix instructions in turn.
    tl.assume(steps > 0)
    return all_see // KEYS, jump_at, resume - jump_at * KEYS, steps


@triton.jit
def first_key(step: tl.tensor, way: tl.tuple, KEYS: tl.constexpr) -> tl.tensor:
    """Of a step along a `route`."""
    return step * KEYS + tl.where(step < way[1], 0, way[2])


@triton.jit
def hide(scores: tl.tensor, key: tl.tensor, seen: tl.tuple) -> tl.tensor:
    """Scores are rows by keys, and `seen` is each row's `reach`."""
    end, own, own_end = seen
    key = key[None, :]
    return tl.where((key < end[:, None]) | ((key >= own[:, None]) & (key < own_end[:, None])), scores, -float("inf"))


@triton.jit
def learns_from(key: tl.tensor, action: tl.tensor, prefix: tl.tensor, chunk: tl.tensor) -> tuple[tl.tensor, ...]:
    """The range of rows that send a key a gradient. Actions see the prefix, but send it none."""
    own = prefix + tl.maximum(key - prefix, 0) // chunk * chunk
    return tl.where(action, own, tl.where(key < prefix // 2, 0, key)), tl.where(action, own + chunk, prefix)


@triton.jit
def own_keys(
    tile: tl.tensor, length: tl.tensor, prefix: tl.tensor, chunk: tl.tensor, ROWS: tl.constexpr, KEYS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """A tile's range of keys, its first row, and its steps for each head. No tile holds both prefix and actions."""
    beyond = tile - (prefix + KEYS - 1) // KEYS
    action = beyond >= 0
    start = tl.where(action, prefix + beyond * KEYS, tile * KEYS)
    end = tl.minimum(start + KEYS, tl.where(action, length, prefix))
    first_row, _ = learns_from(start, action, prefix, chunk)
    _, end_row = learns_from(end - 1, action, prefix, chunk)
    return start, end, first_row, (end_row - first_row + ROWS - 1) // ROWS


@triton.jit
def next_rows(
    head: tl.tensor, top: tl.tensor, first_row: tl.tensor, per_head: tl.tensor, ROWS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The head and the first row of the step after this one."""
    wraps = top + ROWS == first_row + per_head * ROWS
    return tl.where(wraps, head + 1, head), tl.where(wraps, first_row, top + ROWS)

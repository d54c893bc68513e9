"""Tile settings. They follow from the shapes and Triton's version, never from a timing, so the bits do too."""

from dataclasses import dataclass

import kernels.device  # noqa: F401  (before Triton)

# isort: split
import triton


@dataclass(frozen=True)
class Tile:
    """Query rows by keys. With `tma`, what the loop streams comes through tensor descriptors."""

    rows: int
    keys: int
    warps: int
    stages: int
    tma: bool = False

    def __post_init__(self) -> None:
        if any(size < 16 or size & (size - 1) for size in (self.rows, self.keys)):
            raise ValueError(f"a tile's rows and keys must be powers of two from 16, not {self.rows} and {self.keys}")


@dataclass(frozen=True)
class Tiles:
    """A tile for each kernel. Up to `splits` programs share the rows that see one tile of keys."""

    forward: Tile
    dq: Tile
    dkv: Tile
    splits: int = 1

    def __post_init__(self) -> None:
        if self.splits < 1:
            raise ValueError(f"splits must be at least 1, not {self.splits}")


# With fewer query rows, Hopper's 132 SMs have too few tiles of 128 to even out their unequal work.
MANY_ROWS = 160 * 128
# In the large tiles, plain loads are up to 7% faster than descriptors on Triton 3.6, but spill registers on 3.9.
POINTERS_SPILL = not triton.__version__.startswith("3.6.")
# Bytes that a program may have on Hopper, which the default tiles fill. GPUs with less get the compact ones.
SHARED_MEMORY = 227 * 1024


def compact_tiles(groups: int, itemsize: int) -> Tiles:
    """Within the 99 KiB of a consumer GPU."""
    tile = Tile(16, 16, 4, 1) if itemsize == 4 else Tile(32, 32, 4, 2)
    return Tiles(tile, tile, tile, max(1, 8 // groups))


def default_tiles(rows: int, groups: int, itemsize: int) -> Tiles:
    """For Hopper at head size 256. `rows` is batch × heads × length, and `groups` is batch × KV heads."""
    if itemsize == 4:  # with one stage, two programs of the backward pass fit on an SM
        return Tiles(Tile(16, 32, 4, 2), Tile(16, 32, 4, 1), Tile(32, 16, 4, 1), max(1, 8 // groups))
    if rows < MANY_ROWS:
        forward, dq = Tile(64, 64, 4, 3, tma=True), Tile(64, 64, 4, 2, tma=True)
        return Tiles(forward, dq, Tile(64, 64, 4, 2, tma=True), max(1, min(6, 8 // groups)))
    forward, dq = Tile(128, 64, 8, 2, tma=POINTERS_SPILL), Tile(128, 32, 8, 3, tma=POINTERS_SPILL)
    return Tiles(forward, dq, Tile(32, 128, 8, 3, tma=True), max(1, 12 // groups))

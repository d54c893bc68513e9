"""The portable kernels' tiles. They follow from the shapes, never from a timing, so the bits do too."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tile:
    """Query rows by keys."""

    rows: int
    keys: int
    warps: int
    stages: int
    step: int = 256  # channels summed at a time for the scores
    channels: int = 256  # of the result, made at a time

    def __post_init__(self) -> None:
        if any(size < 16 or size & (size - 1) for size in (self.rows, self.keys, self.step, self.channels)):
            raise ValueError(f"a tile's sizes must be powers of two from 16, unlike those of {self}")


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


# Bytes that a program may have on Hopper, which the default tiles fill. GPUs with less get the compact ones.
SHARED_MEMORY = 227 * 1024


def compact_tiles(groups: int, itemsize: int) -> Tiles:
    """Within the 99 KiB of a consumer GPU."""
    if itemsize == 4:
        return _small_steps(groups)
    tile = Tile(32, 32, 4, 2)
    return Tiles(tile, tile, tile, max(1, 8 // groups))


def default_tiles(groups: int, itemsize: int) -> Tiles:
    """For Hopper at head size 256. `groups` is batch × KV heads."""
    if itemsize == 4:
        return _small_steps(groups)
    tile = Tile(64, 64, 4, 2)
    return Tiles(tile, tile, tile, max(1, min(6, 8 // groups)))


def _small_steps(groups: int) -> Tiles:
    """For fp32. Two programs fit on an SM, so one can split its operands while the other multiplies."""
    tile = Tile(64, 64, 4, 3, step=32, channels=64)
    return Tiles(tile, tile, tile, max(1, min(11, 44 // groups)))

"""Copies of a variant's arguments that take turns, so that each call finds a cold cache without a flush."""

import math
from typing import Any

from watchd.worker import adapters
from watchd.worker.adapters import cuda_driver
from watchd.worker.faults import Refusal, explain
from watchd.worker.timing import clocks
from watchd.worker.values.inputs import copier, every_array

FEWEST_COPIES, MOST_COPIES = 4, 256
# A cache does not evict strictly the oldest line, so filling it once is not enough.
CACHE_FILLS = 3


def copies_of(arguments: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    arrays = every_array(arguments)
    on_device = [(adapter, array) for adapter, array in arrays if adapter.on_device(array)]
    if not all(adapter.deep_copies for adapter, _ in arrays):
        raise Refusal('cold="rotate" is not for MLX, whose copies share their memory; use cold=True')
    count = copies_needed(_footprint(on_device or arrays), _l2_bytes() if on_device else clocks.cache_bytes())
    make = copier(arguments)
    try:
        return [make() for _ in range(count)]
    except (TypeError, RuntimeError) as error:
        raise Refusal(f'cold="rotate" could not make {count} copies of the arguments: {explain(error)}') from None


def copies_needed(size: int, cache: int) -> int:
    if not size:
        raise Refusal('cold="rotate" copies the arrays among a variant\'s arguments, and it has none; use cold=True')
    count = max(FEWEST_COPIES, math.ceil(CACHE_FILLS * cache / size))
    if count > MOST_COPIES:
        raise Refusal(
            f'cold="rotate" would need {count:,} copies of {size:,} bytes of arguments to fill a cache of '
            f"{cache / 2**20:g} MiB {CACHE_FILLS} times, and makes at most {MOST_COPIES}; use cold=True"
        )
    return count


def _footprint(arrays: list[tuple[adapters.Adapter, Any]]) -> int:
    """Bytes that a call can read. Views that overlap or broadcast count for no more than the memory under them."""
    viewed: dict[tuple[int, int], int] = {}
    for adapter, array in arrays:
        storage = adapter.storage(array)
        viewed[storage] = viewed.get(storage, 0) + adapter.size(array)
    return sum(min(size, whole) for (_, whole), size in viewed.items())


def _l2_bytes() -> int:
    if not (size := cuda_driver.l2_bytes()):
        raise Refusal('on a device, cold="rotate" needs CUDA, which tells the size of the cache; use cold=True')
    return size

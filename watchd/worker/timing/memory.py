"""Peak memory of a call, and control over where and on what the next allocations land."""

import mmap
import random
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from watchd.worker import adapters
from watchd.worker.libc import libc

Maker = tuple[int, Callable[[], Any]]


def peak_meter(on_device: bool) -> Callable[[], int | None]:
    """Starts counting. The result gives the most bytes in use since, above what was in use now."""
    starts = {adapter: start for adapter in adapters.active() if (start := adapter.reset_peak()) is not None}
    # The study may have loaded these frameworks for another variant's sake. The host's says nothing of a device.
    host: Callable[[], int | None] = (lambda: 0 if starts else None) if on_device else _host_meter()
    return lambda: sum(max(0, adapter.peak() - start) for adapter, start in starts.items()) or host()


def _host_meter() -> Callable[[], int | None]:
    try:
        start = resident()
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return lambda: None
    return lambda: max(0, _status("VmHWM") - start)


def resident() -> int:
    """Bytes that this process holds. Only Linux tells, so it is 0 elsewhere."""
    if sys.platform != "linux":
        return 0
    if trim := getattr(libc(), "malloc_trim", None):
        trim(0)  # pages that malloc has kept would hide the next ones that it hands out
    return _status("VmRSS")


def child_peak(maxrss: int) -> int | None:
    """A child's `ru_maxrss` in bytes. On Linux it starts from its parent's peak, so below that it says nothing."""
    if sys.platform == "darwin":
        return maxrss
    try:
        return maxrss << 10 if maxrss << 10 > 1.1 * _status("VmHWM") else None
    except (OSError, ValueError):
        return None


def _status(key: str) -> int:
    text = Path("/proc/self/status").read_text()
    return int(text[text.index(key) :].split()[1]) << 10


def poison(makers: Sequence[Maker]) -> None:
    """Leaves garbage in the free blocks that an output would get, where an earlier right answer may linger."""
    held = [make() for size, make in makers[:64] for _ in range(min(16, max(1, (64 << 20) // max(size, 1))))]
    adapters.synchronizer()()
    held.clear()


def displace(draw: random.Random, most_pages: int = 512) -> list[Any]:
    """Things to hold on to, so that the inputs made next get other addresses and other pages."""
    heap = [bytearray(draw.randrange(1, 1 << bits)) for bits in (6, 9, 12, 16) for _ in range(draw.randrange(1, 6))]
    pages = mmap.mmap(-1, draw.randrange(1, most_pages) * mmap.PAGESIZE)
    pages[:: mmap.PAGESIZE] = bytes(len(pages) // mmap.PAGESIZE)
    return [heap, pages, *(adapter.displace(draw) for adapter in adapters.active())]

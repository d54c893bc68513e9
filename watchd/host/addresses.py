"""Gives both sides of a round the same addresses for the interpreter and its libraries.

Where Linux puts them at random, that alone moves a process's time by some percent. What a build itself holds still
lands somewhere new in each round, since workers shift their own heap and mappings before they load it.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_ASK = 0xFFFFFFFF
_ADDR_NO_RANDOMIZE = 0x0040000


@contextmanager
def fixed_addresses() -> Iterator[bool]:
    """Holds for the processes that this thread starts meanwhile. False where it is refused, as in Docker."""
    if sys.platform != "linux":
        yield False
        return
    personality = ctypes.CDLL(None).personality
    before = personality(ctypes.c_ulong(_ASK))
    granted = before != -1 and personality(ctypes.c_ulong(before | _ADDR_NO_RANDOMIZE)) != -1
    try:
        yield granted
    finally:
        if granted:
            personality(ctypes.c_ulong(before))

"""The C library, opened once."""

import ctypes
from functools import cache
from typing import Any


@cache
def libc() -> Any:
    return ctypes.CDLL(None)

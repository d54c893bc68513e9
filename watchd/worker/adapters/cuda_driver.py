"""Waits for CUDA work through the driver itself, whoever queued it: CuPy, Numba, JAX, or a library of the study's."""

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

LIBRARY = "libcuda.so.1"
L2_CACHE_SIZE = 38


def waits() -> list[Callable[[], Any]]:
    """One for each context that exists. It neither loads nor starts the driver."""
    try:
        driver = ctypes.CDLL(LIBRARY, os.RTLD_NOLOAD)
    except OSError:
        return []
    return [partial(_wait, driver, ctypes.c_void_p(context)) for context in _contexts(driver)]


def l2_bytes() -> int:
    """Of the first GPU, or 0 if nobody has started the driver."""
    size = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL(LIBRARY, os.RTLD_NOLOAD).cuDeviceGetAttribute(ctypes.byref(size), L2_CACHE_SIZE, 0)
    return size.value


def _contexts(driver: Any) -> set[int]:
    count, device, flags, active = ctypes.c_int(), ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    context = ctypes.c_void_p()
    if driver.cuDeviceGetCount(ctypes.byref(count)):  # not initialised
        return set()
    driver.cuCtxGetCurrent(ctypes.byref(context))  # PyCUDA makes one of its own
    found = {context.value}
    for ordinal in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        failed = driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
        if not failed and active.value and not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device):
            found.add(context.value)
            driver.cuDevicePrimaryCtxRelease_v2(device)  # its user still holds it
    return {context for context in found if context}


def _wait(driver: Any, context: ctypes.c_void_p) -> None:
    if driver.cuCtxPushCurrent_v2(context):  # it has been destroyed since, and its work with it
        return
    status = driver.cuCtxSynchronize()
    driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))
    if status:
        name = ctypes.c_char_p()
        driver.cuGetErrorName(status, ctypes.byref(name))
        raise RuntimeError(f"work on the GPU failed: {name.value.decode() if name.value else status}")

"""Reads and restores the settings that hold for a whole process."""

import ctypes
import gc
import sys
from contextlib import suppress
from functools import cache
from typing import Any

from watchd.worker import adapters
from watchd.worker.adapters import Adapter, Setting
from watchd.worker.libc import libc

Values = dict[str, Any]

_float_modes: dict[bool, Any] = {}  # the processor's, by whether they flush


def read() -> Values:
    values = {}
    for name, setting in _known(*adapters.active()).items():
        try:
            values[name] = setting.get()
        except Exception:  # not in this release, or PyTorch's two ways to set it were mixed
            continue
    return values


def restore(wanted: Values) -> None:
    if read() == wanted:
        return
    for name, setting in _known(*adapters.active()).items():
        if name in wanted and not _has(setting, wanted[name]):
            setting.set(wanted[name])


def changes(before: Values, now: Values) -> list[str]:
    return [f"{name} ({was} became {now[name]})" for name, was in before.items() if now.get(name, was) != was]


def _has(setting: Setting, value: Any) -> bool:
    with suppress(RuntimeError):
        return bool(setting.get() == value)
    return False


@cache
def _known(*active: Adapter) -> dict[str, Setting]:
    own = {
        "flush-to-zero": Setting(_flushes, lambda on: libc().fesetenv(_float_modes[on])),
        "garbage collection": Setting(gc.isenabled, lambda on: gc.enable() if on else gc.disable()),
    }
    return own | {name: setting for adapter in active for name, setting in adapter.settings().items()}


def _flushes() -> bool:
    """By trying it, since loading a library that was built with -ffast-math can turn it on too."""
    flushes = sys.float_info.min / 2 == 0
    if flushes not in _float_modes:
        libc().fegetenv(_float_modes.setdefault(flushes, ctypes.create_string_buffer(256)))
    return flushes

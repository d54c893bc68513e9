"""NumPy."""

import ctypes
import pickle
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from watchd.worker.adapters import Adapter, Bits, Setting


class NumPy(Adapter):
    def owns(self, value: Any) -> bool:
        return isinstance(value, (np.ndarray, np.generic))

    def plain(self, value: Any) -> Any:
        if hasattr(value, "filled") and hasattr(value, "mask"):  # what lies under a mask is no output
            return {"data": value.filled(0), "mask": np.ma.getmaskarray(value)}
        if value.dtype.names:  # nor is the padding between fields
            return {name: value[name] for name in value.dtype.names}
        return value.tolist() if value.dtype.kind in "OT" else value

    def bits(self, value: Any) -> Bits:
        dense = np.asarray(value, dtype=value.dtype.newbyteorder("=") if not value.dtype.isnative else None, order="C")
        data = dense.reshape(-1).view(np.uint8) if dense.nbytes else np.empty(0, np.uint8)
        if dense.dtype.type in (np.longdouble, np.clongdouble) and np.finfo(np.longdouble).nmant == 63:
            data = data.copy()
            data.reshape(-1, np.dtype(np.longdouble).itemsize)[:, 10:] = 0  # x87 leaves its padding unwritten
        return Bits(dense.dtype.name, list(dense.shape), data.data)

    def layout(self, value: Any) -> str:
        return "" if value.flags.c_contiguous else str(value.strides)

    def copy_views(self, values: list[Any]) -> dict[int, Any]:
        families: dict[int, list[Any]] = {}
        for value in values:
            if type(value) is np.ndarray and value.size and not value.dtype.hasobject:
                families.setdefault(id(_base(value)), []).append(value)
        copies: dict[int, Any] = {}
        for views in families.values():
            if len(views) == 1 and views[0].base is None:
                continue
            low, high = _bounds(_base(views[0]))
            buffer = np.empty(high - low, np.uint8)
            ctypes.memmove(buffer.ctypes.data, low, high - low)
            for view in views:
                start, end = _bounds(view)
                if low <= start and end <= high:
                    copies[id(view)] = np.ndarray(view.shape, view.dtype, buffer, view.ctypes.data - low, view.strides)
        return copies

    def storage(self, value: Any) -> tuple[int, int]:
        base = _base(value)
        return id(base), int(base.nbytes)

    def seed(self, seed: int) -> None:
        np.random.seed(seed)

    def generator(self) -> Hashable:
        return pickle.dumps(np.random.get_state(legacy=False))

    def rewind(self, state: Any) -> None:
        np.random.set_state(pickle.loads(state))

    def rewinder(self, value: Any) -> Callable[[], Any] | None:
        if isinstance(value, np.random.RandomState):
            return partial(value.set_state, value.get_state(legacy=False))
        if isinstance(value, np.random.SeedSequence):  # which counts what it has spawned
            return partial(type(value).__init__, value, **value.state)
        bits = value.bit_generator if isinstance(value, np.random.Generator) else value
        if not isinstance(bits, np.random.BitGenerator):
            return None
        state, rewind_seeds = bits.state, self.rewinder(getattr(bits, "seed_seq", None))

        def rewind() -> None:
            bits.state = state
            if rewind_seeds:
                rewind_seeds()

        return rewind

    def settings(self) -> dict[str, Setting]:
        return {"NumPy's error handling": Setting(np.geterr, lambda modes: np.seterr(**modes))}

    def garbage_like(self, value: Any) -> Callable[[], Any]:
        size = int(value.nbytes)
        return lambda: np.full(size, 0x7B, np.uint8)


def _base(view: Any) -> Any:
    """The last array in the chain of bases, which `as_strided` leads through an object of its own."""
    link = view
    while (link := getattr(link, "base", None)) is not None:
        if isinstance(link, np.ndarray):
            view = link
    return view


def _bounds(value: Any) -> tuple[int, int]:
    reaches = [(length - 1) * stride for length, stride in zip(value.shape, value.strides, strict=True)]
    start = value.ctypes.data
    return start + sum(min(r, 0) for r in reaches), start + sum(max(r, 0) for r in reaches) + value.itemsize


ADAPTER = NumPy()

"""Arrays of any other library that speaks DLPack or CUDA's array interface, such as CuPy, Numba and Arrow."""

import importlib
import math
import sys
from collections.abc import Callable
from typing import Any

from watchd.worker import adapters
from watchd.worker.adapters import Adapter, Bits
from watchd.worker.faults import Refusal, explain, lacked_memory

_HOST = (1, 3, 11)  # DLPack's CPU, and the memory that CUDA and ROCm pin there


class DLPack(Adapter):
    def plain(self, value: Any) -> Any:
        return value if self.on_device(value) else _on_host(value)

    def wraps(self, value: Any) -> bool:
        return True

    def bits(self, value: Any) -> Bits:
        adapter = adapters.owner(host := _on_host(value))
        assert adapter
        return adapter.bits(host)

    def layout(self, value: Any) -> str:
        return "device"

    def size(self, value: Any) -> int:
        if face := getattr(value, "__cuda_array_interface__", None):
            return math.prod(map(int, face["shape"])) * int(face["typestr"][2:])
        return int(getattr(value, "nbytes", None) or self.bits(value).data.nbytes)

    def on_device(self, value: Any) -> bool:
        if not hasattr(value, "__dlpack_device__"):
            return hasattr(type(value), "__cuda_array_interface__")
        try:
            return value.__dlpack_device__()[0] not in _HOST
        except (TypeError, BufferError):  # Arrow's texts, which DLPack has no type for
            return False


def _on_host(value: Any) -> Any:
    """As an array of NumPy's or, for a dtype that it lacks, of PyTorch's."""
    ways: list[Callable[[], Any]] = [
        lambda: importlib.import_module("numpy").from_dlpack(value),
        lambda: value.get(),  # CuPy
        lambda: value.copy_to_host(),  # Numba
        lambda: importlib.import_module("numpy").from_dlpack(value, device="cpu"),
        lambda: sys.modules["torch"].as_tensor(value),
        lambda: sys.modules["torch"].from_dlpack(value),
        lambda: value.__array__(),
    ]
    errors = []
    for way in ways:
        try:
            if adapters.owner(host := way()) not in (None, ADAPTER):
                return host
        except Exception as error:  # each library refuses in a way of its own
            if lacked_memory(error):
                raise
            errors.append(explain(error))
    raise Refusal(f"a {type(value).__name__} can't be read through DLPack ({errors[0]}); convert it to NumPy")


ADAPTER = DLPack()

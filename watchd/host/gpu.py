"""Reads the GPU through NVML. It never changes a setting of the card."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pynvml

from watchd.errors import BadInput
from watchd.records.evidence import GpuReading

# NVML's reasons that mean a card in distress. Its ordinary power cap is left out: that is how a busy card runs.
THROTTLES = {0x08: "hardware slowdown", 0x20: "thermal slowdown", 0x40: "thermal slowdown", 0x80: "power brake"}
BUSY_PERCENT = 10


@dataclass(frozen=True)
class Gpu:
    handle: Any
    visible: str  # for CUDA_VISIBLE_DEVICES

    def _ask(self, query: str, *arguments: Any) -> Any:
        try:
            return getattr(pynvml, f"nvmlDevice{query}")(self.handle, *arguments)
        except pynvml.NVMLError:  # not every card or container answers every query
            return None

    @property
    def name(self) -> str:
        return str(self._ask("GetName"))

    @property
    def driver(self) -> str:
        return str(pynvml.nvmlSystemGetDriverVersion())

    def bandwidth(self) -> float | None:
        """Bytes a second that the memory bus can carry."""
        mhz, width = self._ask("GetMaxClockInfo", pynvml.NVML_CLOCK_MEM), self._ask("GetMemoryBusWidth")
        return mhz * 1e6 * 2 * width / 8 if mhz and width else None

    def free_memory(self) -> int:
        memory = self._ask("GetMemoryInfo")
        return int(memory.free) if memory else 0

    def processes(self) -> int:
        return len(self._ask("GetComputeRunningProcesses") or ())

    def busy(self) -> bool:
        rates = self._ask("GetUtilizationRates")
        return rates is not None and rates.gpu >= BUSY_PERCENT

    def reading(self, ours: int) -> GpuReading:
        """`ours` is the number of our own workers: process ids differ inside a container, so we count."""
        reasons = self._ask("GetCurrentClocksThrottleReasons") or 0
        return GpuReading(
            self._ask("GetClockInfo", pynvml.NVML_CLOCK_SM),
            self._ask("GetClockInfo", pynvml.NVML_CLOCK_MEM),
            self._ask("GetTemperature", pynvml.NVML_TEMPERATURE_GPU),
            next((name for bit, name in THROTTLES.items() if reasons & bit), None),
            max(0, self.processes() - ours),
        )


def find_gpu(device: int) -> Gpu | None:
    """The chosen card, counted among those that CUDA_VISIBLE_DEVICES leaves."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        if names := _visible(pynvml.nvmlDeviceGetCount()):
            if device >= len(names):
                shown = f"this machine shows {len(names)} GPU(s), from 0"
                raise BadInput(f"watchd.toml: measure.device is {device}, but {shown}")
            name, by_index = names[device], pynvml.nvmlDeviceGetHandleByIndex
            handle = by_index(int(name)) if name.isdigit() else pynvml.nvmlDeviceGetHandleByUUID(name)
            # By UUID, since CUDA and NVML may number the cards differently.
            return Gpu(handle, str(pynvml.nvmlDeviceGetUUID(handle)))
    return None


def _visible(count: int) -> list[str]:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [str(index) for index in range(count)] if listed is None else [name.strip() for name in listed.split(",")]
    return [name for name in names if name.startswith(("GPU-", "MIG-")) or (name.isdigit() and int(name) < count)]


def wait_until_idle(gpu: Gpu, seconds: float, show: Callable[[str], None], tick: Callable[[], None]) -> bool:
    """Called while we have no worker, so any load is another's. False if it outlasts the wait."""
    deadline = time.monotonic() + seconds
    while gpu.busy():
        if time.monotonic() >= deadline:
            return False
        show(f"waiting for the GPU, which {gpu.processes() or 'other'} process(es) keep busy")
        tick()
        time.sleep(0.25)
    return True

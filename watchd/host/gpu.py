"""Reads the GPU through NVML. It never changes a setting of the card."""

import os
import time
from collections.abc import Callable, Mapping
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
    others: tuple[str, ...] = ()  # those that a study of several devices gets next

    def _ask(self, query: str, *arguments: Any) -> Any:
        try:
            return getattr(pynvml, f"nvmlDevice{query}")(self.handle, *arguments)
        except pynvml.NVMLError:  # not every card, driver or container answers every query
            return None

    def _ask_either(self, new: str, old: str, *arguments: Any) -> Any:
        """Old drivers lack the one query, and new ones are to drop the other."""
        answers = (self._ask(query, *arguments) for query in (new, old) if hasattr(pynvml, f"nvmlDevice{query}"))
        return next((answer for answer in answers if answer is not None), None)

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
        return bool(rates.gpu >= BUSY_PERCENT) if rates else self.processes() > 0  # MIG tells no rates

    def throttled(self) -> str | None:
        reasons = self._ask_either("GetCurrentClocksEventReasons", "GetCurrentClocksThrottleReasons") or 0
        return next((name for bit, name in THROTTLES.items() if reasons & bit), None)

    def reading(self, ours: int) -> GpuReading:
        """`ours` is the number of our own workers: process ids differ inside a container, so we count."""
        return GpuReading(
            self._ask("GetClockInfo", pynvml.NVML_CLOCK_SM),
            self._ask("GetClockInfo", pynvml.NVML_CLOCK_MEM),
            self._ask_either("GetTemperatureV", "GetTemperature", pynvml.NVML_TEMPERATURE_GPU),
            self.throttled(),
            max(0, self.processes() - ours),
        )


def find_gpu(device: int) -> Gpu | None:
    """The chosen card, counted among those that CUDA_VISIBLE_DEVICES leaves."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        if cards := _visible():
            if device >= len(cards):
                shown = f"this machine shows {len(cards)} GPU(s), from 0"
                raise BadInput(f"watchd.toml: measure.device is {device}, but {shown}")
            # By UUID, since CUDA and NVML may number the cards differently.
            own, *others = (str(pynvml.nvmlDeviceGetUUID(card)) for card in (*cards[device:], *cards[:device]))
            return Gpu(cards[device], own, tuple(others))
    return None


def _visible() -> list[Any]:
    """As CUDA reads the list: a UUID may be shortened, and the first entry that names no card ends it."""
    every = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return every
    cards = []
    for name in map(str.strip, listed.split(",")):
        if name.startswith("MIG-"):
            named = [pynvml.nvmlDeviceGetHandleByUUID(name)]
        elif name.startswith("GPU-"):
            named = [card for card in every if str(pynvml.nvmlDeviceGetUUID(card)).startswith(name)]
        else:
            named = every[int(name) : int(name) + 1] if name.isdigit() else []
        if len(named) != 1:
            break
        cards += named
    return cards


def rocm_choice(device: int, variables: Mapping[str, str]) -> dict[str, str]:
    """The variable that leaves a worker one AMD card. NVML does not see those."""
    if not device:
        return {}
    if not (listed := variables.get("HIP_VISIBLE_DEVICES")):
        return {"HIP_VISIBLE_DEVICES": str(device)}
    if device >= len(cards := listed.split(",")):
        raise BadInput(f"watchd.toml: measure.device is {device}, but HIP_VISIBLE_DEVICES names {len(cards)} GPU(s)")
    return {"HIP_VISIBLE_DEVICES": cards[device]}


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

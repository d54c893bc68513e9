"""Names what makes this machine noisy, and what it lacks. It only reads."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from watchd.config.machines import MachineConfig
from watchd.config.project import Project
from watchd.config.settings import EnvironmentSettings
from watchd.errors import BadInput
from watchd.files import lock_holder
from watchd.host.addresses import fixed_addresses
from watchd.host.environment import usable_cores
from watchd.host.gpu import Gpu, find_gpu
from watchd.host.interpreters import interpreter

SAMPLE_SECONDS = 0.5
_CPU = "sys/devices/system/cpu"
NOISE_ADVICE = {
    "address layout": "each process runs at a speed of its own, so verdicts take more rounds; "
    "allow the personality system call",
    "CPU governor": "clocks follow the load; `cpupower frequency-set -g performance` holds them",
    "turbo": "clocks follow the temperature; pairing cancels most of it",
    "SMT": "work on a sibling thread slows a trial; keep the machine idle",
    "virtual machine": "other guests share its caches and memory; `watchd calibrate` shows the cost",
    "CPU quota": "work past the quota is paused; give the container whole cores",
    "load": "verdicts hold, but take more rounds; measure when it is idle",
    "stolen time": "the host is overbooked; use a dedicated instance",
    "swap": "both sides must fit in memory; free some, or set Study(apart=True)",
    "power": "clocks drop to save power; plug it in",
    "GPU throttling": "such rounds are discarded; check the card's cooling and power",
    "GPU load": "runs wait while it is busy; measure.device picks another",
}


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    state: Literal["ok", "noisy", "missing"]
    observed: str
    advice: str | None = None
    machine: str | None = None  # where the project has several


def examine(project: Project | None, machine: MachineConfig | None) -> Iterator[Diagnosis]:
    """The machine can be examined before there is a project."""
    yield from load_now()
    yield from system_settings()
    yield from the_gpu(find_gpu(machine.device if machine else 0))
    yield from frameworks(project, machine)
    yield from tools(project.state if project else Path())
    if project and machine and (holder := lock_holder(machine.lock_path(project.root))):
        yield Diagnosis("machine lock", "ok", f"held by {holder}")


def _noisy(subject: str, observed: str) -> Diagnosis:
    return Diagnosis(subject, "noisy", observed, NOISE_ADVICE[subject])


def _read(root: Path, name: str) -> str:
    with suppress(OSError):
        return (root / name).read_text().strip()
    return ""


def system_settings(root: Path = Path("/")) -> Iterator[Diagnosis]:
    with fixed_addresses() as fixed:
        same = Diagnosis("address layout", "ok", "the same for both sides")
    yield same if fixed else _noisy("address layout", "random")
    if governor := _read(root, f"{_CPU}/cpu0/cpufreq/scaling_governor"):
        steady = governor == "performance"
        yield Diagnosis("CPU governor", "ok", governor) if steady else _noisy("CPU governor", governor)
    if _read(root, f"{_CPU}/intel_pstate/no_turbo") == "0" or _read(root, f"{_CPU}/cpufreq/boost") == "1":
        yield _noisy("turbo", "on")
    if _read(root, f"{_CPU}/smt/active") == "1":
        yield _noisy("SMT", "on")
    if " hypervisor" in _read(root, "proc/cpuinfo"):
        yield _noisy("virtual machine", "yes")
    quota, _, period = _read(root, "sys/fs/cgroup/cpu.max").partition(" ")
    if quota.isdigit() and period.isdigit() and int(quota) < int(period) * usable_cores():
        yield _noisy("CPU quota", f"{int(quota) / int(period):g} cores")


def load_now() -> Iterator[Diagnosis]:
    others = [process for process in psutil.process_iter(["name"]) if process.pid != os.getpid()]
    _shares(others)
    swapped = psutil.swap_memory().sout
    times = psutil.cpu_times_percent(SAMPLE_SECONDS)
    busy = sorted(((share, name) for share, name in _shares(others) if share >= 10), reverse=True)
    if busy or times.idle < 90:
        names = ", ".join(f"{name} at {share:.0f}%" for share, name in busy[:3])
        yield _noisy("load", names or f"{100 - times.idle:.0f}% busy")
    else:
        yield Diagnosis("load", "ok", f"idle, {usable_cores()} cores")
    if (steal := getattr(times, "steal", 0)) >= 1:
        yield _noisy("stolen time", f"{steal:.0f}%")
    if psutil.swap_memory().sout > swapped:
        yield _noisy("swap", "in use now")
    if (battery := psutil.sensors_battery()) and not battery.power_plugged:
        yield _noisy("power", "on battery")


def _shares(processes: list[psutil.Process]) -> list[tuple[float, str]]:
    shares = []
    for process in processes:
        with suppress(psutil.Error):
            shares.append((process.cpu_percent(), f"{process.info['name']} (pid {process.pid})"))
    return shares


def the_gpu(gpu: Gpu | None) -> Iterator[Diagnosis]:
    if gpu is None:
        yield Diagnosis("GPU", "missing", "no NVIDIA GPU", 'studies that need "cuda" are skipped')
        return
    reading = gpu.reading(0)
    yield Diagnosis("GPU", "ok", f"{gpu.name}, driver {gpu.driver}, {reading.sm_mhz} MHz, {reading.celsius} °C")
    if reading.throttled:
        yield _noisy("GPU throttling", reading.throttled)
    if reading.others or gpu.busy():
        yield _noisy("GPU load", f"{reading.others} other process(es)")


def frameworks(project: Project | None, machine: MachineConfig | None) -> Iterator[Diagnosis]:
    """Where the studies will run."""
    settings = machine.environment if machine else EnvironmentSettings()
    try:
        python = interpreter(project.root if project else Path(), settings.python)
    except BadInput as error:
        yield Diagnosis("interpreter", "missing", str(error))
        return
    if settings.requirements:
        yield Diagnosis("environment", "ok", f"Python {python.version} with {settings.requirements}, for each build")
        return
    # watchd is sent to another machine, not installed there, so it has no extras there.
    named = settings.python or (python.path if machine and machine.bundled else None)
    for package in ("torch", "triton", "jax", "mlx"):
        if package in python.packages:
            yield Diagnosis(package, "ok", python.packages[package])
        else:
            remedy = f"it for {named}" if named else f'watchd\'s "{package}" extra'
            yield Diagnosis(package, "missing", "not installed", f"its studies are skipped; install {remedy}")


def tools(folder: Path) -> Iterator[Diagnosis]:
    for program, use in (
        ("git", "only plain folders can be watched"),
        ("cc", "[build] commands can't compile C, and Triton can't launch on a GPU"),
    ):
        path = shutil.which(program)
        yield Diagnosis(program, "ok" if path else "missing", path or "not on PATH", None if path else use)
    free = shutil.disk_usage(folder).free / 2**30
    advice = None if free >= 1 else "make room, or run `watchd prune`"
    yield Diagnosis("disk", "missing" if advice else "ok", f"{free:.1f} GiB free", advice)

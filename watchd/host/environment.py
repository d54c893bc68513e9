"""What a measurement runs on and with: hardware, compilers, and the variables of a worker."""

import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from watchd.config.project import Project
from watchd.host.context import RunContext
from watchd.host.gpu import Gpu, rocm_choice
from watchd.host.interpreters import OWN_VARIABLES
from watchd.host.plain_paths import plainly
from watchd.records.builds import Machine, Source
from watchd.study_commands import THREAD_VARIABLES
from watchd.text.redaction import redacted

_COMPILERS = {"CC": "cc", "CXX": "c++", "CUDACXX": "nvcc", "RUSTC": "rustc"}
_COMPILER_FLAGS = ("CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "NVCCFLAGS", "RUSTFLAGS", "TORCH_CUDA_ARCH_LIST")
_CACHES = {
    "WATCHD_CACHE": "study",
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TORCH_EXTENSIONS_DIR": "extensions",
    "CUDA_CACHE_PATH": "cuda",
    "CUPY_CACHE_DIR": "cupy",
    "NUMBA_CACHE_DIR": "numba",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "VLLM_CACHE_ROOT": "vllm",
    "MLX_PTX_CACHE_DIR": "mlx",
}
CACHE_VARIABLES = (*_CACHES, "JAX_COMPILATION_CACHE_DIR")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def this_machine(project: Project, name: str, gpu: Gpu | None) -> Machine:
    hardware = {"cpu": _cpu(), "cores": str(os.cpu_count()), "architecture": platform.machine()}
    system = {"kernel": f"{platform.system()} {platform.release()}", "threads": str(project.settings.measure.threads)}
    if gpu:
        hardware["gpu"], system["driver"] = gpu.name, gpu.driver
    return Machine(name, hardware, system)


@cache
def _cpu() -> str:
    with suppress(OSError):
        if found := re.search(r"^(?:model name|CPU part)\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1].strip()
    return _first_lines(["sysctl", "-n", "machdep.cpu.brand_string"]) or platform.machine()


def compilers() -> dict[str, str]:
    found = {flag: os.environ[flag] for flag in _COMPILER_FLAGS if flag in os.environ}
    for variable, usual in _COMPILERS.items():
        try:
            command = shlex.split(os.environ.get(variable, "")) or [usual]
        except ValueError:
            command = [usual]
        if shutil.which(command[0]):
            found[usual] = f"{shlex.join(command)}: {_first_lines([*command, '--version'])}"
    return {name: redacted(text) for name, text in found.items()}


def _first_lines(command: list[str]) -> str:
    """The lines of a command's output that carry a version, or else all of it."""
    try:
        text = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
    text = redacted(text)
    return "; ".join(line for line in text.splitlines() if re.search(r"\d\.\d", line))[:200] or text.strip()[:200]


def build_variables(context: RunContext, source: Source, python: Path, caches: Path) -> dict[str, str]:
    project, gpu = context.project, context.gpu
    variables = project.secrets.scrub(os.environ)
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "PYTHONPYCACHEPREFIX", "PYTHONDONTWRITEBYTECODE"):
        variables.pop(name, None)
    if source.lock or source.python:
        variables = {name: value for name, value in variables.items() if name not in OWN_VARIABLES}
        variables["WATCHD_PACKAGES_FROM"] = source.requirements or source.python or ""
        if (python.parent.parent / "pyvenv.cfg").exists():
            variables["VIRTUAL_ENV"] = str(python.parent.parent)
    elif context.machine.bundled:
        variables["WATCHD_PACKAGES_FROM"] = str(python)
    # `python` in a build command is the one that the workers run; git there must not find the user's checkout.
    variables["PATH"] = os.pathsep.join((str(python.parent), variables.get("PATH", os.defpath)))
    variables["GIT_CEILING_DIRECTORIES"] = variables["WATCHD_BUILDS_UNDER"] = str(project.cache)
    variables |= {name: str(plainly(caches / folder, project.cache)) for name, folder in _CACHES.items()}
    variables["WATCHD_CACHE"] = str(caches / _CACHES["WATCHD_CACHE"])  # as it is, since outputs may name it
    if "JAX_COMPILATION_CACHE_DIR" in variables:
        variables["JAX_COMPILATION_CACHE_DIR"] = str(caches / "jax")
    if gpu:
        variables |= {"CUDA_VISIBLE_DEVICES": gpu.visible, "WATCHD_GPUS": " ".join((gpu.visible, *gpu.others))}
    else:
        variables |= {"WATCHD_GPUS": "", **rocm_choice(context.machine.device, variables)}
    (caches / _CACHES["WATCHD_CACHE"]).mkdir(parents=True, exist_ok=True)
    return variables


def worker_variables(
    project: Project, of_build: Mapping[str, str], hash_seed: int, own: Mapping[str, str]
) -> dict[str, str]:
    measure, variables = project.settings.measure, dict(of_build)
    variables |= dict.fromkeys((*THREAD_VARIABLES, "WATCHD_THREADS"), str(measure.threads))
    variables |= {"PYTHONHASHSEED": str(hash_seed), "PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    # JAX would take most of the card at once, and starve the other side.
    variables["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if measure.gpu_memory_mb:
        variables["WATCHD_GPU_BYTES"] = str(int(measure.gpu_memory_mb * 2**20))
    return variables | dict(own)

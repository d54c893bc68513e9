"""How many threads a case gets, and how many GPUs a worker sees."""

import ctypes
import itertools
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from watchd.study import Study
from watchd.study_commands import THREAD_VARIABLES
from watchd.worker.calls import for_case
from watchd.worker.faults import Refusal

_LIBRARIES = re.compile(r"/.*/lib(?:scipy_)?(?:openblas|mkl_rt|gomp|iomp|omp|blis)[^/\n]*\.so[^/\n]*$", re.MULTILINE)
_SETTERS = [
    *(f"{start}openblas_set_num_threads{end}" for start, end in itertools.product(("", "scipy_"), ("", "64_"))),
    *("MKL_Set_Num_Threads", "omp_set_num_threads", "bli_thread_set_num_threads"),
]


def threads_for(study: Study, case: Mapping[str, Any]) -> int | None:
    threads = for_case(study.threads, case)
    if threads is not None and (type(threads) is not int or threads < 1):
        raise Refusal(f"threads is a whole number, at least 1, not {threads!r}")
    return threads


def variables_of(study: Study) -> dict[str, str]:
    """What a worker must start with. Pools are made large enough for every case."""
    variables: dict[str, str] = {}
    if study.threads is not None:
        variables |= dict.fromkeys(THREAD_VARIABLES, str(max(_counts(study), default=1)))
    if study.devices is not None and (cards := _cards()):
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(cards[: study.devices])
    return variables


def too_few_devices(study: Study) -> str | None:
    if len(_cards()) < (study.devices or 0):
        return f"needs {study.devices} CUDA GPU(s), and this machine offers {len(_cards())}"
    return None


def devices_seen() -> int:
    """For a cell that uses a device. Metal has one, and no variable."""
    return len(os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))


def give_threads(study: Study, case: Mapping[str, Any]) -> int | None:
    """Sizes the pools for this case, and returns their size."""
    if callable(study.threads):
        threads = threads_for(study, case) or _usual()
        if "jax" in sys.modules and len(_counts(study)) > 1:
            raise Refusal("JAX sizes its pool once, so threads= can't differ between cases; use a study for each count")
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))  # for commands, and for later imports
        _resize_pools(threads)
    if torch := sys.modules.get("torch"):
        return int(torch.get_num_threads())
    return int(count) if (count := os.environ.get("OMP_NUM_THREADS", "")).isdigit() else None


def _counts(study: Study) -> set[int]:
    return {threads_for(study, case) or _usual() for cases in study.profiles.values() for case in cases}


def _usual() -> int:
    return int(os.environ["WATCHD_THREADS"])


def _cards() -> list[str]:
    return os.environ.get("WATCHD_GPUS", "").split()


def _resize_pools(threads: int) -> None:
    maps = Path("/proc/self/maps").read_text() if sys.platform == "linux" else ""
    for library in map(ctypes.CDLL, set(_LIBRARIES.findall(maps))):
        for setter in filter(None, (getattr(library, name, None) for name in _SETTERS)):
            setter(threads)
    for name in ("torch", "numba"):
        if framework := sys.modules.get(name):
            framework.set_num_threads(threads)

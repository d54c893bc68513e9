"""Loads a study file and works out its declarations for a case."""

import ctypes
import hashlib
import importlib.util
import inspect
import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any, Literal

from watchd.study import FIGURES, Metric, Skip, Study, Variant
from watchd.study_commands import Command, Field
from watchd.worker.calls import for_case
from watchd.worker.channel import SkipOnDemand
from watchd.worker.faults import EXTRAS, Refusal, build_root, not_installed
from watchd.worker.records import FigureSpec, Rules
from watchd.worker.resources import threads_for, too_few_devices
from watchd.worker.values.build_paths import unplaced

# A study's metric may have one of these names, and then takes the figure's place.
YIELDING_FIGURES = ("p99", "import_time", "import_memory", "host_time", "host_leak", "device_leak", "late_call")


def load_study(path: Path, describe: bool = True) -> Study:
    """Only with `describe` are adopted benchmarks run to find their cells."""
    # Last, so that helpers import but a study named like a package hides nothing.
    sys.path.append(str(path.parent))
    spec = importlib.util.spec_from_file_location(f"_study_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    studies = list({id(value): value for value in vars(module).values() if isinstance(value, Study)}.values())
    if len(studies) != 1:
        raise Refusal(
            f"studies/{path.name} must make one Study, and makes {len(studies)}; a helper's name starts with _"
        )
    if studies[0].adopted:
        _refuse_mixing(studies[0], path)
    elif not studies[0].variants:
        raise Refusal(f"studies/{path.name} has no variant; declare one with @study.variant")
    if reason := unmet(studies[0].needs) or too_few_devices(studies[0]):
        raise (SkipOnDemand if studies[0].on_demand else Skip)(reason)
    if studies[0].adopted and describe:
        importlib.import_module("watchd.worker.adopted.kinds").describe(studies[0])  # few studies need it
    return studies[0]


def _refuse_mixing(study: Study, path: Path) -> None:
    if study.variants or study.make_inputs or any(cases != [{}] for cases in study.profiles.values()):
        raise Refusal(
            f"studies/{path.name} takes its cells from {study.adopted[0].path}, so it has no grid, set-up or "
            "variant of its own; move those to another study"
        )


def study_digest() -> str:
    """Covers the helpers that the study has imported, since they can shape its inputs."""
    files = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
    ours = sorted(file for file in files if isinstance(file, str) and file.startswith(f"{build_root()}studies/"))
    return hashlib.sha256(b"\0".join(Path(file).read_bytes() for file in ours)).hexdigest()


def as_list(needs: str | Sequence[str]) -> Sequence[str]:
    return [needs] if isinstance(needs, str) else needs


def unmet(needs: str | Sequence[str]) -> str | None:
    for need in as_list(needs):
        if need == "cuda":
            if reason := _without_cuda():
                return reason
        elif need == "metal":
            if not (_installed("mlx") and importlib.import_module("mlx.core").metal.is_available()):
                return "needs a Metal GPU"
        elif not _installed(need):
            return not_installed(need)
        elif need in EXTRAS:
            importlib.import_module(need)  # before set-up, so that its generator is seeded
    return None


def _installed(package: str) -> bool:
    with suppress(ImportError, ValueError):
        if importlib.util.find_spec(package) is not None:
            return True
    from importlib import metadata

    return any(metadata.distributions(name=package))


def _without_cuda() -> str | None:
    if "torch" in sys.modules:
        framework, usable = "PyTorch", sys.modules["torch"].cuda.is_available()
    elif "jax" in sys.modules:
        framework, usable = "JAX", sys.modules["jax"].default_backend() in ("gpu", "cuda")
    else:
        return None if _driver_has_gpu() else "needs a CUDA GPU"
    if usable:
        return None
    hint = f"; there is one, but {framework} does not use it: install its CUDA build" if _driver_has_gpu() else ""
    return f"needs a CUDA GPU{hint}"


def _driver_has_gpu() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def timing_of(study: Study, variant: Variant, case: Mapping[str, Any]) -> dict[str, Any]:
    """All that decides how a cell is timed. Two sides that differ here are incomparable."""
    clock, context = for_case(study.clock, case), study.context
    if clock not in ("wall", "event", "graph", "kernel"):
        raise Refusal(f"clock is 'wall', 'event', 'graph' or 'kernel', not {clock!r}")
    if clock in ("event", "graph") and (study.devices or 1) > 1:
        raise Refusal(f'clock="{clock}" sees one GPU; with devices={study.devices}, use "wall" or "kernel"')
    cold = for_case(study.cold, case)
    if isinstance(cold, str) and cold != "rotate":
        raise Refusal(f"cold is True, False or 'rotate', not {cold!r}")
    return {
        "clock": clock,
        "cold": "rotate" if isinstance(cold, str) else bool(cold),
        "pace": _amount("pace", for_case(study.pace, case) or 0),
        "timed": bool(for_case(study.timed, case)),
        "mutates": bool(variant.mutates),
        "compile_cache": bool(study.compile_cache),
        "threads": threads_for(study, case),
        "devices": study.devices,
        "context": _identity(context) if context else None,
        "env": " ".join(f"{name}={unplaced(value)}" for name, value in sorted(study.env.items())),
    }


def _identity(value: Any) -> str:
    """Text that is the same in every process and on every line of a file, and differs when a context does."""
    if value is None or isinstance(value, (str, bytes, int, float, complex)):
        return repr(unplaced(value)) if type(value).__module__ == "builtins" else str(value)
    if isinstance(value, (tuple, list, set, frozenset)):
        items = [_identity(item) for item in value]
        return f"({', '.join(items if isinstance(value, (tuple, list)) else sorted(items))})"
    if isinstance(value, partial):
        keywords = [f"{name}={_identity(item)}" for name, item in sorted(value.keywords.items())]
        return f"{_identity(value.func)}({', '.join([*map(_identity, value.args), *keywords])})"
    if isinstance(value, CodeType):
        return _identity((value.co_code, value.co_consts, value.co_names))
    if inspect.isfunction(value) and inspect.isfunction(inner := inspect.unwrap(value)):
        code = inner.__code__
        constants = [None if constant is inner.__doc__ else constant for constant in code.co_consts]
        text = _identity((code.co_code, constants, code.co_names, inner.__defaults__))
        return f"{value.__name__} {hashlib.sha256(text.encode()).hexdigest()[:8]}"
    if type(value).__name__ == "dtype":
        return str(value)
    return str(getattr(value, "__name__", type(value).__name__))


def rules_of(study: Study, variant: Variant, case: Mapping[str, Any]) -> Rules:
    work = for_case(study.work, case) or {}
    if not isinstance(work, Mapping) or work.keys() - {"bytes", "operations", "items"}:
        raise Refusal(f"work is a dict with 'bytes', 'operations' or 'items', not {work!r}")
    threshold = for_case(study.threshold if variant.threshold is None else variant.threshold, case)
    if threshold is not None and not 0 < _amount("threshold", threshold) < 1:
        raise Refusal(f"threshold is a fraction above 0 and below 1, such as 0.02, not {threshold!r}")
    against: Literal["tolerance", "check", "no"] = "tolerance" if variant.check else "no"
    if callable(variant.check) and variant.atol is None and variant.rtol is None:
        against = "check"
    metrics: dict[str, Metric | Field] = {**study.metrics}
    metrics.update(variant.call.metrics if isinstance(variant.call, Command) else {})
    return Rules(
        atol=_tolerance("atol", for_case(variant.atol, case)),
        rtol=_tolerance("rtol", for_case(variant.rtol, case)),
        against_reference=against,
        deterministic=bool(variant.deterministic),
        threshold=_threshold(threshold),
        thresholds=_amounts("thresholds", _thresholds(study, variant)),
        work=_amounts("work", work),
        adopted=bool(study.adopted),
        metrics={
            name: FigureSpec(unit=str(one.unit), better=one.better, kind=one.kind, threshold=_threshold(one.threshold))
            for name, one in metrics.items()
        },
    )


def _thresholds(study: Study, variant: Variant) -> dict[str, Any]:
    """A misspelt name would leave its figure at the default."""
    given = {**study.thresholds, **(variant.thresholds or {})}
    commands = [one.call for one in study.variants.values() if isinstance(one.call, Command)]
    known = [*FIGURES, *YIELDING_FIGURES, *study.metrics, *(name for command in commands for name in command.metrics)]
    if typos := [name for name in map(str, given) if name not in known and not name.startswith("stage:")]:
        raise Refusal(f"thresholds names {typos[0]!r}; the figures are: {', '.join(dict.fromkeys(known))}, stage:NAME")
    return given


def _threshold(value: Any) -> float | None:
    return None if value is None else _amount("threshold", value)


def _tolerance(option: str, value: Any) -> float | dict[str, float] | None:
    return None if value is None else _amounts(option, value) if isinstance(value, Mapping) else _amount(option, value)


def _amounts(option: str, values: Mapping[Any, Any]) -> dict[str, float]:
    return {str(name): _amount(option, value) for name, value in values.items()}


def _amount(option: str, value: Any) -> float:
    if not hasattr(value, "__float__") or not 0 <= float(value) < math.inf:
        raise Refusal(f"{option} must be a finite number, zero or more, not {value!r}")
    return float(value)

"""From a study's declaration to the code that runs its kind of benchmarks."""

import importlib
from pathlib import Path
from typing import Any

from watchd.study import MAX_CASES, Study, Variant
from watchd.worker.adopted import metadata
from watchd.worker.adopted.calls import Name
from watchd.worker.adopted.running import Waiting
from watchd.worker.faults import Refusal, build_root

_MODULES = {"script": "scripts", "pytest": "pytest_suites", "asv": "asv_suites"}


def describe(study: Study) -> None:
    """Runs the benchmarks to find their cells, and enters those in the study."""
    names: list[Name] = _runner(study).discover(study.adopted)
    if not names:
        raise Refusal(f"only= and skip= leave no cell of {study.adopted[0].path}")
    if len(names) > MAX_CASES:
        raise Refusal(f"{study.adopted[0].path} has more than {MAX_CASES:,} timed calls; choose among them with only=")
    study.cells = [(name.case, name.variant) for name in names]
    cases = {Name("", name.case).key: name.case for name in names}
    study.profiles = {profile: list(cases.values()) for profile in study.profiles}
    study.variants = {name.variant: Variant(tuple, False, name.variant) for name in names}


def play(study: Study, host: Waiting) -> None:
    _runner(study).play(study.adopted, host)


def _runner(study: Study) -> Any:
    for adopted in study.adopted:
        if not Path(build_root(), adopted.path.partition("::")[0]).exists():
            raise Refusal(f"{adopted.path} is not in the build; is it uncommitted, ignored or excluded?")
    metadata.offer()
    return importlib.import_module(f"{__package__}.{_MODULES[study.adopted[0].kind]}")

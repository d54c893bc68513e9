"""`study.script`: runs a script as `python` would, with its timers taken over."""

import itertools
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType

from watchd.study import Skip
from watchd.study_adopted import Adopted
from watchd.worker.adopted import free_memory, listing, reports, rewriting, seeding, timers
from watchd.worker.adopted.calls import Name
from watchd.worker.adopted.running import Leave, Waiting
from watchd.worker.adopted.script_run import ScriptRun
from watchd.worker.faults import Refusal, build_root, missing_framework, print_traceback
from watchd.worker.imports import BuildFirst
from watchd.worker.patching import replace

# Stands for the rest of a script that has failed after some of its calls.
REST = Name("(rest of the script)", {})


def discover(scripts: Sequence[Adopted]) -> list[Name]:
    run, kept = ScriptRun(None), listing.path_for(scripts)
    if names := listing.read(kept):
        run.leaving = True  # at its first timer, by when a fork server knows what to import for it
        for adopted in scripts:
            with suppress(Leave):
                _execute(run, adopted, scripts)
        return names
    for adopted in scripts:
        before = len(run.found), len(run.passed)
        try:
            _execute(run, adopted, scripts)
        except Exception as error:
            if not run.found or isinstance(error, Skip) or missing_framework(error):
                raise
            print_traceback(error)
            return [*run.found, *[REST] * REST.taken_by(adopted._replace(only=()))]
        if len(run.found) == before[0] and not adopted.only and len(run.passed) == before[1]:
            raise Refusal(
                f"{adopted.path} made no call of a timer that watchd knows: Triton's do_bench family, FlashInfer's "
                "bench_gpu_time or torch.utils.benchmark.Timer. Name a helper of its own with timers=, "
                "give it the args= that it needs, or wrap it with study.command"
            )
    listing.keep(kept, run.found)
    return run.found


def play(scripts: Sequence[Adopted], host: Waiting) -> None:
    run, wanted = ScriptRun(host), host.wanted
    try:
        for adopted in scripts:
            _execute(run, adopted, scripts)
    except Exception:
        # A point of a report that was skipped may be wanted by now. Only a run from the top can tell.
        if not run.served or host.wanted == REST:
            raise
    if not run.served:
        assert wanted
        listing.forget()
        raise Refusal(
            f"{scripts[0].path} did not time {wanted.label} in this run; its cases must be the same each time"
        )


def _execute(run: ScriptRun, adopted: Adopted, scripts: Sequence[Adopted]) -> None:
    path = Path(build_root(), adopted.path)
    _prepare(path.parent, adopted.timers)
    run.adopted = adopted
    run.script = {} if adopted is scripts[0] else {"script": " ".join((path.stem, *adopted.args))}
    main, module = sys.modules["__main__"], ModuleType("__main__")
    module.__file__, module.__package__ = str(path), _package_of(path)
    rewriting.prepare(module)
    sys.modules["__main__"], sys.argv[:], ScriptRun.current = module, [str(path), *adopted.args], run
    os.chdir(Path(build_root(), adopted.cwd))
    seeding.seed()
    seeding.rewind_generators()
    try:
        exec(rewriting.compiled(path, adopted.timers, script=True), vars(module))
    except SystemExit as leaving:
        if leaving.code not in (None, 0):
            raise Refusal(f"{adopted.path} exited with {leaving.code!r}; the log has what it printed") from None
    finally:
        sys.modules["__main__"], ScriptRun.current = main, None


def _package_of(path: Path) -> str | None:
    """For the relative imports of a script that is meant for `python -m`."""
    folders = itertools.takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents)
    return ".".join(reversed([folder.name for folder in folders])) or None


@cache
def _prepare(folder: Path, helpers: tuple[str, ...]) -> None:
    sys.path.insert(0, str(folder))
    build = next(finder for finder in sys.meta_path if isinstance(finder, BuildFirst))
    build.paths.insert(0, str(folder))
    sys.meta_path.insert(sys.meta_path.index(build), rewriting.HelperFinder(build, helpers))
    os.environ["MPLBACKEND"] = "agg"  # `show` would wait for a window to be closed
    timers.take_over()
    reports.take_over()
    free_memory.hold_steady()
    for module, _, name in (helper.replace(":", ".").rpartition(".") for helper in helpers):
        if module:
            replace(module, name, timers.own_helper)

"""`study.script`: runs a script as `python` would, with its timers taken over."""

import ast
import itertools
import os
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from watchd.study import Skip
from watchd.study_adopted import Adopted
from watchd.worker.adopted import free_memory, reports, seeding, timers
from watchd.worker.adopted.calls import Name
from watchd.worker.adopted.patching import replace
from watchd.worker.adopted.running import Waiting
from watchd.worker.adopted.script_run import ScriptRun
from watchd.worker.faults import Refusal, build_root, missing_framework, print_traceback
from watchd.worker.imports import BuildFirst

# Stands for the rest of a script that has failed after some of its calls.
REST = Name("(rest of the script)", {})


def discover(scripts: Sequence[Adopted]) -> list[Name]:
    run = ScriptRun(None)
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
        raise Refusal(
            f"{scripts[0].path} did not time {wanted.label} in this run; its cases must be the same each time"
        )


def _execute(run: ScriptRun, adopted: Adopted, scripts: Sequence[Adopted]) -> None:
    path = Path(build_root(), adopted.path)
    _prepare(path.parent, adopted.timers)
    run.adopted = adopted
    run.script = {} if adopted is scripts[0] else {"script": " ".join((path.stem, *adopted.args))}
    main, module = sys.modules["__main__"], ModuleType("__main__")
    vars(module).update(__file__=str(path), __watchd_timer__=timers.own_helper, __watchd_loop__=_enter_loop)
    module.__package__ = _package_of(path)
    sys.modules["__main__"], sys.argv[:], ScriptRun.current = module, [str(path), *adopted.args], run
    os.chdir(Path(build_root(), adopted.cwd))
    seeding.seed()
    seeding.rewind_generators()
    try:
        exec(_compiled(path, adopted.timers), vars(module))
    except SystemExit as leaving:
        if leaving.code not in (None, 0):
            raise Refusal(f"{adopted.path} exited with {leaving.code!r}; the log has what it printed") from None
    finally:
        sys.modules["__main__"], ScriptRun.current = main, None


def _package_of(path: Path) -> str | None:
    """For the relative imports of a script that is meant for `python -m`."""
    folders = itertools.takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents)
    return ".".join(reversed([folder.name for folder in folders])) or None


def _enter_loop() -> None:
    if ScriptRun.current:
        ScriptRun.current.enter_loop(sys._getframe(1))


@cache
def _prepare(folder: Path, helpers: tuple[str, ...]) -> None:
    sys.path.insert(0, str(folder))
    next(finder for finder in sys.meta_path if isinstance(finder, BuildFirst)).paths.insert(0, str(folder))
    os.environ["MPLBACKEND"] = "agg"  # `show` would wait for a window to be closed
    timers.take_over()
    reports.take_over()
    free_memory.hold_steady()
    for module, _, name in (helper.replace(":", ".").rpartition(".") for helper in helpers):
        if module:
            replace(module, name, timers.own_helper)


@cache
def _compiled(path: Path, helpers: tuple[str, ...]) -> CodeType:
    """With a seed at the head of each loop that leads to a timer, so that a new first case shifts no other's inputs."""
    tree = ast.parse(path.read_bytes(), str(path))
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    own = {helper.replace(":", ".").rpartition(".")[2] for helper in helpers}
    timing = own | {name.rpartition(".")[2] for _, name in timers.TIMERS} - {"timeit"}
    while more := {one.name for one in functions if one.name not in timing and _calls(one, timing)}:
        timing |= more
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.For) and any(_calls(statement, timing) for statement in node.body):
            node.body.insert(0, _placed(ast.parse("__watchd_loop__()").body[0], node.body[0]))
        elif isinstance(node, ast.FunctionDef) and (node.name in helpers or f"{path.stem}.{node.name}" in helpers):
            decorator = _placed(ast.Name("__watchd_timer__", ast.Load()), (*node.decorator_list, node)[0])
            node.decorator_list.insert(0, decorator)
    return compile(tree, str(path), "exec", dont_inherit=True)


def _calls(node: ast.AST, timing: set[str]) -> bool:
    """A helper from another file is known only by its name."""
    called = (one.func for one in ast.walk(node) if isinstance(one, ast.Call))
    names = (getattr(one, "id", None) or getattr(one, "attr", "") for one in called)
    return any(name in timing or name.startswith("bench") or name == "Timer" for name in names)


def _placed(new: Any, beside: ast.AST) -> Any:
    for node in ast.walk(new):
        ast.copy_location(node, beside)
    return new

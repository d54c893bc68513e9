"""Compiles a script and its helpers with two additions: a seed at the head of each loop that leads to a timer, so that
a new first case shifts no other's inputs; and a decorator on the timers that the script defines itself."""

import ast
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from watchd.worker.adopted import timers
from watchd.worker.adopted.script_run import ScriptRun
from watchd.worker.imports import BuildFirst

_KNOWN = frozenset(name.rpartition(".")[2] for _, name in timers.TIMERS) - {"timeit"} | {"Timer"}


def prepare(module: ModuleType) -> None:
    vars(module).update(__watchd_timer__=timers.own_helper, __watchd_loop__=_enter_loop)


def _enter_loop() -> None:
    if run := ScriptRun.taking(caller := sys._getframe(1)):
        run.enter_loop(caller)


@cache
def compiled(path: Path, helpers: tuple[str, ...], *, script: bool) -> CodeType:
    tree = ast.parse(path.read_bytes(), str(path))
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    timing = set(_names_of(helpers))
    while more := {one.name for one in functions if one.name not in timing and _calls(one, timing)}:
        timing |= more
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.For) and any(_calls(statement, timing) for statement in node.body):
            node.body.insert(0, _placed(ast.parse("__watchd_loop__()").body[0], node.body[0]))
        elif script and isinstance(node, ast.FunctionDef) and {node.name, f"{path.stem}.{node.name}"} & {*helpers}:
            decorator = _placed(ast.Name("__watchd_timer__", ast.Load()), (*node.decorator_list, node)[0])
            node.decorator_list.insert(0, decorator)
    return compile(tree, str(path), "exec", dont_inherit=True)


class HelperFinder:
    """Finds the build's modules as `build` does. Those that name a timer may hold the script's loops."""

    def __init__(self, build: BuildFirst, helpers: tuple[str, ...]) -> None:
        self.build, self.helpers = build, helpers

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = self.build.find_spec(name, path, target)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            text = Path(spec.origin).read_bytes()
            if any(timer.encode() in text for timer in _names_of(self.helpers)):
                spec.loader = _HelperLoader(name, spec.origin, self.helpers)
        return spec


class _HelperLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, helpers: tuple[str, ...]) -> None:
        super().__init__(name, path)
        self.helpers = helpers

    def get_code(self, fullname: str | None) -> CodeType:
        return compiled(Path(self.path), self.helpers, script=False)

    def exec_module(self, module: ModuleType) -> None:
        prepare(module)
        super().exec_module(module)


def _names_of(helpers: tuple[str, ...]) -> frozenset[str]:
    return _KNOWN | {helper.replace(":", ".").rpartition(".")[2] for helper in helpers}


def _calls(node: ast.AST, timing: set[str]) -> bool:
    """A helper from another file is known only by its name."""
    called = (one.func for one in ast.walk(node) if isinstance(one, ast.Call))
    names = (getattr(one, "id", None) or getattr(one, "attr", "") for one in called)
    return any(name in timing or "bench" in name for name in names)


def _placed(new: Any, beside: ast.AST) -> Any:
    for node in ast.walk(new):
        ast.copy_location(node, beside)
    return new

"""Lets Inductor link against a PyTorch whose folder has a space in its path. It passes that path on unquoted."""

import shlex
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any

BUILDER = "torch._inductor.cpp_builder"


def quote_libraries(torch_file: str) -> None:
    if not any(letter in torch_file for letter in " \t'\"\\"):
        return
    if BUILDER in sys.modules:
        _mend(sys.modules[BUILDER])
    else:  # to import it now would take seconds
        sys.meta_path.insert(0, _OnImport())


class _OnImport:
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == BUILDER else None
        if spec and spec.origin:
            spec.loader = _Mending(name, spec.origin)
        return spec


class _Mending(SourceFileLoader):
    def exec_module(self, module: Any) -> None:
        super().exec_module(module)
        _mend(module)


def _mend(module: Any) -> None:
    command_line = module.CppBuilder.get_command_line

    def quoted(builder: Any) -> str:
        line: str = command_line(builder)
        for folder in builder._build_option.get_libraries_dirs():
            line = line.replace(f" -L{folder} ", f" -L{shlex.quote(folder)} ")
        return line

    module.CppBuilder.get_command_line = quoted

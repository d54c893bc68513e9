"""Lets Inductor link against a PyTorch whose folder has a space in its path. It passes that path on unquoted."""

import shlex
from typing import Any

from watchd.worker.patching import on_import


def quote_libraries(torch_file: str) -> None:
    if any(letter in torch_file for letter in " \t'\"\\"):
        on_import("torch._inductor.cpp_builder", _mend)  # to import it now would take seconds


def _mend(module: Any) -> None:
    command_line = module.CppBuilder.get_command_line

    def quoted(builder: Any) -> str:
        line: str = command_line(builder)
        for folder in builder._build_option.get_libraries_dirs():
            line = line.replace(f" -L{folder} ", f" -L{shlex.quote(folder)} ")
        return line

    module.CppBuilder.get_command_line = quoted

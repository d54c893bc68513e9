"""Jinja, set up for thousands of pages. Users' text is escaped here, once."""

import zlib
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, MemcachedBytecodeCache, StrictUndefined, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import Context
from markupsafe import Markup, escape

from watchd.files import write_atomically
from watchd.text.phrases import printable


@lru_cache(maxsize=4096)
def _escaped(text: str) -> Markup:
    return escape(printable(text))


class _Generator(CodeGenerator):
    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        """A compiled template calls `escape` on each value that it prints. Jinja's own copies even what is markup."""
        super().visit_Template(node, frame)
        self.writeline("escape = environment.markup")


class _Context(Context):
    def call(
        self, function: Callable[..., Any], /, *args: Any, _block_vars: Any = None, _loop_vars: Any = None, **named: Any
    ) -> Any:
        """Without Jinja's search for `pass_context` and its like, which no function of ours has."""
        return function(*args, **named)


class Templates(Environment):
    code_generator_class, context_class = _Generator, _Context

    def __init__(self, folder: Path) -> None:
        super().__init__(
            loader=FileSystemLoader(folder),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )

    @staticmethod
    def markup(shown: Any) -> str:
        kind = type(shown)
        return shown if kind is Markup else _escaped(shown) if kind is str else "" if shown is None else escape(shown)

    def make_globals(self, d: MutableMapping[str, Any] | None) -> MutableMapping[str, Any]:
        """Each page copies them, which is slow from Jinja's ChainMap."""
        return {**self.globals, **(d or {})}

    def keep_compiled_in(self, folder: Path) -> None:
        # The prefix keeps apart what a release with another generator compiled.
        self.bytecode_cache = MemcachedBytecodeCache(_Compiled(folder), prefix="markup-")  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Compiled:
    """Compiled templates, with zlib's checksum. Jinja takes any error here for a miss, and compiles again."""

    folder: Path

    def get(self, key: str) -> bytes:
        return zlib.decompress((self.folder / key).read_bytes())

    def set(self, key: str, value: bytes) -> None:
        write_atomically(self.folder / key, zlib.compress(value))

"""Sees Triton's launches, compiled or interpreted."""

import importlib
import inspect
import re
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from watchd.worker.records import Launch

MOST_KERNELS = 32
_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")

# Is given the kernel, its arguments by name, and the launch itself, which it must call.
Around = Callable[[Any, dict[str, Any], Callable[[], Any]], Any]


@contextmanager
def intercepted(around: Around) -> Iterator[None]:
    with ExitStack() as undo:
        for module, name in (("jit", "JITFunction"), ("interpreter", "InterpretedFunction")):
            if kind := getattr(sys.modules.get(f"triton.runtime.{module}"), name, None):
                undo.callback(setattr, kind, "run", kind.run)
                kind.run = _wrapped(kind.run, around)
        if kind := getattr(sys.modules.get("triton.compiler.compiler"), "CompiledKernel", None):
            undo.callback(setattr, kind, "__getitem__", kind.__getitem__)
            kind.__getitem__ = _wrapped_compiled(kind.__getitem__, around)
        yield


def _wrapped(run: Any, around: Around) -> Any:
    def launch(kernel: Any, *arguments: Any, **keywords: Any) -> Any:
        itself = partial(run, kernel, *arguments, **keywords)
        named = dict(zip(kernel.arg_names, arguments, strict=False)) | keywords
        return itself() if keywords.get("warmup") else around(kernel, named, itself)

    return launch


def _wrapped_compiled(on_grid: Any, around: Around) -> Any:
    """What `warmup` or `triton.compile` returns is launched without its `JITFunction`."""

    def launcher(compiled: Any, grid: Any) -> Any:
        run, kernel = on_grid(compiled, grid), getattr(compiled.src, "fn", None)

        def launch(*arguments: Any, **keywords: Any) -> None:
            def itself() -> Any:
                run(*arguments, **keywords)
                return compiled

            options = {name: getattr(compiled.metadata, name, None) for name in _OPTIONS}
            around(kernel, options | dict(zip(names, arguments, strict=False)) | {"grid": grid}, itself)

        return launch if (names := getattr(kernel, "arg_names", ())) else run

    return launcher


def is_interpreted(kernel: Any) -> bool:
    return type(kernel).__name__ == "InterpretedFunction"


@contextmanager
def described() -> Iterator[list[Launch]]:
    """The list is filled at the end."""
    seen: dict[str, tuple[Any, dict[str, Any], Any]] = {}

    def around(kernel: Any, named: dict[str, Any], launch: Callable[[], Any]) -> Any:
        compiled = launch()
        if (name := kernel.fn.__name__) not in seen and len(seen) < MOST_KERNELS:
            seen[name] = kernel, _settings(kernel, named), compiled
        return compiled

    found: list[Launch] = []
    with intercepted(around):
        yield found
    with ThreadPoolExecutor(4) as pool:  # the disassembler takes half a second to start
        found += pool.map(lambda one: _launch(*one), seen.values())


def _launch(kernel: Any, settings: dict[str, str], compiled: Any) -> Launch:
    name, source = kernel.fn.__name__, "\n".join(_sources(kernel.fn, set()))
    if is_interpreted(kernel):
        return Launch(name=name, source=source, settings=settings)
    use = {"registers": compiled.n_regs, "spills": compiled.n_spills}
    return Launch(name=name, source=source, settings=settings, machine_code=machine_code(compiled), **use)


def machine_code(compiled: Any) -> str:
    """Without the paths and line numbers that differ between any two builds. PTX stands in if there is no cuobjdump."""
    if "cubin" in compiled.asm:
        # Triton's own `asm["sass"]` ends after 4,096 instructions.
        with suppress(Exception), tempfile.NamedTemporaryFile() as cubin:
            Path(cubin.name).write_bytes(compiled.asm["cubin"])
            tool = importlib.import_module("triton.tools.disasm").path_to_cuobjdump()
            listing = subprocess.run([tool, "-sass", cubin.name], capture_output=True, text=True, check=True).stdout
            return "\n".join(re.findall(r"(?m)^\s*/\*[0-9a-f]+\*/\s*(.*?)\s*;", listing))
    text = re.split(r"\.section\s+\.debug", compiled.asm.get("ptx") or compiled.asm.get("amdgcn", ""))[0]
    lines = (re.sub(r"(//|\s;).*", "", line).strip() for line in text.splitlines())
    return "\n".join(line for line in lines if line and not re.match(r"\.loc\s|\.file|(\$L__|\.L)tmp", line))


def _settings(kernel: Any, named: dict[str, Any]) -> dict[str, str]:
    parameters = inspect.signature(kernel.fn).parameters.values()
    constants = [one.name for one in parameters if "constexpr" in str(one.annotation)]
    named = {one.name: one.default for one in parameters if one.default is not one.empty} | named
    grid = named["grid"](named) if callable(named["grid"]) else named["grid"]
    given = {name: named[name] for name in (*_OPTIONS, *constants) if named.get(name) is not None}
    return {"grid": str(tuple(grid))} | {name: str(getattr(one, "__name__", one)) for name, one in given.items()}


def _sources(function: Any, seen: set[Any]) -> Iterator[str]:
    """With the Triton functions that it calls."""
    seen.add(function)
    yield textwrap.dedent(inspect.getsource(function))
    for name in function.__code__.co_names:
        other = function.__globals__.get(name)
        if type(other).__name__ in ("JITFunction", "InterpretedFunction") and other.fn not in seen:
            yield from _sources(other.fn, seen)

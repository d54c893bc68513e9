"""Turns what went wrong in a study into one line that names the file and the cause."""

import errno
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Callable
from functools import cache

from watchd.text.redaction import clipped, redacted

EXTRAS = {"jaxlib": "jax", **{name: name for name in ("torch", "triton", "jax", "mlx", "transformers")}}
# JAX, Triton, CUDA's libraries and other programs have no exception type for it. These are their own words.
NO_MEMORY = r"(?i)out ?of ?memory|RESOURCE_EXHAUSTED|MemoryError"
# Each is given the name of a module that did not import, and may know why.
IMPORT_ADVISERS: list[Callable[[str], str | None]] = []


class Refusal(Exception):
    """A study that watchd cannot measure honestly. The message says all; no traceback is logged."""


class CommandOutOfMemory(Refusal, MemoryError):
    pass


@cache
def build_root() -> str:
    """Where the worker was when it began to load: a study may change directory later."""
    return os.getcwd() + os.sep  # noqa: PTH109


def lacked_memory(error: BaseException | None) -> bool:
    if isinstance(error, MemoryError) or any(kind.__name__ == "OutOfMemoryError" for kind in type(error).__mro__):
        return True
    if isinstance(error, Refusal):
        return lacked_memory(error.__context__)
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    return isinstance(error, RuntimeError) and bool(re.search(NO_MEMORY, str(error).strip().partition("\n")[0]))


def not_installed(package: str) -> str:
    if origin := os.environ.get("WATCHD_PACKAGES_FROM"):  # the build has an environment of its own
        return f"needs {package}, which {origin} does not provide"
    extra = EXTRAS.get(package)
    hint = f'; install watchd\'s "{extra}" extra, as in pip install ".[{extra}]" in its checkout' if extra else ""
    return f"{package} is not installed{hint}"


def missing_framework(error: BaseException) -> str | None:
    name = error.name if isinstance(error, ModuleNotFoundError) else None
    return not_installed(name) if name in EXTRAS and importlib.util.find_spec(name) is None else None


def explain(error: BaseException) -> str:
    if isinstance(error, Refusal):
        return str(error)
    place, message = "", str(error).strip()
    for frame, number in traceback.walk_tb(error.__traceback__):
        # A fresh copy of a build keeps the first one's paths in its bytecode.
        name = frame.f_globals.get("__file__") or frame.f_code.co_filename
        if name.startswith(build_root()):
            place = f"{name.removeprefix(build_root())}:{number}: "
    if isinstance(error, SyntaxError) and error.filename:
        place, message = f"{error.filename.removeprefix(build_root())}:{error.lineno}: ", error.msg
    lines = redacted(message).replace(build_root(), "").splitlines() or [""]
    # A compiler quotes the source first and names the cause last.
    cause = lines[-1] if "Compilation" in type(error).__name__ else lines[0]
    line = f"{place}{type(error).__name__}: {clipped(cause, 400)}".removesuffix(": ")
    if isinstance(error, ImportError) and error.name:
        name = ".".join(filter(None, (error.name, getattr(error, "name_from", None))))
        return "; ".join(filter(None, (line, *(advise(name) for advise in IMPORT_ADVISERS))))
    return line


def print_traceback(error: BaseException) -> None:
    """Cut here too, since only the worker knows a secret that the study itself has put into the environment."""
    print(redacted("".join(traceback.format_exception(error))), file=sys.stderr)

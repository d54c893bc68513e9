"""Which files are studies, and which are on demand. None is loaded, since that takes seconds and may fail here."""

import ast
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from watchd.builds.frozen import files_of
from watchd.files import children
from watchd.records.builds import Source


def studies_among(paths: Iterable[str]) -> list[str]:
    """The names of the studies among paths from a project's top. Helpers start with _, hidden files with a dot."""
    return [found[1] for path in paths if (found := re.fullmatch(r"studies/([^/_.][^/]*)\.py", path))]


def studies_in(root: Path) -> list[str]:
    return studies_among(f"studies/{path.name}" for path in children(root / "studies") if not path.is_dir())


def studies_of(blobs: Path, source: Source) -> list[str]:
    return studies_among(file.path for file in files_of(blobs, source))


def on_demand_in(blobs: Path, source: Source) -> frozenset[str]:
    """Those whose own file says `Study(on_demand=True)`. Any other shows it only once it has loaded."""
    files = (file for file in files_of(blobs, source) if studies_among([file.path]))
    return frozenset(studies_among(file.path for file in files if file.digest and says_on_demand(blobs / file.digest)))


def says_on_demand(path: Path) -> bool:
    calls = _declarations(path, b"on_demand")
    return bool(calls) and all("on_demand=True" in map(ast.unparse, call.keywords) for call in calls)


def literal_env(path: Path) -> dict[str, str]:
    """The variables that a study spells out. Its first worker needs them too, or its imports may fail."""
    options = (option for call in _declarations(path, b"env") for option in call.keywords if option.arg == "env")
    with suppress(StopIteration, ValueError, TypeError, AttributeError):
        return {str(name): str(value) for name, value in ast.literal_eval(next(options).value).items()}
    return {}


def _declarations(path: Path, word: bytes) -> list[ast.Call]:
    """The calls of `Study` in a file, if that holds the word at all."""
    try:
        text = path.read_bytes()
        nodes = ast.walk(ast.parse(text if word in text else ""))
    except (OSError, SyntaxError, ValueError):  # building or loading it tells what is wrong
        return []
    return [one for one in nodes if isinstance(one, ast.Call) and ast.unparse(one.func) in ("Study", "watchd.Study")]

"""Finds the studies that are on demand without loading them, which takes seconds and may fail on this machine."""

import ast
from pathlib import Path

from watchd.builds.sources import files_of, studies_of
from watchd.records.builds import Source


def on_demand_in(blobs: Path, source: Source) -> frozenset[str]:
    """Those whose own file says `Study(on_demand=True)`. Any other shows it only once it has loaded."""
    digests = {file.path: file.digest for file in files_of(blobs, source)}
    return frozenset(
        study
        for study in studies_of(blobs, source)
        if (digest := digests[f"studies/{study}.py"]) and says_on_demand(blobs / digest)
    )


def says_on_demand(path: Path) -> bool:
    try:
        text = path.read_bytes()
        nodes = ast.walk(ast.parse(text if b"on_demand" in text else ""))
    except (OSError, SyntaxError, ValueError):  # building or loading it tells what is wrong
        return False
    calls = [one for one in nodes if isinstance(one, ast.Call) and ast.unparse(one.func) in ("Study", "watchd.Study")]
    return bool(calls) and all("on_demand=True" in map(ast.unparse, call.keywords) for call in calls)

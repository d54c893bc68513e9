"""Completes a source on the machine that measures it."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path

from watchd.builds.frozen import files_of
from watchd.builds.venvs import resolve
from watchd.errors import BadInput
from watchd.host.context import RunContext
from watchd.host.interpreters import interpreter
from watchd.records.builds import Source

_SAMPLE = 1 << 20


def settle(context: RunContext, source: Source) -> Source:
    """Adds what only the machine that measures can tell: its data, its interpreter, and today's packages for it."""
    project, environment = context.project, context.machine.environment
    if source.lock:
        return source
    data = {path: fingerprint_data(project.root / path) for path in source.data}
    source = replace(source, data=data, python=environment.python, requirements=environment.requirements)
    if source.python:
        interpreter(project.root, source.python)  # a bad setting is bad input, and no broken build
    if source.requirements is None:
        return source
    return replace(source, lock=resolve(context, source, files_of(project.blobs, source)))


def fingerprint_data(path: Path) -> str:
    """Names, sizes and three samples of each file: a checkpoint is too large to read every night."""
    if not path.exists():
        raise BadInput(f"watchd.toml: source.data names {path}, which does not exist")
    digest = hashlib.sha256()
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.is_file() and "__pycache__" not in file.parts:
            size = file.stat().st_size
            digest.update(os.fsencode(f"{file.relative_to(path)} {size}"))
            with file.open("rb") as opened:
                for offset in sorted({0, max(0, size - _SAMPLE) // 2, max(0, size - _SAMPLE)}):
                    opened.seek(offset)
                    digest.update(opened.read(_SAMPLE))
    return digest.hexdigest()[:16]

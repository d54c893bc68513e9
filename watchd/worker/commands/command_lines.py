"""A wrapped command as it stands for one case: placeholders filled in, and how it is timed put in words."""

import json
import os
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from watchd.study_commands import SECONDS, Command, Field, File, refuse_non_list
from watchd.worker.calls import for_case
from watchd.worker.faults import Refusal, build_root
from watchd.worker.values.build_paths import unplaced

# Other braces, as in a JSON argument, are left alone.
_PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w-]*\})\}|\{([^\W\d][\w-]*)\}")


def filled(command: Command, case: Mapping[str, Any]) -> Command:
    def one(match: re.Match[str]) -> str:
        if match[2] and match[2] not in case:
            raise Refusal(
                f"its command names {match[0]}, but the case has {', '.join(case) or 'no axis'}; "
                f"write {{{match[0]}}} for the braces themselves"
            )
        return match[1] or _spell(case[match[2]])

    def fill(value: Any) -> Any:
        if isinstance(value, str):
            return _PLACEHOLDER.sub(one, value)
        if isinstance(value, Mapping):
            return {name: fill(item) for name, item in value.items()}
        if isinstance(value, Field):
            return replace(value, path=fill(value.path), file=fill(value.file), where=fill(value.where))
        return replace(value, path=fill(value.path)) if isinstance(value, File) else value

    argv = for_case(command.argv, case) if callable(command.argv) else [fill(part) for part in command.argv]
    refuse_non_list(argv)
    return Command(
        [_argument(part) for part in argv],
        fill(command.time),
        fill(command.stages),
        fill(command.outputs),
        fill(command.metrics),
        {str(name): _argument(fill(value)) for name, value in command.env.items()},
        _argument(fill(command.cwd)),
    )


def _spell(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _argument(value: Any) -> str:
    if not isinstance(value, (str, int, float, os.PathLike)):
        raise Refusal(f"a command's arguments are strings, numbers or paths, not {value!r}")
    return os.fsdecode(value) if isinstance(value, os.PathLike) else _spell(value)


def timing_of_command(command: Command, argv: list[str]) -> dict[str, Any]:
    """What must be alike on both sides for their times to compare. Paths that differ by build are left out."""
    argv = ["python" if part == sys.executable else part for part in argv]
    words = [*(f"{name}={value}" for name, value in sorted(command.env.items())), *argv]
    if cache := os.environ.get("WATCHD_CACHE"):
        words = [word.replace(cache, "$WATCHD_CACHE") for word in words]
    stages = ", ".join(f"{name}: {_described(field)}" for name, field in sorted(command.stages.items()))
    return {
        "clock": "reported" if command.time else "process",
        "command": shlex.join(map(_inside_build, words)),
        "cwd": os.path.normpath(_inside_build(command.cwd)),
        "time": _described(command.time) if command.time else "the wall clock",
        "stages": stages,
    }


def _inside_build(text: str) -> str:
    return str(unplaced(text.replace(build_root(), "").replace(build_root()[:-1], ".")))


def _described(field: Field) -> str:
    unit = next(name for name, seconds in SECONDS.items() if seconds == SECONDS[field.unit])
    source = f" of {_inside_build(field.file)}" if field.file else ""
    return f"{field.path}{source}{spell_where(field)} in {unit}"


def spell_where(field: Field) -> str:
    terms = [f"{key}={_spell(value)}" for key, value in sorted((field.where or {}).items())]
    return f" where {' and '.join(terms)}" if terms else ""

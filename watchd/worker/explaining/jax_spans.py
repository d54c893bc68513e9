"""The operators that XLA runs for JAX, each with the lines that it was compiled from."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax

from watchd.worker.explaining.places import Place, function_name, is_users, place_of
from watchd.worker.explaining.spans import Span

Origin = tuple[str, tuple[tuple[str, Place], ...]]  # a primitive, and the user's frames around it
_INSTRUCTION = re.compile(r'^ +(?:ROOT )?%?(\S+) = .*?op_name="([^"]*)"[^}]*?stack_frame_id=(\d+)', re.MULTILINE)

_compilations: list[None] = []
_origins: dict[str, dict[str, Origin]] = {}  # by the module's name, and then the instruction's


def _note(event: str, _seconds: float, **_: Any) -> None:
    if event.endswith("/backend_compile_duration"):
        _compilations.append(None)


jax.monitoring.register_event_duration_secs_listener(_note)


def counts() -> dict[str, float]:
    return {"compilations": len(_compilations)}


@contextmanager
def recorded(spans: list[Span]) -> Iterator[None]:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            yield
        planes = list(jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb")))).planes)
    zero = next(int(value) for plane in planes for name, value in plane.stats if name == "profile_start_time")
    devices = [plane for plane in planes if plane.name.startswith("/device:")]
    lines = [line for plane in devices for line in plane.lines if line.name.startswith("Stream")]
    found = [
        (line.name, event, dict(event.stats))
        for line in lines or [line for plane in planes for line in plane.lines]
        for event in line.events
    ]
    found = [one for one in found if lines or "hlo_op" in one[2]]
    ran: dict[str, set[str]] = {}
    for _, _, stats in found:
        ran.setdefault(_program(stats), set()).add(stats.get("hlo_op", ""))
    _origins.update({program: _read(program, names) for program, names in ran.items() if program not in _origins})
    for lane, event, stats in found:
        start, origins = zero + int(event.start_ns), _origins[_program(stats)]
        end, unnumbered = start + int(event.duration_ns), re.sub(r"([._]\d+|\.clone)+$", "", event.name)
        name, frames = origins.get(stats.get("hlo_op", "")) or origins.get(event.name) or (unnumbered, ())
        if lines:
            spans.append(Span(unnumbered, "kernel", start, end, lane, start, frames))
        else:
            spans.append(Span(name, "operator", start, end, lane, None, frames))


def _program(stats: dict[str, Any]) -> str:
    return f"{stats.get('hlo_module', '')} {stats.get('program_id', '')}"


def _read(program: str, ran: set[str]) -> dict[str, Origin]:
    """An executable does not say which id it has. Of those with the name, it is the one with what ran."""
    modules = (module for one in jax.devices()[0].client.live_executables() for module in one.hlo_modules())
    texts = [module.to_string() for module in modules if module.name == program.rpartition(" ")[0]]
    text = max(texts, key=lambda text: len(ran.intersection(re.findall(r"%?(\S+) = ", text))), default="")
    stacks = _stacks(text)
    instructions = _INSTRUCTION.findall(text)
    return {name: (path.rpartition("/")[2], stacks.get(frame, ())) for name, path, frame in instructions}


def _stacks(text: str) -> dict[str, tuple[tuple[str, Place], ...]]:
    def table(title: str, row: str) -> list[Any]:
        return re.findall(rf"^(\d+) {row}", text.partition(f"\n{title}\n")[2].partition("\n\n")[0], re.MULTILINE)

    files, functions = (dict(table(title, '"(.*)"$')) for title in ("FileNames", "FunctionNames"))
    rows = table("FileLocations", r"{file_name_id=(\d+) function_name_id=(\d+) line=(\d+)")
    locations = {number: (files[file], functions[function], int(line)) for number, file, function, line in rows}
    frames = table("StackFrames", r"{file_location_id=(\d+) parent_frame_id=(\d+)")
    stacks: dict[str, tuple[tuple[str, Place], ...]] = {}
    for number, location, parent in frames:
        file, function, line = locations[location]
        own = ((function_name(function), place_of(file, line)),) if is_users(file) else ()
        # The first frame has no parent, so it shows from what the parents are counted.
        stacks[number] = stacks.get(str(int(parent) - int(frames[0][2])), ()) + own
    return stacks

"""nvbench's JSON. It has no time, and its git_sha is nvbench's own."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from watchd.importers.measurements import Hints, Measurement, Skipped, finite, no_number, shaped

# The first that a state has, with what it adds to the name. Means, since only recent versions write a median,
# and a series that changed from one to the other would show a step.
TIMES = {
    "nv/cold/time/gpu/mean": "",
    "Average GPU Time (Cold)": "",
    "nv/cpu_only/time/cpu/mean": " (CPU only)",
    "nv/batch/time/gpu/mean": " (batch)",
    "Average GPU Time (Batch)": " (batch)",
}


class _Summary(Struct):
    tag: str = ""
    data: list[dict[str, Any]] | None = None
    value: Any = None  # until 2022


class _State(Struct):
    name: str = ""
    device: int | None = None
    summaries: list[_Summary] | dict[str, _Summary] | None = None
    is_skipped: bool = False
    skip_reason: str = ""


class _Benchmark(Struct):
    name: str
    states: list[_State] | dict[str, _State] | None = None


class _Device(Struct):
    id: int
    name: str


class _File(Struct):
    benchmarks: list[_Benchmark]
    devices: list[_Device] | None = None


def read(document: Any, path: Path, hints: Hints) -> Iterator[Measurement | Skipped]:
    file = shaped(document, _File)
    devices: dict[int | None, str] = {device.id: device.name for device in file.devices or ()}
    for benchmark in file.benchmarks:
        states = benchmark.states or {}
        for label, state in states.items() if isinstance(states, dict) else ((s.name, s) for s in states):
            name = f"{benchmark.name} {label}".strip()
            summaries = state.summaries or {}
            if isinstance(summaries, list):
                summaries = {summary.tag: summary for summary in summaries}
            tag = next((tag for tag in TIMES if tag in summaries), None)
            if state.is_skipped:
                yield Skipped(name, f"it was skipped: {state.skip_reason}".removesuffix(": "))
            elif tag is None:
                yield Skipped(name, "it has no mean time")
            elif (value := finite(text := _value(summaries[tag]))) is None:
                yield Skipped(name, no_number(text))
            else:
                # Device=0 is another GPU on another host.
                yield Measurement(name + TIMES[tag], value, "s", machine=hints.machine or devices.get(state.device))


def _value(summary: _Summary) -> Any:
    entry = next((entry for entry in summary.data or () if entry.get("name") == "value"), summary.value)
    return entry.get("value") if isinstance(entry, dict) else entry

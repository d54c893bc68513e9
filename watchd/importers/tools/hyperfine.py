"""hyperfine's --export-json, in version 1 or 2. It has no time."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from watchd.importers.measurements import Hints, Measurement, Skipped, finite, middle, no_number, shaped


class _Time(Struct):
    unit: str = "second"
    value: Any = None  # of one run
    median: Any = None
    mean: Any = None


class _Measured(Struct):
    time_wall_clock: _Time = field(default_factory=_Time)
    exit_code: int | None = 0


class _Result(Struct):
    command: str
    name: str | None = None  # version 1 puts it in place of the command
    measurements: list[_Measured] = []
    summary: _Measured | None = None
    median: Any = None
    mean: Any = None
    times: list[Any] | None = None
    exit_codes: list[int | None] | None = None  # null: killed by a signal
    parameters: dict[str, Any] | None = None


class _File(Struct):
    results: list[_Result]


def read(document: Any, path: Path, hints: Hints) -> Iterator[Measurement | Skipped]:
    results = shaped(document, _File).results
    uses = Counter(result.name or result.command for result in results)
    for result in results:
        name, runs = result.name or result.command, result.measurements
        times = result.times or [run.time_wall_clock.value for run in runs]
        codes = result.exit_codes or [run.exit_code for run in runs]
        whole = result.summary.time_wall_clock if result.summary else _Time(median=result.median, mean=result.mean)
        if uses[name] > 1 and result.parameters:
            given = {key: one.get("value") if isinstance(one, dict) else one for key, one in result.parameters.items()}
            name += f" ({', '.join(f'{key}={value}' for key, value in sorted(given.items()))})"
        if failed := [code for code in codes if code != 0]:
            # A command that has stopped working is not one that got faster.
            value = middle(time for time, code in zip(times, codes, strict=False) if code == 0)
            reason = "it was killed" if failed[0] is None else f"it failed with exit status {failed[0]}"
        else:
            found = (middle(times), finite(whole.median), finite(whole.mean))
            value, reason = next((number for number in found if number is not None), None), no_number(whole.median)
        unit = (runs[0].time_wall_clock if runs else whole).unit
        yield Skipped(name, reason) if value is None else Measurement(name, value, unit)

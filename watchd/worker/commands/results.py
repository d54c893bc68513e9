"""Reads times, outputs and metrics from what one run of a command printed and wrote."""

import difflib
import json
import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from watchd.study_commands import SECONDS, Field, File, Outputs
from watchd.text.redaction import clipped
from watchd.worker.commands import array_files
from watchd.worker.commands.command_lines import spell_where
from watchd.worker.commands.json_among_logs import Scan, paths_in, pick, scan
from watchd.worker.commands.launching import MOST_PRINTED, Ran
from watchd.worker.faults import Refusal

LARGEST_OUTPUT = 1 << 30
STDOUT, STDERR = "printed on standard output", "printed on standard error"


class CommandResult:
    """Its refusals are worded to follow the command line, as in "`bench` did not write the file y.npy"."""

    def __init__(self, ran: Ran, cwd: Path) -> None:
        self.ran, self.cwd = ran, cwd
        self.scans: dict[str, Scan] = {}

    def seconds(self, field: Field) -> list[float]:
        samples = self._numbers(field)
        bad = next((sample for sample in samples if not 0 <= sample < math.inf), None)
        if bad is not None:
            raise Refusal(f"gave {bad} as the time {field.path!r}; a time is a finite number, zero or more")
        return [sample * SECONDS[field.unit] for sample in samples]

    def metric(self, field: Field) -> float:
        samples = self._numbers(field)
        return math.nan if any(map(math.isnan, samples)) else statistics.median(samples)

    def output(self, wanted: Outputs) -> Any:
        if isinstance(wanted, Mapping):
            return {name: self.output(one) for name, one in wanted.items()} or None
        if isinstance(wanted, File):
            data = self.ran.stdout if wanted.path == "-" else self._file(wanted.path, LARGEST_OUTPUT)
            with _gave(STDOUT if wanted.path == "-" else f"wrote {wanted.path} with"):
                if wanted.dtype:
                    return array_files.from_raw(data, wanted.dtype)
                return array_files.from_npy(data) if wanted.path.lower().endswith(".npy") else data
        if wanted is None:
            return None
        values = self._values(wanted)
        if values == [None]:
            raise Refusal(f"gave null as the output {wanted.path!r}")
        with _gave(f"gave as {wanted.path!r}"):
            return array_files.from_json(values[0] if len(values) == 1 else values)

    def _numbers(self, field: Field) -> list[float]:
        numbers, waiting = [], self._values(field)[::-1]
        while waiting:
            if isinstance(value := waiting.pop(), list):
                waiting += value[::-1]
                continue
            try:
                if isinstance(value, bool):
                    raise TypeError
                numbers.append(math.nan if value is None else float(value))  # many writers spell NaN as null
            except (TypeError, ValueError, OverflowError):
                shown = f"an object with {', '.join(value)}" if isinstance(value, dict) else json.dumps(value)
                raise Refusal(f"gave {clipped(shown, 80)} as {field.path!r}, which is not a number") from None
        if not numbers:
            raise Refusal(f"gave an empty list as {field.path!r}")
        return numbers

    def _values(self, field: Field) -> list[Any]:
        sources: dict[str, Callable[[], bytes]] = {STDOUT: lambda: self.ran.stdout, STDERR: lambda: self.ran.stderr}
        if (file := field.file) not in (None, "-"):
            sources = {f"wrote {file} with": lambda: self._file(str(file), MOST_PRINTED)}
        for source, read in sources.items():
            if source not in self.scans:
                data = read()
                with _gave(source):
                    self.scans[source] = scan(data)
            found = self.scans[source]
            if broken := found.broken_with(field.path.partition(".")[0]) or found.broken_with(field.path):
                raise Refusal(f"{source} {found.place(broken)}")
            if values := pick(found.documents, field.path, field.where or {}):
                return values
        raise Refusal(_missing(field, {source: self.scans[source] for source in sources}))

    def _file(self, name: str, limit: int) -> bytes:
        path = self.cwd / name
        if not path.is_file():
            raise Refusal(f"did not write the file {name}")
        if path.stat().st_size > limit:
            raise Refusal(f"wrote {name} with more than {limit >> 20:,} MiB")
        return path.read_bytes()


@contextmanager
def _gave(source: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"{source} {refusal}") from None


def _missing(field: Field, scans: Mapping[str, Scan]) -> str:
    verb = "printed" if len(scans) > 1 else next(iter(scans))
    documents = [document for found in scans.values() for document in found.documents]
    if field.where and pick(documents, field.path, {}):
        return f"{verb} no {field.path!r}{spell_where(field)}"
    for source, found in scans.items():
        if found.broken:
            return f"gave no field {field.path!r}, and {source} {found.place(found.broken[0])}"
    if not (paths := paths_in(documents)):
        return f"{verb} no JSON object, so there is no field {field.path!r}"
    near = difflib.get_close_matches(field.path, paths, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"it has {', '.join(paths[:12])}{', …' * (len(paths) > 12)}"
    return f"{verb} no field {field.path!r}; {hint}"

"""watchd import and export: history from and for other tools. Goldens have `watchd baseline import`."""

import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo, available_timezones

from watchd.cli.options import AnyMachine, Json, ProjectOption, argument, moment_from, option
from watchd.cli.printing import answer, progress, tell
from watchd.config.project import Project, open_project
from watchd.errors import BadInput, unknown
from watchd.files import write_atomically
from watchd.records.history import Series
from watchd.text.patterns import series_chooser
from watchd.text.phrases import count, shorten

if TYPE_CHECKING:
    from watchd.admin.history_import import Imported

SHOWN = 5

Better = StrEnum("Better", {"lower_": "lower", "higher": "higher"})  # `lower` is a method of every string
DateOrder = StrEnum("DateOrder", "dmy mdy ymd")
Decimal = StrEnum("Decimal", "point comma")
LetterCase = StrEnum("LetterCase", "keep ignore")
Format = StrEnum("Format", "csv jsonl json")
Origin = StrEnum("Origin", "measured imported")


def import_(
    paths: Annotated[list[Path], argument("FILE...", "Files or folders.")],
    machine: Annotated[str | None, option("--machine NAME", "For points that name no machine.")] = None,
    commit: Annotated[str | None, option("--commit HASH", "For points that name no commit.")] = None,
    time: Annotated[str | None, option("--time TIME", "For points that have no time.")] = None,
    unit: Annotated[str | None, option("--unit UNIT", "For rows that name no unit.")] = None,
    better: Annotated[Better | None, option("--better", "For series that are neither times nor rates.")] = None,
    prefix: Annotated[str, option("--prefix TEXT", "Goes before every series' name.")] = "",
    exclude: Annotated[list[str] | None, option("--exclude SERIES", "Leave these out; * is any text.")] = None,
    timezone: Annotated[str | None, option("--timezone ZONE", "Of times that name none; by default UTC.")] = None,
    date_order: Annotated[DateOrder | None, option("--date-order", "What 01/02/2026 means.")] = None,
    decimal: Annotated[Decimal | None, option("--decimal", "The decimal mark: what 1,234 means.")] = None,
    letter_case: Annotated[LetterCase | None, option("--letter-case", "Whether Gemm and gemm differ.")] = None,
    encoding: Annotated[str | None, option("--encoding NAME", "Of files that are not Unicode.")] = None,
    undo: Annotated[bool, option("--undo", "Remove these files' points instead.")] = False,
    dry_run: Annotated[bool, option("--dry-run", "Only say what would happen.")] = False,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Import other tools' history.

    Reads asv, pytest-benchmark, pyperf, Google Benchmark, nvbench, hyperfine, github-action-benchmark, and CSV or
    JSON Lines with name, time, value and unit. Importing twice adds nothing, and a bad file changes nothing.
    """
    from watchd.admin.history_import import import_files
    from watchd.importers.measurements import Hints
    from watchd.importers.times import read_time

    hints = Hints(
        commit=commit,
        machine=machine,
        unit=unit,
        better=None if better is None else "higher" if better is Better.higher else "lower",
        prefix=prefix,
        exclude=tuple(exclude or ()),
        zone=_zone(timezone),
        date_order=date_order,
        decimal=decimal,
        letter_case=letter_case,
        encoding=_encoding(encoding),
    )
    if time is not None:
        hints = replace(hints, time=read_time(time, hints, "--time"))
    with progress() as control:
        done = import_files(project, paths, hints, control, undo=undo, dry_run=dry_run)
    answer(as_json, done, _lines(done, undo))


def _zone(name: str | None) -> tzinfo:
    if name is None:
        return UTC
    zones = {zone.lower(): zone for zone in available_timezones()}
    if name.lower() not in zones:
        raise BadInput(f"--timezone: {unknown('time zone', name, zones.values())}")
    return ZoneInfo(zones[name.lower()])


def _encoding(name: str | None) -> str | None:
    try:
        b"text".decode(name or "utf-8", errors="replace")
    except (LookupError, ValueError):
        raise BadInput(f"--encoding: unknown encoding {name!r}; some are cp1251, gbk, cp932 and cp949") from None
    return name


def _lines(done: "Imported", undo: bool) -> Iterator[str]:
    formats = ", ".join(dict.fromkeys(file.format for file in done.files))
    source = f"{count(len(done.files), 'file')} ({formats})"
    if undo:
        yield f"{'Would remove' if done.dry_run else 'Removed'} {count(done.removed, 'point')} of {source}."
    elif not done.added and not done.known:
        yield f"No points in {source}."
    elif not done.added:
        yield f"Nothing new in {source}: {count(done.known, 'point was', 'points were')} there already."
    else:
        new = f" ({done.new_series:,} new)" if done.new_series else ""
        known = f"; {count(done.known, 'was', 'were')} there already" if done.known else ""
        verb = "Would import" if done.dry_run else "Imported"
        yield f"{verb} {count(done.added, 'point')} in {done.series:,} series{new} from {source}{known}."
    if done.skipped and not undo:
        yield f"Skipped {count(done.skipped, 'row')} without a usable value:"
        rows = [f"{row.file}, {shorten(row.where, 100)}: {shorten(row.reason, 200)}" for row in done.skipped_rows]
        yield from _some(rows, done.skipped)
    if done.left_out:
        yield f"Left out {count(len(done.left_out), 'file')} that could not be read as results:"
        yield from _some([f"{file.file}: {file.reason}" for file in done.left_out], len(done.left_out))
    yield from done.notes
    if done.added and done.site:
        yield f"`watchd changes` lists the steps in them, and the site is at {done.site}"


def _some(lines: list[str], total: int) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:SHOWN])
    if total > SHOWN:
        yield f"  and {total - SHOWN:,} more; --json lists them"


def export(
    names: Annotated[
        list[str] | None, argument("[SERIES]...", "Series or studies; * is any text. By default, all.")
    ] = None,
    machine: AnyMachine = None,
    only: Annotated[Origin | None, option("--only", "Only cells' times, or only imported series.")] = None,
    since: Annotated[str | None, option("--since TIME", "Only points at or after this time.")] = None,
    until: Annotated[str | None, option("--until TIME", "Only points before this time.")] = None,
    form: Annotated[Format | None, option("--format", "By default the ending of --output, or else csv.")] = None,
    output: Annotated[Path | None, option("--output -o FILE", "Write here.", dir_okay=False)] = None,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Print the history of measured cells and imported series, in a form that `import` reads back."""
    from watchd.report import history as transfer
    from watchd.store.database import open_store
    from watchd.store.series import imported_series, measured_series

    if as_json and not output and form not in (None, Format.json):
        raise BadInput(f"--json and --format {form} contradict each other")
    ending = output.suffix[1:].lower().replace("ndjson", "jsonl") if output else ""
    form = form or Format.__members__.get(ending, Format.json if as_json else Format.csv)
    first, last = _bound("--since", since), _bound("--until", until)
    opened = open_project(project)
    if output and output.resolve() == opened.database.resolve():
        raise BadInput("that is the database itself")
    with open_store(opened) as store:
        found = [] if only is Origin.imported else measured_series(store)
        found += [] if only is Origin.measured else imported_series(store)
    points = transfer.points_of(_chosen(opened, found, names or [], machine), first, last)
    text = {Format.csv: transfer.as_csv, Format.jsonl: transfer.as_jsonl, Format.json: transfer.as_json}[form](points)
    if output is None:
        sys.stdout.buffer.write(text.encode())  # UTF-8, whatever the locale
        return
    # Without the mark, a spreadsheet on Windows takes UTF-8 for its local encoding.
    data = text.encode("utf-8" if text.isascii() else "utf-8-sig")
    if output.exists() and not output.is_file():  # a pipe or a device must not be replaced
        output.write_bytes(data)
    else:
        write_atomically(output.resolve(), data)
    if as_json:
        answer(as_json, {"output": output, "exported": len(points)}, [])
    else:
        tell(f"wrote {count(len(points), 'point')} to {output}")


def _bound(flag: str, text: str | None) -> datetime | None:
    from watchd.importers.measurements import Hints
    from watchd.importers.times import read_time

    if text and re.fullmatch(r"\d+[hdw]", text):
        return moment_from(text, ahead=False)
    try:
        return None if text is None else read_time(text, Hints(), flag)
    except BadInput:  # its advice names options that only `import` has
        raise BadInput(f"{flag} takes a time such as 3d, 2026-05-01 or 2026-05-01T14:30:00Z, not {text!r}") from None


def _chosen(project: Project, found: list[Series], names: list[str], machine: str | None) -> list[Series]:
    if machine is not None:
        if machine not in (machines := {*project.machine_names, *(one.machine for one in found if one.machine)}):
            raise BadInput(unknown("machine", machine, machines))
        found = [series for series in found if series.machine == machine]
    wanted = series_chooser(names, [series.name for series in found])
    return [series for series in found if wanted(series.name)]

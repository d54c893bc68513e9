"""Takes other tools' results into a project: all of them, or none."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from watchd.alerts.step_search import settle_imported
from watchd.config.project import Project, find_root, open_project
from watchd.errors import BadInput
from watchd.host.control import Control, machine_turn
from watchd.importers.formats import read_paths
from watchd.importers.measurements import Contents, Hints, Skipped, quoted
from watchd.importers.merging import Merge, check_units, merge
from watchd.site.publishing import republish
from watchd.store.database import open_store
from watchd.store.series import add_points, imported_series, measured_series, remove_points
from watchd.text.phrases import count

MOST_LISTED = 1000


@dataclass(frozen=True)
class File:
    path: str
    format: str
    points: int
    added: int
    skipped: int


@dataclass(frozen=True)
class SkippedRow:
    file: str
    where: str
    reason: str


@dataclass(frozen=True)
class LeftOut:
    file: str
    reason: str


@dataclass(frozen=True)
class Imported:
    """Field names here are the JSON that `import` prints."""

    added: int
    known: int
    removed: int
    skipped: int
    series: int
    new_series: int
    files: list[File]
    skipped_rows: list[SkippedRow]
    left_out: list[LeftOut]
    notes: list[str]
    dry_run: bool
    site: Path | None


def import_files(
    folder: Path | None, paths: Sequence[Path], hints: Hints, control: Control, *, undo: bool, dry_run: bool
) -> Imported:
    project = _project(folder, undo)
    files, left_out = read_paths(paths, hints)
    if project is None:
        if dry_run or folder is None:
            return _report(files, left_out, merge(files), undo, dry_run, None)
        check_units(files)  # or a bad file would leave a project behind
        (folder.expanduser() / ".watchd").mkdir(parents=True, exist_ok=True)
        project = open_project(folder)
    turn = nullcontext() if dry_run else machine_turn(project, control, "`watchd import`")
    with turn, open_store(project) as store:
        merged = merge(files, imported_series(store), measured_series(store))
        if not dry_run:
            if undo:
                remove_points(store, merged.found)
            else:
                add_points(store, merged.changed)
            # Also when nothing was new: the import before may have been killed before it got this far.
            settle_imported(store)
            republish(store)
    return _report(files, left_out, merged, undo, dry_run, None if dry_run else project.site / "index.html")


def _project(folder: Path | None, undo: bool) -> Project | None:
    """None for a folder that is to become one: history needs no study."""
    if folder and not undo:
        root = folder.expanduser()
        if root.exists() and not root.is_dir():
            raise BadInput(f"{folder} is not a folder")
        if not any((root / name).exists() for name in ("studies", "watchd.toml", ".watchd")):
            return None
    try:
        return open_project(folder)
    except BadInput as error:
        advice = ", or keep only imported history here with --project ." * (not undo and not find_root(folder))
        raise BadInput(f"{error}{advice}") from None


def _report(
    files: list[Contents], left_out: list[Skipped], merged: Merge, undo: bool, dry_run: bool, site: Path | None
) -> Imported:
    added = [0] * len(files) if undo else merged.added
    rows = [SkippedRow(file.path, row.where, row.reason) for file in files for row in file.skipped]
    return Imported(
        added=sum(added),
        known=sum(len(file.measurements) for file in files) - sum(merged.added),
        removed=sum(map(len, merged.found.values())) if undo else 0,
        skipped=len(rows),
        series=merged.series,
        new_series=0 if undo else merged.new_series,
        files=[
            File(file.path, file.format, len(file.measurements), new, len(file.skipped))
            for file, new in zip(files, added, strict=True)
        ],
        skipped_rows=rows[:MOST_LISTED],
        left_out=[LeftOut(file.where, file.reason) for file in left_out],
        notes=[] if undo else _notes(files, merged),
        dry_run=dry_run,
        site=site,
    )


def _notes(files: list[Contents], merged: Merge) -> list[str]:
    """Whatever was assumed, with the option that says otherwise."""
    notes = [note for file in files for note in file.notes]
    if merged.undated:
        notes.append(
            f"The modification time stands in for the time that {count(merged.undated, 'file does', 'files do')} "
            "not state; --time gives the real one."
        )
    repeats = [
        file.path
        for file, new in zip(files, merged.added, strict=True)
        if not new and any(measurement.time is None for measurement in file.measurements)
    ]
    if repeats:
        notes.append(
            f"{repeats[0]} states no time, and has the values of an earlier import. "
            "If it is another run, give --time or --commit."
        )
    if merged.rounded:
        notes.append(
            f"{count(merged.rounded, 'point differs', 'points differ')} from a stored one only by rounding, "
            "and counted as there already."
        )
    if merged.rivals:
        notes.append(
            f"{count(merged.rivals, 'new point has', 'new points have')} the time of a stored one and another value; "
            "both are kept. To correct a file, import the old one with --undo."
        )
    if merged.undirected:
        notes.append(
            f"Lower is taken to be better for {count(len(merged.undirected), 'series', 'series')} whose unit does not "
            f"tell, such as {quoted(merged.undirected[0])}; import again with --better higher if it is not."
        )
    by_series: dict[str, set[str]] = defaultdict(set)
    for measurement in (one for file in files for one in file.measurements):
        if measurement.host and not measurement.machine:
            by_series[measurement.name].add(measurement.host)
    if len(hosts := sorted(max(by_series.values(), key=len, default=()))) > 1 and any(merged.added):
        notes.append(
            f"Results from {len(hosts)} hosts, such as {quoted(hosts[0])} and {quoted(hosts[1])}, are taken for one "
            "machine's. If their hardware differs, import each one's files with its own --machine."
        )
    return notes

"""Exported goldens, back into a project."""

import secrets
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from watchd.builds import caches
from watchd.builds.git import worktrees_of
from watchd.builds.sources import freeze, freeze_folder
from watchd.config.machines import MachineConfig
from watchd.config.project import Project
from watchd.config.settings import EnvironmentSettings
from watchd.config.state import CREATED
from watchd.errors import BadInput, Failure, Unbuilt, unknown
from watchd.files import children, put_blob
from watchd.goldens.exporting import archive_of, file_name, how_to_name, lacking_files, sorted_out
from watchd.goldens.file_format import read_goldens, read_locks
from watchd.goldens.moves import move
from watchd.host.context import RunContext, borrowed_context
from watchd.host.control import Control, new_id, user
from watchd.judge.outputs.blind_spots import filled_in
from watchd.judge.outputs.inputs import folded
from watchd.judge.outputs.verdicts import BLIND_THEN
from watchd.judge.selection import resolved
from watchd.records.builds import Cell, Golden, Selection, Source, grouped
from watchd.records.results import RunReport
from watchd.remote.dispatch import answers_to
from watchd.remote.protocol import Checked, Opened, Rerun
from watchd.store.blobs import fetch_sources
from watchd.store.database import open_store
from watchd.store.goldens import current_goldens, golden_history
from watchd.store.runs import add_build
from watchd.store.spool import Entry
from watchd.text.phrases import count


def first_goldens(report: RunReport) -> list[Cell]:
    return [result.cell for result in report.results if result.cell.id in report.accepted and not result.golden]


def elder_worktree(project: Project) -> Path | None:
    """The project in another git worktree, if watchd was used there before it was here."""
    ages = {}
    for root in worktrees_of(project.root):
        with suppress(OSError):
            ages[root.resolve()] = (root / ".watchd" / CREATED).stat().st_mtime_ns
    eldest = min(ages, key=lambda root: ages[root], default=project.root)
    return None if eldest == project.root else eldest


def passed_over(report: RunReport, folder: Path) -> list[Cell]:
    """The cells that this run gave their first golden, though an exported one was there to import."""
    first = first_goldens(report)
    exported: set[str] = set()
    for study in {cell.study for cell in first}:
        for path in folder.glob(f"*/{file_name(study)}.json"):
            with suppress(BadInput, OSError):  # `import` says what is wrong with it; a run must not fail over it
                exported |= {golden.cell.id for golden in read_goldens(path)}
    return [cell for cell in first if cell.id in exported]


@dataclass(frozen=True)
class Imported:
    golden: Golden
    outcome: Literal["reproduced", "rerecorded", "differs", "present", "failed"]
    reason: str | None = None


def import_goldens(
    project: Project,
    machine: MachineConfig,
    control: Control,
    studies: tuple[str, ...],
    folder: Path,
    origin: str | None,
) -> list[Imported]:
    """Rebuilds and reruns each golden. Files are all read first, so a bad one changes nothing."""
    paths = sorted(_home(machine.name, folder, origin).glob("*.json"))
    exported = [golden for path in paths for golden in read_goldens(path)]
    selection = resolved(Selection(studies), [golden.cell for golden in exported])
    exported = [golden for golden in exported if selection.allows(golden.cell)]
    with borrowed_context(project, machine, control, "`watchd baseline import`") as context:
        return _import(context, folder, paths, exported)


def adopt_exported(context: RunContext, wanted: Callable[[Sequence[Golden]], Sequence[Golden]], watched: bool) -> bool:
    """Before a run: a cell that never had a golden here gets the one exported under this machine's name.

    A run of the `watched` source also takes what someone has promoted and exported since the cell's last move here.
    """
    project, folder = context.project, context.project.root / "baselines"
    if not (paths := sorted((folder / file_name(context.machine.name)).glob("*.json"))):
        return False
    with open_store(project, context.machine.name) as store:
        known = {golden.cell.id: golden for golden in sorted(golden_history(store), key=lambda golden: golden.time)}

    def is_news(golden: Golden) -> bool:
        last = known.get(golden.cell.id)
        return last is None or (watched and golden.who != "watchd" and golden.time > last.time)

    exported: list[Golden] = []
    for path in list(paths):
        try:
            exported += filter(is_news, read_goldens(path))
        except BadInput:
            if path.stem not in {file_name(golden.cell.study) for golden in known.values()}:
                raise
            paths.remove(path)  # its study has goldens here, so the run can do without it
    if chosen := wanted(exported):
        context.say(f"importing {count(len(chosen), 'golden')} from {paths[0].parent.relative_to(project.root)}")
        _import(context, folder, paths, chosen, for_a_run=True)
    return bool(chosen)


def _import(
    context: RunContext, folder: Path, paths: Sequence[Path], exported: Sequence[Golden], *, for_a_run: bool = False
) -> list[Imported]:
    project = context.project
    for lock in (lock for path in paths for lock in read_locks(path)):
        put_blob(project.blobs, lock.encode())
    with open_store(project, context.machine.name) as store:
        current = {golden.cell.id: golden for golden in current_goldens(store)}
        fetch_sources(store, [golden.build.source for golden in exported])
    present = grouped(exported, lambda one: one.cell.id in current and _is_current(one, current[one.cell.id]))
    found, batch = [Imported(golden, "present") for golden in present[True]], new_id()
    for group in grouped(present[False], lambda golden: repr((golden.build.source, golden.cell.study))).values():
        try:
            found += _rebuild(context, folder, group, batch, for_a_run)
        except Failure as error:
            if for_a_run:
                file = paths[0].with_name(f"{file_name(group[0].cell.study)}.json").relative_to(project.root)
                raise Failure(f"{file} could not be imported: {error}. To do without it, delete it") from None
            found += [Imported(golden, "failed", str(error)) for golden in group]
    taken = [one.golden for one in found if one.outcome not in ("present", "failed")]
    with open_store(project, context.machine.name) as store:
        entry = Entry()
        for golden in taken:
            entry.blobs |= caches.output_blobs(project, golden.capture)
        for build in {golden.build.id: golden.build for golden in taken}.values():
            add_build(entry, build)
            entry.blobs |= caches.source_blobs(project, build.source)
        store.commit(entry)
        move(store, taken, f"replaced by an import of {user()}")
    return found


def _home(own: str, folder: Path, machine: str | None) -> Path:
    homes = {path.name: path for path in children(folder) if any(path.glob("*.json"))}
    if not homes:
        raise BadInput(f"{folder} holds no exported goldens; `watchd baseline export` writes them")
    if (name := file_name(machine or own)) in homes:
        return homes[name]
    if machine is None and len(homes) == 1:
        return next(iter(homes.values()))
    several = f"{folder} holds several machines; choose with --from: {', '.join(homes)}"
    raise BadInput(unknown("machine", machine, homes) if machine else several)


def _is_current(golden: Golden, current: Golden) -> bool:
    ours, theirs = current.build.source, golden.build.source
    if (ours.digest, ours.commands, ours.lock) != (theirs.digest, theirs.commands, theirs.lock):
        return False
    return current.capture == golden.capture or current.machine.hardware != golden.machine.hardware


def _rebuild(
    context: RunContext, folder: Path, goldens: Sequence[Golden], batch: str, for_a_run: bool
) -> list[Imported]:
    source = goldens[0].build.source
    hint = f"; if it needs files that the export left out: {how_to_name(source.left_out)}" * bool(source.left_out)
    _find_source(context, folder, source)
    try:
        opened, checked = answers_to(context, Rerun(source, tuple(goldens)))
    except Unbuilt as error:
        raise Unbuilt(f"{error}{hint}") from None
    assert isinstance(opened, Opened) and isinstance(checked, Checked)
    machine, found, early = opened.machine, [], checked
    if placed := tuple(g for g in goldens if (one := checked.checks.get(g.cell.id)) and one.holds_path):
        _, answer = answers_to(context, Rerun(source, placed, goldens[0].build.id))  # early goldens hashed that path
        assert isinstance(answer, Checked)
        early = answer
    for golden in goldens:
        build = replace(golden.build, source=replace(source, python=opened.build.source.python))
        taken = replace(golden, id=secrets.token_hex(8), run=None, action="import", batch=batch)
        taken = replace(taken, build=build, machine=replace(golden.machine, name=machine.name))
        if (check := checked.checks.get(golden.cell.id)) is None:
            trouble = checked.troubles[golden.cell.id]
            # A run keeps it and reports that it does not run, where a first golden would hide that.
            kept = for_a_run and trouble.status != "skipped"
            found.append(Imported(taken, "differs" if kept else "failed", trouble.reason + hint))
            continue
        here = replace(taken, build=opened.build, machine=machine, capture=folded(check.capture))
        if any(
            one.capture.inputs == filled_in(golden.capture, one).inputs
            and (one.capture.output == filled_in(golden.capture, one).output or not check.rules.deterministic)
            for one in (check, early.checks.get(golden.cell.id, check))
        ):
            found.append(Imported(here, "reproduced"))
        elif machine.hardware != golden.machine.hardware:
            why = "other hardware gives other bits, so this machine's are its golden"
            found.append(Imported(here, "rerecorded", why))
        else:
            why = "it no longer gives its exported bits on the same hardware; those stay its golden"
            blind = f"; {BLIND_THEN}" * (golden.capture.reader < check.capture.reader)
            found.append(Imported(taken, "differs", why + blind + hint))
    return found


def _find_source(context: RunContext, folder: Path, source: Source) -> None:
    """From the database, an archive, its commit or the project folder: whichever gives the very same files."""
    # Only the files are wanted: the golden has its own lock.
    project, machine = context.project, replace(context.machine, environment=EnvironmentSettings())
    context, source = replace(context, machine=machine), replace(source, lock=None)
    if (archive := archive_of(folder, source)).exists():  # a newer one may hold files that the last withheld
        _unzip(project, archive)
    listing, why = project.blobs / source.digest, "it was not made from a commit"
    if not listing.exists() and source.commit and (source.left_out or not source.dirty):
        try:
            freeze(context, source.commit)
            why = "its commit now gives other files (have [source] exclude or include changed?)"
        except BadInput:
            why = "its commit is not in the repository (is this a shallow clone?)"
    if not listing.exists():
        sorted_out(project, freeze_folder(context))  # as an export would, it also lists the files without strays
    if not listing.exists():
        raise Failure(
            f"the source of {source.label} is not here: {why}; export it with `watchd baseline export --sources`"
        )
    if lacking := lacking_files(project, source):
        raise Failure(f"the export lacks untracked files that nobody named; add them: {how_to_name(lacking)}")


def _unzip(project: Project, path: Path) -> None:
    """Each member is stored under the digest of what it holds, so its name is never trusted."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > (project.settings.source.max_mb + 64) * 2**20:
                raise BadInput(f"{path} unpacks to more than source.max_mb")
            for member in archive.infolist():
                put_blob(project.blobs, archive.read(member))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise BadInput(f"{path}: {error}") from None

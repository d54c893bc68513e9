"""Drops old trials, outputs, logs and caches; never a verdict, or what it takes to rebuild a golden."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from watchd.config.project import Project
from watchd.files import children, remove, write_atomically
from watchd.host.control import Control, machine_turn, now
from watchd.scheduling import queue
from watchd.site.publishing import republish
from watchd.store import backups, retention, runs
from watchd.store.blobs import blobs_of
from watchd.store.database import Store, open_store
from watchd.store.goldens import current_goldens
from watchd.upkeep.caches import tidy_caches

SLACK_BYTES = 8 << 20


@dataclass(frozen=True)
class Pruned:
    runs: int
    bytes_before: int
    bytes_after: int


def prune(project: Project, control: Control, days: float | None, dry_run: bool) -> Pruned:
    cutoff = _cutoff(project.settings.retention.days if days is None else days)
    with control.catching_signals(), machine_turn(project, control, "`watchd prune`"):
        before = _size(project)
        with open_store(project) as store:
            store.require_own("prune")
            expired = retention.expired_runs(store, cutoff, project.settings.retention.runs)
            if dry_run:
                return Pruned(len(expired), before, before)
            # Caches first: on a full disk, the database needs room even to delete.
            tidy_caches(project, current_goldens(store), spare=0)
            _drop(store, expired, cutoff)
            republish(store, afresh=True)
        _compact(project)
        return Pruned(len(expired), before, _size(project))


def prune_when_due(project: Project) -> None:
    """After a daemon's run. It copies the database only once that has doubled, so the cost stays in proportion."""
    cutoff = _cutoff(project.settings.retention.days)
    with open_store(project) as store:
        if store.held_by:
            return
        expired = retention.expired_runs(store, cutoff, project.settings.retention.runs)
        _drop(store, expired, cutoff)
        if expired:
            republish(store)  # or pages would link to the runs that went
    compacted = 0
    with suppress(OSError, ValueError):
        compacted = int((project.state / "compacted").read_text())
    if project.database.stat().st_size > 2 * compacted + SLACK_BYTES:
        _compact(project)


def _cutoff(days: float) -> datetime:
    return now() - timedelta(days=min(days, 365_000))


def _drop(store: Store, expired: list[str], cutoff: datetime) -> None:
    project = store.project
    if expired:
        cached = set(children(project.blobs))
        retention.drop_expired(store, expired, blobs_of(store, retention.needed_sources(store, expired)))
        for path in set(children(project.blobs)) - cached:
            path.unlink()
    for run in expired:
        remove(project.logs / run)
    # Logs of `compare` and the like belong to no stored run.
    kept = {run.id for run in runs.unpruned_runs(store)} | {place.request.id for place in queue.places(project)}
    for folder in (*children(project.logs), *children(project.cache / "mirrors")):
        if folder.name not in kept and folder.stat().st_mtime < cutoff.timestamp():
            remove(folder)


def _compact(project: Project) -> None:
    backups.compact(project)
    write_atomically(project.state / "compacted", str(project.database.stat().st_size))


def _size(project: Project) -> int:
    paths = (*project.state.rglob("*"), *project.cache.rglob("*"))
    return sum(path.lstat().st_size for path in paths if not path.is_dir())

"""watchd backup, restore and prune."""

from pathlib import Path
from typing import Annotated

import typer

from watchd.cli.options import Json, ProjectOption, argument, option
from watchd.cli.printing import answer, progress
from watchd.config.project import open_project
from watchd.errors import BadInput
from watchd.files import write_atomically
from watchd.host.control import machine_turn, now
from watchd.scheduling import queue
from watchd.text.phrases import amount, count


def backup(
    target: Annotated[Path | None, argument("[FILE]", "A new file or a folder; by default .watchd/backups/.")] = None,
    force: Annotated[bool, option("--force", "Replace the file if it exists.")] = False,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Copy all history and goldens into one file. The daemon can keep running."""
    from watchd.store.backups import back_up

    opened = open_project(project)
    if target is None or target.is_dir():
        target = (target or opened.state / "backups") / f"watchd-{now():%Y%m%d-%H%M%S}.duckdb"
    if target.resolve() == opened.database.resolve():
        raise BadInput("that is the database itself")
    if target.exists() and not force:
        raise BadInput(f"{target} exists; --force replaces it")
    target.parent.mkdir(parents=True, exist_ok=True)
    back_up(opened, target.resolve())
    size = target.stat().st_size
    answer(as_json, {"backup": target, "bytes": size}, [f"wrote {target} ({amount(size, 'B')})"])


def restore(
    source: Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False)],
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Put a backup in the database's place. The present database is kept beside it."""
    from watchd.site.publishing import republish
    from watchd.store import backups
    from watchd.store.database import open_store

    opened = open_project(project)
    if holder := queue.daemon_of(opened):
        raise BadInput(f"stop the daemon first ({holder})")
    with progress() as control, machine_turn(opened, control, "`watchd restore`"):
        aside, machines = backups.restore(opened, source)
        if len(machines) == 1:  # the goldens belong to that name
            write_atomically(opened.state / "machine", machines[0] + "\n")
        with open_store(open_project(opened.root)) as store:
            republish(store, afresh=True)
    kept = [f"The database that it replaced is in {aside}."] if aside else []
    answer(as_json, {"restored": source, "replaced": aside}, [f"Restored {source}.", *kept])


def prune(
    days: Annotated[
        float | None, option("--days", "Keep this many days, in place of retention.days.", min=0, max=1e9)
    ] = None,
    dry_run: Annotated[bool, option("--dry-run", "Only count the runs.")] = False,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Drop old trials, outputs, logs and caches. Verdicts and goldens stay."""
    from watchd.upkeep import retention

    with progress() as control:
        done = retention.prune(open_project(project), control, days, dry_run)
    sizes = f"its state and caches went from {amount(done.bytes_before, 'B')} to {amount(done.bytes_after, 'B')}"
    runs = count(done.runs, "run")
    answer(as_json, done, [f"Would prune {runs}." if dry_run else f"Pruned {runs}; {sizes}."])

"""Whole copies of the database: to back it up, to restore it, and to compact it."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import duckdb

from watchd.config.project import Project
from watchd.errors import BadInput, Failure
from watchd.files import locked, remove, sync
from watchd.store.database import Store, files_of, is_held, open_store, opened
from watchd.store.engine import connect, quoted
from watchd.store.schema import migrate, version_of


def _copy_into(store: Store, target: Path) -> None:
    """A whole, compact copy that needs no log file beside it."""
    for path in files_of(target):
        remove(path)
    try:
        store.connection.execute(
            f"ATTACH {quoted(target)} AS copy (TYPE duckdb); COPY FROM DATABASE watchd TO copy; DETACH copy"
        )
    except BaseException:
        for path in files_of(target):
            remove(path)
        raise
    sync(target)


def back_up(project: Project, target: Path) -> None:
    partial = target.with_name(f".{target.name}.partial")
    with open_store(project) as store:
        try:
            _copy_into(store, partial)
        except duckdb.IOException as error:  # about the target: the database itself needs no restore
            raise Failure(f"{target} could not be written: {str(error).splitlines()[0]}") from None
    partial.replace(target)


def compact(project: Project) -> None:
    """Deletes never shrink a DuckDB file; a copy does."""
    partial = project.database.with_name("compact.duckdb")
    with locked(project.state / "database.lock"):
        with opened(project) as store:
            store.require_own("compact the database")
            store.connection.execute("CHECKPOINT")
            _copy_into(store, partial)
        partial.replace(project.database)


def restore(project: Project, backup: Path) -> tuple[Path | None, list[str]]:
    """Returns where the replaced database went, and the machines that the backup knows."""
    incoming = project.database.with_name("incoming.duckdb")
    with locked(project.state / "database.lock"):
        try:
            machines = _copy_and_verify(backup, incoming)
            _refuse_if_held(project)
            aside = None
            if replaced := [path for path in (*files_of(project.database), project.state / "spool") if path.exists()]:
                aside = project.state / f"replaced-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
                aside.mkdir()
                for path in reversed(replaced):
                    path.rename(aside / path.name)
            incoming.rename(project.database)
        finally:
            for path in files_of(incoming):
                remove(path)
    return aside, machines


def _copy_and_verify(backup: Path, incoming: Path) -> list[str]:
    with backup.open("rb") as file:
        if file.read(12)[8:] != b"DUCK":
            raise BadInput(f"{backup} is not a DuckDB file, so it is no backup of watchd's")
    for source, target in zip(files_of(backup), files_of(incoming), strict=True):
        remove(target)
        if source.exists():
            shutil.copyfile(source, target)
    try:
        with connect(incoming) as connection:
            if not version_of(connection):
                raise BadInput("the database is empty")
            migrate(connection)
            # Reading everything makes DuckDB test each block's checksum.
            for (table,) in connection.execute("SELECT table_name FROM duckdb_tables()").fetchall():
                name = table.replace('"', '""')
                connection.execute(f'SELECT max(hash(COLUMNS(*))) FROM "{name}"').fetchall()
            return [name for (name,) in connection.execute("SELECT DISTINCT name FROM machines").fetchall()]
    except (duckdb.Error, BadInput) as error:
        why = str(error).splitlines()[0].replace(str(incoming), str(backup))
        raise BadInput(f"{backup} can't be restored: {why}") from None


def _refuse_if_held(project: Project) -> None:
    try:
        if project.database.exists():
            with connect(project.database):
                pass
    except duckdb.Error as error:  # anything but a lock is the damage that a restore is for
        if is_held(error):
            raise BadInput("another program holds the database open; close it there") from None

"""Short connections to the project's database, also while another program holds it open."""

import secrets
import shlex
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import duckdb
from msgspec.json import decode

from watchd.config.project import Project
from watchd.config.state import CREATED, DATABASE, copy_folder, keep_copy, recover
from watchd.errors import BadInput, Failure
from watchd.files import has_blob, locked, remove, write_atomically
from watchd.store import spool
from watchd.store.engine import connect, execute
from watchd.store.schema import migrate
from watchd.store.spool import Entry, to_json

T = TypeVar("T")
PATIENCE = 1.0  # seconds to wait for someone's quick query
# Subqueries over a parameter that lists strings: each of them, and each as `id` beside its `place` in the list.
_STRINGS = "from_json(?::JSON, '[\"VARCHAR\"]')"
AMONG = f"SELECT unnest({_STRINGS})"
NUMBERED = f"SELECT unnest(ids) AS id, generate_subscripts(ids, 1) - 1 AS place FROM (SELECT {_STRINGS} AS ids)"
_UNUSABLE = duckdb.IOException, duckdb.FatalException, duckdb.TransactionException, duckdb.SerializationException
# When this changes, the copy outside the tree is renewed. It does not with each study, since a real copy takes time.
_REVISION = (
    "SELECT (SELECT sum(hash(id, machine, undone)) FROM goldens), (SELECT sum(hash(id, finished)) FROM runs "
    "WHERE finished IS NOT NULL), (SELECT sum(hash(record)) FROM silences), (SELECT count(*) FROM points)"
)


@dataclass(frozen=True)
class Store:
    project: Project
    connection: duckdb.DuckDBPyConnection
    held_by: str | None  # set while this is a stand-in, and writes wait in the spool
    only: str | None = None  # the machine that a command chose

    @property
    def machine_names(self) -> list[str]:
        return [self.only] if self.only else self.project.machine_names

    def execute(self, query: str, *parameters: Any) -> duckdb.DuckDBPyConnection:
        """A list, tuple or set goes in as JSON, for `AMONG` or `NUMBERED`. That binds far faster than a Python list."""
        bound = [to_json(one) if isinstance(one, list | tuple | set) else one for one in parameters]
        return execute(self.connection, query, *bound)

    def rows(self, query: str, *parameters: Any) -> list[tuple[Any, ...]]:
        return self.execute(query, *parameters).fetchall()

    def column(self, query: str, *parameters: Any) -> list[Any]:
        return [row[0] for row in self.rows(query, *parameters)]

    def records(self, kind: type[T], query: str, *parameters: Any) -> list[T]:
        return [decode(text, type=kind) for text in self.column(query, *parameters)]

    def machines(self, name: str | None) -> list[str]:
        """This machine, or with no name, each that the store covers."""
        return [name] if name else self.machine_names

    def commit(self, entry: Entry) -> None:
        """Blobs are taken from the project's cache."""
        if not entry.rows:
            return
        folder = self.project.state / "spool"
        last = max((int(path.name.partition("-")[0]) for path in spool.waiting(folder)), default=0)
        blobs = [self.project.blobs / digest for digest in self.lacking(entry.blobs)]
        spool.write(folder, f"{last + 1:09}-{secrets.token_hex(8)}", entry, filter(Path.exists, blobs))
        self.catch_up()

    def catch_up(self) -> None:
        for folder in spool.waiting(self.project.state / "spool"):
            spool.apply(self.connection, folder)
            if self.held_by is None:
                spool.discard(folder)

    def lacking(self, digests: Iterable[str]) -> list[str]:
        wanted = sorted(digests)
        return self.column(f"{AMONG} EXCEPT SELECT digest FROM blobs", wanted) if wanted else []

    def fetch_blobs(self, digests: Iterable[str]) -> None:
        """Puts stored blobs into the project's cache, where they are missing or damaged."""
        if missing := [digest for digest in digests if not has_blob(self.project.blobs, digest)]:
            found = self.execute(f"SELECT digest, data FROM blobs WHERE digest IN ({AMONG})", missing)
            while row := found.fetchone():
                write_atomically(self.project.blobs / row[0], row[1])

    def require_own(self, doing: str) -> None:
        if self.held_by:
            raise Failure(f"can't {doing} while {self.held_by} holds the database open; close it there")


def files_of(database: Path) -> Sequence[Path]:
    return database, database.with_name(f"{database.name}.wal")


@contextmanager
def open_store(project: Project, machine: str | None = None) -> Iterator[Store]:
    """watchd's own processes take turns by a lock, so DuckDB's refusal always means an outsider."""
    only = machine and project.machine(machine).name
    with locked(project.state / "database.lock"), opened(project) as store:
        yield replace(store, only=only)


@contextmanager
def opened(project: Project) -> Iterator[Store]:
    """For a caller that holds the database lock itself."""
    try:
        with ExitStack() as stack:
            connection, held_by = _connect(project, stack)
            try:
                migrate(connection)
            except BadInput as error:
                raise BadInput(f"{project.database}: {error}") from None
            store = Store(project, connection, held_by)
            store.catch_up()
            yield store
            (revision,) = store.rows(_REVISION)
        if held_by is None:
            keep_copy(project.root, str(revision))
    except _UNUSABLE as error:
        raise _unusable(error) from None


def is_held(error: duckdb.Error) -> bool:
    """By its opening words, since the rest may speak of a damaged block, or quote any path."""
    return str(error).startswith("IO Error: Could not set lock on file")


def _unusable(error: duckdb.Error) -> Failure:
    advice = "" if "No space" in str(error) else "; if it is damaged, `watchd restore` puts a backup in its place"
    return Failure(f"the database could not be used: {str(error).splitlines()[0]}{advice}")


def _connect(project: Project, stack: ExitStack) -> tuple[duckdb.DuckDBPyConnection, str | None]:
    folder = project.state / "stand-in"
    _ensure_database(project)
    deadline = time.monotonic() + (0 if folder.exists() else PATIENCE)
    while True:
        try:
            connection = stack.enter_context(connect(project.database))
        except duckdb.Error as error:
            if not is_held(error):
                raise _unusable(error) from None
            if time.monotonic() >= deadline:
                holder = str(error).partition("held in ")[2].partition(")")[0]
                connection = stack.enter_context(connect(_stand_in(project.database, folder)))
                return connection, f"{holder})" if holder else "another program"
            time.sleep(0.05)
        else:
            remove(folder)
            return connection, None


def _ensure_database(project: Project) -> None:
    """A second, empty database would take whatever is measured next for the goldens, regressions and all."""
    marker = project.state / CREATED
    recover(project.root)
    if not project.database.exists():
        if marker.exists():
            copy = copy_folder(project.root) / DATABASE
            raise Failure(
                f"{project.database} is missing, and the goldens with it. Put it back, or a backup with "
                f"`watchd restore {shlex.quote(str(copy)) if copy.exists() else 'FILE'}`. "
                f"To start afresh on purpose, delete {marker}"
            )
        _create(project.database)
    if not marker.exists():
        write_atomically(marker, "While this file exists, watchd does not replace a lost database with an empty one.\n")


def _create(database: Path) -> None:
    """Under another name first: a file cut short while DuckDB writes its header would never open."""
    partial = database.with_name("new.duckdb")
    for path in (*files_of(partial), files_of(database)[1]):
        remove(path)
    with connect(partial) as connection:
        migrate(connection)
    partial.rename(database)


def _stand_in(database: Path, folder: Path) -> Path:
    """A copy to read, and to lay the waiting entries over, so that goldens, findings and alerts go on as ever."""

    def signature() -> str:
        return str([(path.stat().st_size, path.stat().st_mtime_ns) for path in files_of(database) if path.exists()])

    origin = folder / "origin"
    for _ in range(5):
        with suppress(FileNotFoundError):
            before = signature()
            if origin.exists() and origin.read_text() == before:
                return folder / database.name
            remove(folder)
            folder.mkdir(parents=True)
            for path in filter(Path.exists, files_of(database)):
                shutil.copyfile(path, folder / path.name)
            write_atomically(origin, before)
    raise Failure(f"another program keeps writing to {database}; close it there")

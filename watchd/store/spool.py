"""Every new record goes to disk first, and then into the database in one transaction, exactly once."""

import glob
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import msgspec
from duckdb import DuckDBPyConnection

from watchd.errors import Failure
from watchd.files import children, link_or_copy, remove, sync, write_atomically
from watchd.store.engine import execute
from watchd.store.schema import COMPLETIONS

BLOB_BYTES_AT_ONCE = 64 << 20
# What an entry's own content can cause. A full disk or a damaged database is not among them: the entry must wait.
DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    FileNotFoundError,
    NotADirectoryError,
    duckdb.DataError,
    duckdb.IntegrityError,
    duckdb.ProgrammingError,
)


@dataclass
class Entry:
    """Rows by table, and the blobs that they name. A row replaces the one with its key, where a table has keys."""

    rows: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    blobs: set[str] = field(default_factory=set)

    def add(self, table: str, **row: Any) -> None:
        self.rows.setdefault(table, []).append(row)


def to_json(value: Any) -> str:
    text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False, allow_nan=False)
    return text.encode(errors="replace").decode()  # half a surrogate pair, from a file name, is no JSON


def write(spool: Path, name: str, entry: Entry, blobs: Iterable[Path]) -> None:
    """An entry counts once its folder has its name; a partial one is ignored and later removed."""
    partial = spool / ".partial"
    remove(partial)
    partial.mkdir(parents=True)
    for blob in blobs:
        link_or_copy(blob, partial / blob.name)
    write_atomically(partial / "rows.json", to_json(entry.rows), durable=True)
    partial.rename(spool / name)
    sync(spool)


def waiting(spool: Path) -> list[Path]:
    return [path for path in children(spool) if path.name.partition("-")[0].isdecimal()]


def apply(connection: DuckDBPyConnection, folder: Path) -> None:
    if execute(connection, "SELECT 1 FROM applied WHERE entry = ?", folder.name).fetchall():
        return
    try:
        _insert(connection, folder)
    except DAMAGE as error:
        with suppress(duckdb.TransactionException):  # none had begun
            connection.rollback()
        aside = folder.parent.with_name("spool-rejected") / folder.name
        aside.parent.mkdir(exist_ok=True)
        remove(aside)
        folder.rename(aside)
        why = f"unknown or missing name {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise Failure(
            f"a damaged spool entry was not stored ({why[:200]}); it is now in {aside}. Run the command again"
        ) from None


def _insert(connection: DuckDBPyConnection, folder: Path) -> None:
    rows = json.loads((folder / "rows.json").read_bytes())
    connection.begin()
    for table, listed in rows.items():
        columns = execute(connection, "SELECT name, type, pk FROM pragma_table_info(?)", table).fetchall()
        kinds = {name: kind for name, kind, _ in columns}
        if key := next((name for name, _, primary in columns if primary), None):
            listed = list({row[key]: row for row in listed}.values())
        # One JSON parameter: row by row is hundreds of times slower.
        shape = [{column: kinds[column] for column in listed[0]}]
        execute(
            connection,
            f"INSERT {'OR REPLACE' * bool(key)} INTO {table} BY NAME "
            "SELECT unnest(from_json_strict(?::JSON, ?), max_depth := 2)",
            json.dumps(listed),
            json.dumps(shape),
        )
    for batch in _batches([path for path in children(folder) if path.name != "rows.json"]):
        connection.execute(
            "INSERT INTO blobs SELECT parse_filename(filename), content FROM read_blob(?) "
            "WHERE parse_filename(filename) = sha256(content) "
            "AND parse_filename(filename) NOT IN (SELECT digest FROM blobs)",
            [[glob.escape(str(path)) for path in batch]],
        )
    for table in rows.keys() & COMPLETIONS:
        execute(connection, COMPLETIONS[table])
    execute(connection, "INSERT INTO applied VALUES (?)", folder.name)
    connection.commit()


def discard(folder: Path) -> None:
    """Renamed first, so that no half of it is ever taken for an entry."""
    gone = folder.with_name(".applied")
    remove(gone)
    remove(folder.rename(gone))


def _batches(paths: list[Path]) -> list[list[Path]]:
    batches: list[list[Path]] = []
    size = BLOB_BYTES_AT_ONCE
    for path in paths:
        if (size := size + path.stat().st_size) >= BLOB_BYTES_AT_ONCE:
            batches.append([])
            size = path.stat().st_size
        batches[-1].append(path)
    return batches

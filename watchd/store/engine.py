"""Opens database files in a DuckDB engine that stays. Starting one takes six times as long as attaching a file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import duckdb

CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "storage_compatibility_version": "v1.4.0",
    "threads": 1,
    # Between uses an engine keeps no threads, and nothing of the files that it has read.
    "async_threads": 0,
    "enable_external_file_cache": False,
}
_IDLE: SimpleQueue[duckdb.DuckDBPyConnection] = SimpleQueue()
_PARSED: dict[str, list[duckdb.Statement]] = {}


def quoted(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


@contextmanager
def connect(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """Afterwards the file is closed, and its lock is free."""
    try:
        engine = _IDLE.get_nowait()
    except Empty:
        engine = duckdb.connect(config=CONFIG)
    spill, reusable = path.with_name(f"{path.name}.tmp"), False
    try:
        with engine.cursor() as connection:
            connection.execute(
                f"SET temp_directory = {quoted(spill)}; SET TimeZone = 'UTC';"
                f"ATTACH {quoted(path)} AS watchd (TYPE duckdb); USE watchd"
            )
            yield connection
        with suppress(duckdb.Error):  # a checkpoint that a full disk refuses: what was committed is in the log
            engine.execute("DETACH watchd")
            reusable = not spill.exists()  # once it has spilled, it can't be given another folder
    finally:
        if reusable:
            _IDLE.put(engine)
        else:
            engine.close()


def close_idle() -> None:
    """For a process that lasts: an engine grows by some kilobytes with each file that it opens."""
    with suppress(Empty):
        while True:
            _IDLE.get_nowait().close()


def execute(connection: duckdb.DuckDBPyConnection, query: str, *parameters: Any) -> duckdb.DuckDBPyConnection:
    """Parses each text once, which is a good part of a small query. So values belong in the parameters."""
    if query not in _PARSED:
        _PARSED[query] = connection.extract_statements(query)
    for statement in _PARSED[query]:
        connection.execute(statement, parameters)
    return connection

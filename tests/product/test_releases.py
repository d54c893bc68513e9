"""What each release stored opens whole, and its goldens are still `exact`. releases/make.py made the archives."""

import json
import shutil
import subprocess
from pathlib import Path

import duckdb
import pytest

from tests.support import Workspace, opened, run_here, sql
from watchd.goldens import moves
from watchd.records.builds import Selection

ARCHIVES = sorted(Path(__file__).with_name("releases").glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name[:7])
def released(request, tmp_path):
    subprocess.run(["tar", "-xf", request.param, "--no-same-owner"], cwd=tmp_path, check=True)
    return Workspace(tmp_path / "project")


def stored(database):
    with duckdb.connect(database, read_only=True) as connection:
        tables = {name for (name,) in connection.sql("SELECT table_name FROM duckdb_tables()").fetchall()}
        rows = "SELECT to_json(t) FROM {} t ORDER BY rowid"
        return {
            table: [json.loads(text) for (text,) in connection.sql(rows.format(table)).fetchall()]
            for table in tables - {"schema_version", "applied"}
        }


def holds(now, then):
    """Whether every value that was stored is still there. Rows and records may have gained fields."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    return now == then


def assert_whole(project, before):
    sql(project, "SELECT 1")
    after = stored(opened(project).database)
    for table, rows in before.items():
        assert rows and len(after[table]) == len(rows), table
        assert all(any(holds(now, then) for now in after[table]) for then in rows), table


def assert_exact(project):
    results = run_here(project, "norm", "timed", budget=0.1).results
    assert [(result.outputs.verdict, bool(result.golden)) for result in results] == [("exact", True)] * 4


def test_its_project_opens_and_goes_on(released):
    assert_whole(released, stored(released.root / ".watchd/watchd.duckdb"))
    assert_exact(released)
    assert [result.cell.variant for result in run_here(released, "troubled").results] == ["exact", "off", "crashes"]
    findings = "SELECT kind FROM findings WHERE closed IS NULL AND kind NOT IN ('hardware', 'noisy') ORDER BY kind"
    assert sql(released, findings) == [("broken",), ("failed",), ("wrong",)]
    old = "SELECT count(*) FROM notices WHERE (record ->> '$.symptom.kind') IN ('broken', 'failed', 'wrong')"
    assert sql(released, old) == [(3,)], "an upgrade announces nothing again"
    moves.roll_back(opened(released), Selection(), "ada", "")
    assert ("changed",) in sql(released, findings)


def test_its_backup_is_restored(released):
    backup = released.root.parent / "backup.duckdb"
    shutil.rmtree(released.root / ".watchd")
    released.watchd("restore", backup, expect=0)
    assert_whole(released, stored(backup))
    assert_exact(released)


def test_its_export_is_imported(released):
    shutil.rmtree(released.root / ".watchd")
    shutil.rmtree(released.root / ".git")  # so the sources come from their archives
    imported = released.watchd("baseline", "import", "--json", expect=0).json["goldens"]
    assert [golden["outcome"] for golden in imported] == ["reproduced"] * 7
    assert_exact(released)

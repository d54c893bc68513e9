"""What each release stored opens whole, and its goldens are still `exact`. releases/make.py made the archives."""

import json
import shutil
import subprocess
from pathlib import Path

import duckdb
import pytest

from tests.support import Workspace, opened, run_here, sql
from watchd.alerts import triage
from watchd.errors import BadInput
from watchd.goldens import moves
from watchd.judge.findings.following import mutes
from watchd.records.builds import Cell, Selection
from watchd.store import alerts, spool
from watchd.store.database import open_store
from watchd.store.steps import stored_steps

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


@pytest.mark.parametrize("spooled", [False, True], ids=["in the database", "in the spool"])
def test_what_it_kept_in_wording_is_now_in_fields(released, spooled):
    database = released.root / ".watchd/watchd.duckdb"
    rows = {
        table: own for table, own in stored(database).items() if table in ("findings", "notices", "silences", "steps")
    }
    # What takes many nights to arise is added here, in the release's own form.
    model = next(row for row in rows["findings"] if row["kind"] == "broken")
    subjects = {
        "broken": "nightly",
        "unfinished": "weekly",
        "unwatched": "quick",
        "step": "golden a seen b",
        "worse": "rate",
    }
    for kind, figure in subjects.items():
        symptom = model["record"]["symptom"] | {"kind": kind, "figure": figure}
        rows["findings"].append(model | {"id": kind, "record": model["record"] | {"id": kind, "symptom": symptom}})
    mark = {"time": model["record"]["opened"], "seen": model["record"]["opened"], "change": 0.1, "scope": {"study": ""}}
    rows["steps"][0]["record"]["marks"] = [mark | {"figure": figure} for figure in ("paired a", "golden a seen b")]
    rows["silences"][0]["record"]["target"] = "tr?ubled/[a-c]*"
    with duckdb.connect(database) as connection:
        connection.execute("DELETE FROM findings; DELETE FROM notices; DELETE FROM silences; DELETE FROM steps")
        for table, row in () if spooled else ((table, row) for table, own in rows.items() for row in own):
            values = list((row | {"record": json.dumps(row["record"])}).values())
            connection.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values)
    if spooled:
        spool.write(database.with_name("spool"), "000000001-old", spool.Entry(rows), [])

    with open_store(opened(released)) as store:
        found = {one.id: one for one in alerts.findings(store, model["machine"], closed_too=True)}
        (mute,), marks = alerts.silences(store), [mark for one in stored_steps(store).values() for mark in one.marks]
    assert {row["id"]: row["record"]["symptom"]["figure"] for row in rows["findings"]} == {
        name: one.symptom.subject for name, one in found.items()
    }
    fields = ("webhook", "schedule", "coverage", "step", "unlike_reference")
    filled = {(one.symptom.kind, name, getattr(one.symptom, name)) for one in found.values() for name in fields}
    assert {one for one in filled if one[2]} == {
        ("broken", "webhook", "hook"),
        ("broken", "schedule", "nightly"),
        ("unfinished", "schedule", "weekly"),
        ("unwatched", "coverage", "quick"),
        ("step", "step", "golden a seen b"),
        ("wrong", "unlike_reference", True),
    }
    promotions = sql(released, "SELECT DISTINCT 'changed', batch FROM goldens WHERE action = 'promote'")
    assert {(one.symptom.kind, one.move) for one in found.values() if one.move} == set(promotions) != set()
    assert sql(released, "SELECT max(record ->> '$.symptom.webhook') FROM notices") == [("hook",)]
    assert [(mark.figure, mark.basis) for mark in marks] == [("paired a", "paired"), ("golden a seen b", "golden")]
    assert [mutes(mute, Cell("troubled", {}, variant)) for variant in ("crashes", "off")] == [True, False]
    with pytest.raises(BadInput, match="unknown study"):  # in a new mute, only * is special
        triage.mute(opened(released), "tr?ubled", "ada", "", None)


def test_a_cell_that_leaves_the_watch_with_the_upgrade_is_announced(released):
    released.edit("studies/norm.py", "(atol=0.1)", "(atol=0.1, deterministic=False)")
    released.edit("studies/norm.py", "(check=False)", "(check=False, advisory=True)")
    run_here(released, "norm")
    assert sql(released, "SELECT record ->> '$.symptom.text' FROM findings WHERE kind = 'unwatched' ORDER BY 1") == [
        ("norm/close n=3 turned from exact bits to a tolerance on bench-1",),
        ("norm/undefined n=3 turned advisory on bench-1",),
    ]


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

"""The database: migrations, the spool, and sharing it with a notebook."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import duckdb
import pytest

from tests.support import constant_study, opened, run_here, sql
from tests.support.scripted import History, new
from watchd.errors import BadInput, Failure
from watchd.goldens import moves
from watchd.judge.latency.series import series_of
from watchd.judge.latency.standards import standard_for
from watchd.judge.latency.verdicts import judge_latency
from watchd.records.builds import Selection
from watchd.records.evidence import Round, Rules, Side
from watchd.store import schema, spool
from watchd.store.database import open_store


@contextmanager
def notebook(project, read_only):
    """Another process that holds the database open."""
    code = f"import duckdb; held = duckdb.connect('.watchd/watchd.duckdb', read_only={read_only}); print(); input()"
    argv, pipe = [sys.executable, "-u", "-c", code], subprocess.PIPE
    with subprocess.Popen(argv, cwd=project.root, stdin=pipe, stdout=pipe) as process:
        assert process.stdout.readline()
        try:
            yield
        finally:
            process.communicate(b"\n")


@pytest.mark.parametrize("read_only", [False, True])
def test_runs_alerts_and_promotions_go_on_while_a_notebook_holds_the_database(project, receiver, read_only):
    project.write("watchd.toml", f'webhook.url = "{receiver.url()}"')
    project.write("studies/a.py", constant_study("kernel.VALUE", before="import kernel"))
    project.write("kernel.py", "VALUE = 1.0")
    run_here(project)
    with notebook(project, read_only):
        project.write("kernel.py", "VALUE = 2.0")
        assert "the results wait in .watchd/spool" in project.trigger(expect=1).err
        assert len(receiver.requests) == 1
        assert len(moves.promote(opened(project), Selection(), None, "ada", "").accepted) == 1
        shutil.rmtree(opened(project).cache)
        assert run_here(project).results[0].outputs.verdict == "exact"
        assert "writes will go in later" in project.watchd("status", expect=0).out
        assert "holds the database open" in project.watchd("prune", expect=3).err
    assert project.watchd("status", "--json", expect=0).json["spooled"] == 0
    with duckdb.connect(project.root / ".watchd/watchd.duckdb", read_only=True) as database:
        query = "SELECT outputs FROM results JOIN runs ON id = run ORDER BY started"
        assert database.execute(query).fetchall() == [("new",), ("changed",), ("exact",)]
        assert database.execute("SELECT who FROM current_goldens").fetchall() == [("ada",)]
        assert database.execute("SELECT state FROM deliveries").fetchall() == [("delivered",)]
    shutil.rmtree(opened(project).cache)
    assert run_here(project).results[0].outputs.verdict == "exact"


def test_an_entry_goes_in_once_though_its_folder_outlives_the_commit(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(spool, "discard", lambda _: None)
        History(project).run(new())
    project.write(".watchd/spool/.partial/rows.json", '{"results": [')
    assert spool.waiting(project.root / ".watchd/spool")
    assert sql(project, "SELECT count(*) FROM results") == [(1,)]
    assert spool.waiting(project.root / ".watchd/spool") == []


def test_a_migration_keeps_the_data_and_a_newer_schema_is_refused(project, monkeypatch):
    History(project).run(new())
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "ALTER TABLE runs ADD COLUMN note INT DEFAULT 7"])
        assert sql(project, "SELECT note FROM runs") == [(7,)]
        assert sql(project, "SELECT max(version) FROM schema_version") == [(len(schema.MIGRATIONS),)]
    with pytest.raises(BadInput, match=r"watchd\.duckdb: .*upgrade watchd"):
        sql(project, "SELECT 1")


def test_a_failed_migration_leaves_the_version_before_it(project, monkeypatch):
    History(project).run(new())
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "DELETE FROM results; SELECT nonsense"])
        with pytest.raises(duckdb.Error):
            sql(project, "SELECT 1")
    assert sql(project, "SELECT count(*) FROM results") == [(1,)]


def test_equal_outputs_and_sources_are_stored_once(project):
    project.write("studies/a.py", constant_study("b'ab' * 5000", "b'ab' * 5000"))
    run_here(project)
    blobs = sql(project, "SELECT digest FROM blobs ORDER BY digest")
    run_here(project)
    assert sql(project, "SELECT digest FROM blobs ORDER BY digest") == blobs
    assert sql(project, "SELECT count(*) FROM blobs WHERE octet_length(data) = 10000") == [(1,)]


def stored_rounds(store, run):
    def side(trials, singles, figures):
        return Side(tuple(trials), json.loads(figures), tuple(singles))

    rows = store.rows(
        "SELECT candidate, candidate_singles, candidate_figures, golden, golden_singles, golden_figures, "
        "calls, placements, reference, confirms, discarded, device FROM rounds WHERE run = ? ORDER BY round",
        run,
    )
    return [Round(side(*row[:3]), side(*row[3:6]), *row[6:9], tuple(row[9]), *row[10:]) for row in rows]


def test_a_verdict_can_be_worked_out_again_from_its_stored_trials(project):
    study = constant_study("time.sleep(kernel.PAUSE)", before="import time, kernel").replace("timed=False", "")
    project.write("studies/a.py", study)
    project.write("kernel.py", "PAUSE = 0.001")
    run_here(project, budget=0.1)
    project.write("kernel.py", "PAUSE = 0.005")
    report = run_here(project, budget=2, threshold=0.3)
    (result,) = report.results
    with open_store(opened(project)) as store:
        rounds = stored_rounds(store, report.run.id)
    standard = standard_for(Rules(), 0.3, {}, report.studies[0].family)
    assert result.latency.change > 0.3
    assert judge_latency(rounds, series_of(rounds), standard) == replace(result.latency, cause=None)
    assert sql(project, "SELECT id FROM current_goldens") == [(result.golden,)]


def test_a_lost_database_is_not_replaced_by_an_empty_one(project, tmp_path):
    History(project).run(new())
    project.write("studies/a.py", constant_study(1))
    project.watchd("backup", tmp_path / "kept.duckdb", expect=0)
    (database := opened(project).database).unlink()
    said = project.watchd("trigger", expect=3).err
    assert "watchd restore" in said and "database-created" in said
    assert not database.exists()
    project.watchd("restore", tmp_path / "kept.duckdb", expect=0)
    assert sql(project, "SELECT count(*) FROM goldens") == [(1,)]
    database.unlink()
    (project.root / ".watchd/database-created").unlink()
    assert sql(project, "SELECT count(*) FROM goldens") == [(0,)]


@pytest.mark.parametrize(
    "rest", ["", '"nope": [{"a": 1}]}', '"runs": [{"id": "r", "nope": 1}]}', '"runs": [{"id": "r", "started": "x"}]}']
)
def test_a_damaged_spool_entry_is_set_aside_and_fails_one_command(project, rest):
    History(project).run(new())
    text = '{"silences": [{"id": "s", "record": {}}], ' + rest
    project.write(".watchd/spool/000000001-bad/rows.json", text)
    project.write(".watchd/spool/000000002-good/rows.json", '{"silences": [{"id": "t", "record": {}}]}')
    with pytest.raises(Failure, match="spool-rejected/000000001-bad"):
        sql(project, "SELECT 1")
    assert (project.root / ".watchd/spool-rejected/000000001-bad/rows.json").read_text() == text
    assert sql(project, "SELECT id FROM silences") == [("t",)]

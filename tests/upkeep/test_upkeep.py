"""backup, restore and prune."""

import re
import shutil
from datetime import timedelta

import duckdb
import pytest

from tests.support import Workspace, constant_study, opened, run_here, sql
from tests.support.scripted import History, new, timed
from watchd.errors import BadInput, Failure
from watchd.goldens import moves
from watchd.host.control import Control, now
from watchd.records.builds import Selection
from watchd.store import backups
from watchd.upkeep import retention


def test_a_backup_alone_brings_the_goldens_to_another_machine(project, tmp_path, monkeypatch):
    project.write("studies/a.py", constant_study(1.0))
    monkeypatch.setenv("WATCHD_MACHINE", "bench-1")
    run_here(project)
    monkeypatch.delenv("WATCHD_MACHINE")
    backup = project.watchd("backup", tmp_path, "--json", expect=0).json["backup"]
    assert "--force" in project.watchd("backup", backup, expect=2).err
    other = Workspace(tmp_path / "other")
    other.write("studies/a.py", constant_study(2.0))
    run_here(other)
    replaced = other.watchd("restore", backup, "--json", expect=0).json["replaced"]
    assert (other.root / replaced / "watchd.duckdb").exists()
    outputs = run_here(other).results[0].outputs
    assert (outputs.verdict, outputs.cause) == ("changed", "code")


def test_a_bad_backup_changes_nothing(project, tmp_path):
    History(project).run(new())
    backup = tmp_path / "it's a backup.duckdb"
    backups.back_up(opened(project), backup)
    whole = backup.read_bytes()
    with duckdb.connect(tmp_path / "foreign.duckdb") as foreign:
        foreign.execute("CREATE TABLE mine (x INT)")
    with duckdb.connect(backup) as newer:
        newer.execute("INSERT INTO schema_version VALUES (999)")
    bad = [b"", b"a,b\n1,2\n", whole[: len(whole) // 2], whole[:20000] + bytes(99 * [7]) + whole[20099:]]
    for data in [*bad, (tmp_path / "foreign.duckdb").read_bytes(), backup.read_bytes()]:
        backup.write_bytes(data)
        with pytest.raises(BadInput, match=backup.name):
            backups.restore(opened(project), backup)
        assert sql(project, "SELECT count(*) FROM results") == [(1,)]
    assert not list(project.root.glob(".watchd/replaced*"))


@pytest.mark.parametrize("kept", [0, 3 * 4096], ids=["whole", "blocks"])
def test_a_damaged_database_says_how_to_restore_and_can_be(project, tmp_path, kept):
    History(project).run(new())
    backups.back_up(opened(project), tmp_path / "backup")
    sound = opened(project).database.read_bytes()
    opened(project).database.write_bytes(sound[:kept].ljust(len(sound), b"?"))
    assert "`watchd restore`" in project.watchd("status", expect=3).err
    project.watchd("restore", tmp_path / "backup", expect=0)
    assert sql(project, "SELECT count(*) FROM current_goldens") == [(1,)]


def test_a_backup_that_cannot_be_written_does_not_blame_the_database(project, tmp_path):
    History(project).run(new())
    with pytest.raises(Failure, match="could not be written") as caught:
        backups.back_up(opened(project), tmp_path / "absent" / "backup")
    assert "restore" not in str(caught.value)


def test_prune_keeps_every_verdict_and_what_past_goldens_need(project):
    def run_with(word):
        project.write("studies/a.py", constant_study(f"b'{word}' * 1000"))
        return run_here(project)

    run_with("first")
    dropped = run_with("passing").run.id
    run_with("second")
    moves.promote(opened(project), Selection(), None, "ada", "")
    run_with("latest")
    verdicts = sql(project, "FROM results ORDER BY ALL")
    assert project.watchd("prune", "--json", expect=0).json["runs"] == 0
    control = Control(lambda _: None, lambda _: None)
    assert retention.prune(opened(project), control, 0, dry_run=True).runs == 3
    assert project.watchd("prune", "--days", "0", "--json", expect=0).json["runs"] == 3
    assert sql(project, "FROM results ORDER BY ALL") == verdicts
    stored = b"".join(data for (data,) in sql(project, "SELECT data FROM blobs"))
    assert [word in stored for word in (b"first", b"passing", b"second", b"latest")] == [True, False, True, True]
    assert not (opened(project).logs / dropped).exists()
    with pytest.raises(BadInput, match="was pruned"):
        moves.promote(opened(project), Selection(), dropped, "ada", "")

    moves.roll_back(opened(project), Selection(), "ada", "")
    shutil.rmtree(opened(project).cache)
    result = run_with("first").results[0]
    assert (result.status, result.outputs.verdict) == ("ok", "exact")


@pytest.mark.parametrize("rule", ["days = 25", "runs = 2"])
def test_retention_after_a_scheduled_run_leaves_no_dead_link(project, rule):
    history = History(project, f"retention.{rule}")
    for days, result in ((40, new()), (30, timed()), (20, timed()), (10, timed())):
        history.run(result, publish=True, started=now() - timedelta(days=days))
    retention.prune_when_due(history.project)
    assert sql(project, "SELECT pruned FROM runs ORDER BY started") == [(True,), (True,), (False,), (False,)]
    pages = list(history.project.site.rglob("*.html"))
    assert len(pages) == 7
    links = [page.parent / link for page in pages for link in re.findall(r'href="(.*?\.html)"', page.read_text())]
    assert [link for link in links if not link.exists()] == []
    assert len(list(history.project.site.glob("data/results/*"))) == 4, "a pruned run can still be compared"

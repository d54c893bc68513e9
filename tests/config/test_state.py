"""Goldens and caches against an ordinary week in a repository: cleaning, wiping, moving, renaming, damage."""

import os
import shutil
import subprocess
import time
from datetime import timedelta

import pytest

from tests.support import Workspace, constant_study, git, opened, run_here, sql, wait_for
from tests.support.scripted import MACHINE, History, new, timed
from watchd.admin import scaffold
from watchd.builds import seals
from watchd.config import state
from watchd.errors import BadInput, Failure
from watchd.files import lock_holder
from watchd.goldens import moves
from watchd.host.control import now
from watchd.records.builds import Selection
from watchd.scheduling import queue
from watchd.store import runs
from watchd.store.database import open_store


@pytest.fixture
def changed(project):
    """A golden of 1, and a commit that gives 2."""
    project.write("studies/a.py", constant_study("kernel.VALUE", before="import kernel"))
    project.write("kernel.py", "VALUE = 1")
    project.commit()
    run_here(project)
    project.write("kernel.py", "VALUE = 2")
    project.commit()
    return project


def assert_caught(project):
    """Only a golden that is whole, and runs again, can lay the blame on the code."""
    outputs = run_here(project).results[0].outputs
    assert (outputs.verdict, outputs.cause) == ("changed", "code")
    assert outputs.differences[0].first[0].expected == "1"


def test_git_clean_spares_the_state_and_git_never_sees_it(changed):
    backup = changed.watchd("backup", "--json", expect=0).json["backup"]
    changed.write("stray.o", "")
    git(changed.root, "clean", "-xdf")
    git(changed.root, "stash", "--all")
    assert not (changed.root / "stray.o").exists()
    assert all((changed.root / path).exists() for path in (backup, ".watchd/watchd.duckdb", ".watchd/site/index.html"))
    assert git(changed.root, "status", "--porcelain") == ""
    assert not opened(changed).cache.is_relative_to(changed.root)


def test_a_folder_that_becomes_a_repository_later_can_be_added_and_is_then_spared(project):
    History(project).run(new())
    project.commit()
    assert git(project.root, "ls-files") == "watchd.toml"
    opened(project)
    git(project.root, "clean", "-xdf")
    assert (project.root / ".watchd/watchd.duckdb").exists()


@pytest.mark.parametrize("event", ["the ignore line goes", "git starts anew", "a folder is split off"])
def test_git_can_add_everything_whatever_became_of_the_repository(project, event):
    project.write(".gitignore", ".watchd/\n")
    project.write("watchd.toml", "")
    project.commit()
    if event == "a folder is split off":
        project = Workspace(project.root / "inner")
        project.write("watchd.toml", "")
    opened(project)
    project.write(".gitignore", "")
    if event == "git starts anew":
        shutil.rmtree(project.root / ".git")
    project.commit()
    assert git(project.root, "ls-files").split() == [".gitignore", "watchd.toml"]


def test_git_clean_spares_the_state_in_a_subfolder_of_a_worktree(project, tmp_path):
    project.write("inner/watchd.toml", "")
    project.commit()
    git(project.root, "worktree", "add", "--quiet", tmp_path / "second")
    inner = opened(Workspace(tmp_path / "second/inner"))
    git(tmp_path / "second", "clean", "-xdf")
    assert inner.state.exists() and git(tmp_path / "second", "status", "--porcelain") == ""


def test_a_wiped_state_comes_back_under_a_running_daemon(changed):
    daemon = changed.start("daemon")
    wait_for((changed.root / ".watchd/delivery.lock").exists)
    wait_for(lambda: lock_holder(changed.root / ".watchd/delivery.lock") is None)  # idle, or git would meet its writes
    git(changed.root, "clean", "-xdff")
    changed.watchd("trigger", "--detach", expect=0)
    assert wait_for(lambda: sql(changed, "SELECT kind FROM findings")) == [("changed",)]
    assert git(changed.root, "status", "--porcelain") == ""
    assert f"pid {daemon.pid}" in wait_for(lambda: queue.daemon_of(opened(changed)))


@pytest.mark.parametrize("linked", [True, False], ids=["one disk", "two disks"])
def test_the_copy_has_the_last_promotion_and_the_machines_name(project, monkeypatch, caplog, linked):
    if not linked:
        monkeypatch.setattr(state, "link_or_copy", shutil.copyfile)
    history = History(project)
    history.run(new())
    history.run(timed(outputs="changed", bits="b"))
    moves.promote(history.project, Selection(), None, "ada", "meant")
    monkeypatch.setenv("WATCHD_MACHINE", "other")
    for path in (project.root / ".watchd").glob("[!.]*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert history.goldens() == {"norm/fused rows=1": 2}
    assert history.project.home_name == "local"
    assert state.AFRESH in caplog.text
    subprocess.run(state.AFRESH, shell=True, cwd=project.root, check=True)
    assert history.goldens() == {}


def test_a_new_project_at_an_old_path_starts_afresh(project):
    History(project).run(new())
    shutil.rmtree(project.root)
    scaffold.init(project.root, "starter")
    assert sql(project, "SELECT count(*) FROM goldens") == [(0,)]


def test_a_copied_or_moved_project_keeps_its_goldens_and_the_caches_left_behind_go(changed, tmp_path):
    first = opened(changed).cache
    twin = Workspace(shutil.copytree(changed.root, tmp_path / "twin"))
    assert_caught(twin)
    assert first.exists() and opened(twin).cache != first
    assert sql(changed, "SELECT count(*) FROM runs") == [(1,)]
    copy = state.copy_folder(changed.root)
    changed.root = changed.root.rename(tmp_path / "moved")
    assert_caught(changed)
    assert not first.exists() and copy.exists()
    os.utime(copy, (0, time.time() - (state.KEPT_DAYS + 1) * 86400))
    state.drop_old_copies(changed.root)
    assert not copy.exists() and state.copy_folder(changed.root).exists()


@pytest.mark.parametrize("part", ["blobs/*", "builds/*/tree/*.py", "builds/*/tree/__pycache__/*", "**/*"])
def test_a_damaged_cache_is_made_again(changed, part):
    files = [path for path in opened(changed).cache.glob(part) if path.is_file()]
    assert files
    for path in files:
        data, before = path.read_bytes(), path.stat()
        # Of the same size and time, and for a .pyc with its header whole.
        path.write_bytes(
            data.replace(b"VALUE = 1", b"VALUE = 2") if path.suffix == ".py" else data[:20].ljust(len(data))
        )
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_caught(changed)


def test_a_seal_notices_edits_and_moves_but_not_a_touch_or_a_new_file(tmp_path):
    (folder := tmp_path / "a").mkdir()
    (file := folder / "caf\udce9").write_text("one")
    seals.write_seal(folder)
    file.touch()
    (folder / "new").touch()
    assert seals.is_whole(folder)
    assert not seals.is_whole(shutil.copytree(folder, tmp_path / "b"))
    time.sleep(0.02)
    file.write_text("two")
    assert not seals.is_whole(folder)


def test_damaged_state_files_give_advice_or_do_no_harm(changed):
    names = ("identity", "schedules.json", "compacted", "site-failed", "last-log", "copy", "queue/a.json", "spool/x")
    for name in (*names, "site/manifest.json", ".git", ".gitignore"):
        (path := changed.root / ".watchd" / name).parent.mkdir(exist_ok=True)
        path.write_bytes(b'{"\xff\x00')
    for command in ("status", "logs", "prune"):
        changed.watchd(command, expect=0)
    assert_caught(changed)
    for damage in (b"", b"\xff\xfe\x00"):
        (changed.root / ".watchd/machine").write_bytes(damage)
        with pytest.raises(Failure, match="machine is damaged; write this machine's name"):
            run_here(changed)
    changed.watchd("restore", state.copy_folder(changed.root) / state.DATABASE, expect=0)
    assert opened(changed).home_name == "local"


def test_the_last_run_is_the_last_stored_whatever_the_clock_said(project):
    history = History(project)
    history.run(new(), started=now() + timedelta(days=400))
    history.run(timed(outputs="changed", bits="b"))
    with open_store(history.project) as store:
        assert runs.last_run(store, MACHINE.name).id == history.last.id
        assert [run for run, _ in runs.latest_results(store, MACHINE.name)] == [history.last.id]
    moves.promote(history.project, Selection(), None, "ada", "")
    assert history.goldens() == {"norm/fused rows=1": 2}


def test_a_renamed_machine_stops_until_it_takes_its_goldens_along(changed):
    changed.write("watchd.toml", '[[machine]]\nname = "box"\nkind = "local"')
    run = run_here(changed).run
    assert run.state == "failed" and "`watchd baseline rename local box`" in run.reason
    assert "did you mean 'local'" in changed.watchd("baseline", "rename", "locl", "box", expect=2).err
    assert changed.watchd("baseline", "rename", "local", "box", "--json", expect=0).json["cells"] == 1
    assert sql(changed, "SELECT DISTINCT machine FROM runs UNION SELECT machine FROM goldens") == [("box",)]
    assert_caught(changed)

    changed.write("watchd.toml", '[[machine]]\nname = "next"\nkind = "local"')
    assert "`watchd baseline retire --machine box`" in run_here(changed).run.reason
    with pytest.raises(BadInput, match="unknown machine"):
        moves.retire(opened(changed), Selection(), "ada", "", "nope")
    moves.retire(opened(changed), Selection(), "ada", "sold", "box")
    assert run_here(changed).results[0].outputs.verdict == "new"


def test_a_wipe_that_is_under_way_is_not_taken_for_a_fresh_start(project):
    History(project).run(new())
    running = opened(project)
    subprocess.run(state.AFRESH, shell=True, cwd=project.root, check=True)
    with open_store(running) as store:
        assert store.column("SELECT count(*) FROM goldens") == [1]
    subprocess.run(state.AFRESH, shell=True, cwd=project.root, check=True)
    assert sql(project, "SELECT count(*) FROM goldens") == [(0,)]
    copy = state.copy_folder(project.root)
    assert list(copy.parent.glob(f"{copy.name}-*/{state.DATABASE}")), "the old copy is set aside, not replaced"


def test_checking_out_an_older_commit_recovers_nothing(changed):
    assert_caught(changed)
    git(changed.root, "checkout", "--quiet", "HEAD~1")
    assert run_here(changed).results[0].outputs.verdict == "exact"
    assert sql(changed, "SELECT kind FROM findings WHERE closed IS NULL") == [("changed",)]

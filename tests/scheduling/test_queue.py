"""The stored queue, and one measurement on a machine at a time."""

import errno
import os
from datetime import timedelta

from tests.support import Workspace, constant_study, gated_study, opened, run_here, sql
from watchd.goldens import moves
from watchd.host.control import Control, now
from watchd.records.builds import Selection
from watchd.records.requests import Options, Request
from watchd.run import machine_runs, pipeline
from watchd.scheduling import queue

QUIET = lambda _: None  # noqa: E731


def submit(project, name, *studies, **more):
    return queue.submit(opened(project), Request(name, now(), Options(Selection(studies)), **more))


def queued(project):
    return [place.request.id for place in queue.places(opened(project))]


def read_until(process, words):
    return next(line for line in process.stderr if words in line)


def test_manual_runs_go_first_and_duplicates_merge(project):
    project.write("watchd.toml", "")
    submit(project, "night", schedule="nightly")
    submit(project, "a", "a")
    submit(project, "all")
    assert submit(project, "a again", "a")[0].id == "a"
    assert submit(project, "next night", schedule="nightly")[0].id == "night"
    assert queued(project) == ["a", "all", "night"]


def test_a_request_does_not_merge_with_one_that_has_begun(project):
    project.write("watchd.toml", "")
    submit(project, "begun", attempts=1)
    assert submit(project, "later")[0].id == "later"


def test_a_damaged_request_does_not_block_the_queue(project):
    project.write(".watchd/queue/torn.json", '{"id": ')
    submit(project, "whole")
    assert queued(project) == ["whole"]


def test_detach_status_and_cancel_without_a_daemon(project):
    project.write("studies/a.py", constant_study(1))
    first = project.trigger("--detach", expect=0)
    assert "No daemon is running" in first.err
    assert project.trigger("--detach", expect=0).json == {"run": first.json["run"], "merged": True}
    (waiting,) = project.watchd("status", "--json", expect=0).json["queue"]
    assert (waiting["id"], waiting["state"]) == (first.json["run"], "waiting")
    assert project.watchd("cancel", "--json", expect=0).json == {"cancelled": [first.json["run"]]}
    assert queued(project) == []
    assert "unknown study 'b'" in project.watchd("trigger", "b", "--detach", expect=2).err


def test_trigger_takes_over_an_equal_detached_request(project):
    project.write("studies/a.py", constant_study(1))
    submit(project, "detached")
    assert run_here(project).run.id == "detached"
    assert queued(project) == []


def test_two_projects_take_turns_at_the_machine(project, tmp_path):
    gate, other = gated_study(project, "slow"), Workspace(tmp_path / "other")
    other.write("studies/a.py", constant_study(1))
    first = project.start("trigger")
    gate.await_worker()
    try:
        second = other.start("trigger")
        assert f"of {project.root} (pid {first.pid}," in read_until(second, "waiting for")
        assert not (opened(other).cache / "builds").exists()
        gate.open()
        assert (first.wait(120), second.wait(120)) == (0, 0)
    finally:
        other.close()


def test_equal_triggers_that_wait_share_one_run(project):
    gate = gated_study(project, "slow")
    project.write("studies/a.py", constant_study(1))
    project.start("trigger", "slow")
    gate.await_worker()
    second = project.start("trigger", "a", "--json")
    assert "which is under way" in read_until(second, "waiting for")
    third = project.start("trigger", "a", "--json")
    assert "asked to do the same" in read_until(third, "waiting for")
    gate.open()
    assert second.stdout.read() == third.stdout.read() != ""
    assert sql(project, "SELECT count(*) FROM runs") == [(2,)]


def test_a_killed_trigger_is_closed_by_the_next_run_with_its_findings_announced(project):
    project.write("studies/a.py", "raise ValueError")
    gate = gated_study(project, "slow")
    killed = project.start("trigger")
    gate.await_worker()
    killed.kill()
    killed.wait()
    gate.open()
    run_here(project, "slow")
    states = sql(project, "SELECT state, reason FROM runs ORDER BY started")
    assert states == [("stopped", "its process died"), ("finished", None)]
    assert sql(project, "SELECT sent FROM notices") == [(True,)]
    assert queued(project) == []


def test_a_deadline_gives_the_machine_back_and_says_what_is_left(project):
    project.write("watchd.toml", '[[schedule]]\nname = "nightly"\ncron = "@daily"')
    project.write("studies/a.py", constant_study(1))
    gate = gated_study(project, "slow")

    def hasten(text):
        if text.startswith("a: "):
            control.deadline = now()

    submit(project, "late", schedule="nightly", deadline=now() + timedelta(hours=1))
    control = Control(hasten, QUIET)
    (report,) = pipeline.run_next(opened(project), control)
    assert (report.run.state, report.run.reason) == ("stopped", "its deadline came before slow had been measured")
    assert [study.study for study in report.studies] == ["a"]
    assert sql(project, "SELECT kind FROM findings WHERE closed IS NULL") == [("unfinished",)]
    assert queued(project) == []

    gate.open()
    run_here(project)
    assert sql(project, "SELECT kind FROM findings WHERE closed IS NULL") == [("unfinished",)]
    project.write("watchd.toml", "")
    run_here(project, "a")
    assert sql(project, "SELECT kind FROM findings WHERE closed IS NULL") == [("unwatched",)] * 2, "no schedule now"


def test_a_night_on_which_every_study_is_skipped_is_a_finding(project):
    project.write("watchd.toml", '[[schedule]]\nname = "nightly"\ncron = "@daily"')
    project.write("studies/a.py", "from watchd import Skip\nraise Skip('no card')")
    submit(project, "idle", schedule="nightly")
    pipeline.run_next(opened(project), Control(QUIET, QUIET))
    assert sql(project, "SELECT record ->> '$.symptom.text' FROM findings") == [
        ("nothing was measured: every study was skipped",)
    ]
    assert sql(project, "SELECT count(*) FROM goldens") == [(0,)]


def test_edits_and_other_refs_make_side_runs_where_there_is_a_schedule(project):
    project.write("watchd.toml", '[[schedule]]\ncron = "@yearly"')
    project.write("studies/a.py", constant_study(1))
    old = project.commit()
    project.write("note.txt", "later")
    project.commit()
    assert not run_here(project).run.side
    assert run_here(project, ref=old).run.side
    project.write("studies/a.py", constant_study(2, 3))
    edited = run_here(project)
    assert edited.run.side
    assert [result.outputs.verdict for result in edited.results] == ["changed", "new"]
    assert sql(project, "SELECT (SELECT count(*) FROM goldens), (SELECT count(*) FROM findings)") == [(1, 0)]
    assert "side run" in (project.root / ".watchd/site/index.html").read_text()
    (cell_page,) = (project.root / ".watchd/site/cells").iterdir()
    assert edited.run.id not in cell_page.read_text()


def test_a_disk_that_fills_in_mid_run_says_what_to_do(project, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    project.write("studies/a.py", constant_study(1))
    monkeypatch.setattr(machine_runs, "record_study", refuse)
    run = run_here(project).run
    assert run.state == "failed"
    assert f"the disk under {project.root}/.watchd is full" in run.reason
    assert "watchd prune" in run.reason


def test_what_is_promoted_during_a_run_is_not_announced_again(project):
    project.write("studies/a.py", constant_study(1))
    gate = gated_study(project, "slow")
    gate.open()
    run_here(project)
    project.edit("studies/slow.py", "return 1", "return 2")
    seen = run_here(project).run.id
    for mark in project.root.parent.glob("gate-*"):
        mark.unlink()
    trigger = project.start("trigger")
    gate.await_worker()
    promoted = moves.promote(opened(project), Selection(), None, "ada", "")
    assert {golden.run for golden, _ in promoted.accepted} == {seen}, "not the run that nobody has seen yet"
    gate.open()
    assert trigger.wait(90) == 1
    assert sql(project, "SELECT count(*), count(closed) FROM findings") == [(1, 1)]

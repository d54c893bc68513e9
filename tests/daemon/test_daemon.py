"""A real daemon: signals, restarts, and commands beside it."""

import json
import signal
from datetime import timedelta

import pytest

from tests.support import constant_study, gated_study, opened, run_here, sql, wait_for
from tests.support.daemon import Daemon, fire_due
from watchd.host.control import now
from watchd.scheduling import queue


def measured(project):
    return sql(project, "SELECT state, list(study ORDER BY study) FROM runs JOIN study_runs ON id = run GROUP BY ALL")


def test_a_missed_night_runs_once_at_start_and_the_heartbeat_follows(project, receiver):
    project.write("studies/a.py", constant_study(1))
    project.write("watchd.toml", f'heartbeat.url = "{receiver.url()}"\n[[schedule]]\ncron = "@yearly"')
    run_here(project)
    assert sql(project, "SELECT * FROM deliveries") == [], "a manual run does not vouch for the daemon"
    fire_due(opened(project), now() - timedelta(days=1200))
    daemon = Daemon(project)
    daemon.await_line("heartbeat: delivered")
    status = project.watchd("status", "--json", expect=0).json
    assert (status["overdue"], status["last_run"]["state"]) == (False, "finished")
    assert f"pid {daemon.process.pid}" in project.watchd("daemon", expect=2).err
    daemon.stop()
    Daemon(project).stop(signal.SIGINT)
    assert queue.places(opened(project)) == []
    assert sql(project, "SELECT origin FROM runs ORDER BY started") == [("manual",), ("@yearly quick",)]
    assert [(request.method, request.path) for request in receiver.requests] == [("GET", "/hook/s3cr3t-token")]


def test_sigterm_keeps_finished_studies_and_the_run_goes_on_after_a_restart(project, receiver):
    project.write("watchd.toml", f'[[webhook]]\nkind = "json"\nurl = "{receiver.url()}"')
    project.write("studies/a.py", "raise ValueError")
    gate, daemon = gated_study(project, "slow"), Daemon(project)
    run = project.trigger("--detach", expect=0).json["run"]
    gate.await_worker()
    daemon.stop()
    assert measured(project) == [("stopped", ["a"])]
    gate.open()
    daemon = Daemon(project)
    daemon.await_line(f"run {run} finished")
    wait_for(lambda: sql(project, "SELECT 1 FROM deliveries WHERE state = 'delivered'"))
    daemon.stop()
    assert measured(project) == [("finished", ["a", "slow"])]
    assert sql(project, "SELECT count(*) FROM deliveries") == [(1,)], "a restart announces nothing again"
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_trigger_keeps_finished_studies(project, number):
    project.write("studies/a.py", constant_study(1))
    gate = gated_study(project, "slow")
    trigger = project.start("trigger", "--json")
    gate.await_worker()
    trigger.send_signal(number)
    report = json.loads(trigger.communicate(timeout=90)[0])
    assert (trigger.returncode, report["reason"]) == (3, "it was interrupted before slow had been measured")
    assert measured(project) == [("stopped", ["a"])]
    assert queue.places(opened(project)) == []


def test_trigger_status_logs_backup_and_cancel_beside_a_run(project, tmp_path):
    project.write("studies/a.py", constant_study(1))
    gate, daemon = gated_study(project, "slow"), Daemon(project)
    run = project.trigger("--detach", expect=0).json["run"]
    gate.await_worker()
    trigger = project.start("trigger", "a")
    assert trigger.stderr.readline() == f"waiting for run {run} (manual), which is under way\n"
    status = project.watchd("status", "--json", expect=0).json
    assert [one["state"] for one in status["queue"]] == ["running", "waiting"]
    assert "at the gate" in project.watchd("logs", run[-4:], "--json", expect=0).json["logs"]["slow"]
    assert project.watchd("backup", tmp_path / "copy.duckdb", "--json", expect=0).json["bytes"]
    assert "stop the daemon first" in project.watchd("restore", tmp_path / "copy.duckdb", expect=2).err
    follower = project.start("logs", run, "--follow")
    assert project.watchd("cancel", expect=0).out == f"Cancelled run {run}.\n"
    assert "it was cancelled before slow had been measured" in follower.communicate(timeout=90)[0]
    assert trigger.wait(90) == 0
    daemon.stop()
    assert sorted(measured(project)) == [("finished", ["a"]), ("stopped", ["a"])]
    assert queue.places(opened(project)) == []


def test_sighup_takes_good_settings_and_keeps_the_old_over_bad_ones(project):
    project.write("studies/a.py", constant_study(1))
    daemon = Daemon(project)
    project.write("watchd.toml", '[[schedule]]\nname = "often"\ncron = "*/2 * * * * *"')
    daemon.process.send_signal(signal.SIGHUP)
    daemon.await_line("schedule often: run")
    project.write("watchd.toml", '[[schedule]]\ncorn = "@daily"')
    daemon.process.send_signal(signal.SIGHUP)
    daemon.await_line("the old settings stay")
    before = daemon.log.read_text()
    assert "did you mean 'cron'" in before
    wait_for(lambda: daemon.log.read_text().count(" finished") >= before.count(" finished") + 2)
    daemon.stop()


def test_a_daemon_that_could_tell_no_one_is_refused(project):
    project.write("watchd.toml", '[[webhook]]\nurl_env = "WATCHD_TEST_UNSET"')
    assert "$WATCHD_TEST_UNSET is not set" in project.watchd("daemon", expect=2).err


def test_a_message_outlives_an_outage_and_a_hanging_webhook_holds_up_no_run(project, receiver):
    project.write("watchd.toml", f'[[webhook]]\nkind = "json"\nurl = "{receiver.url()}"')
    project.write("studies/a.py", "raise ValueError")
    receiver.script = [500, "hang"]
    assert "HTTP 500; it will be tried again" in project.trigger(expect=3).err
    daemon = Daemon(project)
    wait_for(lambda: len(receiver.requests) == 2)
    receiver.script = ["hang"] * 50
    run = project.trigger("--detach", expect=0).json["run"]
    daemon.await_line(f"run {run} finished")
    daemon.process.kill()
    daemon.process.wait()
    receiver.script = []
    Daemon(project).await_line(": delivered")
    assert len({(request.headers["webhook-id"], request.body) for request in receiver.requests}) == 1

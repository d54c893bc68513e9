"""Ways in which an unattended watch could go wrong with nobody told."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from tests.support import constant_study, opened, run_here, sql
from tests.support.daemon import fire_due
from tests.support.scripted import CELL, JSON_HOOK, History, events, new, report_of, timed, troubled
from watchd.alerts import triage
from watchd.daemon import service
from watchd.files import try_lock
from watchd.host.control import Control, new_id, now
from watchd.judge.findings.symptoms import cause_mark, exit_status, study_symptoms
from watchd.records.requests import Options, Request
from watchd.run import pipeline, recording
from watchd.scheduling import queue
from watchd.scheduling.overdue import owed_runs
from watchd.store import alerts
from watchd.store.database import open_store
from watchd.store.spool import Entry

SCHEDULES = '[[schedule]]\nname = "one"\ncron = "@yearly"\n[[schedule]]\nname = "two"\ncron = "@yearly"\n'
BEAT = 'heartbeat.url = "http://127.0.0.1:9/never-sent"\n'
FAILED = {"state": "failed", "reason": "the build failed"}
SLOW = timed("slower", 0.05)


def settle(workspace, **states):
    entry = Entry()
    with open_store(opened(workspace)) as store:
        for one in alerts.waiting_deliveries(store):
            alerts.add_delivery(entry, replace(one, state=states.get(one.webhook, "delivered")))
        store.commit(entry)


def night(workspace):
    queue.submit(opened(workspace), Request(new_id(), now(), Options(), "one"))
    return pipeline.run_next(opened(workspace), Control(lambda _: None, lambda _: None))[0]


def pings(workspace):
    return sql(workspace, "SELECT count(*) FROM deliveries WHERE webhook = 'heartbeat'")[0][0]


def test_a_lost_finding_is_told_again_to_the_webhook_that_lost_it(project):
    history = History(project, JSON_HOOK + JSON_HOOK.replace('"hook"', '"other"'))
    history.run(new())
    assert history.told(SLOW) == ["new slower"]
    settle(project, hook="failed")
    assert {name: events(body) for name, body in history.run(SLOW).items()} == {"hook": ["still open slower"]}
    assert history.run(SLOW) == {}, "a message that waits carries it"
    settle(project, hook="failed")
    triage.mute(history.project, "norm", "ada", "", None)
    assert history.run(SLOW) == {}


def test_a_webhook_that_is_new_wider_or_elsewhere_hears_once_of_what_is_open(project, monkeypatch):
    def told():
        return {name: events(body) for name, body in history.run(SLOW).items()}

    history, other = History(project), '[[webhook]]\nname = "other"\nkind = "json"\nurl_env = "OTHER"\n'
    history.run(new())
    assert told() == {"hook": ["new slower"]}
    entry = Entry()
    alerts.add_findings(entry, [replace(history.findings()[0], heard=None)])  # as an older watchd stored it
    with open_store(history.project) as store:
        store.commit(entry)
    monkeypatch.setenv("OTHER", "https://one.invalid/")
    project.write("watchd.toml", JSON_HOOK + other + 'severity = "critical"')
    assert told() == {}
    project.write("watchd.toml", JSON_HOOK + other)
    assert [told(), told()] == [{"other": ["still open slower"]}, {}]
    monkeypatch.delenv("OTHER")
    assert told() == {}
    monkeypatch.setenv("OTHER", "https://two.invalid/")
    assert [told(), told()] == [{"other": ["still open slower"]}, {}]


def test_the_heartbeat_stops_while_nothing_is_measured_or_heard(project, receiver):
    project.write("watchd.toml", BEAT + SCHEDULES + f'[[webhook]]\nname="hook"\nkind="json"\nurl="{receiver.url()}"')
    project.write("studies/_helper.py", "")
    run = night(project).run
    assert (run.state, pings(project)) == ("failed", 0)
    assert project.watchd("status", expect=3).out.startswith(f"The last scheduled run, {run.id}, failed")
    settle(project, hook="failed")
    project.write("studies/a.py", constant_study(1))
    assert (night(project).run.state, pings(project)) == ("finished", 0)
    settle(project, hook="failed")
    project.watchd("alerts", "test", expect=0)
    assert (night(project).run.state, pings(project)) == ("finished", 1)


def test_measuring_nothing_is_an_error():
    symptom = pipeline._left_undone(report_of(troubled("skipped"), origin="one"), None)
    assert (symptom.kind, symptom.schedule) == ("broken", "one")


def test_broken_is_announced_weekly(project, monkeypatch):
    history, told = History(project), []
    for days in (0, 6, 7, 8):
        monkeypatch.setattr(recording, "now", lambda days=days: now() + timedelta(days=days))
        told.append(history.told(**FAILED))
    assert told == [["new broken"], [], ["still open broken"], []]


def test_a_new_fault_is_announced_behind_an_open_one(project):
    history = History(project, JSON_HOOK.replace('"json"', '"slack"'))
    assert history.run(troubled("failed", reason="died after 1.5 s at 0x7f3a"))
    assert history.run(troubled("failed", reason="died after 20 s at 0x11bc")) == {}
    assert "failed (for another reason)" in json.dumps(history.run(troubled("failed", reason="KeyError")))
    assert (
        cause_mark(f"at abc1234: see /tmp/x/build.log or `watchd logs {new_id()}`") == "at # see # or `watchd logs #`"
    )


def test_only_its_own_schedule_clears_broken(project):
    history = History(project, JSON_HOOK + SCHEDULES)
    assert history.told(origin="one", **FAILED) == ["new broken"]
    assert history.told(origin="two") == history.told() == []
    assert history.told(origin="one") == ["recovered broken"]
    assert history.told(origin="one", **FAILED) == ["new broken"]
    project.write("watchd.toml", JSON_HOOK)
    assert history.told() == ["recovered broken"]


def test_only_its_id_mutes_a_finding_of_the_whole_run(project):
    history = History(project)
    history.run(new())
    triage.mute(history.project, "*", "ada", "", None)
    assert history.told(**FAILED) == ["new broken"]
    triage.mute(history.project, history.findings()[0].id, "ada", "", None)
    assert history.told(state="failed", reason="the fetch failed") == []


def test_a_webhook_that_hears_of_no_study_is_a_finding(project):
    history = History(project, JSON_HOOK + 'studies = ["typo"]')
    project.write("studies/a.py", constant_study(1))
    run_here(project)
    (finding,) = history.findings()
    assert finding.symptom.text == "webhook hook hears of no study: the source has none of its `studies` (typo)"
    assert finding.symptom.text in [check["observed"] for check in project.watchd("doctor", "--json").json["checks"]]
    project.edit("watchd.toml", "typo", "a*")
    run_here(project)
    assert history.findings() == []


def test_a_schedule_begins_with_the_study_that_has_waited_longest(project):
    project.write("watchd.toml", "")
    for name in "ab":
        project.write(f"studies/{name}.py", constant_study(1))
    run_here(project, "a")
    run = night(project).run
    log = (opened(project).logs / run.id / "_run.log").read_text()
    assert log.index(" b: ") < log.index(" a: ")


def test_a_request_that_waits_past_its_deadline_is_overdue(project):
    project.write("watchd.toml", '[[schedule]]\ncron = "0 * * * *"\ndeadline = "02:30"')
    here = opened(project)
    (schedule,) = here.settings.schedule

    def at(hour, minute=0):
        return datetime(2020, 3, 2, hour, minute, tzinfo=UTC)

    with try_lock(here.state / "daemon.lock", "pid 1"), try_lock(here.home.lock_path(here.root), "another project"):
        fire_due(here, at(1, 30))
        fire_due(here, at(2))
        assert next(owed_runs(here, schedule, queue.places(here))) == (at(2), at(2, 30))
        fire_due(here, at(3))
        assert next(owed_runs(here, schedule, queue.places(here))) == (at(2), at(2, 30))
        assert "overdue: the machine is held by another project" in project.watchd("status", expect=3).out


def test_the_daemon_tells_of_failing_children_without_the_database(project, receiver, monkeypatch):
    project.write("watchd.toml", f'[[webhook]]\nkind = "json"\nurl = "{receiver.url()}"')
    project.write(".watchd/watchd.duckdb", "damaged")
    queue.submit(opened(project), Request(new_id(), now(), Options()))
    monkeypatch.setattr(service, "POLL", 0.001)
    statuses, heard = [3, 3, 0, 3, 3, 3, 3, 0, 0], []

    async def child(self):
        heard.append(len(receiver.requests))
        if not statuses:
            raise EOFError
        return "the run's process ended with status 3" if statuses.pop(0) else None

    monkeypatch.setattr(service.Daemon, "_run_child", child)
    with pytest.raises(EOFError):
        anyio.run(service.Daemon(opened(project))._run_queue)
    assert heard == [0, 0, 0, 0, 0, 0, 1, 1, 2, 2]
    assert [json.loads(request.body)["type"] for request in receiver.requests] == ["watchd.down", "watchd.up"]


def test_logs_and_cancel_need_no_valid_settings(project):
    project.write("watchd.toml", "")
    queue.submit(opened(project), Request("waiting", now(), Options()))
    project.write("watchd.toml", "[[schedule")
    assert project.watchd("logs", "--json", expect=0).json == {"run": "waiting", "logs": {}}
    assert project.watchd("cancel", "--json", expect=0).json == {"cancelled": ["waiting"]}


def test_a_skipped_cell_fails_a_run_only_when_asked():
    report = report_of(timed(), troubled("skipped"))
    assert [exit_status(report), exit_status(report, ["skipped"]), exit_status(report, ["vanished"])] == [0, 1, 0]


def test_noisy_names_the_cell_that_looks_slower():
    slow = replace(CELL, variant="naive")
    (study,) = report_of(timed("inconclusive", margin=0.2), timed("inconclusive", 0.1, cell=slow)).studies
    (symptom,) = study_symptoms(study, True)
    assert f"such as {slow.label}: " in symptom.text


@pytest.mark.parametrize("trouble", ["ValueError", "watchd.Skip"])
def test_a_wrong_variant_neither_recovers_nor_gets_a_golden_while_its_reference_is_down(project, trouble):
    history = History(project)
    study = constant_study("kernel.expected()", 2, before="import kernel").replace("variant", "reference", 1)
    project.write("studies/a.py", study)
    for body, wrong in (("return 1", True), (f"raise {trouble}('down')", True), ("return 2", False)):
        project.write("kernel.py", f"import watchd\ndef expected(): {body}")
        run_here(project)
        assert ("wrong" in [finding.symptom.kind for finding in history.findings()]) == wrong
        assert sql(project, "SELECT count(*) FROM current_goldens") == [(1 if wrong else 2,)]

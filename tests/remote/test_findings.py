"""What is said, and left unsaid, about several machines. No machine is reached."""

from dataclasses import replace

from tests.support import constant_study, opened, sql
from tests.support.scripted import JSON_HOOK, MACHINE, History, new, report_of, troubled
from watchd.daemon.status import status
from watchd.files import put_blob
from watchd.host.control import Control, now
from watchd.records.requests import Options, Request
from watchd.run import pipeline
from watchd.run.recording import record_study
from watchd.scheduling import queue

TWO = '[[machine]]\nname = "here"\nkind = "local"\n[[machine]]\nname = "far"\nkind = "ssh"\nssh_config = "absent"\n'
NIGHTLY = '[[schedule]]\nname = "nightly"\ncron = "@daily"\n'


def run_next(project):
    return pipeline.run_next(opened(project), Control(lambda _: None, lambda _: None))


def test_after_a_crash_a_request_is_one_message_and_a_machine_that_was_done_stays_done(project):
    project.write("watchd.toml", TWO + NIGHTLY + JSON_HOOK)
    watched = opened(project)
    listing = put_blob(watched.blobs, b'[{"path": "studies/norm.py", "link": "x"}]')
    for run, result in (("dead.here", troubled("failed")), ("dead.far", troubled("failed")), ("night.far", new())):
        machine = replace(MACHINE, name=run.partition(".")[2])
        report = report_of(result, digest=listing, id=run, machine=machine, state="running")
        record_study(watched, report.run, report.studies[0])
    queue.submit(watched, Request("night", now(), Options(), "nightly", deadline=now(), source=report.run.build.source))
    here, far = (report.run for report in run_next(project))
    assert (here.reason, far.state) == ("its deadline came before norm had been measured", "finished")
    assert [message.run for message in status(watched).deliveries] == ["dead", "night"]
    assert sql(project, "SELECT DISTINCT state FROM runs WHERE id LIKE 'dead.%'") == [("stopped",)]


def test_with_no_webhook_a_machine_that_is_down_stops_the_heartbeat(project):
    project.write("studies/a.py", constant_study(1))
    for name, hook, queued in (("first", "", []), ("second", JSON_HOOK, ["hook", "heartbeat"])):
        project.write("watchd.toml", f'heartbeat.url = "http://127.0.0.1:9/never-sent"\n{TWO}{NIGHTLY}{hook}')
        queue.submit(opened(project), Request(name, now(), Options(), "nightly"))
        here, far = (report.run for report in run_next(project))
        assert (here.state, far.state) == ("finished", "failed")
        assert [message.webhook for message in status(opened(project)).deliveries] == queued


def test_a_machine_that_leaves_a_schedule_is_no_longer_failing_it(project):
    history, far = History(project, TWO + NIGHTLY + JSON_HOOK), replace(MACHINE, name="far")
    assert history.told(machine=far, origin="nightly", state="failed", reason="down") == ["new broken"]
    assert history.told(machine=far) == [] and status(history.project).failed_runs
    project.write("watchd.toml", f'{TWO}studies = ["b"]\n{NIGHTLY}studies = ["a"]\n{JSON_HOOK}')
    assert not status(history.project).failed_runs
    assert history.told(machine=far) == ["recovered broken"]

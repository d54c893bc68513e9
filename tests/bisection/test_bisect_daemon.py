"""The daemon's own bisections: their place in the queue, their budget, and their follow-ups."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.support import git, opened, run_here, sql, wait_for
from tests.support.bisection import bisect_here, commit
from tests.support.daemon import Daemon
from watchd.alerts import triage
from watchd.errors import BadInput
from watchd.files import try_lock
from watchd.host.control import Control, now
from watchd.records.requests import Options, Request
from watchd.run import pipeline
from watchd.scheduling import queue

HOOK = '[[webhook]]\nname = "{}"\nkind = "{}"\nurl = "{}"\n'


def regress(project, settings=""):
    """A golden, then two commits of which the first changes the bits. Returns that one."""
    project.write("watchd.toml", f"bisect.budget = 600\n{settings}")
    commit(project, 1)
    run_here(project)
    project.write("work.py", "def run():\n    return 2\n")
    git(project.root, "commit", "--quiet", "--all", "--author", "A <b> <a@example.com>", "-m", "Tell <!channel> *now*")
    guilty = git(project.root, "rev-parse", "HEAD")
    commit(project, 2, "later")
    return guilty


def run_next(project, hear=lambda _: None):
    said = []
    pipeline.run_next(opened(project), Control(lambda text: (said.append(text), hear(text)), lambda _: None))
    return "\n".join(said)


def follow_ups(project):
    query = "SELECT webhook, record ->> 'body' FROM deliveries WHERE contains(record ->> 'body', 'bisection')"
    return [(webhook, json.loads(body)) for webhook, body in sql(project, query + " ORDER BY webhook")]


def queued(project):
    return [place.request for place in queue.places(opened(project))]


def test_the_alert_goes_first_and_the_commit_follows_once_as_text(project, receiver):
    hooks = [HOOK.format(kind, kind, receiver.url(f"/hook/{kind}-token")) for kind in ("json", "slack")]
    hooks.append(HOOK.format("critical", "json", receiver.url("/hook/critical")) + 'severity = "critical"\n')
    guilty = regress(project, "".join(hooks))
    daemon = Daemon(project)
    project.trigger("--detach", expect=0)
    wait_for(lambda: len(receiver.requests) == 4)
    daemon.stop()
    alert, follow_up = (one.json for one in receiver.requests if "json" in one.path)
    data = follow_up["data"]
    assert (alert["type"], follow_up["type"]) == ("watchd.run", "watchd.bisection")
    assert (data["commit"], data["subject"]) == (guilty, "Tell <!channel> *now*")
    assert data["author"] == git(project.root, "log", "-1", "--format=%an", guilty)
    assert (data["run"], data["findings"]) == (alert["data"]["run"], [alert["data"]["findings"][0]["id"]])
    slack = [one for one in receiver.requests if "slack" in one.path][1]
    assert f"{guilty[:8]} Tell &lt;!channel&gt; *now*" in slack.json["blocks"][1]["text"]["text"]
    assert b"<!channel>" not in slack.body and b'"type": "mrkdwn"' not in slack.body
    assert project.watchd("status", "--json", expect=0).json["last_bisection"]["commit"] == guilty
    assert (queued(project), len(follow_ups(project))) == ([], 2)


def test_it_gives_way_to_a_run_then_resumes_on_its_machine_and_tells_once(project, receiver, tmp_path):
    here = f'[[machine]]\nname = "here"\nkind = "local"\nlock = "{tmp_path}/here.lock"\n'
    guilty = regress(project, HOOK.format("all", "json", receiver.url()) + here)
    run_here(project)
    (request,) = queued(project)
    assert request.bisect.machine == "here"

    def interrupt(text):
        if " against " in text or "waiting" in text:
            queue.submit(opened(project), Request("manual", now(), Options()))

    with try_lock(tmp_path / "here.lock", "another project"):
        assert run_next(project, interrupt) == "waiting for another project"
    queue.cancel(opened(project), "manual")
    assert "it makes way for other work" in run_next(project, interrupt)
    assert ([one.id for one in queued(project)], follow_ups(project)) == (["manual", request.id], [])
    assert queued(project)[1].bisect.spent > 0
    assert "run manual finished" in run_next(project)
    assert len(queued(project)) == 1, "the finding is no longer new"
    far = '[[machine]]\nname = "far"\nkind = "ssh"\nhost = "unused.invalid"\nstudies = ["other"]\n'
    project.edit("watchd.toml", here, far + here)
    with pytest.raises(BadInput, match="'s' is not among the `studies` of far"):
        bisect_here(project, machine="far")
    assert " resumed " in run_next(project)
    queue.submit(opened(project), replace(request, bisect=replace(request.bisect, machine="gone")))
    assert "is dropped: unknown machine 'gone'" in run_next(project)
    queue.submit(opened(project), request)  # as if it had died before leaving the queue
    assert " against " not in run_next(project)
    assert ([body["data"]["commit"] for _, body in follow_ups(project)], queued(project)) == ([guilty], [])


def test_it_keeps_to_its_budget_and_its_deadline_and_is_finished_by_hand(project, receiver):
    guilty = regress(project, HOOK.format("all", "json", receiver.url()))
    deadline = now() + timedelta(hours=1)
    queue.submit(opened(project), Request("night", now(), Options(), "nightly", deadline))
    run_next(project)
    (request,) = queued(project)
    assert request.deadline == deadline

    def hasten(text):
        if " against " in text:
            control.deadline, control.next_poll = now(), 0

    control = Control(hasten, lambda _: None)
    pipeline.run_next(opened(project), control)
    queue.submit(opened(project), replace(request, bisect=replace(request.bisect, run="later", spent=600 - 1e-6)))
    run_next(project)
    told = {body["data"]["run"]: body["data"] for _, body in follow_ups(project)}
    for run, limit in (("night", "deadline"), ("later", "budget")):
        assert (told[run]["commit"], told[run]["outcome"]) == (None, "stopped") and limit in told[run]["summary"]
    assert (len(follow_ups(project)), queued(project)) == (2, [])
    assert bisect_here(project).answers[0].commit == guilty
    assert sql(project, "SELECT count(*) FROM bisections") == [(1,)]


def test_status_cancel_and_mutes_cover_it(project, receiver):
    regress(project, HOOK.format("all", "json", receiver.url()))
    run_here(project)
    (request,) = queued(project)
    (waiting,) = project.watchd("status", "--json", expect=0).json["queue"]
    assert (waiting["id"], waiting["origin"], waiting["studies"]) == (request.id, "bisection", ["s"])
    assert "it was cancelled" in run_next(project, lambda _: queue.cancel(opened(project), request.id))
    assert queued(project) == []

    queue.submit(opened(project), replace(request, created=now()))
    mute = lambda text: " resumed " in text or " started " in text  # noqa: E731
    said = run_next(project, lambda text: mute(text) and triage.mute(opened(project), "s", "test", "", None))
    assert "is the first commit" in said
    queue.submit(opened(project), request)
    assert "closed or silenced" in run_next(project)
    assert (follow_ups(project), queued(project)) == ([], [])


def test_a_change_of_environment_is_not_bisected_and_nor_is_any_without_a_budget(project, tmp_path):
    outside = tmp_path / "driver"
    outside.write_text("1")
    project.write("watchd.toml", "bisect.budget = 600")
    commit(project, f"open({str(outside)!r}).read()")
    run_here(project)
    outside.write_text("2")
    project.write("note.txt", "innocent")
    project.commit()
    assert run_here(project).results[0].outputs.cause == "environment"
    assert queued(project) == []
    with pytest.raises(BadInput, match="its cause is environment"):
        bisect_here(project)
    project.write("watchd.toml", "")
    outside.write_text("1")
    run_here(project)
    commit(project, 3)
    assert (run_here(project).results[0].outputs.cause, queued(project)) == ("code", [])

"""Writing, uploading and serving the site."""

import json
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from tests.support import constant_study, opened, run_here, sql
from tests.support.scripted import JSON_HOOK, History, new, timed
from watchd.files import lock_holder
from watchd.report.page_paths import run_page
from watchd.site import staging
from watchd.site.publishing import publish
from watchd.site.upload_state import last_failure

KILLED_AT_THE_FEED = """
import os, pathlib, sys
from watchd.config.project import open_project
from watchd.site.publishing import publish
def die(event, arguments):
    if event == "open" and str(arguments[0]).endswith("/0/site/feed.xml"):
        os.kill(os.getpid(), 9)
sys.addaudithook(die)
publish(open_project(pathlib.Path(sys.argv[1])), None)
"""


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def told(project):
    bodies = sql(project, "SELECT record ->> 'body' FROM deliveries ORDER BY created")
    return [json.loads(body)["type"].rpartition(".")[2] for (body,) in bodies]


def before_each_write(monkeypatch, act):
    write = staging.Staging.write
    monkeypatch.setattr(staging.Staging, "write", lambda staging, name, data: (act(name), write(staging, name, data)))


@pytest.fixture
def behind(project):
    """A site that lacks the last run."""
    history = History(project)
    history.run(new(), publish=True)
    history.run(timed("slower", 0.1))
    return history


@pytest.mark.parametrize("swaps", [True, False])
def test_a_reader_sees_the_old_site_until_the_new_is_whole_and_the_database_is_free(behind, monkeypatch, swaps):
    project, seen = behind.project, []
    old = contents(project.site)
    if not swaps:
        monkeypatch.setattr(staging, "_exchange", lambda *_: False)
    holder = project.state / "database.lock"
    before_each_write(monkeypatch, lambda _: seen.append((contents(project.site) == old, lock_holder(holder))))
    publish(project)
    assert set(seen) == {(True, None)}
    assert "1 open finding" in (project.site / "index.html").read_text()
    assert list(project.state.glob("staging/*/*")) == []


def test_a_kill_leaves_the_old_site_and_the_next_time_clears_up(behind):
    project = behind.project
    old = contents(project.site)
    assert subprocess.run([sys.executable, "-c", KILLED_AT_THE_FEED, project.root]).returncode == -signal.SIGKILL
    assert contents(project.site) == old
    assert list(project.state.glob("staging/*/site/index.html"))
    publish(project)
    assert (project.site / run_page(behind.last.id)).exists()
    assert list(project.state.glob("staging/*/*")) == []


def test_a_slow_publisher_does_not_put_an_older_site_over_a_newer(behind, monkeypatch):
    overtakers = [lambda: behind.run(timed(outputs="wrong"), publish=True)]
    before_each_write(monkeypatch, lambda _: overtakers and overtakers.pop()())
    publish(behind.project)
    assert (behind.project.site / run_page(behind.last.id)).exists()


def test_pages_are_kept_unless_they_are_damaged_or_their_links_changed(behind, project):
    site = behind.project.site
    publish(behind.project)
    second = site / run_page(behind.last.id)  # ids made in one second don't sort by time
    (first,) = set(site.glob("runs/*")) - {second}
    identity, whole = first.stat().st_ino, second.read_bytes()
    second.write_bytes(b"")
    publish(behind.project)
    assert (first.stat().st_ino, second.read_bytes()) == (identity, whole)
    project.write("watchd.toml", 'site.commit_url = "https://example.com/{commit}"')
    publish(behind.project)
    assert 'href="https://example.com/' in first.read_text()


def test_a_link_in_the_sites_place_is_refused_and_its_target_kept(project):
    project.write("watchd.toml", "")
    theirs = project.write("www/theirs.txt", "keep")
    opened(project).site.symlink_to(theirs.parent)
    assert ".watchd/site is a link" in project.watchd("publish", expect=3).err
    assert contents(theirs.parent) == {"theirs.txt": b"keep"}


def test_a_fault_in_the_site_is_told_once_and_costs_no_run(project, monkeypatch):
    project.write("studies/a.py", constant_study(1))
    project.write("watchd.toml", JSON_HOOK)
    with monkeypatch.context() as faulty:
        before_each_write(faulty, lambda _: 1 / 0)
        assert [run_here(project).run.state for _ in range(2)] == ["finished"] * 2
    assert told(project) == ["failed"]
    assert "ZeroDivisionError" in last_failure(opened(project))
    assert "1 / 0" in (opened(project).state / "site.log").read_text()
    project.watchd("publish", expect=0)
    assert last_failure(opened(project)) is None


def test_a_failed_upload_is_told_once_loses_nothing_and_is_tried_again(project, receiver):
    project.write("studies/a.py", constant_study(1))
    command = 'echo "hook: $HOOK"; test -e ../online && mv "$WATCHD_SITE" "../www-$$"'
    project.write(
        "watchd.toml", f"site.upload = '{command}'\nwebhook = [{{ kind = 'json', url = '{receiver.url()}' }}]"
    )
    assert [run_here(project).run.state for _ in range(2)] == ["finished"] * 2
    assert told(project) == ["failed"]
    assert "its command exited with status 1" in last_failure(opened(project))
    failed = project.watchd("publish", "--json", expect=3, env={"HOOK": receiver.url()})
    assert (failed.json["uploaded"], "the site was not uploaded" in failed.err) == (False, True)
    assert (opened(project).state / "upload.log").read_text() == "hook: \n"
    project.write("../online", "")
    run_here(project)
    assert told(project) == ["failed", "recovered"]
    assert last_failure(opened(project)) is None
    (uploaded,) = project.root.parent.glob("www-*")
    assert contents(uploaded) == contents(opened(project).site)
    assert len(list(uploaded.glob("runs/*"))) == sql(project, "SELECT count(*) FROM runs")[0][0] == 3


def test_an_upload_that_hangs_is_killed(project):
    project.write("watchd.toml", 'site = { upload = "sleep 600 & echo $! > pid; wait", upload_timeout = 1 }')
    assert "ran past site.upload_timeout (1 s)" in project.watchd("publish", expect=3).err
    pid = int((project.root / "pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_serve_shows_each_new_site_on_loopback_and_nothing_else(project):
    history = History(project)
    server = project.start("serve", "--port", "0")
    url = server.stdout.readline().split()[1]
    assert urlsplit(url).hostname == "127.0.0.1"
    with httpx.Client(base_url=url, trust_env=False) as client:
        assert "nothing has been measured" in client.get("").text
        history.run(new(), publish=True)
        assert "no open finding" in client.get("").text
        assert [client.get(path).status_code for path in ("%2e%2e/watchd.duckdb", "runs/")] == [404, 404]
        assert client.get("", headers={"Host": "other.example"}).status_code == 403
    assert "--port 0 takes any free one" in project.watchd("serve", "--port", urlsplit(url).port, expect=2).err
    server.send_signal(signal.SIGINT)
    assert (server.wait(60), server.stderr.read()) == (0, "")

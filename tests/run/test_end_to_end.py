"""The main job: a scheduled run catches a regression in a git repository, and tells Slack."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import Receiver, git, opened, sql, wait_for
from watchd.scheduling import queue
from watchd.store import runs
from watchd.store.database import open_store

KERNEL = """
    import math
    import time

    def scale(values):
        time.sleep(0.002)
        return [value * 0.5 for value in values]
"""
STUDY = """
    from kernel import scale
    from watchd import Study

    study = Study(grid={"n": [4]})

    @study.setup
    def inputs(n):
        return ([float(i + 1) for i in range(n)],)

    @study.variant
    def halve(values):
        return scale(values)
"""


@pytest.fixture
def machine():
    """The machine's lock, which the test holds between its steps, so that no night is measured for nothing."""
    with Path(os.environ["WATCHD_LOCK"]).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock


def scheduled_run_of(project, machine, commit):
    """The cell's result in the first scheduled run of this commit."""

    def finished():
        fcntl.flock(machine, fcntl.LOCK_UN)
        wait_for(lambda: any(place.owned for place in queue.places(opened(project))))
        fcntl.flock(machine, fcntl.LOCK_EX)
        with open_store(opened(project)) as store:
            for run in reversed(runs.recent_runs(store, None)):
                if run.build and run.build.source.commit == commit and run.state != "running":
                    return runs.load_report(store, run)
        return None

    report = wait_for(finished, 240)
    assert (report.run.state, report.run.origin, report.run.side) == ("finished", "nightly", False)
    (result,) = report.results
    assert result.status == "ok", result.reason
    return report.run, result


def page(project, name="index.html"):
    return (project.root / ".watchd/site" / name).read_text()


def test_a_scheduled_run_catches_regressions_and_tells_slack(project, machine, receiver, tmp_path):
    with Receiver() as slack, (tmp_path / "daemon.log").open("w") as log:
        project.write("kernel.py", KERNEL)
        project.write("studies/scale.py", STUDY)
        # A busy test machine may be too noisy to decide, which is only a warning.
        project.write(
            "watchd.toml",
            f"""
            source.ref = "main"
            measure = {{ threshold = 0.3, budget = 8 }}
            site.url = "https://perf.example.com"
            schedule = [{{ name = "nightly", cron = "*/4 * * * * *" }}]
            webhook = [
                {{ kind = "slack", url_env = "SLACK_URL", severity = "error" }},
                {{ kind = "json", url = "{receiver.url()}", severity = "error" }},
            ]
            """,
        )
        first = project.commit("first")

        def start_daemon():
            return project.start("daemon", env={"SLACK_URL": slack.url()}, stdout=log, stderr=log)

        daemon = start_daemon()
        _, result = scheduled_run_of(project, machine, first)
        assert (result.latency.verdict, result.outputs.verdict) == ("new", "new")

        project.edit("kernel.py", "def scale", "# Halves each value.\ndef scale")
        _, result = scheduled_run_of(project, machine, project.commit("harmless"))
        assert result.latency.verdict != "slower"
        assert result.outputs.verdict == "exact"
        assert sql(project, "SELECT count(*) FROM deliveries") == [(0,)]

        project.edit("kernel.py", "0.002", "0.02")
        slow = project.commit("slow")
        run, result = scheduled_run_of(project, machine, slow)
        assert (result.latency.verdict, result.outputs.verdict) == ("slower", "exact")
        wait_for(lambda: slack.requests and receiver.requests)
        told = slack.requests[0].body.decode()
        assert "slower: scale/halve n=4" in told
        assert f"{first[:8]}..{slow[:8]}" in told
        assert f"https://perf.example.com/runs/{run.id}.html" in told
        assert f"watchd compare {first[:12]} {slow[:12]} --study scale" in told
        assert f"watchd baseline promote scale --run {run.id}" in told
        (finding,) = receiver.requests[0].json["data"]["findings"]
        assert (finding["kind"], finding["event"]) == ("slower", "new")
        assert finding["change"] > 0.3
        assert finding["low"] <= finding["change"] <= finding["high"]
        wait_for(lambda: "1 open finding" in page(project))
        assert "Regression: 1 slower" in page(project, f"runs/{run.id}.html")

        project.edit("kernel.py", "value * 0.5", "math.nextafter(value * 0.5, 9) if value == 3 else value * 0.5")
        rounded = project.commit("one ulp")
        run, result = scheduled_run_of(project, machine, rounded)
        outputs = result.outputs
        assert (outputs.verdict, outputs.cause, outputs.differing, outputs.max_ulp) == ("changed", "code", 1, 1)
        wait_for(lambda: any("changed: scale/halve n=4" in request.body.decode() for request in slack.requests))
        wait_for(lambda: "max 1 ULP" in page(project))

        daemon.terminate()
        assert daemon.wait(60) == 0
        announced = [f for request in receiver.requests for f in request.json["data"]["findings"]]
        assert [f["kind"] for f in announced if f["event"] == "new"] == ["slower", "changed"]

        (golden,) = project.watchd("baseline", "promote", "--reason", "meant", "--json", expect=0).json["accepted"]
        assert (golden["commit"], golden["reason"]) == (rounded, "meant")
        assert "no open finding" in page(project)

        # A force-push, after which git has neither the commit nor its files.
        project.edit("kernel.py", "# Halves each value.", "# Rewritten.")
        git(project.root, "checkout", "--quiet", "--orphan", "rewritten")
        rewritten = project.commit("rewritten")
        git(project.root, "branch", "-M", "main")
        git(project.root, "reflog", "expire", "--expire=now", "--all")
        git(project.root, "gc", "--quiet", "--prune=now")
        assert subprocess.run(["git", "cat-file", "-e", rounded], cwd=project.root).returncode != 0
        shutil.rmtree(opened(project).cache)
        messages = sql(project, "SELECT count(*) FROM deliveries")

        start_daemon()
        _, result = scheduled_run_of(project, machine, rewritten)
        assert (result.golden_source.commit, result.outputs.verdict) == (rounded, "exact")
        assert result.latency.golden_seconds > 0.019
        assert result.latency.verdict != "slower"
        assert sql(project, "SELECT count(*) FROM deliveries") == messages
    assert "Traceback" not in (tmp_path / "daemon.log").read_text()

"""Runs made up rather than measured, and stored by the real code: any history of verdicts in a moment."""

import json
from dataclasses import replace

from tests.support import opened
from watchd.files import put_blob
from watchd.host.control import new_id, now
from watchd.records.builds import Array, Build, Capture, Cell, Environment, Machine, Output, Source, digest_of
from watchd.records.results import Latency, Outputs, Result, Run, RunReport, StudyReport
from watchd.run.recording import Ending, record_ending, record_study
from watchd.site import publishing
from watchd.store import alerts
from watchd.store.database import open_store
from watchd.store.goldens import current_goldens

CELL = Cell("norm", {"rows": 1}, "fused")
MACHINE = Machine("local", {"cpu": "Xeon"})
JSON_HOOK = '[[webhook]]\nname = "hook"\nkind = "json"\nurl_env = "NEVER_SET"\n'


def timed(verdict="same", change=0.0, outputs="exact", cell=CELL, bits="a", margin=0.004, **more):
    paired = verdict != "new"
    bounds = (change, change - margin, change + margin) if paired else (None, None, None)
    latency = Latency(verdict, *bounds, 1e-3 * (1 + change), 9, 0.01, golden_seconds=1e-3 if paired else None)
    output = Output(digest_of(bits), "array", (Array("", "float32", (2, 3), digest_of(bits, 0), 24),))
    capture = None if outputs in ("wrong", "unstable") else Capture("study", "inputs", {}, output)
    judged = Outputs(outputs, "code" if outputs == "changed" else None)
    return Result(cell, latency=latency, outputs=judged, capture=capture, **more)


def new(cell=CELL):
    return timed("new", outputs="new", cell=cell)


def troubled(status, cell=CELL, reason="it went badly", **more):
    return Result(cell, status, reason, **more)


def source_at(commit, digest=None):
    return Source(digest or digest_of(commit), digest_of(commit)[:40], f"commit {commit}")


def report_of(*results, commit=2, digest=None, **more):
    source = source_at(commit, digest)
    build = Build(source.digest[:16], source, Environment("3.11", {}))
    run = replace(Run(new_id(), now(), MACHINE, "quick", "manual", "finished", build=build), **more)
    studies = {result.cell.study: [] for result in results}
    for result in results:
        studies[result.cell.study].append(result)
    return RunReport(run, tuple(StudyReport(name, tuple(own)) for name, own in studies.items()))


class History:
    def __init__(self, workspace, settings=JSON_HOOK):
        self.workspace, self.commits = workspace, 0
        workspace.write("watchd.toml", settings)

    @property
    def project(self):
        return opened(self.workspace)

    def run(self, *results, publish=False, **more):
        """Stores a run of a new commit. Returns the messages that it queued, by webhook."""
        project, self.commits = self.project, self.commits + 1
        machine = more.get("machine", MACHINE).name
        listing = put_blob(project.blobs, json.dumps([{"path": f"{self.commits}.py", "link": "x"}]).encode())
        with open_store(project) as store:
            goldens = {golden.cell.id: golden for golden in current_goldens(store, machine)}
        paired = [
            replace(result, golden=golden.id, golden_source=golden.build.source)
            if (golden := goldens.get(result.cell.id))
            else result
            for result in results
        ]
        report = report_of(*paired, commit=self.commits, digest=listing, **more)
        self.last = report.run
        for study in report.studies:
            record_study(project, report.run, study)
        with open_store(project) as store:
            record_ending(store, [report.run], Ending())
            queued = alerts.waiting_deliveries(store)
        if publish:
            publishing.publish(project, [report.run.id])
        return {one.webhook: json.loads(one.body) for one in queued if one.run == report.run.id}

    def told(self, *results, **more):
        """What a run announces to the JSON webhook, such as ["new slower"]."""
        return events(self.run(*results, **more).get("hook"))

    def findings(self):
        with open_store(self.project) as store:
            return alerts.findings(store, "local")

    def goldens(self):
        """The number of each current golden's commit, by cell."""
        with open_store(self.project) as store:
            return {g.cell.label: int(g.build.source.subject.split()[1]) for g in current_goldens(store, "local")}


def events(message):
    return [f"{one['event']} {one['kind']}" for one in message["data"]["findings"]] if message else []

"""Tells a bisection's answer to the webhooks that heard of its findings."""

from dataclasses import replace

from watchd.alerts.announcing import wants
from watchd.host.control import now
from watchd.judge.findings.following import silencing
from watchd.records.alerts import Finding, Notice
from watchd.records.bisections import Bisection, BisectRequest, Target
from watchd.report.bisections import follow_up_message
from watchd.site.commit_links import commit_url
from watchd.store import alerts
from watchd.store.database import Store
from watchd.store.spool import Entry


def standing(store: Store, asked: BisectRequest) -> list[Finding]:
    """The request's findings that are still open, and neither muted nor acknowledged."""
    findings, silences = alerts.findings(store), alerts.silences(store)
    return [one for one in findings if one.id in asked.findings and not silencing(one, silences, now())]


def follow_up(store: Store, entry: Entry, asked: BisectRequest, bisection: Bisection) -> None:
    project, findings, run = store.project, standing(store, asked), asked.run or ""
    for webhook in project.settings.webhook:
        heard = [one for one in findings if wants(webhook, Notice(run, one.id, "new", one.symptom))]
        if heard and (told := _about(bisection, heard)):
            body = follow_up_message(webhook.kind, told, run, heard[0].machine, heard, commit_url(project))
            alerts.add_delivery(entry, alerts.new_delivery(run, webhook.label, project.secrets.redact(body)))


def _about(bisection: Bisection, findings: list[Finding]) -> Bisection | None:
    """Without the cells that this webhook must not hear of."""
    known = {(finding.symptom.cell.id, finding.symptom.kind) for finding in findings}

    def kept(targets: tuple[Target, ...]) -> tuple[Target, ...]:
        return tuple(target for target in targets if (target.cell.id, target.kind) in known)

    answers = tuple(replace(one, targets=kept(one.targets)) for one in bisection.answers if kept(one.targets))
    if bisection.answers and not answers:
        return None
    outcome = answers[0].outcome if answers and bisection.outcome != "stopped" else bisection.outcome
    return replace(bisection, outcome=outcome, answers=answers, left=kept(bisection.left))

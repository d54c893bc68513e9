"""Which webhook hears of which finding, and the one message that it gets for a request."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from watchd.config.project import Project
from watchd.config.settings import Webhook
from watchd.records.alerts import SEVERITIES, WHOLE_RUN, Finding, Notice, Symptom
from watchd.records.builds import digest_of
from watchd.records.results import Run, common_id
from watchd.report.messages import message_for
from watchd.store import alerts
from watchd.store.database import Store
from watchd.store.spool import Entry
from watchd.text.patterns import matcher


def add_messages(
    store: Store, entry: Entry, ended: Sequence[Run], notices: Sequence[Notice], standing: Sequence[Finding]
) -> None:
    """Besides the notices, a webhook gets each of the `standing` findings that has never reached it."""
    project, ran = store.project, {run.machine.name: run.id for run in ended}
    told = {notice.finding for notice in notices}
    heard = {finding.id: _heard(store, finding) for finding in standing if finding.announced}
    for webhook in project.settings.webhook:
        lost, again = alerts.lost_findings(store, webhook.label), []
        for one in standing:
            notice = Notice(ran[one.machine], one.id, "still open", one.symptom)
            if one.announced and wants(webhook, notice):
                before, address = heard[one.id].get(webhook.label), _address(webhook)
                unheard_of = before is None or bool(before and address and before != address)
                again += [notice] if (unheard_of or one.id in lost) and one.id not in told else []
                heard[one.id][webhook.label] = address or before or ""
        if wanted := [notice for notice in (*notices, *again) if wants(webhook, notice)]:
            known = [finding for machine in ran for finding in alerts.findings(store, machine)]
            body = message_for(webhook.kind, ended, wanted, project.settings.site.url or project.site.as_uri(), known)
            delivery = alerts.new_delivery(common_id(ended), webhook.label, project.secrets.redact(body))
            alerts.add_delivery(entry, replace(delivery, findings=tuple(notice.finding for notice in wanted)))
    alerts.add_findings(entry, (replace(f, heard=heard[f.id]) for f in standing if heard.get(f.id, f.heard) != f.heard))


def wants(webhook: Webhook, notice: Notice) -> bool:
    """What struck the whole run concerns every study."""
    study, severity = notice.symptom.cell.study, notice.symptom.severity
    concerned = not webhook.studies or not study or matcher(webhook.studies)(study)
    return concerned and SEVERITIES.index(severity) <= SEVERITIES.index(webhook.severity)


def deaf_webhooks(project: Project, studies: Collection[str]) -> list[Symptom]:
    found = []
    for webhook in project.settings.webhook:
        if webhook.studies and not any(map(matcher(webhook.studies), studies)):
            names = ", ".join(webhook.studies)
            text = f"webhook {webhook.label} hears of no study: the source has none of its `studies` ({names})"
            found.append(Symptom(WHOLE_RUN, "broken", text, mark=names, webhook=webhook.label))
    return found


def _address(webhook: Webhook) -> str:
    """Tells one URL from another, and gives neither away. Empty where this process lacks the variable."""
    return digest_of(webhook.address)[:6] if webhook.address else ""


def _heard(store: Store, finding: Finding) -> dict[str, str]:
    if finding.heard is not None:
        return dict(finding.heard)
    sent = alerts.webhooks_sent(store, finding.id)
    return {one.label: _address(one) for one in store.project.settings.webhook if sent is None or one.label in sent}

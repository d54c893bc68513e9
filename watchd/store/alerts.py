"""Findings, the notices that announce them, silences, and deliveries."""

import secrets
from collections.abc import Iterable
from datetime import datetime

from msgspec.json import decode

from watchd.host.control import now
from watchd.records.alerts import Delivery, Finding, Notice, Silence
from watchd.records.builds import fields_of
from watchd.records.results import Coverage
from watchd.store.database import AMONG, Store
from watchd.store.runs import add_cell
from watchd.store.spool import Entry


def add_findings(entry: Entry, findings: Iterable[Finding]) -> None:
    for finding in findings:
        columns = fields_of(finding, "id", "machine", "opened", "closed") | {"kind": finding.symptom.kind}
        entry.add("findings", **columns, cell=add_cell(entry, finding.symptom.cell), record=finding)


def add_notices(entry: Entry, notices: Iterable[Notice], *, sent: bool) -> None:
    for notice in notices:
        key = f"{notice.run} {notice.finding} {notice.event}"
        entry.add("notices", id=key, run=notice.run, sent=sent, record=notice)


def add_silence(entry: Entry, silence: Silence) -> None:
    entry.add("silences", id=silence.id, record=silence)


def add_delivery(entry: Entry, delivery: Delivery) -> None:
    entry.add("deliveries", **fields_of(delivery, "id", "webhook", "state", "created"), record=delivery)


def findings(store: Store, machine: str | None = None, *, closed_too: bool = False) -> list[Finding]:
    query = f"SELECT record FROM findings WHERE machine IN ({AMONG}) AND (closed IS NULL OR ?) ORDER BY opened"
    return store.records(Finding, query, store.machines(machine), closed_too)


def orphaned_findings(store: Store) -> list[Finding]:
    """The open ones of machines that the project no longer has."""
    query = f"SELECT record FROM findings WHERE machine NOT IN ({AMONG}) AND closed IS NULL"
    return store.records(Finding, query, store.project.machine_names)


def last_coverage(store: Store, machine: str, study: str | None = None) -> dict[str, tuple[str, Coverage]]:
    """By study: the last run that stored its coverage, and that."""
    query = (
        "SELECT study, run, record -> 'coverage' FROM study_runs WHERE rowid IN ("
        " SELECT max(study_runs.rowid) FROM study_runs JOIN runs ON runs.id = run"
        " WHERE machine = ? AND study = coalesce(?, study) AND json_type(record, 'coverage') = 'OBJECT' GROUP BY study)"
    )
    return {name: (run, decode(text, type=Coverage)) for name, run, text in store.rows(query, machine, study)}


def unsent_notices(store: Store, run: str) -> list[Notice]:
    return store.records(Notice, "SELECT record FROM notices WHERE run = ? AND NOT sent", run)


def silences(store: Store) -> list[Silence]:
    return sorted(store.records(Silence, "SELECT record FROM silences"), key=lambda one: one.time)


def waiting_deliveries(store: Store) -> list[Delivery]:
    return store.records(Delivery, "SELECT record FROM deliveries WHERE state = 'waiting' ORDER BY sequence")


def failed_deliveries(store: Store, since: datetime, limit: int) -> list[Delivery]:
    """Older ones too, until a later message has got through to their webhook."""
    query = (
        "SELECT record FROM deliveries lost WHERE state = 'failed' AND (created > ?::TIMESTAMP OR NOT EXISTS ("
        " SELECT 1 FROM deliveries WHERE state = 'delivered' AND webhook = lost.webhook AND sequence > lost.sequence"
        ")) ORDER BY sequence DESC LIMIT ?"
    )
    return store.records(Delivery, query, since.isoformat(), limit)


def last_delivered(store: Store) -> dict[str, Delivery]:
    query = "SELECT arg_max(record, sequence) FROM deliveries WHERE state = 'delivered' GROUP BY webhook"
    return {delivery.webhook: delivery for delivery in store.records(Delivery, query)}


def lost_findings(store: Store, webhook: str) -> set[str]:
    """The ids of the findings whose last message to this webhook failed for good."""
    query = (
        "SELECT finding FROM ("
        " SELECT state, sequence, unnest(json_extract_string(record, '$.findings[*]')) AS finding"
        " FROM deliveries WHERE webhook = ?"
        ") GROUP BY finding HAVING arg_max(state, sequence) = 'failed'"
    )
    return set(store.column(query, webhook))


def webhooks_sent(store: Store, finding: str) -> list[str] | None:
    """Those with a stored message about this finding. None if pruning may have taken them all."""
    query = "SELECT webhook FROM deliveries WHERE list_contains(json_extract_string(record, '$.findings[*]'), ?)"
    return store.column(query, finding) or (None if store.column("SELECT 1 FROM runs WHERE pruned LIMIT 1") else [])


def failing_webhooks(store: Store) -> set[str]:
    """Those whose last settled message failed for good."""
    query = (
        "SELECT webhook FROM deliveries WHERE state <> 'waiting'"
        " GROUP BY webhook HAVING arg_max(state, sequence) = 'failed'"
    )
    return set(store.column(query))


def new_delivery(run: str | None, webhook: str, body: str) -> Delivery:
    return Delivery(f"msg_{secrets.token_hex(12)}", run, webhook, body, now(), now())

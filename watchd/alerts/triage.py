"""Acknowledging and muting findings."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from watchd.builds.studies import studies_in
from watchd.config.project import Project
from watchd.errors import BadInput, unknown
from watchd.host.control import now
from watchd.judge.findings.following import mutes
from watchd.records.alerts import Finding, Silence
from watchd.records.builds import Cell
from watchd.site.publishing import republish
from watchd.store import alerts, runs
from watchd.store.database import Store, open_store
from watchd.store.spool import Entry


def acknowledge(project: Project, names: list[str], who: str, reason: str, until: datetime | None) -> list[Silence]:
    with open_store(project) as store:
        known = {finding.id: finding for finding in alerts.findings(store)}
        chosen = []
        for name in names:
            if len(fitting := [one for one in known if one.startswith(name.lower())]) != 1:
                raise BadInput(f"{name!r} fits several findings" if fitting else unknown("open finding", name, known))
            chosen.append(Silence(f"ack-{fitting[0]}", "ack", fitting[0], who, reason, now(), until))
        # Cells that left on purpose never come back, so this is what accepts it.
        left = [known[one.target] for one in chosen if known[one.target].symptom.kind == "unwatched" and not until]
        return _keep(store, chosen, [replace(one, closed=now(), ending=f"accepted by {who}") for one in left])


def mute(project: Project, pattern: str, who: str, reason: str, until: datetime | None) -> list[Silence]:
    with open_store(project) as store:
        cells = [result.cell for name in project.machine_names for _, result in runs.latest_results(store, name)]
        cells += map(Cell, studies_in(project.root))
        ids = [finding.id for finding in alerts.findings(store)]
        earlier = {silence.target: silence for silence in alerts.silences(store) if silence.kind == "mute"}
        silence = earlier.get(pattern) or Silence(f"mute-{secrets.token_hex(3)}", "mute", pattern, who, reason, now())
        if pattern not in ids and not any(mutes(silence, cell) for cell in cells):
            names = [*ids, *(c.study for c in cells), *(f"{c.study}/{c.variant}" for c in cells if c.variant)]
            raise BadInput(unknown("study, variant or finding", pattern, names))
        return _keep(store, [replace(silence, who=who, reason=reason, time=now(), until=until)])


def lift(project: Project, name: str) -> list[Silence]:
    """Ends a mute or an acknowledgement now. `name` is its id or what it covers."""
    with open_store(project) as store:
        active = [silence for silence in alerts.silences(store) if silence.in_force(now())]
        chosen = [replace(silence, until=now()) for silence in active if name in (silence.id, silence.target)]
        if not chosen:
            raise BadInput(unknown("mute or acknowledgement", name, [silence.target for silence in active]))
        return _keep(store, chosen)


def _keep(store: Store, silences: list[Silence], closed: Sequence[Finding] = ()) -> list[Silence]:
    entry = Entry()
    alerts.add_findings(entry, closed)
    for silence in silences:
        alerts.add_silence(entry, silence)
    store.commit(entry)
    republish(store)
    return silences

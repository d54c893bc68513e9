"""The goldens that a run earns by itself: first ones, those that the ratchet moves, and completed ones."""

import secrets
from dataclasses import replace
from typing import Literal

from watchd.host.control import now
from watchd.judge.findings.following import outlook_from
from watchd.judge.findings.symptoms import earns_promotion, may_have_stopped_working
from watchd.judge.outputs.blind_spots import completed
from watchd.records.builds import Golden
from watchd.records.results import Result, Run, StudyReport
from watchd.store import alerts
from watchd.store.database import Store


def earned_goldens(store: Store, run: Run, report: StudyReport, goldens: dict[str, Golden]) -> list[Golden]:
    project, outlook, earned = store.project, outlook_from(report), []
    symptoms = (finding.symptom for finding in alerts.findings(store, run.machine.name))
    still_wrong = {one.cell.id for one in symptoms if one.kind == "wrong" and outlook(one) == "unseen"}
    for result in report.results:
        if result.status != "ok" or result.capture is None or result.cell.id in still_wrong:
            continue
        current, gain = goldens.get(result.cell.id), earns_promotion(result) and not may_have_stopped_working(result)
        if current is None and result.golden is None:
            earned.append(golden_from(run, result, "watchd", "first run", "new", run.id))
        if not (current and current.id == result.golden and result.outputs):
            continue
        passed = result.outputs.verdict in ("exact", "close")
        stored = completed(current.capture, result.capture) if passed else current.capture
        if project.settings.measure.ratchet and gain:
            # Its stored output stays, or a nondeterministic cell could drift by its tolerance at each speed-up.
            exact = result.capture.output == stored.output or result.deterministic
            capture = result.capture if exact else replace(result.capture, output=stored.output)
            reason = "faster, with the same bits" if exact and capture.output else "faster"
            earned.append(golden_from(run, replace(result, capture=capture), "watchd", reason, "ratchet", run.id))
        elif stored != current.capture:
            earned.append(replace(current, capture=stored))
    return earned


def golden_from(
    run: Run, result: Result, who: str, reason: str, action: Literal["new", "promote", "ratchet"], batch: str
) -> Golden:
    assert run.build and result.capture
    name = secrets.token_hex(8)
    return Golden(name, result.cell, run.build, run.machine, result.capture, now(), run.id, who, reason, action, batch)

"""Follows findings from run to run: announced once, again if clearly worse, and once on recovery."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Literal

from watchd.judge.latency.stretches import LATE_CALL, LEAKS
from watchd.records.alerts import Extent, Finding, Notice, Silence, Symptom
from watchd.records.builds import Cell, digest_of
from watchd.records.results import Result, Run, StudyReport
from watchd.text.patterns import matcher

# These come and go by chance, so one good run proves little.
CLEAR_RUNS = {"slower": 2, "worse": 2, "unstable": 2, "noisy": 2, "step": 2}
SIGHTINGS = {"noisy": 2}
WORSE_BY = 1.25
WORSE_AT_LEAST = 0.01
ERROR_GROWTH = 10
# While these are open, cells go unwatched. Under a full week, so that a weekly run a little early still counts.
REMINDED = ("broken", "unfinished")
REMIND_AFTER = timedelta(days=7, hours=-1)
OUTPUT_KINDS = ("wrong", "unstable", "changed")  # each hides those after it

# What a run says of a finding whose symptom it did not show. "doubtful": it measured, and the cell is near the edge.
# "gone": there is nothing left to measure, so the finding closes without a word.
Outlook = Literal["clear", "doubtful", "unseen", "gone"]


def follow(
    known: Sequence[Finding],
    symptoms: Sequence[Symptom],
    outlook: Callable[[Symptom], Outlook],
    silences: Sequence[Silence],
    run: Run,
    now: datetime,
) -> tuple[list[Finding], list[Notice]]:
    """The findings that changed, and what to say of them. `known` are the open ones."""
    waiting = {finding.symptom.key: finding for finding in known}
    findings, notices = [], []
    for symptom in symptoms:
        if before := waiting.pop(symptom.key, None):
            finding = replace(before, symptom=symptom, run=run.id, sightings=before.sightings + 1, clear_runs=0)
            if (said := finding.announced) and said.extent is None and symptom.extent:
                # Announced with no extent, so today's stands for it. Only other bits can be known to be news.
                extent = symptom.extent if symptom.mark == said.mark else replace(symptom.extent, nonfinite=0)
                finding = replace(finding, announced=replace(said, extent=extent))
        else:
            name = digest_of(run.id, run.machine.name, symptom.key)[:8]
            finding = Finding(name, run.machine.name, symptom, now, run.id, heard={})
        if event := _event(finding, silences, now):
            notices.append(Notice(run.id, finding.id, event, symptom))
            finding = replace(finding, announced=symptom, announced_at=now)
        findings.append(finding)
    for finding in waiting.values():
        if (seen := outlook(finding.symptom)) == "unseen":
            continue
        finding = _without_symptom(finding, seen, now)
        if finding.ending == "recovered" and finding.announced and not _muted(finding, silences, now):
            notices.append(Notice(run.id, finding.id, "recovered", finding.symptom))
        findings.append(finding)
    return findings, notices


def _without_symptom(finding: Finding, seen: Outlook, now: datetime) -> Finding:
    if seen == "gone":
        return replace(finding, closed=now, ending="gone")
    finding = replace(finding, clear_runs=finding.clear_runs + 1 if seen == "clear" else 0)
    needed = CLEAR_RUNS.get(finding.symptom.kind, 1) if finding.announced else 1
    return replace(finding, closed=now, ending="recovered") if finding.clear_runs >= needed else finding


def _event(
    finding: Finding, silences: Sequence[Silence], now: datetime
) -> Literal["new", "worse", "still open"] | None:
    symptom, said = finding.symptom, finding.announced
    if _muted(finding, silences, now) or finding.sightings < SIGHTINGS.get(symptom.kind, 1):
        return None
    # Whoever acknowledged 5% did not acknowledge 50%, and a last bit is no NaN.
    if said and _clearly_worse(symptom, said):
        return "worse"
    if silencing(finding, silences, now):
        return None
    if said is None or finding.announced_at is None:
        return "new"
    if symptom.mark != said.mark:
        return "worse"
    if symptom.kind in REMINDED and now - finding.announced_at >= REMIND_AFTER:
        return "still open"
    lapsed = (s.until for s in silences if s.kind == "ack" and s.target == finding.id and s.until)
    return "still open" if any(finding.announced_at < until for until in lapsed) else None


def _clearly_worse(symptom: Symptom, said: Symptom) -> bool:
    """Against what was announced, so that a slow creep adds up."""
    if symptom.kind == "step":  # a further step is a finding of its own
        return False
    new, old = symptom.extent or Extent(), said.extent or Extent()
    errors = [(new.error, old.error), (new.relative, old.relative)]
    errors += [(error, old.outputs.get(name, 0.0)) for name, error in new.outputs.items()]
    return (
        symptom.at_least > max(said.size * WORSE_BY, said.size + WORSE_AT_LEAST)
        or any(a > 0 and a >= ERROR_GROWTH * b for a, b in errors)
        or new.count > old.count
        or new.nonfinite > old.nonfinite
        or new.unsized > old.unsized
        or new.failure != old.failure
        or (symptom.less_accurate > said.less_accurate and symptom.mark != said.mark)
        # Other bits are no news while they are known to be about as far off.
        or (symptom.mark != said.mark and (symptom.kind not in OUTPUT_KINDS or new.unsized))
    )


def silencing(finding: Finding, silences: Sequence[Silence], now: datetime) -> list[Silence]:
    return [silence for silence in silences if silence.in_force(now) and _covers(silence, finding)]


def _muted(finding: Finding, silences: Sequence[Silence], now: datetime) -> bool:
    return any(silence.kind == "mute" for silence in silencing(finding, silences, now))


def _covers(silence: Silence, finding: Finding) -> bool:
    """No pattern covers the whole run: whoever mutes every study still needs to hear that nothing runs."""
    cell = finding.symptom.cell
    return silence.target == finding.id or (bool(cell.study) and mutes(silence, cell))


def mutes(silence: Silence, cell: Cell) -> bool:
    names = (cell.study, f"{cell.study}/{cell.variant}", cell.label)
    return silence.kind == "mute" and any(map(matcher([silence.target], shell=silence.shell_pattern), names))


def outlook_from(report: StudyReport) -> Callable[[Symptom], Outlook]:
    results = {result.cell.id: result for result in report.results}

    def outlook(symptom: Symptom) -> Outlook:
        if symptom.cell.study != report.study:
            return "unseen"
        if symptom.cell.variant is None:
            return "unseen" if symptom.kind in ("step", "unwatched") else _study_outlook(symptom, report)
        if result := results.get(symptom.cell.id):
            return _cell_outlook(symptom, result)
        removed = report.cells is not None and symptom.cell.id not in report.cells
        return "gone" if removed and symptom.kind != "vanished" else "unseen"

    return outlook


def _study_outlook(symptom: Symptom, report: StudyReport) -> Outlook:
    present = [result for result in report.results if not result.vanished]
    if symptom.kind == "noisy":
        if any(result.latency for result in present):
            return "clear"
        return "gone" if all(result.status == "ok" and not result.untimed for result in present) else "unseen"
    # Unless it loaded, the study is deleted, or has another trouble that is a finding of its own.
    return "clear" if any(result.cell.variant is not None for result in present) else "gone"


def _cell_outlook(symptom: Symptom, result: Result) -> Outlook:
    if result.vanished or result.advisory:
        return "gone"
    if symptom.kind == "step":  # judged at the run's end, over the cell's history
        return "unseen"
    if symptom.kind in ("slower", "worse"):
        return _size_outlook(symptom, result)
    if symptom.unlike_reference and result.unverified:
        return "unseen"
    if symptom.kind in OUTPUT_KINDS:
        if result.untimed and symptom.kind != "changed":  # it may have shown only in a timed call
            return "unseen"
        hiding = OUTPUT_KINDS[: OUTPUT_KINDS.index(symptom.kind) + 1]
        return "clear" if result.outputs and result.outputs.verdict not in hiding else "unseen"
    if result.untimed and symptom.kind in ("failed", "timeout"):  # it may have struck in the rounds
        return "unseen"
    return "clear" if result.status == "ok" or symptom.kind == "vanished" else "gone"


def _size_outlook(symptom: Symptom, result: Result) -> Outlook:
    figures = {figure.name: figure for figure in result.figures}
    part = figures.get(symptom.figure) if symptom.figure else result.latency
    if part is None and symptom.figure in (*LEAKS, LATE_CALL) and result.status == "ok" and not result.untimed:
        return "clear"  # these are given only where they are suspected
    if part is None:
        return "gone" if result.status == "ok" and not result.untimed else "unseen"
    if part.verdict in ("inconclusive", "slower", "worse"):
        return "unseen"
    # A change that sits at the threshold is `same` on every other night, and has not recovered.
    # A time leans the bad way when it rises; a metric's direction is not known here, so either way counts.
    lean = abs(part.change or 0) if symptom.kind == "worse" else part.change or 0
    return "doubtful" if part.verdict == "same" and lean > (part.threshold or 0) / 2 else "clear"

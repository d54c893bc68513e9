"""What became of a finding, and which finding a run's symptom was."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from watchd.judge.findings.following import silencing
from watchd.records.alerts import Finding, Silence
from watchd.records.builds import Golden, grouped
from watchd.records.results import Run
from watchd.records.site import Snapshot

_MOVES = {"promote": "Accepted", "retire": "Retired", "import": "Replaced by an import"}
_SILENCES = {"ack": "Acknowledged", "mute": "Muted"}


@dataclass(frozen=True)
class Fate:
    word: str
    time: datetime
    who: str = ""
    reason: str = ""
    until: datetime | None = None


def moved_by(golden: Golden) -> Fate:
    return Fate(_MOVES.get(golden.action, "Accepted"), golden.time, golden.who, golden.reason)


def fates_of(finding: Finding, silences: Sequence[Silence], moves: Mapping[str, Golden], now: datetime) -> list[Fate]:
    """The silences in force, or in force at its end, and then that end. `moves` has a golden of each batch."""
    end = finding.closed or now
    quiet = [one for one in silencing(finding, silences, end) if one.time <= end or not finding.closed]
    found = [Fate(_SILENCES[one.kind], one.time, one.who, one.reason, one.until) for one in quiet]
    if finding.move and finding.move in moves:
        return [*found, moved_by(moves[finding.move])]
    if finding.ending == "gone":
        return [*found, Fate("Closed", end, reason="there is nothing left to measure")]
    return [*found, Fate(finding.ending[0].upper() + finding.ending[1:], end)] if finding.ending else found


def findings_by_run(snapshot: Snapshot) -> dict[str, list[Finding]]:
    """Those that each run may have shown or announced, oldest first."""
    main = grouped((run for run in snapshot.ledger.runs if not run.side), lambda run: run.machine.name)
    places = {run.id: place for own in main.values() for place, run in enumerate(own)}
    told = grouped(snapshot.announced, lambda notice: notice.finding)
    found: dict[str, list[Finding]] = {run.id: [] for run in snapshot.ledger.runs}
    for finding in snapshot.findings:
        runs = {notice.run for notice in told[finding.id]}
        for run in reversed(main[finding.machine][: places.get(finding.run, -1) + 1]):
            if _ended_before(run, finding) and run.id != finding.run:
                break
            runs.add(run.id)
        for name in runs & found.keys():
            found[name].append(finding)
    return found


def _ended_before(run: Run, finding: Finding) -> bool:
    return run.finished is not None and run.finished < finding.opened

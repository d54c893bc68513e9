"""Whether the watch is alive and on time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import msgspec

from watchd.config.machines import MachineConfig
from watchd.config.project import Project
from watchd.config.settings import Schedule
from watchd.files import lock_holder
from watchd.host.control import now
from watchd.records.alerts import Finding
from watchd.records.results import Run
from watchd.report.bisections import headline
from watchd.scheduling import cron, queue
from watchd.scheduling.overdue import owed_runs
from watchd.site.upload_state import last_failure
from watchd.store import alerts, runs, spool
from watchd.store.bisections import last_bisection
from watchd.store.database import Store, open_store

MOST_FAILURES = 10
FAILURES_SHOWN = timedelta(days=7)


@dataclass(frozen=True)
class ScheduleStatus:
    name: str
    next: datetime
    overdue_since: datetime | None


@dataclass(frozen=True)
class Queued:
    id: str
    state: str
    origin: str
    profile: str
    studies: tuple[str, ...]
    created: datetime


@dataclass(frozen=True)
class LastRun:
    id: str
    state: str
    started: datetime
    reason: str | None


@dataclass(frozen=True)
class MachineStatus:
    name: str
    kind: str
    last_run: LastRun | None
    open_findings: int


@dataclass(frozen=True)
class LastBisection:
    study: str
    outcome: str
    commit: str | None
    summary: str
    time: datetime


@dataclass(frozen=True)
class Undelivered:
    id: str
    run: str | None
    webhook: str
    state: str
    attempts: int
    error: str | None
    created: datetime
    due: datetime | None


@dataclass(frozen=True)
class Status:
    machine: str
    daemon: str | None
    overdue: bool
    schedules: list[ScheduleStatus]
    queue: list[Queued]
    last_run: LastRun | None
    open_findings: int
    deliveries: list[Undelivered]
    database_held_by: str | None
    spooled: int
    failed_runs: list[LastRun]  # each schedule's last, if it failed or measured nothing
    machine_held_by: str | None
    last_bisection: LastBisection | None
    upload_failure: str | None
    machines: list[MachineStatus]


def status(project: Project) -> Status:
    places = queue.places(project)
    schedules = [_schedule(project, schedule, places) for schedule in project.settings.schedule]
    with open_store(project) as store:
        findings = alerts.findings(store)
        failed = alerts.failed_deliveries(store, now() - FAILURES_SHOWN, MOST_FAILURES)
        waiting = msgspec.convert(alerts.waiting_deliveries(store), list[Undelivered], from_attributes=True)
        lost = [replace(msgspec.convert(one, Undelivered, from_attributes=True), due=None) for one in failed]
        return Status(
            project.home_name,
            queue.daemon_of(project),
            any(schedule.overdue_since for schedule in schedules),
            schedules,
            [_queued(project, place) for place in places if not place.abandoned],
            next(map(_last_run, runs.recent_runs(store, 1)), None),
            len(findings),
            waiting + lost,
            store.held_by,
            len(spool.waiting(project.state / "spool")),
            _failed_runs(store, findings),
            _machine_holder(project),
            _last_bisection(store),
            last_failure(project),
            [_machine(store, machine, findings) for machine in project.machines()],
        )


def _schedule(project: Project, schedule: Schedule, places: Sequence[queue.Place]) -> ScheduleStatus:
    overdue_since = next((due for due, late in owed_runs(project, schedule, places) if now() > late), None)
    return ScheduleStatus(schedule.label, cron.next_fire(schedule, now()), overdue_since)


def _last_run(run: Run) -> LastRun:
    return LastRun(run.id, run.state, run.started, run.reason)


def _machine(store: Store, machine: MachineConfig, findings: Sequence[Finding]) -> MachineStatus:
    name = machine.name
    last = _last_run(run) if (run := runs.last_run(store, name)) else None
    kind = machine.entry.kind if machine.entry else "local"
    return MachineStatus(name, kind, last, sum(finding.machine == name for finding in findings))


def _failed_runs(store: Store, findings: Sequence[Finding]) -> list[LastRun]:
    project, found = store.project, []
    broken = {
        (finding.run, finding.symptom.schedule): finding.symptom.text
        for finding in findings
        if finding.symptom.kind == "broken"
    }
    for machine in project.machine_names:
        for schedule in project.settings.schedules_of(machine):
            if (name := runs.last_ended(store, machine, schedule.label)) is None:
                continue
            run, reason = runs.named_run(store, name), broken.get((name, schedule.label))
            if run.state == "failed" or reason:
                found.append(LastRun(run.id, run.state, run.started, reason or run.reason))
    return found


def _last_bisection(store: Store) -> LastBisection | None:
    if (found := last_bisection(store)) is None:
        return None
    commit = found.answers[0].commit if found.answers else None
    return LastBisection(found.study, found.outcome, commit, headline(found), found.time)


def _machine_holder(project: Project) -> str | None:
    here = next((machine for machine in project.machines() if machine.measures_here), None)
    try:
        return lock_holder(here.lock_path(project.root) if here else project.state / "measure.lock")
    except OSError:  # a lock that can't be opened has no holder to name
        return None


def _queued(project: Project, place: queue.Place) -> Queued:
    request, options = place.request, place.request.options
    state = "running" if place.running else "interrupted" if request.attempts else "waiting"
    if queue.cancel_mark(project, request.id).exists():
        state = "cancelled"
    return Queued(request.id, state, request.origin, options.profile, options.selection.studies, request.created)

"""When schedules fire, what they ask for, and whether one is overdue."""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

from watchd.config.project import Project
from watchd.config.settings import Schedule
from watchd.files import write_atomically
from watchd.host.control import new_id
from watchd.records.builds import Selection
from watchd.records.requests import Options, Request
from watchd.scheduling import queue

GRACE = timedelta(seconds=30)  # for a daemon to notice that a run is due
LONGEST_WAIT = timedelta(hours=24)


def next_fire(schedule: Schedule, after: datetime) -> datetime:
    return _next(schedule.expression, schedule.timezone, after)


def _next(expression: str, zone: str, after: datetime) -> datetime:
    """In UTC, where times compare truly across a clock change."""
    # cronsim minds clock changes only with five fields, so the seconds are added here.
    seconds, start = sorted(CronSim(expression, after).seconds), after.astimezone(UTC) - timedelta(minutes=1)
    minutes = CronSim(" ".join(expression.split()[-5:]), start.astimezone(ZoneInfo(zone)))
    times = (minute.astimezone(UTC) + timedelta(seconds=second) for minute in minutes for second in seconds)
    return next(time for time in times if time > after)


def deadline_after(schedule: Schedule, start: datetime) -> datetime | None:
    if schedule.deadline is None:
        return None
    hour, minute, second, *_ = (*map(int, schedule.deadline.split(":")), 0)
    return _next(f"{second} {minute} {hour} * * *", schedule.timezone, start)


def last_fired(project: Project) -> dict[str, datetime]:
    """By schedule: when it last fired, or when a daemon first saw it."""
    try:
        stored = json.loads((project.state / "schedules.json").read_bytes())
        return {label: datetime.fromisoformat(time) for label, time in stored.items()}
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return {}


def _remember(project: Project, times: dict[str, datetime]) -> None:
    kept = {s.label: times[s.label].isoformat() for s in project.settings.schedule if s.label in times}
    write_atomically(project.state / "schedules.json", json.dumps(kept, indent=1), durable=True)


def fire_due(project: Project, now: datetime) -> list[Request]:
    """Queues each schedule that came due since it last fired: once, however many times were missed."""
    before = last_fired(project)
    times, queued = dict(before), []
    for schedule in project.settings.schedule:
        if next_fire(schedule, times.setdefault(schedule.label, now)) <= now:
            options = Options(
                Selection(schedule.studies), schedule.profile, schedule.budget, machines=schedule.machines
            )
            request = Request(new_id(), now, options, schedule.label, deadline_after(schedule, now))
            queued.append(queue.submit(project, request)[0])
            times[schedule.label] = now
        times[schedule.label] = min(times[schedule.label], now)  # a clock that was set far ahead, and back again
    if times != before:
        _remember(project, times)
    return queued


def overdue_since(project: Project, schedule: Schedule, now: datetime) -> datetime | None:
    """When the run was due that has not happened."""
    daemon = queue.daemon_of(project) is not None
    for place in queue.places(project):
        if place.request.schedule != schedule.label:
            continue
        # Its first deadline: a merge gives the request a later one, so that it may still run.
        deadline = deadline_after(schedule, place.request.created)
        missed = deadline is not None and now > deadline and not place.running
        if missed or now - place.request.created > (LONGEST_WAIT if daemon or place.owned else GRACE):
            return place.request.created
    written = datetime.fromtimestamp((project.root / "watchd.toml").stat().st_mtime, UTC)
    due = next_fire(schedule, last_fired(project).get(schedule.label, written))
    return due if now - due > GRACE else None

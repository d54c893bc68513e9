"""When schedules fire, and what they ask for."""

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
    texts = {label: time.isoformat() for label, time in times.items()}
    write_atomically(project.state / "schedules.json", json.dumps(texts, indent=1), durable=True)


def next_times(project: Project, now: datetime) -> dict[str, datetime]:
    """By schedule: when it is to fire, which is in the past if a time was missed. A new schedule counts from now."""
    before = last_fired(project)
    # A time in the future is from a clock that was set far ahead, and back again.
    times = {schedule.label: min(before.get(schedule.label, now), now) for schedule in project.settings.schedule}
    if times != before:
        _remember(project, times)
    return {schedule.label: next_fire(schedule, times[schedule.label]) for schedule in project.settings.schedule}


def fire(project: Project, schedule: Schedule, now: datetime) -> Request:
    options = Options(Selection(schedule.studies), schedule.profile, schedule.budget, machines=schedule.machines)
    request, _ = queue.submit(project, Request(new_id(), now, options, schedule.label, deadline_after(schedule, now)))
    _remember(project, last_fired(project) | {schedule.label: now})
    return request

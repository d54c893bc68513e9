"""When a scheduled run is overdue, for `watchd status` and for the site's warning."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from watchd.config.project import Project
from watchd.config.settings import Schedule
from watchd.scheduling import cron, queue

GRACE = timedelta(seconds=30)  # for a daemon to take a run that is due
LONGEST_WAIT = timedelta(hours=24)


def owed_runs(
    project: Project, schedule: Schedule, places: Sequence[queue.Place]
) -> Iterator[tuple[datetime, datetime]]:
    """For each of its requests among `places`, and then its next: when it is due, and from when it is overdue."""
    daemon = queue.daemon_of(project) is not None
    for place in places:
        if place.request.schedule == schedule.label:
            due = place.request.created
            late = due + (LONGEST_WAIT if daemon or place.owned else GRACE)
            # Its first deadline: a merge gives the request a later one, so that it may still run.
            deadline = None if place.running else cron.deadline_after(schedule, due)
            yield due, min(late, deadline or late)
    written = datetime.fromtimestamp((project.root / "watchd.toml").stat().st_mtime, UTC)
    due = cron.next_fire(schedule, cron.last_fired(project).get(schedule.label, written))
    yield due, due + GRACE

"""What the site takes from the settings: where commits are shown, and when the next run is due."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from watchd.builds.git import ask
from watchd.config.project import Project
from watchd.config.settings import Schedule
from watchd.records.results import Run
from watchd.records.site import Due
from watchd.scheduling import cron

ALLOWANCE = timedelta(hours=1)  # for a queue and an upload, on top of the run itself
LEAST_SILENCE = timedelta(days=3)
HABIT = 5  # runs that it takes to tell how often they come
_REMOTE = re.compile(
    r"(?:(?P<web>https?)://|[a-z+]+://)?(?:.*@)?(?P<host>[\w.-]+)(?P<port>:\d+(?=/))?[:/]+"
    r"(?P<path>[\w.-]+(?:/[\w.-]+?)+)(?:\.git)?/*"
)


def commit_url(project: Project) -> str | None:
    settings = project.settings
    if settings.site.commit_url:
        return project.secrets.redact(settings.site.commit_url.strip())
    folder = project.root / (settings.source.repo or "")
    if not folder.is_dir():
        return commit_url_at(settings.source.repo or "")
    return commit_url_at(ask(folder, "config", "--get", "remote.origin.url") or "")


def commit_url_at(remote: str) -> str | None:
    """Made of the host and the path alone, so no credential can be in it."""
    found = _REMOTE.fullmatch(remote.strip())
    host = found["host"].lower().removeprefix("ssh.").removeprefix("altssh.") if found else ""
    route = "commit" if "github" in host.split(".") else "-/commit" if "gitlab" in host.split(".") else None
    if not found or not route or "." not in host:
        return None
    port = found["port"] if found["web"] and found["port"] else ""
    return f"{found['web'] or 'https'}://{host}{port}/{found['path']}/{route}/{{commit}}"


def dues(project: Project, runs: Sequence[Run]) -> list[Due]:
    """`runs` are oldest first. No run is due on a machine that has left the settings."""
    found = []
    for machine in project.machine_names:
        own = [run for run in runs if run.machine.name == machine and not run.side]
        scheduled = [_by_schedule(project, machine, one, own) for one in project.settings.schedules_of(machine)]
        found += scheduled or _by_habit(machine, [run.started for run in own[-2 * HABIT :]])
    return found


def _by_schedule(project: Project, machine: str, schedule: Schedule, runs: Sequence[Run]) -> Due:
    past = [run for run in runs if run.origin == schedule.label][-HABIT:]
    due = cron.next_fire(schedule, past[-1].started if past else _first_seen(project, schedule.label))
    longest = max((run.finished - run.started for run in past if run.finished), default=timedelta())
    end = cron.deadline_after(schedule, due) or due + 2 * longest
    return Due(machine, schedule.label, due, end + ALLOWANCE)


def _first_seen(project: Project, schedule: str) -> datetime:
    written = datetime.fromtimestamp((project.root / "watchd.toml").stat().st_mtime, UTC)
    return cron.last_fired(project).get(schedule, written)


def _by_habit(machine: str, starts: Sequence[datetime]) -> list[Due]:
    """For runs that something else starts, such as CI."""
    if len(starts) < HABIT:
        return []
    longest = max(later - earlier for earlier, later in pairwise(starts))
    return [Due(machine, None, starts[-1], starts[-1] + max(2 * longest, LEAST_SILENCE))]

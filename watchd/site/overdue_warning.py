"""From when the reader's browser warns that a run is overdue. A watch that has died publishes nothing more."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from watchd.config.project import Project
from watchd.config.settings import Schedule
from watchd.records.results import Run
from watchd.records.site import Due
from watchd.scheduling import cron, queue
from watchd.scheduling.overdue import owed_runs

ALLOWANCE = timedelta(hours=1)  # for a queue and an upload, on top of the run itself
LEAST_SILENCE = timedelta(days=3)
HABIT = 5  # runs that it takes to tell how often they come


def dues(project: Project, runs: Sequence[Run]) -> list[Due]:
    """`runs` are oldest first. No run is due on a machine that has left the settings."""
    found = []
    for machine in project.machine_names:
        own = [run for run in runs if run.machine.name == machine and not run.side]
        scheduled = [_by_schedule(project, machine, one, own) for one in project.settings.schedules_of(machine)]
        found += scheduled or _by_habit(machine, [run.started for run in own[-2 * HABIT :]])
    return found


def _by_schedule(project: Project, machine: str, schedule: Schedule, runs: Sequence[Run]) -> Due:
    """A page hears of a run only once that has ended and is uploaded, so it allows for both."""
    # A run under way is the one that is writing this site, or will write the next.
    due, late = next(owed_runs(project, schedule, [place for place in queue.places(project) if not place.running]))
    past = [run for run in runs if run.origin == schedule.label][-HABIT:]
    longest = max((run.finished - run.started for run in past if run.finished), default=timedelta())
    end = cron.deadline_after(schedule, due) or late + 2 * longest
    return Due(machine, schedule.label, due, end + ALLOWANCE)


def _by_habit(machine: str, starts: Sequence[datetime]) -> list[Due]:
    """For runs that something else starts, such as CI."""
    if len(starts) < HABIT:
        return []
    longest = max(later - earlier for earlier, later in pairwise(starts))
    return [Due(machine, None, starts[-1], starts[-1] + max(2 * longest, LEAST_SILENCE))]

"""watchd daemon and status."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer
from rich.text import Text

from watchd.cli.options import Json, ProjectOption
from watchd.cli.printing import answer
from watchd.config.project import open_project
from watchd.report.terminal import TONES, line, table
from watchd.text.phrases import count, moment

if TYPE_CHECKING:
    from watchd.daemon.status import LastRun, Status


def daemon(project: ProjectOption = None) -> None:
    """Run the schedules and the queue, and deliver alerts, until stopped. SIGHUP reloads watchd.toml."""
    from watchd.daemon.service import serve

    serve(open_project(project))


def status(project: ProjectOption = None, as_json: Json = False) -> None:
    """Show the daemon, schedules, queue and deliveries. Fails when a scheduled run is overdue or failed."""
    from watchd.daemon.status import status as gather

    found = gather(open_project(project))
    answer(as_json, found, [_verdict(found), *table(("", ""), _status_rows(found))])
    raise typer.Exit(3 if found.overdue or found.failed_runs else 0)


def _verdict(found: "Status") -> Text:
    if found.failed_runs:
        run = found.failed_runs[0]
        return line(f"The last scheduled run, {run.id}, failed: {run.reason}", TONES["bad"])
    if found.overdue and found.daemon and found.machine_held_by:
        return line(f"A scheduled run is overdue: the machine is held by {found.machine_held_by}.", TONES["bad"])
    if found.overdue:
        return line("A scheduled run is overdue" + ("." if found.daemon else ": start `watchd daemon`."), TONES["bad"])
    if found.schedules and found.daemon is None:
        return line("No daemon is running, so the schedule will not fire: start `watchd daemon`.", TONES["unsure"])
    if lost := sum(delivery.state == "failed" for delivery in found.deliveries):
        text = f"{count(lost, 'message')} could not be delivered; `watchd alerts test` tries the webhooks."
        return line(text, TONES["unsure"])
    return line("On schedule.", TONES["good"]) if found.schedules else line("There is no schedule.")


def _status_rows(found: "Status") -> Iterator[tuple[str, str]]:
    several = len(found.machines) > 1 or found.machines[0].kind != "local"
    for machine in found.machines:
        last = f"last run {_told(machine.last_run)}" if machine.last_run else "no run yet"
        facts = f" ({machine.kind}): {last}; {count(machine.open_findings, 'open finding')}"
        yield "machine", machine.name + facts * several
    yield "daemon", found.daemon or "not running"
    for schedule in found.schedules:
        late = f"overdue since {moment(schedule.overdue_since)}; " if schedule.overdue_since else ""
        yield "schedule", f"{schedule.name}: {late}next at {moment(schedule.next)}"
    if found.machine_held_by:
        yield "lock", f"held by {found.machine_held_by}"
    for one in found.queue:
        yield one.state, f"run {one.id}: {one.origin}, profile {one.profile}, {', '.join(one.studies) or 'all studies'}"
    if found.last_run and not several:
        yield "last run", _told(found.last_run)
    if bisection := found.last_bisection:
        yield "bisection", f"{bisection.study}, {moment(bisection.time)}: {bisection.summary}"
    yield "findings", f"{found.open_findings} open" + "; `watchd alerts list` shows them" * bool(found.open_findings)
    for message in found.deliveries:
        state = f"waits, next try {moment(message.due)}" if message.due else "failed for good"
        error = f"; {message.error} after {count(message.attempts, 'try', 'tries')}" if message.error else ""
        yield "delivery", f"{message.webhook}, run {message.run}: {state}{error}"
    if found.upload_failure:
        yield "upload", found.upload_failure
    if found.database_held_by:
        yield "database", f"held open by {found.database_held_by}; {count(found.spooled, 'write')} will go in later"


def _told(run: "LastRun") -> str:
    return f"{run.id} {run.state}" + (f": {run.reason}" if run.reason else "")

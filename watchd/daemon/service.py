"""The daemon: fires schedules, runs the queue in a child process, and delivers. Nothing listens."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger

from watchd.alerts.delivery import attempt, deliver, problems
from watchd.alerts.page_wait import alerts_held
from watchd.config.project import Project, open_project
from watchd.config.settings import Schedule
from watchd.config.state import recover
from watchd.errors import BadInput, Failure
from watchd.files import lock_holder, try_lock
from watchd.host.control import now
from watchd.host.disk import keep_reserve
from watchd.report.messages import outage_message
from watchd.scheduling import cron, queue
from watchd.store.alerts import new_delivery
from watchd.text.phrases import moment

POLL = 0.25
RECHECK = timedelta(minutes=1)
STOP_SECONDS = 30
MOST_FAILURES = 3


class CronTrigger(BaseTrigger):  # type: ignore[misc]
    """APScheduler's own cron differs from a crontab's in weekdays, and misfires at clock changes."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return cron.next_fire(self.schedule, max(now, previous_fire_time or now))


def serve(project: Project, log: Callable[[str], None]) -> None:
    _refuse_unusable(project)
    daemon = Daemon(project, log)
    with daemon.locks:
        daemon.hold_lock()
        anyio.run(daemon.run)


def _refuse_unusable(project: Project) -> None:
    """A daemon that can't reach anyone would pass for a quiet one."""
    for name, problem in problems(project).items():
        if problem:
            raise BadInput(f"watchd.toml: {name}: {problem}")


class Daemon:
    def __init__(self, project: Project, log: Callable[[str], None]) -> None:
        self.project = project
        self.write = log
        self.scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None, "coalesce": True})
        self.deliver_at = now()
        self.failures = 0  # in a row
        self.warned: set[str] = set()  # the webhooks that know of them
        self.locks, self.label = ExitStack(), f"pid {os.getpid()}, since {moment(now())}"

    def hold_lock(self) -> None:
        path = self.project.state / "daemon.lock"
        # More than one try, since `status` takes the lock for a moment to see whether it is free.
        lock = next(filter(None, (try_lock(path, self.label) for _ in range(200))), None)
        if lock is None:
            raise BadInput(f"a daemon already watches {self.project.root} ({lock_holder(path)})")
        self.locks.enter_context(lock)

    def log(self, text: str) -> None:
        self.write(self.project.secrets.redact(text))

    async def run(self) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            self.scheduler.start()
            self.log(f"watching {self.project.root} (pid {os.getpid()})")
            await self._plan()
            async with anyio.create_task_group() as group:
                group.start_soon(self._run_queue)
                group.start_soon(self._deliver)
                async for number in signals:
                    if number != signal.SIGHUP:
                        break
                    await self._reload()
                self.scheduler.shutdown(wait=False)
                group.cancel_scope.cancel()
            # What a stopped run had found is worth one short try.
            with anyio.move_on_after(3), suppress(Failure, BadInput, OSError):
                await deliver(self.project, self.log, eager=False)
            self.log("stopped")

    async def _plan(self) -> None:
        self.scheduler.remove_all_jobs()
        for schedule in self.project.settings.schedule:
            self.scheduler.add_job(self._fire, CronTrigger(schedule))
            self.log(f"schedule {schedule.label}: next at {moment(cron.next_fire(schedule, now()))}")
        # Timers stand still while a machine sleeps, and a full disk can refuse a request: look again now and then.
        self.scheduler.add_job(self._fire, "interval", seconds=RECHECK.total_seconds() / 4)
        if not self.project.settings.schedule:
            self.log("watchd.toml has no [[schedule]], so only `trigger --detach` starts a run")
        await self._fire()

    async def _fire(self) -> None:
        try:
            if queue.daemon_of(self.project) is None:  # .watchd/ was wiped, and the lock with it
                recover(self.project.root)
                self.hold_lock()
            keep_reserve(self.project)
            for request in cron.fire_due(self.project, now()):
                self.log(f"schedule {request.schedule}: run {request.id} is queued")
        except OSError as error:
            self.log(f"a scheduled run could not be queued: {error}")

    async def _reload(self) -> None:
        try:
            project = open_project(self.project.root)
            _refuse_unusable(project)
        except (BadInput, OSError) as error:
            self.log(f"the old settings stay: {error}")
            return
        self.project, self.deliver_at = project, now()
        self.log("settings reloaded")
        await self._plan()

    async def _run_queue(self) -> None:
        pause = POLL
        while True:
            try:
                idle = all(place.owned for place in queue.places(self.project))
                status = 0 if idle else await self._run_child()
                trouble = f"the run's process ended with status {status}" if status else None
            except OSError as error:
                self.log(f"the queue could not be run: {error}")
                idle, status, trouble = True, 1, f"the queue could not be run: {error}"
            if trouble or not idle:
                await self._tell_of_outage(trouble)
            pause = min(2 * pause, 60) if status else POLL
            if idle or status:
                await anyio.sleep(pause)

    async def _tell_of_outage(self, trouble: str | None) -> None:
        """Sent past the database, which may be what is broken. What does not arrive is tried after the next child."""
        self.failures = self.failures + 1 if trouble else 0
        if trouble and self.failures < MOST_FAILURES:
            return
        project = self.project
        cause = trouble and project.secrets.redact(f"{self.failures} tries in a row failed ({trouble})")
        for webhook in project.settings.webhook:
            if webhook.severity == "critical" or (webhook.label in self.warned) == bool(trouble):
                continue
            try:
                machine = project.home_name
            except OSError:
                machine = os.uname().nodename
            body = outage_message(webhook.kind, machine, cause, now())
            sent = await attempt(project, webhook, new_delivery(None, webhook.label, body))
            self.log(f"{webhook.label}: word that runs {'fail' if trouble else 'work again'}: {sent.error or 'sent'}")
            if sent.state == "delivered":
                self.warned ^= {webhook.label}

    async def _run_child(self) -> int:
        """A process for each run: whatever a run leaks or breaks ends with it."""
        package = str(Path(__file__).parents[2])
        start = f"import sys; sys.path.append({package!r}); from watchd.daemon.child import main; main()"
        argv = [sys.executable, "-P", "-c", start, str(self.project.root)]
        child = await anyio.open_process(argv, stdin=subprocess.PIPE, stdout=None, stderr=None, start_new_session=True)
        assert child.stdin
        try:
            text = self.project.settings_text
            with suppress(anyio.BrokenResourceError):
                await child.stdin.send(b"%d\n%s" % (len(text), text))
            if status := await child.wait():
                self.log(f"the run's process ended with status {status}")
            return status
        finally:
            with anyio.CancelScope(shield=True):
                await child.stdin.aclose()  # tells it to stop, as our death would
                with anyio.move_on_after(STOP_SECONDS):
                    await child.wait()
                if child.returncode is None:
                    child.kill()
                await child.aclose()
            self.deliver_at = now()

    async def _deliver(self) -> None:
        seen = None
        while True:
            if (mark := self._outbox_mark()) != seen or now() >= self.deliver_at:
                seen, self.deliver_at = mark, now() + 10 * RECHECK
                try:
                    due = await deliver(self.project, self.log, eager=False)
                except Exception as error:  # the loop must outlive a full disk or a damaged database
                    self.log(f"delivery failed: {error!r}")
                    due = now() + RECHECK / 4
                # Entries that wait for a notebook to let go of the database go in with the next connection.
                waiting = any((self.project.state / "spool").glob("[0-9]*"))
                self.deliver_at = min(
                    self.deliver_at, due or self.deliver_at, now() + (RECHECK / 12 if waiting else 10 * RECHECK)
                )
            await anyio.sleep(POLL)

    def _outbox_mark(self) -> tuple[int, bool] | None:
        """Every write goes through the spool, so its folder's time tells of new messages at no cost."""
        with suppress(OSError):
            return (self.project.state / "spool").stat().st_mtime_ns, alerts_held(self.project)
        return None

"""The daemon: fires schedules, runs the queue in a child process, and delivers. Nothing listens."""

import gc
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger

from watchd.alerts.delivery import deliver, problems, send
from watchd.alerts.page_wait import alerts_held
from watchd.config.project import Project, open_project
from watchd.config.settings import Schedule
from watchd.config.state import recover
from watchd.errors import BadInput, Failure
from watchd.files import lock_holder, try_lock
from watchd.host.control import log_line, now
from watchd.host.disk import hold_reserve, keep_reserve
from watchd.report.messages import outage_message
from watchd.scheduling import cron, queue
from watchd.store.alerts import new_delivery
from watchd.store.engine import close_idle
from watchd.text.phrases import moment

POLL = 0.25
RECHECK = timedelta(seconds=5)
RETRY = timedelta(seconds=15)
LONGEST_REST = timedelta(minutes=10)  # between deliveries, when no message is known to wait
STOP_SECONDS = 30
MOST_FAILURES = 3


class CronTrigger(BaseTrigger):  # type: ignore[misc]
    """APScheduler's own cron differs from a crontab's in weekdays, and misfires at clock changes."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return cron.next_fire(self.schedule, max(now, previous_fire_time or now))


def serve(project: Project) -> None:
    _refuse_unusable(project)
    daemon = Daemon(project)
    with daemon.locks:
        daemon.hold_lock()
        gc.freeze()  # so that the collection after each message takes no time from a run that is measuring
        anyio.run(daemon.run)


def _refuse_unusable(project: Project) -> None:
    """A daemon that can't reach anyone would pass for a quiet one."""
    for name, problem in problems(project).items():
        if problem:
            raise BadInput(f"watchd.toml: {name}: {problem}")


class Daemon:
    def __init__(self, project: Project) -> None:
        self.project = project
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
        log_line(self.project.secrets.redact(text))

    async def run(self) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            self.scheduler.start()
            self.log(f"watching {self.project.root} (pid {os.getpid()})")
            await self._plan()
            async with anyio.create_task_group() as group:
                group.start_soon(self._run_queue)
                group.start_soon(self._deliver)
                group.start_soon(self._watch_host)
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
        """Gives each schedule a job. One whose time has passed fires at once, and once however many were missed."""
        self.scheduler.remove_all_jobs()
        with self._planning_again_on_error():
            self._keep_state()
            times = cron.next_times(self.project, now())
            for schedule in self.project.settings.schedule:
                first = times[schedule.label]
                self.scheduler.add_job(self._fire, CronTrigger(schedule), [schedule], next_run_time=first)
                self.log(f"schedule {schedule.label}: next at {moment(max(first, now()))}")
        if not self.project.settings.schedule:
            self.log("watchd.toml has no [[schedule]], so only `trigger --detach` starts a run")

    async def _fire(self, schedule: Schedule) -> None:
        with self._planning_again_on_error():
            self._keep_state()
            self.log(f"schedule {schedule.label}: run {cron.fire(self.project, schedule, now()).id} is queued")

    @contextmanager
    def _planning_again_on_error(self) -> Iterator[None]:
        """A request that a full disk refused counts as missed, so the next plan makes up for it."""
        try:
            yield
        except OSError as error:
            self.log(f"a scheduled run could not be queued: {error}")
            self.scheduler.add_job(self._plan, "date", run_date=now() + RETRY, id="retry", replace_existing=True)

    def _keep_state(self) -> None:
        if queue.daemon_of(self.project) is None:  # .watchd/ was wiped, and the lock with it
            recover(self.project.root)
            self.hold_lock()
        keep_reserve(self.project)

    async def _watch_host(self) -> None:
        """Plans again after a wipe, or a jump of the clock: the scheduler's timer stands still while a host sleeps."""
        offset = time.time() - time.monotonic()
        while True:
            await anyio.sleep(RECHECK.total_seconds())
            before, offset = offset, time.time() - time.monotonic()
            with suppress(OSError, BadInput):  # the next round tries again
                forgotten = {one.label for one in self.project.settings.schedule} - set(cron.last_fired(self.project))
                if abs(offset - before) > 1 or forgotten or queue.daemon_of(self.project) is None:
                    await self._plan()
                hold_reserve(self.project)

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
                trouble = None if idle else await self._run_child()
            except OSError as error:
                idle, trouble = True, f"the queue could not be run: {error}"
            if trouble:
                self.log(trouble)
            if trouble or not idle:
                await self._tell_of_outage(trouble)
            pause = min(2 * pause, 60) if trouble else POLL
            if idle or trouble:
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
            sent = await send(project, webhook, new_delivery(None, webhook.label, body))
            self.log(f"{webhook.label}: word that runs {'fail' if trouble else 'work again'}: {sent.error or 'sent'}")
            if sent.state == "delivered":
                self.warned ^= {webhook.label}

    async def _run_child(self) -> str | None:
        """A process for each run: whatever a run leaks or breaks ends with it. Returns what went wrong."""
        package = str(Path(__file__).parents[2])
        start = f"import sys; sys.path.append({package!r}); from watchd.daemon.child import main; main()"
        argv = [sys.executable, "-P", "-c", start, str(self.project.root)]
        child = await anyio.open_process(argv, stdin=subprocess.PIPE, stdout=None, stderr=None, start_new_session=True)
        assert child.stdin
        try:
            text = self.project.settings_text
            with suppress(anyio.BrokenResourceError):
                await child.stdin.send(b"%d\n%s" % (len(text), text))
            status = await child.wait()
            return f"the run's process ended with status {status}" if status else None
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
                seen, self.deliver_at = mark, now() + LONGEST_REST
                try:
                    due = await deliver(self.project, self.log, eager=False)
                except Exception as error:  # the loop must outlive a full disk or a damaged database
                    self.log(f"delivery failed: {error!r}")
                    with suppress(OSError):
                        keep_reserve(self.project)
                    due = now() + RETRY
                close_idle()
                # Entries that wait for a notebook to let go of the database go in with the next connection.
                waiting = any((self.project.state / "spool").glob("[0-9]*"))
                self.deliver_at = min(filter(None, (self.deliver_at, due, now() + RECHECK if waiting else None)))
            await anyio.sleep(POLL)

    def _outbox_mark(self) -> tuple[int, bool] | None:
        """Every write goes through the spool, so its folder's time tells of new messages at no cost."""
        with suppress(OSError):
            return (self.project.state / "spool").stat().st_mtime_ns, alerts_held(self.project)
        return None

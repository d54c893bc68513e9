"""Cron means what it does in a crontab."""

import errno
import os
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import anyio
import pytest

from tests.support import opened
from tests.support.daemon import fire_due
from watchd.config.settings import Schedule
from watchd.daemon import service
from watchd.daemon.service import CronTrigger
from watchd.host import disk
from watchd.host.control import now
from watchd.records.requests import Options, Request
from watchd.scheduling import cron, queue

NIGHTLY = '[[schedule]]\ncron = "0 2 * * *"\nstudies = ["a"]\nprofile = "full"\nbudget = 5\ndeadline = "07:00"\n'


def utc(text):
    return datetime.fromisoformat(f"2026-{text}").replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("expression", "zone", "times"),
    [
        # 1 March 2026 is a Sunday.
        ("0 2 * * 0", "UTC", ["02-27 00:00", "03-01 02:00", "03-08 02:00"]),
        ("0 2 * * 7", "UTC", ["02-27 00:00", "03-01 02:00", "03-08 02:00"]),
        ("0 2 * * mon-fri", "UTC", ["02-27 03:00", "03-02 02:00", "03-03 02:00"]),
        ("0 0 4 * 1", "UTC", ["03-01 00:00", "03-02 00:00", "03-04 00:00", "03-09 00:00"]),
        ("@daily", "UTC", ["03-01 00:00", "03-02 00:00", "03-03 00:00"]),
        ("0 2 * * *", "Asia/Kolkata", ["03-01 00:00", "03-01 20:30", "03-02 20:30"]),
        # New York goes from 02:00 to 03:00 on 8 March, and from 02:00 back to 01:00 on 1 November.
        ("0 0 * * *", "America/New_York", ["03-07 12:00", "03-08 05:00", "03-09 04:00", "03-10 04:00"]),
        ("30 2 * * *", "America/New_York", ["03-07 12:00", "03-08 07:00", "03-09 06:30"]),
        ("30 1 * * *", "America/New_York", ["10-31 12:00", "11-01 05:30", "11-02 06:30"]),
        ("30 1 * * *", "America/New_York", ["11-01 06:10", "11-02 06:30"]),
        ("30 * * * *", "America/New_York", ["11-01 05:00", "11-01 05:30", "11-01 06:30", "11-01 07:30"]),
        ("0 0 * * *", "America/Santiago", ["09-05 12:00", "09-06 04:00", "09-07 03:00"]),
        ("15 30 2 * * *", "America/New_York", ["03-07 12:00", "03-08 07:00:15", "03-09 06:30:15"]),
        ("15 30 1 * * *", "America/New_York", ["10-31 12:00", "11-01 05:30:15", "11-02 06:30:15"]),
        ("*/20 * * * * *", "UTC", ["03-01 00:00:00.5", "03-01 00:00:20", "03-01 00:00:40"]),
    ],
)
def test_when_a_schedule_fires(expression, zone, times):
    trigger, fired = CronTrigger(Schedule(expression, zone)), [utc(times[0])]
    for _ in times[1:]:
        fired.append(trigger.get_next_fire_time(fired[-1], fired[-1]))
    assert fired == [utc(time) for time in times]


@pytest.mark.parametrize(
    ("start", "deadline"),
    [("03-07 04:00", "03-07 12:00"), ("03-08 04:00", "03-08 11:00"), ("03-09 11:00", "03-10 11:00")],
)
def test_a_deadline_is_the_next_such_time_on_the_schedules_clock(start, deadline):
    schedule = Schedule("0 23 * * *", "America/New_York", deadline="7:00")
    assert cron.deadline_after(schedule, utc(start)) == utc(deadline)


def test_a_deadline_in_the_hour_that_clocks_skip_falls_at_its_end():
    schedule = Schedule("0 23 * * *", "America/New_York", deadline="2:30")
    assert cron.deadline_after(schedule, utc("03-08 04:00")) == utc("03-08 07:00")


def test_missed_nights_run_once(project):
    project.write("watchd.toml", NIGHTLY)
    assert fire_due(opened(project), utc("03-01 12:00")) == []
    (request,) = fire_due(opened(project), utc("03-05 03:00"))
    options = request.options
    assert (options.selection.studies, options.profile, options.budget) == (("a",), "full", 5)
    assert request.deadline == utc("03-05 07:00")
    assert fire_due(opened(project), utc("03-05 03:01")) == []


def test_a_night_that_still_waits_merges_with_the_next(project):
    project.write("watchd.toml", NIGHTLY + '[[schedule]]\ncron = "@weekly"')
    for time in ("03-02 12:00", "03-03 02:00", "03-08 02:00"):
        fire_due(opened(project), utc(time))
    waiting = [(place.request.schedule, place.request.deadline) for place in queue.places(opened(project))]
    assert waiting == [("0 2 * * * full a", utc("03-08 07:00")), ("@weekly quick", None)]


def test_a_clock_that_was_set_ahead_does_not_stop_the_schedule(project):
    project.write("watchd.toml", NIGHTLY)
    fired = [fire_due(opened(project), utc(time)) for time in ("12-01 12:00", "03-01 12:00", "03-02 02:00")]
    assert list(map(len, fired)) == [0, 0, 1]


@pytest.mark.parametrize("damage", ["", "[]", '{"x": 1}'])
def test_a_damaged_record_of_fired_times_starts_afresh(project, damage):
    project.write("watchd.toml", NIGHTLY)
    project.write(".watchd/schedules.json", damage)
    assert [len(fire_due(opened(project), utc(time))) for time in ("03-01 12:00", "03-02 02:00")] == [0, 1]


def test_a_night_slept_through_is_queued_once_though_the_disk_was_full(project, monkeypatch):
    project.write("watchd.toml", '[[schedule]]\ncron = "@yearly"')
    here, slept, tries, submit = opened(project), [], [], queue.submit

    def full_at_first(*arguments):
        tries.append(arguments)
        if len(tries) == 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        return submit(*arguments)

    async def sleep_and_wake():
        daemon.scheduler.start()
        await daemon._plan()
        async with anyio.create_task_group() as group:
            group.start_soon(daemon._watch_host)
            cron.next_times(here, now() - timedelta(days=1200))
            await anyio.sleep(0.1)
            assert not tries, "nothing polls the schedule"
            slept.append(1200 * 86400)
            with anyio.fail_after(60):
                while not queue.places(here):
                    await anyio.sleep(0.01)
            await daemon._plan()
            await anyio.sleep(0.1)
            group.cancel_scope.cancel()

    monkeypatch.setattr(queue, "submit", full_at_first)
    monkeypatch.setattr(service, "time", SimpleNamespace(time=lambda: sum(slept), monotonic=lambda: 0))
    for name in ("RECHECK", "RETRY"):
        monkeypatch.setattr(service, name, timedelta(seconds=0.01))
    daemon = service.Daemon(here)
    with daemon.locks:
        anyio.run(sleep_and_wake)
    assert (len(tries), len(queue.places(here))) == (2, 1)


def test_the_reserve_is_kept_from_whoever_fills_the_disk_until_there_is_something_to_write(project, monkeypatch):
    project.write("watchd.toml", "")
    here, looks = opened(project), []
    daemon, reserve = service.Daemon(here), here.state / "reserve"

    async def look_at_a_full_disk():
        await daemon._plan()
        monkeypatch.setattr(disk, "_free", lambda folder: looks.append(folder) or 0)
        async with anyio.create_task_group() as group:
            group.start_soon(daemon._watch_host)
            while not looks:
                await anyio.sleep(0.01)
            group.cancel_scope.cancel()

    monkeypatch.setattr(service, "RECHECK", timedelta(seconds=0.01))
    with daemon.locks:
        anyio.run(look_at_a_full_disk)
    assert reserve.exists()
    queue.submit(here, Request("asked", now(), Options()))
    assert not reserve.exists()


def test_status_fails_when_a_run_is_overdue(project):
    settings = project.write("watchd.toml", '[[schedule]]\ncron = "0 2 * * *"')
    assert project.watchd("status", "--json", expect=0).json["overdue"] is False
    days_ago = now() - timedelta(days=2)
    os.utime(settings, (days_ago.timestamp(),) * 2)
    assert project.watchd("status", "--json", expect=3).json["overdue"] is True, "no daemon was ever started"
    fire_due(opened(project), days_ago)
    fire_due(opened(project), days_ago + timedelta(days=1))
    assert project.watchd("status", expect=3).out.startswith("A scheduled run is overdue: start `watchd daemon`")

"""Runs a bisection, and stores each pairing so that it can resume. `watchd bisect` and the daemon both come here."""

import math
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import IO

from watchd.alerts.outbox import holding_alerts
from watchd.bisection import pairings
from watchd.bisection.follow_ups import follow_up, standing
from watchd.builds.commits import Commits, describe_commits
from watchd.config.project import Project
from watchd.errors import BadInput, Failure, Stopped, StopReason
from watchd.host import disk
from watchd.host.context import RunContext, machine_context, open_context
from watchd.host.control import Control, machine_turn, new_id, now
from watchd.judge.bisection.bisector import Bisector
from watchd.measure.choosing import refuse_absent
from watchd.records.bisections import Bisection, BisectRequest, Pairing
from watchd.records.builds import Cell, digest_of
from watchd.records.requests import Options, Request
from watchd.report.bisections import headline, pairing_line, shown_commits
from watchd.scheduling import queue
from watchd.site.upload import publish_and_upload
from watchd.store.bisections import add_bisection, bisection_with_id
from watchd.store.database import open_store
from watchd.store.spool import Entry
from watchd.upkeep.caches import tidy_caches


def bisect(project: Project, control: Control, options: Options, asked: BisectRequest, *, restart: bool) -> Bisection:
    """Takes its turn in the queue as a manual run does, and ends with this process."""
    machine, options = project.machine(asked.machine), replace(options, machines=tuple(filter(None, [asked.machine])))
    request = Request(f"bisect-{new_id()}", now(), options, attached=True, bisect=asked)
    _, owned = queue.submit(project, request)
    assert owned
    control.cancel = queue.cancel_mark(project, request.id)
    turn = machine_turn(project, control, "`watchd bisect`", lambda: queue.ahead_of(project, request.id), machine)
    try:
        with owned, turn as locks, open_context(project, machine, control, request.id, locks) as context:
            session = _Session(context, request)
            session.run(restart=restart)
            session.save()
            _tidy(context, session.record)
            return session.record
    finally:
        queue.remove(project, request.id)


def run_queued(project: Project, request: Request, control: Control, locks: Sequence[IO[bytes]]) -> None:
    """The daemon's: within its budget and its deadline, and only while nothing else waits in the queue."""
    assert request.bisect
    try:
        machine = project.machine(request.bisect.machine)
    except BadInput as error:  # the settings changed while it waited
        _drop(project, request, control, str(error))
        return
    with open_store(project, machine.name) as store:
        wanted = standing(store, request.bisect)
    left = (project.settings.bisect.budget or 0) - request.bisect.spent
    if not wanted or left <= 0 or (request.deadline and now() >= request.deadline):
        _drop(project, request, control, "no time is left for it" if wanted else "its findings are closed or silenced")
        return
    try:
        tick = _yielding_tick(project, control)
        with machine_context(project, machine, control, request.id, locks, "bisection", tick) as context:
            _run_in_budget(replace(context, tick=_yielding_tick(project, control, left)), request)
    except Stopped as stop:  # while another project had the machine
        if stop.reason not in ("paused", "interrupted"):
            _drop(project, request, control, stop.text)


def _drop(project: Project, request: Request, control: Control, why: str) -> None:
    control.say(f"bisection {request.id} is dropped: {why}")
    queue.remove(project, request.id)


def _run_in_budget(context: RunContext, request: Request) -> None:
    project, session = context.project, _Session(context, request)
    try:
        session.run(restart=False)
    except (BadInput, Failure, OSError) as error:
        session.fail(disk.explain(project, error))
    except Exception as error:  # a fault of our own must not keep the queue spinning
        with context.log("_run") as log:
            log.write(traceback.format_exc().encode(errors="replace"))
        session.fail(f"watchd itself failed with {error!r}; `watchd logs {request.id}` has the traceback")
    disk.keep_reserve(project)
    context.say(f"bisection {request.id}: {headline(session.record)}")
    if session.stop in ("paused", "interrupted"):
        session.save()
        queue.set_aside(project, request.id)
    else:
        with holding_alerts(project, context.say):
            session.save(tell=session.stop != "cancelled")
            queue.remove(project, request.id)
            _tidy(context, session.record)


def _tidy(context: RunContext, record: Bisection) -> None:
    if record.outcome != "stopped" and context.project.site.exists():
        publish_and_upload(context)
    with suppress(Failure, OSError):  # the next run tidies too, and says what keeps it from that
        tidy_caches(context.project)


def _yielding_tick(project: Project, control: Control, seconds: float = math.inf) -> Callable[[], None]:
    ends, others_wait = time.monotonic() + seconds, queue.watch_for_others(project)

    def tick() -> None:
        control.tick()
        if time.monotonic() >= ends:
            raise Stopped("budget")
        if others_wait():
            raise Stopped("paused")

    return tick


class _Session:
    """One process's part of a bisection. Pairings that an earlier process stored are read, not made again."""

    def __init__(self, context: RunContext, request: Request) -> None:
        assert request.bisect
        self.context, self.project, self.asked = context, context.project, request.bisect
        self.request = queue.save(self.project, replace(request, attempts=request.attempts + 1))
        self.unread: list[Pairing] = []
        self.stop: StopReason | None = None
        self.ended = False  # with an answer, so its pairings are of no more use
        self.charged = time.monotonic()
        self._open(self.asked.good or "", self.asked.bad or "")

    def _open(self, good: str, bad: str) -> None:
        asked, options = self.asked, self.request.options
        question = (good, bad, asked.kinds, [cell.id for cell in asked.cells], asdict(options.selection))
        lent = filter(None, [options.studies_from])
        name = digest_of(self.context.machine.name, options.profile, options.threshold, *question, *lent)[:16]
        with open_store(self.project) as store:
            self.earlier = bisection_with_id(store, name)
        self.record = Bisection(name, asked.study, options.profile, good, bad, now(), machine=asked.machine)
        if self.earlier:
            self.record = replace(self.record, told=self.earlier.told, conditions=self.earlier.conditions)
        self.pairings: list[Pairing] = list(self.earlier.looks) if self.earlier else []

    def run(self, *, restart: bool) -> None:
        """A manual bisection that is stopped before it has its commits raises Stopped."""
        context, asked, earlier = self.context, self.asked, self.earlier
        if asked.run and earlier and earlier.outcome != "stopped" and earlier.time >= self.request.created:
            # Answered by hand while it waited, or by a try that died before leaving the queue.
            self.record, self.ended = earlier, True
            return
        if self.request.attempts > queue.MOST_ATTEMPTS:
            raise Failure(f"its process died {queue.MOST_ATTEMPTS} times, and it is not tried again")
        disk.require_room(self.project)
        bisector = None
        try:
            self.commits = Commits(context, asked.good or "", asked.bad, self.request.options.studies_from)
            refuse_absent(self.project, self.commits.newest, [asked.study])
            history = self.commits.history()
            self._open(self.commits.good, self.commits.bad)
            self._resume(restart)
            span = f"{self.record.good[:8]}..{self.record.bad[:8]}"
            context.say(f"bisection {self.request.id} {'resumed' if self.pairings else 'started'} on {span}")
            bisector = Bisector(history, self.record, self.commits.build, self._compare)
            self.record, self.ended = bisector.run(asked), True
        except Stopped as error:
            if bisector is None and asked.run is None:
                raise
            self.stop = error.reason
            self.record = replace(bisector.so_far() if bisector else self.record, reason=error.text)
        except Failure as error:  # the machine's, so no commit is held to be broken for it
            if bisector is None:
                raise
            self.record = replace(bisector.so_far(), reason=self.project.secrets.redact(str(error)))
        named = describe_commits(self.commits.repo, shown_commits(self.record)) if bisector else {}
        self.record = replace(self.record, commits=named, pairings=len(self.pairings))

    def _resume(self, restart: bool) -> None:
        """Keeps an earlier try's pairings, if they would still come out the same."""
        commits = self.commits
        conditions = pairings.conditions(self.context, commits.oldest, commits.newest, self.request.options)
        if self.pairings and not restart and conditions != self.record.conditions:
            self.context.say("the machine, its packages or the build have changed, so the bisection starts again")
        if restart or conditions != self.record.conditions:
            self.pairings = []
        self.record, self.unread = replace(self.record, conditions=conditions), list(self.pairings)

    def fail(self, reason: str) -> None:
        self.record = replace(self.record, outcome="failed", reason=self.project.secrets.redact(reason))

    def _compare(self, base: str, commit: str, cells: Sequence[Cell], rounds: int | None, threshold: float) -> Pairing:
        commits, options = self.commits, self.request.options
        key = digest_of(commits.build(base), commits.build(commit), [cell.id for cell in cells], rounds, threshold)[:16]
        if stored := next((pairing for pairing in self.unread if pairing.key == key), None):
            self.unread.remove(stored)
            return stored
        self.context.tick()
        options = replace(options, threshold=threshold or options.threshold)
        rival, candidate = commits.source(base), commits.source(commit)
        if isinstance(rival, str) or isinstance(candidate, str):
            pairing = Pairing(trouble=str(candidate if isinstance(candidate, str) else rival))
        else:
            pairing = pairings.pair(self.context, rival, candidate, cells, options, rounds)
        self.pairings.append(replace(pairing, key=key))
        self.save()
        self.context.say(pairing_line(base, commit, pairing, decided=rounds is None))
        return pairing

    def save(self, *, tell: bool = False) -> None:
        """With `tell`, the follow-up goes into the same transaction, so it is stored exactly once."""
        entry, record, run = Entry(), self.record, self.asked.run
        record = replace(record, time=now(), looks=() if self.ended else tuple(self.pairings))
        with open_store(self.project, self.context.machine.name) as store:
            if tell and record.told != run:
                follow_up(store, entry, self.asked, record)
                record = replace(record, told=run)
            add_bisection(entry, record)
            store.commit(entry)
        if run:
            before, self.charged = self.charged, time.monotonic()
            queue.charge(self.project, run, self.charged - before)

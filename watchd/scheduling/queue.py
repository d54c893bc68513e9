"""The stored queue: a file for each request. Whoever waits for one, or runs it, holds its lock."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import IO

import msgspec

from watchd.config.project import Project
from watchd.files import children, lock_holder, locked, try_lock, write_atomically
from watchd.host.disk import keep_reserve
from watchd.records.requests import Request

MOST_ATTEMPTS = 3
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Place:
    request: Request
    owned: bool  # a live process waits for it, or runs it

    @property
    def running(self) -> bool:
        return self.owned and self.request.attempts > 0

    @property
    def abandoned(self) -> bool:
        return self.request.attached and not self.owned


def _path(project: Project, name: str, kind: str) -> Path:
    return project.state / "queue" / f"{name}.{kind}"


def _guard(project: Project) -> AbstractContextManager[None]:
    return locked(project.state / "queue.lock")


def cancel_mark(project: Project, name: str) -> Path:
    return _path(project, name, "cancel")


def daemon_of(project: Project) -> str | None:
    return lock_holder(project.state / "daemon.lock")


def places(project: Project) -> list[Place]:
    """In the order that they run: what is under way, manual requests, scheduled ones, the daemon's bisections."""
    if not any(path.suffix == ".json" for path in children(project.state / "queue")):
        return []
    with _guard(project):
        return _places(project)


def _places(project: Project) -> list[Place]:
    found = (Place(one, lock_holder(_path(project, one.id, "lock")) is not None) for one in _requests(project))
    return sorted(found, key=_rank)


def _rank(place: Place) -> tuple[bool, bool, bool, datetime]:
    request = place.request
    return not place.running, request.gives_way, request.schedule is not None, request.created


def _requests(project: Project) -> Iterator[Request]:
    for path in children(project.state / "queue"):
        if path.suffix == ".json":
            try:
                yield msgspec.json.decode(path.read_bytes(), type=Request)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                path.rename(path.with_suffix(".unreadable"))


def submit(project: Project, request: Request) -> tuple[Request, IO[bytes] | None]:
    """Queues a request, or merges it with an equal one that has not begun.

    An attached caller also gets the request's lock, unless another already waits for the same run.
    """
    keep_reserve(project)
    with _guard(project):
        for place in _places(project):
            waiting = place.request
            if waiting.bisect and waiting.id == request.id:
                return waiting, None
            if waiting.bisect or request.bisect:
                continue
            if waiting.attempts or place.abandoned or cancel_mark(project, waiting.id).exists():
                continue
            if (waiting.options, waiting.schedule) == (request.options, request.schedule):
                # It outlives its `trigger` if anyone asked for it detached.
                merged = replace(waiting, deadline=request.deadline, attached=waiting.attached and request.attached)
                _write(project, merged)
                return merged, _own(project, merged) if request.attached and not place.owned else None
        lock = _own(project, request) if request.attached else None
        _write(project, request)
        return request, lock


def claim(project: Project) -> tuple[Request, IO[bytes]] | None:
    """The daemon's next request."""
    with _guard(project):
        for place in _places(project):
            if not place.owned and not place.abandoned and (lock := _own(project, place.request)):
                return place.request, lock
    return None


def ahead_of(project: Project, name: str | None) -> str | None:
    """What must run before this request; with no name, before the daemon's next."""
    for place in places(project):
        if place.request.id == name or (name is None and not place.owned and not place.abandoned):
            return None
        if place.owned or (not place.abandoned and daemon_of(project) is not None):
            state = "under way" if place.running else "ahead in the queue"
            return f"run {place.request.id} ({place.request.origin}), which is {state}"
    return None


def watch_for_others(project: Project) -> Callable[[], bool]:
    """Whether a request has come that a bisection gives way to. Cheap enough to ask between trials."""
    seen: list[Path] = []
    next_poll = 0.0

    def others_wait() -> bool:
        nonlocal seen, next_poll
        if time.monotonic() < next_poll:
            return False
        next_poll, before, seen = time.monotonic() + POLL_SECONDS, seen, children(project.state / "queue")
        return seen != before and any(not one.abandoned and not one.request.gives_way for one in places(project))

    return others_wait


def charge(project: Project, run: str, seconds: float) -> None:
    """The bisections that follow one run share one budget."""
    with _guard(project):
        for request in _requests(project):
            if (bisect := request.bisect) and bisect.run == run:
                _write(project, replace(request, bisect=replace(bisect, spent=bisect.spent + seconds)))


def set_aside(project: Project, name: str) -> None:
    """Its owner stopped in good order, so that try does not count against it."""
    with _guard(project):
        for request in _requests(project):
            if request.id == name:
                _write(project, replace(request, attempts=0))


def save(project: Project, request: Request) -> Request:
    with _guard(project):
        _write(project, request)
    return request


def remove(project: Project, name: str) -> None:
    with _guard(project):
        _remove(project, name)


def cancel(project: Project, name: str) -> None:
    """Its owner sees the mark and stops. One that never began, and has no owner, just goes."""
    with _guard(project):
        for place in _places(project):
            if place.request.id == name and (place.owned or place.request.attempts):
                cancel_mark(project, name).touch()
            elif place.request.id == name:
                _remove(project, name)


def _own(project: Project, request: Request) -> IO[bytes] | None:
    return try_lock(_path(project, request.id, "lock"), f"pid {os.getpid()}")


def _write(project: Project, request: Request) -> None:
    write_atomically(_path(project, request.id, "json"), msgspec.json.encode(request), durable=True)


def _remove(project: Project, name: str) -> None:
    for kind in ("json", "lock", "cancel"):
        _path(project, name, kind).unlink(missing_ok=True)

"""When stored messages go out: once the pages that they link to are up, or those have taken too long."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from watchd.alerts.page_wait import PAGE_WAIT
from watchd.config.project import Project
from watchd.errors import Failure
from watchd.files import locked


@contextmanager
def holding_alerts(project: Project, say: Callable[[str], None]) -> Iterator[None]:
    """Around storing messages and publishing. They are stored first and held by an OS lock, so a kill frees them."""
    timer = threading.Timer(PAGE_WAIT.total_seconds(), deliver_once, (project, say), {"impatient": True})
    timer.start()
    try:
        with locked(project.state / "publishing.lock"):
            yield
    finally:
        timer.cancel()
        timer.join()


def deliver_once(project: Project, say: Callable[[str], None], *, impatient: bool = False) -> None:
    """What fails here is left to the daemon or the next run, and changes no exit status."""
    if not project.settings.webhook and not project.settings.heartbeat:
        return
    import anyio

    from watchd.alerts.delivery import deliver

    try:
        anyio.run(lambda: deliver(project, say, eager=True, impatient=impatient))
    except* (Failure, OSError) as errors:
        say(f"alerts could not be sent now: {errors.exceptions[0]}")

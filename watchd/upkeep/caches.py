"""Tidies the caches after a request."""

from collections.abc import Sequence

from watchd.builds import caches
from watchd.config.project import Project
from watchd.records.builds import Golden
from watchd.scheduling import queue
from watchd.store.database import open_store
from watchd.store.goldens import current_goldens


def tidy_caches(project: Project, goldens: Sequence[Golden] | None = None, spare: int = caches.SPARE_BUILDS) -> None:
    """Keeps what the queue and every machine's goldens need, and `spare` other builds."""
    if goldens is None:  # a caller that has just read them saves opening the database again
        goldens = []
        if project.database.exists():
            with open_store(project) as store:
                goldens = current_goldens(store)
    waiting = [place.request.source for place in queue.places(project) if place.request.source]
    here = [machine.name for machine in project.machines() if machine.measures_here]
    own = [golden for golden in goldens if golden.machine.name in here]
    # Other machines keep their builds themselves, but may ask for any blob again.
    others = [golden for golden in goldens if golden.machine.name not in here]
    caches.tidy(project, waiting, own, spare, caches.needed_blobs(project, [], others))
    caches.drop_abandoned(project)

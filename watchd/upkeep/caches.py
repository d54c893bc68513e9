"""Tidies the caches after a piece of work."""

from collections.abc import Sequence

from watchd.builds import caches
from watchd.config.project import Project
from watchd.records.builds import Golden
from watchd.scheduling import queue


def tidy_caches(project: Project, goldens: Sequence[Golden], spare_builds: int = caches.SPARE_BUILDS) -> None:
    """Keeps what the queue and the goldens need, which must be every machine's."""
    waiting = [place.request.source for place in queue.places(project) if place.request.source]
    here = [machine.name for machine in project.machines() if machine.measures_here]
    own = [golden for golden in goldens if golden.machine.name in here]
    # Other machines keep their builds themselves, but may ask for any blob again.
    others = [golden for golden in goldens if golden.machine.name not in here]
    caches.tidy(project, waiting, own, spare_builds, caches.needed_blobs(project, [], others))
    caches.drop_abandoned(project)

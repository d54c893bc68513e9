"""A message waits until the page that it links to is up, but not for long."""

from datetime import timedelta

from watchd.config.project import Project
from watchd.files import lock_holder

PAGE_WAIT = timedelta(minutes=2)


def alerts_held(project: Project) -> bool:
    return lock_holder(project.state / "publishing.lock") is not None

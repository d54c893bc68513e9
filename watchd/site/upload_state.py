"""Whether the site was last written and uploaded. Apart from `upload`, so that `watchd status` starts quickly."""

from typing import Literal

from watchd.config.project import Project
from watchd.files import write_atomically


def last_failure(project: Project) -> str | None:
    stages = ("site", "upload") if project.settings.site.upload else ("site",)
    paths = (project.state / f"{stage}-failed" for stage in stages)
    return next((path.read_text(errors="replace") for path in paths if path.exists()), None)


def remember(project: Project, stage: Literal["site", "upload"], trouble: str | None) -> None:
    path = project.state / f"{stage}-failed"
    if trouble:
        write_atomically(path, trouble)
    else:
        path.unlink(missing_ok=True)

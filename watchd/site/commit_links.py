"""Where a commit's page is, on GitHub, GitLab or the host that the settings name."""

import re

from watchd.builds.git import ask
from watchd.config.project import Project

_REMOTE = re.compile(
    r"(?:(?P<web>https?)://|[a-z+]+://)?(?:.*@)?(?P<host>[\w.-]+)(?P<port>:\d+(?=/))?[:/]+"
    r"(?P<path>[\w.-]+(?:/[\w.-]+?)+)(?:\.git)?/*"
)


def commit_url(project: Project) -> str | None:
    settings = project.settings
    if settings.site.commit_url:
        return project.secrets.redact(settings.site.commit_url.strip())
    folder = project.root / (settings.source.repo or "")
    remote = ask(folder, "config", "--get", "remote.origin.url") if folder.is_dir() else settings.source.repo
    return commit_url_at(remote or "")


def commit_url_at(remote: str) -> str | None:
    """Made of the host and the path alone, so no credential can be in it."""
    found = _REMOTE.fullmatch(remote.strip())
    host = found["host"].lower().removeprefix("ssh.").removeprefix("altssh.") if found else ""
    route = "commit" if "github" in host.split(".") else "-/commit" if "gitlab" in host.split(".") else None
    if not found or not route or "." not in host:
        return None
    port = found["port"] if found["web"] and found["port"] else ""
    return f"{found['web'] or 'https'}://{host}{port}/{found['path']}/{route}/{{commit}}"

"""Reads the subjects and authors of the commits between runs, from the project's repository or its mirror."""

import os
from collections.abc import Sequence

from watchd.builds.git import git, mirror_of
from watchd.config.project import Project
from watchd.errors import Failure
from watchd.records.bisections import Commit
from watchd.records.results import Run
from watchd.records.site import CommitLog
from watchd.text.redaction import clipped

MOST_COMMITS = 10_000
LONGEST = 200
_OPTIONS = ("--ignore-missing", "--no-show-signature", "--encoding=UTF-8", "-z", "--format=%H %P%n%aN%n%s")


def commit_log(project: Project, runs: Sequence[Run]) -> CommitLog:
    """Empty where git can't tell: the pages then give only the two ends of a range."""
    url, log = project.settings.source.repo, CommitLog({}, {})
    tips = {run.build.source.commit for run in runs if run.build and run.build.source.commit}
    if not tips:
        return log
    repo, feed = mirror_of(project, url) if url else project.root, "".join(f"{tip}\n" for tip in sorted(tips))
    try:
        listed = git(repo, "log", *_OPTIONS, f"-{MOST_COMMITS}", "--stdin", feed=feed, GIT_NO_LAZY_FETCH="1")
    except Failure:
        return log
    for entry in filter(None, os.fsencode(listed).decode(errors="replace").split("\0")):
        hashes, author, subject = entry.split("\n", 2)
        commit, *parents = hashes.split()
        log.parents[commit] = parents
        log.commits[commit] = Commit(*(clipped(project.secrets.redact(text), LONGEST) for text in (author, subject)))
    return log

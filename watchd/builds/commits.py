"""The commits that a bisection goes through: their graph, their sources and their authors."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from watchd.builds import git
from watchd.builds.sources import freeze, freeze_commit, lender_of_studies, with_studies
from watchd.errors import BadInput, Failure
from watchd.host.context import RunContext
from watchd.judge.bisection.history import History
from watchd.records.bisections import Commit
from watchd.records.builds import Source, digest_of

LONGEST = 200


class Commits:
    """Freezes each commit once, when it is first needed."""

    def __init__(self, context: RunContext, good: str, bad: str | None, studies_from: str | None = None) -> None:
        """With no `bad`, it is the watched commit."""
        project = self.project = context.project
        url = project.settings.source.repo
        if not url and not git.is_checkout(project.root):
            raise BadInput(f"{project.root} is not in a git repository, so it has no commits to bisect")
        ends = [freeze(context, ref or project.settings.source.ref or "HEAD")[0] for ref in (good, bad)]
        self.lender = lender_of_studies(context, studies_from)
        ends = [with_studies(project, source, self.lender) for source in ends]
        self.context, self.repo = context, git.fetch(context, url) if url else project.root
        self.good, self.bad = (source.commit or "" for source in ends)
        self.oldest, self.newest = ends
        self.sources: dict[str, Source | str] = dict(zip((self.good, self.bad), ends, strict=True))

    def history(self) -> History:
        listed = git.git(self.repo, "rev-list", "--topo-order", "--parents", self.good, self.bad, "--")
        fork = git.ask(self.repo, "merge-base", self.good, self.bad)
        good, bad = self.good[:8], self.bad[:8]
        if fork is None:
            raise BadInput(f"{good} and {bad} share no history{git.shallow_hint(self.repo)}")
        if self.good == self.bad:
            raise BadInput(f"the good and the bad commit are both {good}; uncommitted edits can't be bisected")
        if fork == self.bad:
            raise BadInput(f"the bad commit {bad} is an ancestor of the good one, {good}; are they swapped?")
        return {commit: parents for commit, *parents in map(str.split, listed.splitlines())}

    def source(self, commit: str) -> Source | str:
        """The commit's source, or the reason why it cannot be frozen."""
        if commit not in self.sources:
            try:
                source = git.mending(self.context, partial(self._freeze, commit))
                self.sources[commit] = with_studies(self.project, source, self.lender)
            except (BadInput, Failure) as error:
                self.sources[commit] = self.project.secrets.redact(str(error))
        return self.sources[commit]

    def _freeze(self, commit: str) -> Source:
        if self.repo.exists():
            return freeze_commit(self.context, self.repo, commit)
        return freeze(self.context, commit)[0]  # the mirror was damaged

    def build(self, commit: str) -> str:
        """A name for the commit's build, shared by commits with equal sources. Nothing is built yet."""
        source = self.source(commit)
        return commit if isinstance(source, str) else digest_of(source.digest, source.lock)


def describe_commits(repo: Path, commits: Iterable[str]) -> dict[str, Commit]:
    if not (feed := "".join(f"{commit}\n" for commit in commits)):
        return {}
    options = ("--no-walk", "--no-show-signature", "--encoding=UTF-8", "-z", "--format=%H%n%aN%n%s")
    listed = git.git(repo, "log", *options, "--stdin", feed=feed)
    entries = (entry.split("\n", 2) for entry in os.fsencode(listed).decode(errors="replace").split("\0") if entry)
    return {commit: Commit(author[:LONGEST], subject[:LONGEST]) for commit, author, subject in entries}

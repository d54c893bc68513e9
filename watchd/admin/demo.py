"""A small repository whose commits go wrong in known ways, really measured."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from watchd.builds.git import git
from watchd.config.project import open_project, shipped
from watchd.config.state import start_anew
from watchd.errors import BadInput, Failure
from watchd.host.control import Control
from watchd.records.requests import Options
from watchd.records.results import RunReport
from watchd.run import pipeline

# The user may have no identity, or hooks and signing that a demonstration must not set off.
_GIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "watchd demo"),
    **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "demo@example.invalid"),
}


@dataclass(frozen=True)
class Commit:
    """An edit to ops.py."""

    subject: str
    intent: str
    old: str = ""
    new: str = ""


COMMITS = (
    Commit("Add RMSNorm and softmax", "the first golden"),
    Commit("Name the sum of squares", "harmless", "squares", "sum_of_squares"),
    Commit(
        "Normalise row by row",
        "a slowdown",
        "x * scale[:, None] * weight",
        "np.stack([row * factor * weight for row, factor in zip(x, scale)])",
    ),
    Commit(  # nearly the same operations in another order, so that it takes the same time
        "Shift the logits before scaling",
        "a bit change",
        "logits / temperature - top / temperature",
        "(logits - top) / temperature",
    ),
)


def play(folder: Path, control: Control) -> Iterator[tuple[Commit, RunReport]]:
    """Makes each commit and measures it."""
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise BadInput(f"{folder} exists and is not an empty folder; nothing was written. Name another folder")
    git(Path("/"), "--version")  # without git, fail before anything is written
    template = shipped("templates") / "demo"
    start_anew(folder)
    (folder / "studies").mkdir(parents=True)
    for path in (*template.rglob("*.py"), template / "watchd.toml"):
        (folder / path.relative_to(template)).write_bytes(path.read_bytes())
    (folder / ".gitignore").write_text("__pycache__/\n")
    git(folder, "init", "--quiet", "--template=", feed="", **_GIT)
    git(folder, "symbolic-ref", "HEAD", "refs/heads/main", feed="", **_GIT)
    for number, commit in enumerate(COMMITS, 1):
        code = folder / "ops.py"
        code.write_text(code.read_text().replace(commit.old, commit.new))
        git(folder, "add", "--all", feed="", **_GIT)
        git(folder, "commit", "--quiet", "--message", commit.subject, feed="", **_GIT)
        control.say(f"commit {number} of {len(COMMITS)}: {commit.subject} ({commit.intent})")
        (report,) = pipeline.trigger(open_project(folder), Options(), control)
        if report.run.state != "finished":
            raise Failure(f"the demo did not finish, since {report.run.reason}; {folder} can be deleted")
        yield commit, report

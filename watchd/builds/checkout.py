"""Checks a commit out into a folder of our own, with its submodules."""

import posixpath
import re
from collections.abc import Callable
from pathlib import Path

from watchd.builds.git import ask, fetch, fetch_commit, find_commit, git
from watchd.errors import BadInput, Failure
from watchd.files import remove
from watchd.host.context import RunContext


def check_out(
    context: RunContext, repo: Path, commit: str, into: Path, wanted: Callable[[str], bool], url: str | None
) -> None:
    """Writes a commit's files, from the level of `repo` down, as a checkout would: filters applied, submodules too."""
    home, prefix = git(repo, "rev-parse", "--absolute-git-dir"), git(repo, "rev-parse", "--show-prefix")
    # From the top, since attributes above a subfolder apply within it.
    index, top = into.with_name(f"{into.name}.watchd-index"), into.with_name(f"{into.name}.watchd-top")
    for left in (into, top):  # by a try that failed
        remove(left)
    (top / prefix).mkdir(parents=True)
    variables = {"GIT_DIR": home, "GIT_WORK_TREE": str(top), "GIT_INDEX_FILE": str(index)}
    git(top, "read-tree", commit, **variables)
    listed = (entry.split("\t", 1) for entry in git(top, "ls-files", "-z", "--stage", **variables).split("\0") if entry)
    entries = [(*head.split()[:2], name.removeprefix(prefix)) for head, name in listed if name.startswith(prefix)]
    names = "".join(f"{prefix}{name}\0" for mode, _, name in entries if mode != "160000" and wanted(name))
    git(top, "checkout-index", "--force", "-z", "--stdin", feed=names, **variables)
    (top / prefix).replace(into)
    remove(top)
    index.unlink()
    for _, inner, name in (entry for entry in entries if entry[0] == "160000" and wanted(f"{entry[2]}/")):
        found, inner_url = _submodule(context, repo, Path(home), commit, prefix + name, name, inner, url)
        check_out(context, found, inner, into / name, lambda path, name=name: wanted(f"{name}/{path}"), inner_url)  # type: ignore[misc]


def _submodule(
    context: RunContext, repo: Path, home: Path, commit: str, path: str, here: str, wanted: str, base: str | None
) -> tuple[Path, str | None]:
    """A repository that holds a submodule's commit, and the submodule's URL."""
    listed = (ask(repo, "config", "-z", "--blob", f"{commit}:.gitmodules", "--list") or "").split("\0")
    config = dict(entry.split("\n", 1) for entry in listed if "\n" in entry)
    sections = (key.removesuffix(".path") for key, value in config.items() if key.endswith(".path") and value == path)
    section = next(sections, "")
    url = config.get(f"{section}.url")
    if url and url.startswith(("./", "../")):
        url = _relative(base or ask(repo, "config", "remote.origin.url") or str(home.parent), url)
    for local, sign in ((repo / here, ".git"), (home / "modules" / section.removeprefix("submodule."), "objects")):
        if (local / sign).exists() and find_commit(local, wanted):
            return local, url
    if url is None:
        raise Failure(f"submodule {path} is not checked out at {wanted[:8]}, and .gitmodules gives no URL for it")
    mirror = fetch(context, url)
    try:
        fetch_commit(context, url, mirror, wanted)
    except BadInput:
        raise Failure(f"submodule {path} wants commit {wanted[:8]}, which its repository does not have") from None
    return mirror, url


def _relative(base: str, url: str) -> str:
    head = re.match(r"\w+://[^/]*|[^/]*:|", base)  # a URL's host, an scp-like host, or none
    assert head
    return head[0] + posixpath.normpath(f"{base[head.end() :]}/{url}")

"""Reads commits and working trees through git, and never writes to the user's checkout."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

from watchd.config.project import Project
from watchd.errors import BadInput, Failure
from watchd.files import children, remove
from watchd.host.context import RunContext
from watchd.host.processes import run_logged
from watchd.records.builds import digest_of
from watchd.text.redaction import clipped

T = TypeVar("T")
FETCH_SECONDS = 900
ASKED = "refs/watchd/asked"  # where `fetch` puts a ref that it was asked for
_QUIET = ("core.fsmonitor=false", "core.splitIndex=false", "core.sparseCheckout=false", "gc.autoDetach=false")
_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # a hook that runs watchd has them set
_GIT = ["git", *(part for setting in _QUIET for part in ("-c", setting))]


def _variables(**extra: str) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _LOCATIONS}
    return inherited | {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"} | extra


def git(folder: Path, *arguments: str, feed: str = "", **variables: str) -> str:
    if (folder / "objects").is_dir() and (folder / "HEAD").is_file():  # safe.bareRepository may want it named
        variables.setdefault("GIT_DIR", str(folder))
    try:
        done = subprocess.run(
            [*_GIT, *arguments],
            cwd=folder,
            env=_variables(**variables),
            input=os.fsencode(feed),
            capture_output=True,
            start_new_session=True,
        )
    except FileNotFoundError as error:
        raise Failure(f"git could not be run: {error.filename} was not found") from None
    if done.returncode:
        raise Failure(f"git {arguments[0]}: {_cause(done.stderr.decode(errors='replace').splitlines())}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def ask(folder: Path, *arguments: str) -> str | None:
    """For questions to which failure is an answer."""
    try:
        return git(folder, *arguments)
    except Failure:
        return None


def _cause(lines: list[str]) -> str:
    errors = [line for line in lines if line.startswith(("fatal", "error", "ssh:"))]
    first = (errors or lines[-1:] or ["failed"])[0]
    return first + "".join(f"; to trust it: {line.strip()}" for line in lines if "--add safe.directory" in line)


def is_checkout(folder: Path) -> bool:
    """Whether git knows the files of this folder. One that a repository above it ignores is a plain folder."""
    if (folder / ".git").exists():
        return git(folder, "rev-parse", "--is-inside-work-tree") == "true"
    ceilings = {Path(path).resolve() for path in os.environ.get("GIT_CEILING_DIRECTORIES", "").split(":") if path}
    above = takewhile(lambda parent: parent not in ceilings, folder.parents)
    if not any((parent / ".git").is_file() or (parent / ".git/objects").exists() for parent in above):
        return False
    try:
        inside = git(folder, "rev-parse", "--is-inside-work-tree") == "true"
    except Failure as error:
        if "up to mount point" in str(error):
            return False
        raise  # as a plain folder it would take in all that the repository ignores
    return inside and ask(folder, "check-ignore", "-q", str(folder)) is None


def find_commit(repo: Path, ref: str) -> str | None:
    return ask(repo, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")


def subject(repo: Path, commit: str) -> str:
    text = git(repo, "log", "-1", "--no-show-signature", "--format=%s", commit)
    return clipped(os.fsencode(text).decode(errors="replace"), 200)


def working_files(folder: Path) -> list[str]:
    """Tracked and untracked files that git does not ignore, those of submodules included."""
    names = []
    for name in filter(None, git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")):
        name = name.rstrip("/")
        if not (folder / name).is_symlink() and (folder / name / ".git").exists():
            names += [f"{name}/{inner}" for inner in working_files(folder / name)]
        else:
            names.append(name)
    return names


def tracked_files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Those of submodules too, and those behind links that lead into a repository."""
    for entry in filter(None, git(folder, "ls-files", "-z", "--stage").split("\0")):
        name = entry.partition("\t")[2]
        inner = folder if entry.startswith("100") else (folder / name).resolve()
        if inner not in (folder, *above) and children(inner) and is_checkout(inner):
            yield from (f"{name}/{path}" for path in tracked_files(inner, (folder, *above)))
        yield name


def committed_files(repo: Path, commit: str | None) -> set[str]:
    """Empty if the commit is out of reach."""
    listed = commit and ask(repo, "ls-tree", "-rz", "--name-only", "--end-of-options", commit)
    return set(filter(None, (listed or "").split("\0")))


def top_of(folder: Path) -> Path:
    return Path(git(folder, "rev-parse", "--show-toplevel"))


def worktrees_of(folder: Path) -> list[Path]:
    """The same folder in each of its repository's worktrees, itself included."""
    listed, prefix = ask(folder, "worktree", "list", "--porcelain"), ask(folder, "rev-parse", "--show-prefix")
    return [Path(top, prefix or "") for top in re.findall("^worktree (.*)", listed or "", re.MULTILINE)]


def edited_files(folder: Path, also: Sequence[str] = ()) -> list[str]:
    """The tracked files that differ from HEAD."""
    prefix = git(folder, "rev-parse", "--show-prefix")
    options = ("--porcelain", "-z", "--untracked-files=no", "--ignore-submodules=untracked", "--no-renames")
    status = git(folder, "status", *options, "--", ".", *also)
    return [entry[3:].removeprefix(prefix) for entry in status.split("\0") if entry]


def mirror_of(project: Project, url: str) -> Path:
    return project.cache / "mirrors" / digest_of(project.secrets.redact(url))[:16]


def mending(context: RunContext, work: Callable[[], T]) -> T:
    """Work that fails gets a second try if a mirror turns out damaged, which is then fetched anew."""
    try:
        return work()
    except Failure:
        mirrors = children(context.project.cache / "mirrors")
        if not (damaged := [one for one in mirrors if ask(one, "--git-dir=.", "fsck", "--no-dangling") is None]):
            raise
    for mirror in damaged:
        context.say("the copy of a fetched repository is damaged, so it is made again")
        remove(mirror)
    return work()


def _make_mirror(mirror: Path, hashes: str) -> None:
    remove(mirror)
    mirror.mkdir(parents=True)
    git(mirror, "init", "--quiet", "--bare", GIT_DEFAULT_HASH=hashes)


def fetch(context: RunContext, url: str, ref: str | None = None, *, again: bool = True) -> Path:
    """Brings our bare copy of a repository up to date, and `ref` too. The URL is not written into it."""
    project, mirror = context.project, mirror_of(context.project, url)
    if not (mirror / "objects").is_dir() or ask(mirror, "--git-dir=.", "rev-parse", "--is-bare-repository") != "true":
        _make_mirror(mirror, "sha1")
    for stale in (*mirror.glob("*.lock"), *(mirror / "refs").rglob("*.lock")):
        stale.unlink()
    wanted = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"] if ref is None else [f"+{ref}:{ASKED}"]
    # Each takes as much history as the repository has, which may be a shallow clone.
    depth = "--unshallow" if (mirror / "shallow").exists() else "--update-shallow"
    origin = str(Path(url).expanduser()) if url.startswith("~/") else url
    options = ("--quiet", "--prune", "--no-write-fetch-head", depth)
    argv = [*_GIT, f"--git-dir={mirror}", "fetch", *options, "--", origin, *wanted]
    shown = project.secrets.redact(url)
    context.show(f"fetching {shown}")
    with context.log("_fetch") as log:
        status = run_logged(context.guardian, argv, project.root, _variables(), log, FETCH_SECONDS, context.tick)
    if status != 0:
        cause = f"no answer in {FETCH_SECONDS} s" if status is None else _cause(log.last_lines())
        if again and (theirs := re.search(r"mismatched algorithms: client \w+; server (\w+)", cause)):
            _make_mirror(mirror, theirs[1])
            return fetch(context, url, ref, again=False)
        if ref is not None and any(sign in cause for sign in ("find remote ref", "not our ref", "invalid refspec")):
            raise BadInput(f"unknown ref {ref!r} in {shown}{shallow_hint(mirror)}")
        raise Failure(f"the source {shown} could not be fetched: {cause}")
    return mirror


def shallow_hint(repo: Path) -> str:
    shallow = ask(repo, "rev-parse", "--is-shallow-repository") == "true"
    return "; it is a shallow clone, and `git fetch --unshallow` brings the rest" * shallow


def fetch_commit(context: RunContext, url: str, mirror: Path, ref: str) -> str:
    """A commit of a fetched repository; one that is on no branch, such as a pull request's, is fetched by name."""
    return find_commit(mirror, ref) or git(fetch(context, url, ref), "rev-parse", ASKED + "^{commit}")


def looks_back(folder: Path) -> bool:
    """Whether HEAD is detached at a commit that the branches here have moved on from, as during `git bisect`."""
    at_a_tip = ask(folder, "for-each-ref", "--points-at=HEAD", "refs/heads")
    return not at_a_tip and bool(ask(folder, "for-each-ref", "--contains=HEAD", "refs/heads"))

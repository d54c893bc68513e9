"""Freezes a commit, a working tree or a plain folder into blobs, so that it outlives what it was taken from."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from watchd.builds import git
from watchd.builds.checkout import check_out
from watchd.builds.contents import link_target, patterns, source_of, walk, wanted_in
from watchd.builds.frozen import files_of, listing, scratch_tree
from watchd.builds.studies import studies_among
from watchd.builds.untracked import strays_among
from watchd.config.decoding import decode_text
from watchd.config.project import Project
from watchd.errors import BadInput, Failure
from watchd.files import remove
from watchd.host.context import RunContext
from watchd.records.builds import Source


def freeze(context: RunContext, ref: str | None = None) -> tuple[Source, bool]:
    """The source at `ref`, or the watched one; and whether it is what a scheduled run watches, with no edits."""
    return git.mending(context, partial(_freeze, context, ref))


def _freeze(context: RunContext, ref: str | None) -> tuple[Source, bool]:
    project, settings = context.project, context.project.settings.source
    if url := settings.repo:
        repo, named = git.fetch(context, url), settings.ref or "HEAD"
        if re.match(r"(HEAD|@)($|[~^])", named):  # the mirror's own is where the last run left it
            git.git(git.fetch(context, url, "HEAD"), "update-ref", "--no-deref", "HEAD", git.ASKED)
        watched = git.fetch_commit(context, url, repo, named)
        git.git(repo, "update-ref", "--no-deref", "HEAD", watched)
        commit = git.fetch_commit(context, url, repo, ref) if ref else watched
        return freeze_commit(context, repo, commit), commit == watched
    if not (named := ref or settings.ref or ""):
        source, committed = _freeze_tree(context, project.root)
        return source, committed and not git.looks_back(project.root)
    if not git.is_checkout(project.root):
        raise BadInput(f"{project.root} is not in a git repository, so it has no ref {named!r}")
    if (found := git.find_commit(project.root, named)) is None:
        raise BadInput(f"unknown ref {named!r} in {project.root}{git.shallow_hint(project.root)}")
    return freeze_commit(context, project.root, found), found == git.find_commit(project.root, settings.ref or "HEAD")


def freeze_folder(context: RunContext) -> Source:
    """The project folder as it stands."""
    return _freeze_tree(context, context.project.root)[0]


def freeze_edits(context: RunContext) -> Source:
    """What the user is working on: the project folder, or a local `[source] repo` that has edits."""
    if not (url := context.project.settings.source.repo):
        return freeze_folder(context)
    path = unquote(url.removeprefix("file://")) if url.startswith("file://") else os.path.expanduser(url)  # noqa: PTH111
    checkout = (context.project.root / path.rstrip("/").removesuffix("/.git")).resolve()
    if (checkout / ".git").exists() and (source := _freeze_tree(context, checkout)[0]).dirty:
        return source
    return freeze(context)[0]


def _freeze_tree(context: RunContext, root: Path) -> tuple[Source, bool]:
    """The working tree, and whether it equals its commit apart from untracked files that are not studies."""
    project, wanted = context.project, wanted_in(context.project, root)
    included = patterns(project.settings.source.include, "source.include")
    if not git.is_checkout(root):
        ignore = root / ".gitignore"
        ignored = patterns(decode_text(ignore.read_bytes()).splitlines() if ignore.is_file() else (), ignore.name)
        found = list(walk(root, lambda name: wanted(name) and not ignored.match_file(name)))
        return source_of(context, root, dict.fromkeys(found, root), tracked=set()), True
    names, tracked = list(filter(wanted, git.working_files(root))), set(git.tracked_files(root))
    linked = _links_into_repository(root, root, names)
    edited = set(filter(wanted, git.edited_files(root, [f":(top,literal){path}" for path in linked.values()])))
    if (commit := git.find_commit(root, "HEAD")) is None:
        return source_of(context, root, dict.fromkeys(names, root), tracked), True
    with scratch_tree(project.cache / "export") as tree:
        filled, whole = _absent_submodules(context, root, commit, names, tree)
        source = source_of(context, root, dict.fromkeys(names, root) | filled, tracked.union(filled) - edited)
    files, own = files_of(project.blobs, source), {*names, *linked}
    # Borrowed studies and what lies behind a link that leaves the repository are in a commit's source too.
    paths = {file.path for file in files if file.path in own or file.path.startswith(tuple(f"{n}/" for n in linked))}
    untracked = {name for name in paths - tracked if not included.match_file(name)}
    strays = strays_among(project.blobs, source, files, untracked)
    dirty = bool(edited) or not whole or untracked != strays
    source = replace(source, commit=commit, subject=git.subject(root, commit), dirty=dirty, strays=bool(strays))
    return source, not edited and not studies_among(untracked)


def _absent_submodules(
    context: RunContext, root: Path, commit: str, names: Sequence[str], tree: Path
) -> tuple[dict[str, Path], bool]:
    """The files of submodules that are not checked out, taken from the commit, and whether none is missing."""
    wanted, present = wanted_in(context.project, root), [name for name in names if os.path.lexists(root / name)]
    whole = len(present) == len(names)  # the others are deleted, or outside a sparse checkout
    folders = (name for name in present if not (root / name).is_symlink() and (root / name).is_dir())
    absent = [name for name in folders if wanted(f"{name}/")]
    if not absent:
        return {}, whole

    def needed(name: str) -> bool:
        return any(_overlaps(path, name) for path in absent) and wanted(name)

    try:
        git.mending(context, partial(check_out, context, root, commit, tree, needed, None))
    except Failure as error:
        context.say(f"the build lacks {', '.join(absent)}, which git has not checked out: {error}")
        return {}, False
    return dict.fromkeys(walk(tree, needed), tree), whole


def _links_into_repository(project: Path, tree: Path, names: Iterable[str]) -> dict[str, str]:
    """Links that leave a project for the repository around it, with their targets from that repository's top."""
    targets = {name: link_target(project, tree, name) for name in names if (tree / name).is_symlink()}
    if not (leaving := {name: path for name, path in targets.items() if not path.is_relative_to(project)}):
        return {}
    top = git.top_of(project)
    return {name: str(path.relative_to(top)) for name, path in leaving.items() if top in path.parents}


def _export_linked(context: RunContext, commit: str, tree: Path) -> None:
    """Puts the commit's own files in place of such links, which would lead into the working tree."""
    root = context.project.root
    for name, path in _links_into_repository(root, tree, walk(tree, bool)).items():
        whole = tree.with_name("linked")
        check_out(context, git.top_of(root), commit, whole, partial(_overlaps, path), None)
        if (whole / path).exists():
            (tree / name).unlink()
            (whole / path).rename(tree / name)
        remove(whole)


def _overlaps(path: str, other: str) -> bool:
    other = other.rstrip("/")
    return f"{other}/".startswith(f"{path}/") or path.startswith(f"{other}/")


def freeze_commit(context: RunContext, repo: Path, commit: str) -> Source:
    project = context.project
    with scratch_tree(project.cache / "export") as tree:
        check_out(context, repo, commit, tree, wanted_in(project, tree), project.settings.source.repo)
        if repo == project.root:
            _export_linked(context, commit, tree)
        source = source_of(context, tree, dict.fromkeys(walk(tree, wanted_in(project, tree)), tree), tracked=None)
    return replace(source, commit=commit, subject=git.subject(repo, commit))


def lender_of_studies(context: RunContext, ref: str | None) -> Source | None:
    """The source that `--studies-from` names."""
    return None if ref is None else freeze_folder(context) if ref == "." else freeze(context, ref)[0]


def with_studies(project: Project, source: Source, lender: Source | None) -> Source:
    """With all of the lender's studies/ in place of its own."""
    if lender is None:
        return source
    files = [file for file in files_of(project.blobs, source) if file.path.partition("/")[0] != "studies"]
    files += [file for file in files_of(project.blobs, lender) if file.path.partition("/")[0] == "studies"]
    return replace(source, digest=listing(project, sorted(files, key=lambda file: file.path)))

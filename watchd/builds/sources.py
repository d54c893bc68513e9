"""Freezes a commit, a working tree or a plain folder into blobs, so that it outlives what it was taken from."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import msgspec
from pathspec import GitIgnoreSpec

from watchd.builds import git
from watchd.builds.untracked import STUDY, strays_among
from watchd.builds.venvs import resolve
from watchd.config.decoding import decode_text
from watchd.config.project import Project
from watchd.errors import BadInput, Failure
from watchd.files import put_blob, remove
from watchd.host.context import RunContext
from watchd.host.interpreters import interpreter
from watchd.records.builds import Source, SourceFile

MOST_FILES = 200_000
NEVER = (".git", ".watchd", "__pycache__", "watchd.toml*", ".watchd.toml*", "/baselines", ".env", ".env.*", ".envrc")
_SAMPLE = 1 << 20

Wanted = Callable[[str], bool]


def freeze(context: RunContext, ref: str | None = None) -> tuple[Source, bool]:
    """The source at `ref`, or the watched one; and whether it is what a scheduled run watches, with no edits."""
    return git.mending(context, partial(_freeze, context, ref))


def _freeze(context: RunContext, ref: str | None) -> tuple[Source, bool]:
    project, settings = context.project, context.project.settings.source
    if url := settings.repo:
        repo, named = git.fetch(context, url), settings.ref or "HEAD"
        if re.match(r"(HEAD|@)($|[~^])", named):  # the mirror's own is where the last run left it
            git.git(git.fetch(context, url, "HEAD"), "update-ref", "--no-deref", "HEAD", "refs/watchd/asked")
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
    """Also whether it is its commit, but for untracked files that are no studies."""
    project, wanted = context.project, _filter(context.project, root)
    included = patterns(project.settings.source.include, "source.include")
    if not git.is_checkout(root):
        ignore = root / ".gitignore"
        ignored = patterns(decode_text(ignore.read_bytes()).splitlines() if ignore.is_file() else (), ignore.name)
        found = list(_walk(root, lambda name: wanted(name) and not ignored.match_file(name)))
        return _source(context, root, dict.fromkeys(found, root), tracked=set()), True
    names, tracked = list(filter(wanted, git.working_files(root))), set(git.tracked_files(root))
    linked = _links_into_repository(root, root, names)
    edited = set(filter(wanted, git.edited_files(root, [f":(top,literal){path}" for path in linked.values()])))
    if (commit := git.find_commit(root, "HEAD")) is None:
        return _source(context, root, dict.fromkeys(names, root), tracked), True
    with _scratch(project) as tree:
        filled, whole = _absent_submodules(context, root, commit, names, tree)
        source = _source(context, root, dict.fromkeys(names, root) | filled, tracked.union(filled) - edited)
    files, own = files_of(project.blobs, source), {*names, *linked}
    # Borrowed studies and what lies behind a link that leaves the repository are in a commit's source too.
    paths = {file.path for file in files if file.path in own or file.path.startswith(tuple(f"{n}/" for n in linked))}
    untracked = {name for name in paths - tracked if not included.match_file(name)}
    strays = strays_among(project.blobs, source, files, untracked)
    dirty = bool(edited) or not whole or untracked != strays
    source = replace(source, commit=commit, subject=git.subject(root, commit), dirty=dirty, strays=bool(strays))
    return source, not edited and not any(map(STUDY.fullmatch, untracked))


def _absent_submodules(
    context: RunContext, root: Path, commit: str, names: Sequence[str], tree: Path
) -> tuple[dict[str, Path], bool]:
    """The commit's files of those that are not checked out; and whether nothing is then missing."""
    wanted, kinds = _filter(context.project, root), {name: _kind(root / name) for name in names}
    absent = [name for name, kind in kinds.items() if kind == stat.S_IFDIR and wanted(f"{name}/")]

    def needed(name: str) -> bool:
        return any(_overlaps(path, name) for path in absent) and wanted(name)

    try:
        if absent:
            git.mending(context, partial(git.export, context, root, commit, tree, needed, None))
    except Failure as error:
        context.say(f"the build lacks {', '.join(absent)}, which git has not checked out: {error}")
        return {}, False
    return dict.fromkeys(_walk(tree, needed) if absent else (), tree), None not in kinds.values()


def _kind(path: Path) -> int | None:
    try:
        return stat.S_IFMT(path.lstat().st_mode)
    except OSError:  # deleted, or outside a sparse checkout
        return None


@contextmanager
def _scratch(project: Project) -> Iterator[Path]:
    remove(folder := project.cache / "export")
    try:
        yield folder / "tree"
    finally:
        remove(folder)


def _links_into_repository(project: Path, tree: Path, names: Iterable[str]) -> dict[str, str]:
    """Links that leave a project for the repository around it, with their targets from that repository's top."""
    targets = {name: _target(project, tree, name) for name in names if (tree / name).is_symlink()}
    if not (leaving := {name: path for name, path in targets.items() if not path.is_relative_to(project)}):
        return {}
    top = git.top_of(project)
    return {name: str(path.relative_to(top)) for name, path in leaving.items() if top in path.parents}


def _target(project: Path, tree: Path, name: str) -> Path:
    return Path(os.path.normpath(project / name / ".." / (tree / name).readlink()))


def _export_linked(context: RunContext, commit: str, tree: Path) -> None:
    """Puts the commit's own files in place of such links, which would lead into the working tree."""
    root = context.project.root
    for name, path in _links_into_repository(root, tree, _walk(tree, bool)).items():
        whole = tree.with_name("linked")
        git.export(context, git.top_of(root), commit, whole, partial(_overlaps, path), None)
        if (whole / path).exists():
            (tree / name).unlink()
            (whole / path).rename(tree / name)
        remove(whole)


def _overlaps(path: str, other: str) -> bool:
    other = other.rstrip("/")
    return f"{other}/".startswith(f"{path}/") or path.startswith(f"{other}/")


def freeze_commit(context: RunContext, repo: Path, commit: str) -> Source:
    project = context.project
    with _scratch(project) as tree:
        git.export(context, repo, commit, tree, _filter(project, tree), project.settings.source.repo)
        if repo == project.root:
            _export_linked(context, commit, tree)
        source = _source(context, tree, dict.fromkeys(_walk(tree, _filter(project, tree)), tree), tracked=None)
    return replace(source, commit=commit, subject=git.subject(repo, commit))


def patterns(lines: Iterable[str], origin: str) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error) as error:
        raise BadInput(f"{origin}: {error}") from None


def _filter(project: Project, root: Path) -> Wanted:
    """Whether a path may be in a build. A folder is asked about with a slash at its end."""
    settings = project.settings.source
    never = patterns(NEVER, "watchd")
    excluded = patterns(
        (line.removeprefix(".") if line.startswith("./") else line for line in settings.exclude), "source.exclude"
    )
    data = tuple(f"{PurePosixPath(path)}/" for path in settings.data)

    @cache
    def in_environment(folder: str) -> bool:
        here = (root / folder / "pyvenv.cfg").exists() or (root / folder / "conda-meta").is_dir()
        return bool(folder) and (here or in_environment(folder.rpartition("/")[0]))

    def wanted(name: str) -> bool:
        left_out = never.match_file(name) or excluded.match_file(name) or f"{name}/".startswith(data)
        return not left_out and not in_environment(name.rpartition("/")[0])

    return wanted


def _walk(root: Path, wanted: Wanted, under: str = "") -> Iterator[str]:
    for entry in os.scandir(root / under):
        name = under + entry.name
        if not entry.is_dir(follow_symlinks=False):
            if wanted(name):
                yield name
        elif wanted(f"{name}/"):
            yield from _walk(root, wanted, f"{name}/")


def _source(context: RunContext, root: Path, places: dict[str, Path], tracked: set[str] | None) -> Source:
    """`places` has the folder that each name counts from. With no `tracked`, they are all a commit's."""
    project, settings = context.project, context.project.settings
    wanted, included = _filter(project, project.root), patterns(settings.source.include, "source.include")
    if settings.source.include:
        places = dict.fromkeys(filter(included.match_file, _walk(project.root, wanted)), project.root) | places
    if root != project.root and not (root / "studies").is_dir() and (project.root / "studies").is_dir():
        # A repository that has no studies of its own, or had none yet, is measured with the project's.
        places |= dict.fromkeys(_walk(project.root, wanted, "studies/"), project.root)
    entries = dict(_entries(project, places, wanted))
    unvouched = (
        set() if tracked is None else {name for name in entries.keys() - tracked if not included.match_file(name)}
    )
    digest = listing(project, _store(context, entries, unvouched))
    data = {str(PurePosixPath(path)): "" for path in settings.source.data}
    source = Source(digest, commands=settings.build.commands, import_paths=settings.source.import_paths, data=data)
    return source if settings.machine else settle(context, source)


def listing(project: Project, files: Sequence[SourceFile]) -> str:
    return put_blob(project.blobs, json.dumps([asdict(file) for file in files]).encode())


def settle(context: RunContext, source: Source) -> Source:
    """Adds what only the machine that measures can tell: its data, its interpreter, and today's packages for it."""
    project, environment = context.project, context.machine.environment
    if source.lock:
        return source
    data = {path: fingerprint_data(project.root / path) for path in source.data}
    source = replace(source, data=data, python=environment.python, requirements=environment.requirements)
    if source.python:
        interpreter(project.root, source.python)  # a bad setting is bad input, and no broken build
    if source.requirements is None:
        return source
    return replace(source, lock=resolve(context, source, files_of(project.blobs, source)))


def _entries(project: Project, places: dict[str, Path], wanted: Wanted) -> Iterator[tuple[str, Path | str]]:
    """Each name with the file to read, or the target of its link. What lies behind a link that leaves is copied."""
    for name, root in places.items():
        path = root / name
        if path.is_symlink():
            target = _target(project.root, root, name)
            if target.is_relative_to(project.root) or not target.exists():
                inside = target.is_relative_to(project.root)
                yield name, os.path.relpath(target, (project.root / name).parent) if inside else str(path.readlink())
            elif target.is_dir():
                yield from _behind(name, target, wanted)
            elif target.is_file():
                yield name, target
        elif path.is_file():
            yield name, path


def _behind(name: str, folder: Path, wanted: Wanted) -> Iterator[tuple[str, Path]]:
    def kept(inner: str) -> bool:
        return wanted(f"{name}/{inner}")

    found = filter(kept, git.working_files(folder)) if git.is_checkout(folder) else _walk(folder, kept)
    return ((f"{name}/{inner}", folder / inner) for inner in found if (folder / inner).is_file())


def _store(context: RunContext, entries: dict[str, Path | str], unvouched: set[str]) -> list[SourceFile]:
    """What is committed or named is the code itself, whichever variables happen to be set."""
    project = context.project
    stats = {name: path.stat() for name, path in entries.items() if isinstance(path, Path)}
    limit, total = project.settings.source.max_mb, sum(found.st_size for found in stats.values())
    if total > limit * 2**20 or len(entries) > MOST_FILES:
        largest = max(stats, key=lambda name: stats[name].st_size)
        raise BadInput(
            f"the source is {total / 2**20:,.0f} MiB in {len(entries):,} files, past the limit of {limit:g} MiB "
            f"(source.max_mb) or {MOST_FILES:,} files; the largest is {largest}. "
            "List such files in [source] data or exclude"
        )
    files = []
    for name, path in sorted(entries.items()):
        context.tick()
        if isinstance(path, str):
            files.append(SourceFile(name, link=path))
        elif project.secrets.found_in(data := path.read_bytes(), inherited=name in unvouched):
            context.say(f"{name} holds a secret, so it is left out of the build")
        else:
            files.append(SourceFile(name, put_blob(project.blobs, data), bool(stats[name].st_mode & stat.S_IXUSR)))
    return files


def fingerprint_data(path: Path) -> str:
    """Names, sizes and three samples of each file: a checkpoint is too large to read every night."""
    if not path.exists():
        raise BadInput(f"watchd.toml: source.data names {path}, which does not exist")
    digest = hashlib.sha256()
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.is_file() and "__pycache__" not in file.parts:
            size = file.stat().st_size
            digest.update(os.fsencode(f"{file.relative_to(path)} {size}"))
            with file.open("rb") as opened:
                for offset in sorted({0, max(0, size - _SAMPLE) // 2, max(0, size - _SAMPLE)}):
                    opened.seek(offset)
                    digest.update(opened.read(_SAMPLE))
    return digest.hexdigest()[:16]


def files_of(blobs: Path, source: Source) -> list[SourceFile]:
    try:
        return msgspec.convert(json.loads((blobs / source.digest).read_bytes()), list[SourceFile])
    except FileNotFoundError:
        raise Failure(f"the frozen source of {source.label} is missing") from None


def studies_of(blobs: Path, source: Source) -> list[str]:
    found = (STUDY.fullmatch(file.path) for file in files_of(blobs, source))
    return [match[1] for match in found if match]

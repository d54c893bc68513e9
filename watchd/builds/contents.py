"""Which files of a folder go into a source, and storing them as blobs."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from watchd.builds import git
from watchd.builds.frozen import listing
from watchd.builds.settling import settle
from watchd.config.project import Project
from watchd.errors import BadInput
from watchd.files import put_blob
from watchd.host.context import RunContext
from watchd.records.builds import Source, SourceFile

MOST_FILES = 200_000
NEVER = (".git", ".watchd", "__pycache__", "watchd.toml*", ".watchd.toml*", "/baselines", ".env", ".env.*", ".envrc")

Wanted = Callable[[str], bool]


def patterns(lines: Iterable[str], origin: str) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error) as error:
        raise BadInput(f"{origin}: {error}") from None


def wanted_in(project: Project, root: Path) -> Wanted:
    """Whether a path may be in a build. A folder is asked about with a slash at its end."""
    settings = project.settings.source
    lines = (line.removeprefix(".") if line.startswith("./") else line for line in settings.exclude)
    never, excluded = patterns(NEVER, "watchd"), patterns(lines, "source.exclude")
    data = tuple(f"{PurePosixPath(path)}/" for path in settings.data)

    @cache
    def in_environment(folder: str) -> bool:
        here = (root / folder / "pyvenv.cfg").exists() or (root / folder / "conda-meta").is_dir()
        return bool(folder) and (here or in_environment(folder.rpartition("/")[0]))

    def wanted(name: str) -> bool:
        left_out = never.match_file(name) or excluded.match_file(name) or f"{name}/".startswith(data)
        return not left_out and not in_environment(name.rpartition("/")[0])

    return wanted


def walk(root: Path, wanted: Wanted, under: str = "") -> Iterator[str]:
    for entry in os.scandir(root / under):
        name = under + entry.name
        if not entry.is_dir(follow_symlinks=False):
            if wanted(name):
                yield name
        elif wanted(f"{name}/"):
            yield from walk(root, wanted, f"{name}/")


def link_target(project: Path, tree: Path, name: str) -> Path:
    return Path(os.path.normpath(project / name / ".." / (tree / name).readlink()))


def source_of(context: RunContext, root: Path, places: dict[str, Path], tracked: set[str] | None) -> Source:
    """`places` has the folder that each name counts from. With no `tracked`, they are all a commit's."""
    project, settings = context.project, context.project.settings
    wanted, included = wanted_in(project, project.root), patterns(settings.source.include, "source.include")
    if settings.source.include:
        places = dict.fromkeys(filter(included.match_file, walk(project.root, wanted)), project.root) | places
    if root != project.root and not (root / "studies").is_dir() and (project.root / "studies").is_dir():
        # A repository that has no studies of its own, or had none yet, is measured with the project's.
        places |= dict.fromkeys(walk(project.root, wanted, "studies/"), project.root)
    entries = dict(_entries(project, places, wanted))
    untracked = set() if tracked is None else entries.keys() - tracked
    unvouched = {name for name in untracked if not included.match_file(name)}
    digest = listing(project, _store(context, entries, unvouched))
    data = {str(PurePosixPath(path)): "" for path in settings.source.data}
    source = Source(digest, commands=settings.build.commands, import_paths=settings.source.import_paths, data=data)
    return source if settings.machine else settle(context, source)


def _entries(project: Project, places: dict[str, Path], wanted: Wanted) -> Iterator[tuple[str, Path | str]]:
    """Each name with the file to read, or the target of its link. What lies behind a link that leaves is copied."""
    for name, root in places.items():
        path = root / name
        if not path.is_symlink():
            if path.is_file():
                yield name, path
        elif (target := link_target(project.root, root, name)).is_relative_to(project.root):
            yield name, os.path.relpath(target, (project.root / name).parent)
        elif not target.exists():
            yield name, str(path.readlink())
        elif target.is_dir():
            yield from _behind(name, target, wanted)
        elif target.is_file():
            yield name, target


def _behind(name: str, folder: Path, wanted: Wanted) -> Iterator[tuple[str, Path]]:
    def kept(inner: str) -> bool:
        return wanted(f"{name}/{inner}")

    found = filter(kept, git.working_files(folder)) if git.is_checkout(folder) else walk(folder, kept)
    return ((f"{name}/{inner}", folder / inner) for inner in found if (folder / inner).is_file())


def _store(context: RunContext, entries: dict[str, Path | str], unvouched: set[str]) -> list[SourceFile]:
    """Only `unvouched` files, neither committed nor included, are left out for a secret of the environment."""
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

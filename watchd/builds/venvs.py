"""Resolves requirements with uv, and makes one environment for each lock."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from watchd.builds.frozen import files_of, scratch_tree, unpack
from watchd.builds.lockfile import (
    FROM,
    by_index,
    has_option,
    local_path,
    lock_lines,
    locked_packages,
    refuse_other_tools,
    requirement_texts,
)
from watchd.builds.seals import is_whole, write_seal
from watchd.config.project import Project
from watchd.errors import BadInput, Failure, Unbuilt
from watchd.files import children, put_blob, remove
from watchd.host.context import RunContext
from watchd.host.interpreters import OWN_VARIABLES, python_path
from watchd.host.processes import run_logged
from watchd.records.builds import Build, Source, SourceFile, digest_of

MOST_RELEASES = 60
_EMIT = ("--emit-index-url", "--emit-find-links", "--emit-build-options", "--emit-index-annotation")


def resolve(context: RunContext, source: Source, files: Sequence[SourceFile]) -> str:
    """The newest versions that the source's requirements allow today. Returns the lock's digest."""
    project, name = context.project, source.requirements or ""
    with _laid_out(project, source, files) as tree:
        if not (file := _requirements_file(project, tree, name)).is_file():
            raise BadInput(f"watchd.toml: environment.requirements names {name}, which is not a file")
        texts = requirement_texts(file)
        refuse_other_tools(file, texts)
        if lock := context.locks.get(asked := "\n".join(texts.values())):
            return lock
        context.show(f"resolving {name}")
        resolved = _compile(context, source, tree, file, prereleases=has_option(texts, "--pre"))
        lines = lock_lines(resolved, texts, tree, project.root)
        lock = put_blob(project.blobs, "".join(f"{line}\n" for line in lines).encode())
        # The same text may mean other packages in another source, where it leaves them to other files.
        computed = file.name in ("setup.py", "setup.cfg") or re.search(r"^\s*dynamic\s*=", asked, re.MULTILINE)
        if not computed and not any(local_path(line, tree) for line in resolved.splitlines() if line):
            context.locks[asked] = lock
        return lock


def _compile(context: RunContext, source: Source, tree: Path, file: Path, *, prereleases: bool) -> str:
    answer, excluded = tree.with_name("resolved.txt"), tree.with_name("excluded.txt")
    excluded.write_text("watchd\n")  # a worker loads the one that is running
    python = python_path(context.project.root, source.python)
    options = [f"--python={python}", f"--excludes={excluded}", f"--output-file={answer}"]
    options += ["--refresh"] * (os.environ.get("UV_OFFLINE", "").lower() not in ("1", "true", "t", "yes", "y", "on"))
    options += ["--prerelease=allow"] * prereleases
    options += ["--no-header", "--no-annotate", *_EMIT]
    run_uv(context, tree, f"{source.requirements} could not be resolved", "pip", "compile", file, *options)
    return answer.read_text()


def releases_between(
    context: RunContext, source: Source, lock: str, name: str, one: str, other: str
) -> list[str] | None:
    """From `one` towards `other`, as the lock's indexes offer them. None for a package that is no pinned release.

    uv lists no versions, so it is asked again and again for the newest one below the last.
    """
    lines = lock.splitlines()
    pin = next(line for line in lines if name in locked_packages(line))
    if "==" not in pin.partition(" @ ")[0] or not all(re.fullmatch(r"\d[\w.+!]*", version) for version in (one, other)):
        return None
    options, project = [line for line in lines if line.startswith("--")], context.project
    with _laid_out(project, source, files_of(project.blobs, source)) as tree:
        wanted, answer = tree / ".watchd-wanted.txt", tree.with_name("release.txt")

        def newest(bounds: str) -> str | None:
            answer.unlink(missing_ok=True)  # uv would prefer what is in it
            wanted.write_text("\n".join([*options, f"{name}{bounds}"]))
            python = f"--python={python_path(project.root, source.python)}"
            arguments = ("pip", "compile", str(wanted), "--no-deps", "--no-header", python, f"--output-file={answer}")
            try:
                run_uv(context, tree, "its index did not answer", *arguments, index=pin.partition(FROM)[2])
            except Unbuilt as error:
                if "No solution found" not in str(error):
                    raise
                return None
            return locked_packages(answer.read_text()).get(name)

        for low, high in ((one, other), (other, one)):  # an upgrade, or else a downgrade
            found: list[str] = []
            while release := newest(f">{low.partition('+')[0]},<{high.partition('+')[0]}"):
                if len(found) == MOST_RELEASES:
                    raise Failure(f"there are more than {MOST_RELEASES}")
                found.append(high := release)
            if found:
                return found[::-1] if low == one else found
    return []


def _requirements_file(project: Project, tree: Path, name: str) -> Path:
    """The source's own, or else the project folder's."""
    path = Path(os.path.normpath(project.root / Path(name).expanduser()))
    frozen = tree / path.relative_to(project.root) if path.is_relative_to(project.root) else path
    return frozen if frozen.exists() else path


def read_lock(project: Project, source: Source) -> str:
    try:
        return (project.blobs / (source.lock or "")).read_text()
    except FileNotFoundError:
        raise Failure(f"the resolved requirements of {source.label} are missing") from None


def venv_of(project: Project, build: Build) -> Path:
    source = build.source
    return project.cache / "environments" / digest_of(source.lock, source.python, build.environment.python)[:16]


def ensure_python(context: RunContext, build: Build, files: Sequence[SourceFile]) -> Path:
    """The interpreter of a build's commands and workers."""
    project, source = context.project, build.source
    if source.lock is None:
        return python_path(project.root, source.python)
    folder = venv_of(project, build)
    python = folder / "bin" / "python"
    if python.exists() and (folder in context.checked or is_whole(folder)):
        context.checked.add(folder)
        return python
    context.show(f"making an environment for {source.label}")
    failed = f"the environment of {source.label} could not be made"
    remove(folder)
    try:
        with _laid_out(project, source, files) as tree:
            base, lock = python_path(project.root, source.python), tree / ".watchd-lock.txt"
            run_uv(context, tree, failed, "venv", "--no-project", "--python", base, folder)
            install = ("pip", "install", "--no-deps", "--python", str(python), "-r", str(lock))
            for index, part in by_index(read_lock(project, source)).items():
                lock.write_text(part)
                run_uv(context, tree, failed, *install, index=index)
    except BaseException:
        remove(folder)
        raise
    write_seal(folder)
    return python


@contextmanager
def _laid_out(project: Project, source: Source, files: Sequence[SourceFile]) -> Iterator[Path]:
    """A copy, since uv builds packages where they lie; with links to what the source leaves out, such as wheels."""
    with scratch_tree(project.cache / "resolving") as tree:
        unpack(project, files, source.data, tree)
        _link_the_rest(project.root, tree)
        yield tree


def _link_the_rest(folder: Path, tree: Path) -> None:
    for path in children(folder):
        copy = tree / path.name
        if copy.is_dir() and not copy.is_symlink():
            _link_the_rest(path, copy)
        elif not os.path.lexists(copy) and not path.name.startswith(".") and not path.name.endswith(".egg-info"):
            copy.symlink_to(path)


def run_uv(context: RunContext, tree: Path, failed: str, *arguments: str | Path, index: str = "") -> None:
    """`index` is looked in first. It may hold credentials, so it is no argument."""
    from uv import find_uv_bin

    project, timeout = context.project, context.project.settings.environment.timeout
    variables = {name: value for name, value in project.secrets.scrub(os.environ).items() if name not in OWN_VARIABLES}
    variables |= {"UV_INDEX": index} if index else {}
    argv = [find_uv_bin(), "--no-python-downloads", "--no-progress", "--color=never", "--quiet", *map(str, arguments)]
    with context.log("_environment") as log:
        status = run_logged(context.guardian, argv, tree, variables, log, timeout, context.tick)
    if status != 0:
        said = re.sub(r"[×╰─▶├│]+ ?", "", " ".join(log.last_lines())).replace(f"{tree}/", "").removeprefix("error: ")
        cause = f"uv ran past environment.timeout ({timeout:g} s)" if status is None else said[:500]
        raise Unbuilt(f"{failed}: {cause} (log: {log.path.relative_to(project.root)})")

"""Makes a build from a frozen source once, and keeps it with its own compile caches."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from watchd.builds.frozen import files_of, unpack
from watchd.builds.lockfile import locked_packages
from watchd.builds.seals import damaged, read_seal, seal_of, write_seal
from watchd.builds.venvs import ensure_python, read_lock, venv_of
from watchd.config.project import Project
from watchd.errors import Failure
from watchd.files import has_blob, remove, write_atomically
from watchd.host.context import RunContext
from watchd.host.environment import build_variables, compilers
from watchd.host.interpreters import interpreter
from watchd.host.processes import how_it_ended, run_logged
from watchd.records.builds import Build, Environment, Source, digest_of


@dataclass(frozen=True)
class Built:
    build: Build
    folder: Path
    python: Path

    @property
    def tree(self) -> Path:
        return self.folder / "tree"

    @property
    def caches(self) -> Path:
        return self.folder / "caches"

    @property
    def contents(self) -> Path:
        """Lists the tree as the build commands left it."""
        return self.folder / "contents.json"


def identify(project: Project, source: Source) -> Build:
    """Equal sources in an equal environment are one build, whatever commit they came from."""
    python = interpreter(project.root, source.python)
    packages = locked_packages(read_lock(project, source)) if source.lock else python.packages
    environment = Environment(python.version, packages, compilers() if source.commands else {})
    data = source.data if source.commands else sorted(source.data)  # only a command can build its content in
    recipe = source.digest, source.commands, source.import_paths, data, source.python, source.lock
    return Build(digest_of(recipe, asdict(environment))[:16], source, environment)


def ensure_built(context: RunContext, build: Build) -> Built:
    project = context.project
    files = files_of(project.blobs, build.source)
    built = Built(build, project.cache / "builds" / build.id, ensure_python(context, build, files))
    if built.folder in context.occupied or _mended(project, built):  # our own mark is no sign of a death
        os.utime(built.folder)
        return built
    context.show(f"building {build.source.label}")
    remove(built.folder)
    try:
        unpack(project, files, build.source.data, built.tree)
        for command in build.source.commands:
            _run(context, built, command)
    except BaseException:
        remove(built.folder)
        raise
    if build.source.lock:
        (built.folder / "environment").symlink_to(venv_of(project, build))  # which is kept as long as the build is
    write_atomically(built.contents, json.dumps(sorted(_paths(built.tree))))
    write_seal(built.folder)  # last, so it also says that the commands succeeded
    return built


def _mended(project: Project, built: Built) -> bool:
    """Repairs a cached build where it can. False if it must be built again."""
    if (seal := read_seal(built.folder)) is None:
        return False
    harmed = damaged(built.folder, seal)
    if built.contents.name in harmed:
        return False
    made = set(json.loads(built.contents.read_bytes()))
    edited = {name for name in harmed if name.removeprefix("tree/") in made}
    for name in edited:  # such as a table of results that a script writes over
        path, digest = built.folder / name, seal.files[name][1]
        if not path.is_file() or digest.startswith("->") or not has_blob(project.blobs, digest):
            return False
        path.write_bytes((project.blobs / digest).read_bytes())
    mark = built.folder / "in-use"
    if harmed - edited or mark.exists():
        # A cache is damaged, or a worker died in mid-call and may have left a lock or half a file.
        added = (built.tree / name for name in set(_paths(built.tree)) - made)
        for path in (built.caches, *added, *built.tree.rglob("__pycache__"), mark):
            remove(path)
        write_seal(built.folder, seal_of(built.folder, seal))
    return made <= set(_paths(built.tree))


def _seal_caches(built: Built) -> None:
    """Seals the files that workers have added. The build's own files keep their first digests."""
    if seal := read_seal(built.folder):  # a copy has none
        made = {built.contents.name, *(f"tree/{name}" for name in json.loads(built.contents.read_bytes()))}
        own = {name: entry for name, entry in seal.files.items() if name in made}
        write_seal(built.folder, replace(seal, files=seal_of(built.folder, seal).files | own))


def _paths(tree: Path) -> Iterator[str]:
    for folder, folders, files in os.walk(tree):
        folders[:] = [name for name in folders if name != "__pycache__"]
        inner = folder[len(str(tree)) + 1 :]
        yield from (f"{inner}/{name}".lstrip("/") for name in (*folders, *files))


def _run(context: RunContext, built: Built, command: str) -> None:
    project, label = context.project, built.build.source.label
    context.show(f"building {label}: {command}")
    variables = build_variables(context, built.build.source, built.python, built.caches)
    # A generator run by a command must be the build's copy too.
    paths = [str(built.tree / path) for path in built.build.source.import_paths]
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, (*paths, variables.get("PYTHONPATH"))))
    argv, timeout = ["/bin/sh", "-c", command], project.settings.build.timeout
    with context.log(f"_build-{built.build.id}") as log:
        log.write(f"$ {command}\n".encode())
        status = run_logged(context.guardian, argv, built.tree, variables, log, timeout, context.tick)
    if status != 0:
        lines = log.last_lines()[1:]
        cause = next((line for line in lines if "error" in line.lower()), lines[-1] if lines else "it printed nothing")
        ending = f"ran past build.timeout ({timeout:g} s)" if status is None else how_it_ended(status)
        message = f"the build of {label} failed: `{command}` {ending}: {cause}"
        kept = "" if project.state_at else f" (log: {log.path.relative_to(project.root)})"
        raise Failure(project.secrets.redact(message + kept))


def fresh_copy(context: RunContext, built: Built) -> Built:
    """The same files on other pages of memory, at a path of the same length."""
    copy = replace(built, folder=context.project.cache / "copies" / secrets.token_hex(8))
    shutil.copytree(built.folder, copy.folder, symlinks=True, copy_function=_copy_regular)
    return copy


def _copy_regular(source: str, target: str) -> None:
    if Path(source).is_file():  # not a socket or pipe that a study left
        shutil.copy2(source, target)


@contextmanager
def in_use(context: RunContext, built: Built, harmed: set[Path]) -> Iterator[None]:
    """Marks a build while workers run in it. The mark stays if we die, or if one of them did."""
    mark = built.folder / "in-use"
    if mark.exists():
        harmed.add(built.folder)
    mark.touch()
    context.occupied.add(built.folder)
    try:
        yield
    finally:
        context.occupied.discard(built.folder)
    if built.folder not in harmed:
        mark.unlink(missing_ok=True)
        with suppress(OSError):  # with the old seal, the caches are only made again
            _seal_caches(built)


def clear_locks(built: Built) -> None:
    for pattern in ("lock", "*.lock"):
        for path in built.caches.rglob(pattern):
            with suppress(OSError):
                path.unlink()

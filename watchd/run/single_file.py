"""`watchd run`: one study file, with no project and nothing stored."""

import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from watchd.builds import git
from watchd.builds.contents import source_of, walk, wanted_in
from watchd.builds.frozen import files_of, listing
from watchd.builds.sources import freeze_folder
from watchd.config.project import Project
from watchd.config.settings_file import parse_settings, read_settings
from watchd.errors import BadInput
from watchd.files import put_blob
from watchd.host.context import RunContext, borrowed_context
from watchd.host.control import Control
from watchd.records.builds import Source, SourceFile
from watchd.records.requests import Options, Workload
from watchd.records.results import RunReport
from watchd.run.comparing import measured


def run_file(file: Path, control: Control, options: Options, study: str | None = None) -> RunReport:
    """`study` is the text of a study that stands for the file, which is then a benchmark."""
    file = file.resolve()
    root, name = home_of(file), file.stem.lstrip("_.") or "study"
    settings = parse_settings(read_settings(root / "watchd.toml"), str(root / "watchd.toml"))
    settings = replace(settings, machine=(), source=replace(settings.source, repo=None, ref=None))
    with TemporaryDirectory(prefix="watchd-") as scratch:
        project = Project(root, settings, cache_at=Path(scratch, "cache").resolve(), state_at=Path(scratch, "state"))
        project.state.mkdir()
        with borrowed_context(project, project.home, control, "`watchd run`") as context:
            source = _frozen(context, file)
            own = SourceFile(
                f"studies/{name}.py", put_blob(project.blobs, study.encode() if study else file.read_bytes())
            )
            files = [*(one for one in files_of(project.blobs, source) if one.path != own.path), own]
            beside = [] if file.parent.name == "studies" else [str(file.parent.relative_to(root))]
            paths = tuple(dict.fromkeys([*beside, *source.import_paths]))
            source = replace(source, digest=listing(project, files), import_paths=paths)
            return measured(context, Workload(options, (name,), source), "run")


def home_of(file: Path) -> Path:
    """The project or the repository that a file lies in; or else its folder."""
    if not file.is_file() or file.suffix != ".py":
        raise BadInput(f"{file} is not a Python file" if file.exists() else f"{file} does not exist")
    if file.parent.name == "studies":
        return file.parent.parent
    return next(
        (one for one in file.parents if (one / "watchd.toml").is_file() or (one / ".git").exists()), file.parent
    )


def _frozen(context: RunContext, file: Path) -> Source:
    """Of a plain folder, which may be a home or /tmp, only what the file names, directly or through other files."""
    root = context.project.root
    if git.is_checkout(root) or (root / "watchd.toml").is_file() or file.parent != root:
        return freeze_folder(context)
    wanted, names, waiting = wanted_in(context.project, root), {file.name}, [file]
    entries = {path: re.split(r"\W", path.name)[0] for path in root.iterdir()}
    while waiting:
        words = set(re.findall(r"\w+", waiting.pop().read_text(errors="replace")))
        for path in [path for path, word in entries.items() if word in words]:
            del entries[path]
            inside = walk(root, wanted, f"{path.name}/") if path.is_dir() else filter(wanted, [path.name])
            names.update(found := list(inside))
            waiting += [root / name for name in found if name.endswith(".py") and (root / name).is_file()]
    return source_of(context, root, dict.fromkeys(names, root), tracked=set())

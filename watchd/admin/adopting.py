"""`watchd init --adopt`: writes a study for each benchmark that a repository has."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from watchd.admin.scaffold import SETTINGS
from watchd.admin.surveying import Found, Left, survey
from watchd.builds import git
from watchd.builds.contents import walk, wanted_in
from watchd.builds.studies import studies_in
from watchd.config.project import Project, shipped
from watchd.config.settings_file import parse_settings, read_settings
from watchd.config.state import start_anew
from watchd.errors import BadInput


@dataclass(frozen=True)
class Taken:
    study: str
    kind: str
    path: str


@dataclass(frozen=True)
class Adoption:
    """Field names here are the JSON that `init --adopt` prints."""

    written: list[Path]
    adopted: list[Taken]
    left_out: list[Left]
    notes: list[str]


def adopt(root: Path) -> Adoption:
    """It overwrites nothing, and leaves alone what a study names already."""
    if not root.is_dir() or ((root / "studies").exists() and not (root / "studies").is_dir()):
        raise BadInput(f"{root / 'studies' if root.is_dir() else root} is not a folder; nothing was written")
    wanted = wanted_in(Project(root, parse_settings(read_settings(root / SETTINGS), str(root / SETTINGS))), root)
    seen = survey(root, list(filter(wanted, git.working_files(root)) if git.is_checkout(root) else walk(root, wanted)))
    existing = "".join((root / "studies" / f"{name}.py").read_text(errors="replace") for name in studies_in(root))
    named = {one.path for one in seen if re.search(f"[\"']{re.escape(one.path)}/?[\"']", existing)}
    found = [one for one in seen if isinstance(one, Found) and one.path not in named]
    left = [Left(one.path, "a study has it already") if one.path in named else one for one in seen if one not in found]
    left_out = [one for one in left if isinstance(one, Left)]
    if not found and not named:
        raise BadInput(
            "".join(f"{one.path}: {one.reason}\n" for one in left_out)
            + f"{root.resolve()} has no benchmark that watchd can take as it is: no script that calls do_bench, "
            "bench_gpu_time or torch's Timer, and no suite for pytest-benchmark or asv. `watchd init` starts a study"
        )
    start_anew(root)
    (root / "studies").mkdir(exist_ok=True)
    written, taken = [], []
    for one in found:
        path = next(path for name in _names(one, found) if not _occupied(path := root / "studies" / f"{name}.py"))
        path.write_text(study_for(one), encoding="utf-8")
        written.append(path)
        taken.append(Taken(path.stem, one.kind, one.path))
    if found and not _occupied(root / SETTINGS):
        (root / SETTINGS).write_text(_settings(found), encoding="utf-8")
        written.append(root / SETTINGS)
    return Adoption(written, taken, left_out, [note for one in found for note in _notes(root, one)])


def study_for(found: Found) -> str:
    given = {"args": found.args, "timers": found.timers}
    options = "".join(f", {name}={_quoted(values)}" for name, values in given.items() if values)
    return f"from watchd import Study\n\nstudy = Study()\nstudy.{found.kind}({_quoted(found.path)}{options})\n"


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _occupied(path: Path) -> bool:
    """In any letter case, as some file systems have it."""
    return path.name.lower() in (other.name.lower() for other in path.parent.iterdir())


def _names(found: Found, everything: list[Found]) -> Iterator[str]:
    """As much of its path's end as tells it from the others."""
    parts, *others = (PurePosixPath(one.path.removesuffix(".py")).parts for one in (found, *everything))
    name = ""
    for length in range(1, len(parts) + 1):
        name = re.sub(r"[^\w-]+", "_", "_".join(parts[-length:])).strip("_-") or "benchmark"
        if sum(other[-length:] == parts[-length:] for other in others) == 1:
            yield name
    yield from (f"{name}_{number}" for number in range(2, 10_000))


def _settings(found: list[Found]) -> str:
    text = (shipped("templates") / "project" / SETTINGS).read_text(encoding="utf-8")
    results = [f"/{one.results}" for one in found if one.results and not one.results.startswith("..")]
    exclude = f"[source]\nexclude = {_quoted(results)}  # asv's history, which no build needs\n"
    return text.replace("# [source]\n", exclude) if results else text


def _notes(root: Path, found: Found) -> Iterator[str]:
    if found.results:
        yield f"To put its history on the cells' charts: watchd import {shlex.quote(str(root / found.results))}"
    if found.repo:
        yield (
            f"asv builds {found.repo} for {found.path}. watchd measures this folder: if that code is not in it, "
            "name its package in [environment] requirements, so that each golden keeps its own release."
        )

"""Starts a project from a shipped study or a whole example project."""

import ast
import tomllib
from collections.abc import Iterator
from pathlib import Path

from watchd.builds.studies import says_on_demand, studies_in
from watchd.config.project import shipped
from watchd.config.state import start_anew
from watchd.errors import BadInput, unknown

STARTER = "starter"
SETTINGS = Path("watchd.toml")


def examples() -> dict[str, Path]:
    """By name, a study's file or a project's folder."""
    studies = {name: shipped("studies") / f"{name}.py" for name in studies_in(shipped("studies").parent)}
    projects = {path.parent.name: path.parent for path in sorted(shipped("templates").glob("examples/*/studies"))}
    return {STARTER: shipped("templates") / "project" / "starter.py", **studies, **projects}


def init(root: Path, example: str) -> list[Path]:
    """Returns the files written. It overwrites none."""
    if example not in (known := examples()):
        raise BadInput(unknown("example", example, known, most=len(known)))
    origin = known[example]
    files = {path.relative_to(origin): path for path in _files_in(origin)} if origin.is_dir() else _with_imports(origin)
    files.setdefault(SETTINGS, shipped("templates") / "project" / SETTINGS)
    for name, source in files.items():
        _refuse_clash(root, name, source)
    new = {root / name: source for name, source in files.items() if not (root / name).exists()}
    start_anew(root)
    for target, source in new.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(source.read_bytes())
        target.chmod(target.stat().st_mode | source.stat().st_mode & 0o111)
    return list(new)


def must_be_named(example: str) -> bool:
    """A bare `watchd trigger` would leave it out."""
    return (origin := examples()[example]).is_file() and says_on_demand(origin)


def _refuse_clash(root: Path, name: Path, source: Path) -> None:
    target = root / name
    if blocking := next((folder for folder in target.parents if folder.exists() and not folder.is_dir()), None):
        raise BadInput(f"{blocking} is not a folder; nothing was written")
    if not target.exists() or (target.is_file() and target.read_bytes() == source.read_bytes()):
        return
    if name == SETTINGS:
        if tomllib.loads(source.read_text(encoding="utf-8")):
            raise BadInput(
                f"{target} exists, and this example needs settings of its own; nothing was written. "
                "Give it a new folder with --project DIR"
            )
    elif name.name != "__init__.py" or _has_code(source):
        raise BadInput(f"{target} exists with other contents; nothing was written")


def _has_code(module: Path) -> bool:
    return not all(isinstance(statement, ast.Expr) for statement in ast.parse(module.read_bytes()).body)


def _files_in(folder: Path) -> list[Path]:
    found = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [path for path in found if not {"__pycache__", ".watchd"} & set(path.relative_to(folder).parts)]


def _with_imports(study: Path) -> dict[Path, Path]:
    """A study, the rest of its family, and the helpers and kernels that they import, directly or not."""
    home = shipped("studies").parent
    files: dict[Path, Path] = {}
    waiting = [study, *sorted(study.parent.glob(f"{study.stem}_*.py"))]
    while waiting:
        path = waiting.pop(0)
        name = Path("studies", path.name) if path.parent == study.parent else path.relative_to(home)
        if name not in files:
            files[name] = path
            modules = _imported(path, name.parent.parts) if path.suffix == ".py" else ()
            waiting += [file for module in modules for file in _shipped_files(home, module)]
    return files


def _imported(path: Path, package: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else ()
            module = (*above, *(node.module.split(".") if node.module else ()))
            yield from ((*module, alias.name) for alias in node.names)


def _shipped_files(home: Path, module: tuple[str, ...]) -> list[Path]:
    """A package inside kernels/ or studies/ comes whole, since it may hold data or load its parts by name."""
    top, *inner = ("studies", *module) if module[0].startswith("_") else module
    if top not in ("kernels", "studies"):
        return []
    found = [home / top / "__init__.py"]
    for name in inner[:1]:
        found += [home / top / f"{name}.py", *_files_in(home / top / name)]
    return [path for path in found if path.is_file()]

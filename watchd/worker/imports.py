"""Makes sure that the build's copy of the code runs, and not an installed or editable one."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, all_suffixes
from pathlib import Path
from types import ModuleType

from watchd.worker.faults import IMPORT_ADVISERS, Refusal
from watchd.worker.values.build_paths import HOMES

# Folders whose contents are named after packages that they test or wrap.
_NOT_SOURCE = {"studies", "tests", "test", "docs", "examples", "benchmarks", "third_party", "vendor", "stubs", "build"}


class BuildFirst:
    """An import finder that goes ahead of those that editable installs put in front of `sys.path`."""

    def __init__(self, root: Path, import_paths: Sequence[str], checkout: str, data: Sequence[str]) -> None:
        self.root, self.checkout = f"{root}{os.sep}", f"{checkout}{os.sep}"
        self.paths = [str(root / path) for path in import_paths if (root / path).is_dir()]
        self.folders = [*import_paths, "studies"]
        self.repository = _repository_of(checkout)
        prefixes = [prefix + os.sep for prefix in (sys.prefix, sys.base_prefix)]
        self.outside = (
            *(prefix for prefix in prefixes if not self.checkout.startswith(prefix)),
            *(f"{self.checkout}{path}{os.sep}" for path in (".watchd", *data)),
            *HOMES,
        )
        self.seen: set[str] = set()
        # Where else in the build a package could lie, such as python/ when import_paths does not name it.
        folders = [entry for entry in root.iterdir() if entry.is_dir() and entry.name not in _NOT_SOURCE]
        self.homes = [entry for entry in folders if not entry.is_symlink() and not (entry / "__init__.py").exists()]
        entries = (entry for home in (*map(Path, self.paths), *self.homes) for entry in home.iterdir())
        self.names = {entry.name.partition(".")[0] for entry in entries}

    def install(self) -> None:
        sys.path[:0] = self.paths
        sys.meta_path.insert(0, self)
        IMPORT_ADVISERS.extend((self._outranked, self._left_out))
        # For the interpreters that a study starts.
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (*self.paths, os.environ.get("PYTHONPATH"))))

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if path is None and name in sys.stdlib_module_names:
            return None
        places = self.paths if path is None else [entry for entry in path if entry.startswith(self.root)]
        spec = PathFinder.find_spec(name, places) if places else None
        return spec if spec and spec.origin else None

    def refuse_hidden(self) -> None:
        """Both sides would time the same code if a module of the project came from outside the build."""
        for name in sys.modules.keys() - self.seen:
            top = name.partition(".")[0]
            file = _attribute(name, "__file__")
            if top in ("watchd", "__main__", "__mp_main__") or top in sys.stdlib_module_names:
                continue
            if isinstance(file, str) and not file.startswith(self.root) and self._is_ours(name, top, file):
                advice = self._outranked(name) or (
                    "name its folder in [source] import_paths (link it into the project if it lies outside), "
                    "and make generated files with [build] commands"
                )
                raise Refusal(
                    f"module {name} was imported from {file}, not from the build, so both sides would run the same "
                    f"code; {advice}"
                )
            self.seen.add(name)

    def _outranked(self, name: str) -> str | None:
        """Python prefers any installed package to a folder with no __init__.py."""
        top = name.partition(".")[0]
        file = _attribute(top, "__file__")
        if isinstance(file, str) and not file.startswith(self.root):
            for folder in (Path(path, top) for path in self.paths):
                if any(folder.glob("*.py")) and not (folder / "__init__.py").exists():
                    inner = str(folder).removeprefix(self.root)
                    return f"an installed {top} hides the project's folder, so add {inner}/__init__.py"
        return None

    def _left_out(self, name: str) -> str | None:
        for folder in self.folders:
            for suffix in (*all_suffixes(), ""):
                path = Path(folder, name.replace(".", os.sep) + suffix)
                if Path(self.checkout, path).exists() and not Path(self.root, path).exists():
                    return (
                        f"{path} is in the checkout but not in the build, which leaves out baselines/ and ignored "
                        "files; move it, name it in [source] include, or make it with [build] commands"
                    )
        return None

    def _is_ours(self, name: str, top: str, file: str) -> bool:
        loose = not file.startswith(self.outside) and "-packages/" not in file and Path(file).is_absolute()
        if loose and (file.startswith(self.checkout) or (self.repository and _repository_of(file) == self.repository)):
            return True
        if top not in self.names or file.startswith((f"{self.checkout}.watchd{os.sep}", *HOMES)):
            return False
        if _attribute(name, "__name__") != name:  # another library's module under a second name
            return False
        if str(_attribute(top, "__file__")).startswith(self.root):  # such as an extension that the build did not make
            return True
        # A folder that is imported as a package is no home: its triton.py is kernels.triton, and not triton.
        homes = [*map(Path, self.paths), *(home for home in self.homes if home.name not in sys.modules)]
        inner = name.replace(".", os.sep) + ("/__init__.py" if Path(file).stem == "__init__" else ".py")
        return any((home / inner).exists() for home in homes)


def _attribute(module: str, name: str) -> object:
    """Without `getattr`, which would wake a lazy module."""
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)


def _repository_of(path: str) -> Path | None:
    return next((folder for folder in (Path(path), *Path(path).parents) if (folder / ".git").exists()), None)

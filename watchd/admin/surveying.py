"""Finds the benchmarks that a repository has, by reading its files. None is run."""

import ast
import posixpath
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

_TIMER = re.compile(r"do_bench(_cudagraph)?(_proton)?|do_bench_using_profiling|bench_gpu_time\w*")
_TORCH_TIMER = re.compile(r"torch\.utils\.benchmark|torch\.utils import .*\bbenchmark\b")
_CLOCKS = {"perf_counter", "perf_counter_ns", "time", "time_ns", "monotonic", "elapsed_time", "default_timer", "timeit"}
_RANKS = re.compile(r"init_process_group\(|\bmpi4py\b|init_device_mesh\(")
_ASV_NAME = re.compile(r"^\s*def (time|peakmem|track)_\w+\(", re.MULTILINE)
_ASV_SETTINGS = re.compile(r"asv\.conf\.jsonc?(\.\w+)?")
_PYTEST_SETTINGS = ("pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_FOREIGN = {"studies", "third_party", "third-party", "3rdparty", "vendor", "site-packages", "node_modules", ".asv"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
KNOWN = ""  # among a name's timers: one that watchd takes over by itself


@dataclass(frozen=True)
class Found:
    kind: str  # the method of `Study` that takes it
    path: str
    timers: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    results: str | None = None  # the folder of an asv suite's history
    repo: str | None = None  # the other repository that an asv suite measures


@dataclass(frozen=True)
class Left:
    path: str
    reason: str


def survey(root: Path, files: Sequence[str]) -> list[Found | Left]:
    files = sorted(name for name in files if not _FOREIGN & set(name.split("/")) and (root / name).is_file())
    code = _Code({name: (root / name).read_text("utf-8-sig", "replace") for name in files if name.endswith(".py")})
    suites = list({suite.path: suite for suite in _asv_suites(root, files, code)}.values())
    rest = [name for name in code.texts if not name.startswith(tuple(f"{suite.path}/" for suite in suites))]
    return [*suites, *(_with_args(root, one) for one in map(code.verdict, rest) if one)]


def survey_file(root: Path, name: str) -> Found | Left | None:
    """With the helpers beside it, and in the folders above it."""
    files = (one for folder in Path(name).parents for one in (root / folder).glob("*.py"))
    texts = {str(one.relative_to(root)): one for one in files if one.is_file()}
    seen = _Code({name: path.read_text("utf-8-sig", "replace") for name, path in texts.items()}).verdict(name)
    return seen and _with_args(root, seen)


def _with_args(root: Path, seen: Found | Left) -> Found | Left:
    """Options that unload pytest-benchmark are meant for the other tests, and may not even work without them."""
    if isinstance(seen, Found) and seen.kind == "pytest":
        settings = (root / name for name in _PYTEST_SETTINGS)
        if any(re.search(rb"(?m)^[^#\n]*no:benchmark", one.read_bytes()) for one in settings if one.is_file()):
            return replace(seen, args=("-o", "addopts="))
    return seen


def _asv_suites(root: Path, files: Sequence[str], code: "_Code") -> Iterator[Found]:
    """A package named benchmarks counts without settings too."""
    named = [name for name, text in code.texts.items() if _ASV_NAME.search(text) and "__main__" not in text]
    settings = [name for name in files if _ASV_SETTINGS.fullmatch(posixpath.basename(name))]
    if not settings and "benchmarks/__init__.py" in files and any(name.startswith("benchmarks/") for name in named):
        yield Found("asv", "benchmarks")
    for name in settings:
        text = (root / name).read_text(errors="replace")
        keys = dict(re.findall(r'(?m)(?:^|[{,])\s*"(\w+)"\s*:\s*"([^"]*)"', re.sub(r"(?m)^\s*//.*", "", text)))
        folder, results = (
            posixpath.normpath(posixpath.join(posixpath.dirname(name), keys.get(key, default)))
            for key, default in (("benchmark_dir", "benchmarks"), ("results_dir", "results"))
        )
        if any(one.startswith(f"{folder}/") for one in code.texts):
            repo = keys["repo"] if "://" in keys.get("repo", "") else None
            yield Found("asv", folder, results=results if (root / results).is_dir() else None, repo=repo)


class _Code:
    def __init__(self, texts: dict[str, str]) -> None:
        self.texts = texts
        self.trees: dict[str, ast.Module] = {}
        self.errors: dict[str, str] = {}
        self.timing: dict[str, dict[str, set[str]]] = {}  # by file and name: the timers that it leads to
        self.fixtures = {"benchmark"}
        for name in (name for name in texts if name.endswith("conftest.py") and "benchmark" in texts[name]):
            self.fixtures |= {function.name for function in self._taking_fixture(name)}

    def tree(self, name: str) -> ast.Module:
        if name not in self.trees:
            try:
                with warnings.catch_warnings(action="ignore"):
                    self.trees[name] = ast.parse(self.texts[name])
            except (SyntaxError, ValueError, RecursionError) as error:
                self.trees[name], self.errors[name] = ast.Module([], []), str(error)
        return self.trees[name]

    def verdict(self, name: str) -> Found | Left | None:
        text, path = self.texts[name], PurePosixPath(name)
        tests = path.name.startswith("test") or path.stem.endswith("_test")
        if path.name in ("conftest.py", "setup.py") or not re.search("bench|perf", (name + text).lower()):
            return None
        if any(word in text for word in self.fixtures):
            functions = [function.name for function in self._taking_fixture(name)]
            if any(one.startswith("test") or (one.startswith("bench") and "__main__" not in text) for one in functions):
                return Found("pytest", name)
        meant = "bench" in name.lower() and not tests
        if tests or not (meant or _TIMER.search(text) or _TORCH_TIMER.search(text) or "__main__" in text):
            return None
        top = [one for one in self.tree(name).body if not isinstance(one, _DEFINITIONS) and _does_call(one)]
        if name in self.errors:
            return Left(name, f"it does not parse: {self.errors[name]}") if meant else None
        timers = set().union(*(self._timers_of(name, statement) for statement in top))
        if KNOWN not in timers and not (meant and timers):
            runs = "__main__" in text or any(not isinstance(one, (ast.Assign, ast.AnnAssign, ast.Try)) for one in top)
            reason = "it calls no timer that watchd knows; name its helper with timers=, or use study.command"
            return Left(name, reason) if meant and runs else None
        if _RANKS.search(text):
            return Left(name, "it needs several ranks; use study.command")
        if options := _required_options(self.tree(name)):
            return Left(name, f"it needs {', '.join(options)}; give them in study.script(..., args=[...])")
        return Found("script", name, tuple(sorted(one.removeprefix(f"{path.stem}.") for one in timers - {KNOWN})))

    def _taking_fixture(self, name: str) -> list[ast.FunctionDef]:
        functions = [one for one in ast.walk(self.tree(name)) if isinstance(one, ast.FunctionDef)]
        fixtures = set(self.fixtures)
        for _ in range(2):  # a test may get it through a fixture of its file's
            taking = [one for one in functions if fixtures & {argument.arg for argument in one.args.args}]
            fixtures |= {one.name for one in taking if "fixture" in " ".join(map(ast.unparse, one.decorator_list))}
        return taking

    def _timers_of(self, name: str, node: ast.AST) -> set[str]:
        timing, words = self._timing(name), _words(node)
        known = any(map(_TIMER.fullmatch, words)) or ("Timer" in words and _TORCH_TIMER.search(self.texts[name]))
        return set().union(*(timing[word] for word in words & timing.keys()), [KNOWN] * bool(known))

    def _timing(self, name: str, module: str | None = None) -> dict[str, set[str]]:
        """The names in a file that lead to a timer. `module` is the name by which it is imported."""
        if name in self.timing:
            return self.timing[name]
        timing = self.timing[name] = {}
        for node in ast.walk(self.tree(name)):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                timing |= self._imported(name, node)
        definitions = [one for one in self.tree(name).body if isinstance(one, _DEFINITIONS)]
        for one in definitions:
            if isinstance(one, ast.FunctionDef) and _is_helper(one) and not self._timers_of(name, one):
                timing[one.name] = {f"{module or PurePosixPath(name).stem}.{one.name}"}
        while grown := {
            one.name: timers | timing.get(one.name, set())
            for one in definitions
            if not (timers := self._timers_of(name, one)) <= timing.get(one.name, set())
        }:
            timing |= grown
        return timing

    def _imported(self, name: str, node: ast.Import | ast.ImportFrom) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        base = getattr(node, "module", None)
        for alias in node.names:
            if _TIMER.fullmatch(alias.name):
                found[alias.asname or alias.name] = {KNOWN}
            elif whole := self._module(name, ".".join(filter(None, (base, alias.name)))):
                found |= whole
            elif base and (part := self._module(name, base)):
                found |= part if alias.name == "*" else {}
                found |= {alias.asname or alias.name: part[alias.name]} if alias.name in part else {}
        return found

    def _module(self, importer: str, module: str) -> dict[str, set[str]]:
        """Only a module for benchmarks or of utilities is followed: a library's own timers tune it."""
        for home in (
            (posixpath.dirname(importer), "", "src") if re.search("bench|util|tim|test|comm|help|perf", module) else ()
        ):
            for ending in (".py", "/__init__.py"):
                if (name := posixpath.join(home, module.replace(".", "/") + ending)) in self.texts:
                    return self._timing(name, module)
        return {}


def _words(node: ast.AST) -> set[str]:
    return {getattr(one, "id", None) or getattr(one, "attr", "") for one in ast.walk(node)}


def _does_call(node: ast.AST) -> bool:
    return any(isinstance(one, ast.Call) for one in ast.walk(node))


def _is_helper(function: ast.FunctionDef) -> bool:
    """It reads a clock, and calls its first argument in a loop."""
    loops = (one for one in ast.walk(function) if isinstance(one, (ast.For, ast.While)))
    called = {getattr(one.func, "id", "") for loop in loops for one in ast.walk(loop) if isinstance(one, ast.Call)}
    return bool(function.args.args and function.args.args[0].arg in called and _words(function) & _CLOCKS)


def _required_options(tree: ast.Module) -> list[str]:
    found = []
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "add_argument" and call.args:
            keywords = {one.arg: ast.unparse(one.value) for one in call.keywords}
            name = str(getattr(call.args[0], "value", "-"))
            if keywords.get("required") == "True" or (name[:1] != "-" and keywords.get("nargs") not in ("'?'", "'*'")):
                found.append(name)
    return found

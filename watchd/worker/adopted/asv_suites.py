"""`study.asv`: finds and sets up a suite's benchmarks by asv's rules. asv itself is not needed."""

import importlib
import inspect
import itertools
import os
import pickle
import pkgutil
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from watchd.study import Skip
from watchd.study_adopted import Adopted
from watchd.worker.adopted import seeding
from watchd.worker.adopted.calls import Call, Name, TimedCall
from watchd.worker.adopted.running import Waiting
from watchd.worker.adopted.values import clipped, is_plain
from watchd.worker.faults import Refusal, build_root, missing_framework, print_traceback

_KINDS = {"time": "Time", "peakmem": "PeakMem", "track": "Track", "mem": "Mem", "timeraw": "Timeraw"}
# What a `peakmem_` or `track_` benchmark takes is not what it is for.
LOOSE_THRESHOLD = 0.9

_caches: dict[Any, tuple[bytes, str]] = {}  # by `setup_cache`: what it returned, and the folder that it wrote to


class _Benchmark(NamedTuple):
    kind: str
    module: ModuleType
    owner: type | None
    attribute: str
    parameters: tuple[Any, ...] = ()
    known_as: str = ""

    def sources(self) -> list[Any]:
        """Its function, on a new instance, and where else its attributes are looked up."""
        holders = [self.owner(), self.module] if self.owner else [self.module]
        return [getattr(holders[0], self.attribute), *holders]


def discover(suites: Sequence[Adopted]) -> list[Name]:
    found = [name for name, _ in _suite(suites[0].path).values()]
    if not found:
        raise Refusal(f"{suites[0].path} has no asv benchmark: no function is named time_, peakmem_ or track_")
    return [name for name in found if name.taken_by(suites[0])]


def play(suites: Sequence[Adopted], host: Waiting) -> None:
    assert host.wanted
    _, benchmark = _suite(suites[0].path).get(host.wanted.key, (None, None))
    if benchmark is None:
        raise Refusal(f"{suites[0].path} has no benchmark {host.wanted.label}")
    if isinstance(benchmark, Exception):
        raise benchmark
    if benchmark.kind in ("mem", "timeraw"):
        raise Skip(f"watchd runs no {benchmark.kind}_ benchmark")
    state = _State(benchmark)
    call, unit = state.set_up(), str(_first(state.sources, "unit", "unit"))
    try:
        host.pause(
            TimedCall(
                call,
                renew=state.renew if _all(state.sources, "setup") and suites[0].setup == "each" else None,
                collects=benchmark.kind != "time",
                tracks={"seconds": "s", "bytes": "B", "unit": ""}.get(unit, unit)
                if benchmark.kind == "track"
                else None,
                threshold=None if benchmark.kind == "time" else LOOSE_THRESHOLD,
                known_as=benchmark.known_as,
            )
        )
    finally:
        try:
            state.tear_down()
        except Exception as error:  # its cell has been answered for, and this is no fault of the next
            print_traceback(error)


class _State:
    def __init__(self, benchmark: _Benchmark) -> None:
        self.sources, self.ready, self.used = benchmark.sources(), False, False
        self.setups, self.teardowns = _all(self.sources, "setup")[::-1], _all(self.sources, "teardown")
        if benchmark.parameters in _first(self.sources, "skip_params", ()):
            raise Skip("it is among the benchmark's skip_params")
        cached = self._cached(_first(self.sources, "setup_cache", None))
        self.arguments = benchmark.parameters if cached is None else (cached, *benchmark.parameters)
        self.call = partial(self.sources[0], *self.arguments) if self.arguments else self.sources[0]

    def _cached(self, setup_cache: Any) -> Any:
        """As in asv, it runs in a folder of its own, which its benchmarks then run in."""
        key = getattr(setup_cache, "__func__", setup_cache)
        if key not in _caches:
            os.chdir(folder := tempfile.mkdtemp(dir=_scratch()))
            seeding.seed()
            _caches[key] = pickle.dumps(setup_cache() if setup_cache else None), folder
        os.chdir(_caches[key][1])
        return pickle.loads(_caches[key][0])

    def set_up(self) -> Call:
        seeding.seed()
        seeding.rewind_generators()
        try:
            for setup in self.setups:
                setup(*self.arguments)
        except NotImplementedError as error:
            raise Skip(str(error) or "its setup raised NotImplementedError") from None
        self.ready = True
        return self.call

    def tear_down(self) -> None:
        ready, self.ready = self.ready, False
        for teardown in self.teardowns if ready else ():
            teardown(*self.arguments)

    def renew(self) -> Call:
        if self.used:
            self.tear_down()
            self.set_up()
        self.used = True
        return self.call


@cache
def _scratch() -> Path:
    """Among the copies, which are deleted when a study ends."""
    folder = Path(os.environ["WATCHD_BUILDS_UNDER"], "copies")
    folder.mkdir(exist_ok=True)
    return folder


def _all(sources: list[Any], name: str) -> list[Any]:
    """In any letter case, as for `setUp`."""
    return [found for one in sources for key in dir(one) if key.lower() == name and (found := getattr(one, key))]


def _first(sources: list[Any], name: str, default: Any) -> Any:
    return next((found for one in sources if (found := getattr(one, name, None)) is not None), default)


@cache
def _suite(path: str) -> dict[str, tuple[Name, _Benchmark | Exception]]:
    """By the name's key. A module that does not import is one cell, which fails."""
    root = Path(build_root(), path).resolve()
    sys.path.insert(0, str(root.parent))
    found: list[tuple[Name, _Benchmark | Exception]] = []
    for name, module in _modules(root.stem):
        if isinstance(module, Exception):
            found.append((Name(name.partition(".")[2], {}), module))
        else:
            found += (cell for benchmark in _benchmarks(module) for cell in _cells(benchmark))
    return {name.key: (name, benchmark) for name, benchmark in found}


def _modules(name: str) -> Iterator[tuple[str, ModuleType | Exception]]:
    seeding.seed()
    try:
        module = importlib.import_module(name)
    except Exception as error:
        if "." not in name:
            raise
        yield name, Skip(absent) if (absent := missing_framework(error)) else error
        return
    yield name, module
    for inner in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
        yield from _modules(inner.name)


def _benchmarks(module: ModuleType) -> Iterator[_Benchmark]:
    for key, value in list(vars(module).items()):
        if key.startswith("_") or inspect.isabstract(value):
            continue
        owner = value if inspect.isclass(value) else None
        for attribute, function in inspect.getmembers(owner) if owner else [(key, value)]:
            if not (inspect.isfunction(function) or inspect.ismethod(function)) or hasattr(function, "skip_benchmark"):
                continue
            parts = [*module.__name__.split(".")[1:], *([owner.__name__] if owner else []), attribute]
            name = getattr(function, "benchmark_name", ".".join(parts))
            for kind, title in _KINDS.items():
                if re.match(f"{kind}_.|{title}[A-Z_].", name.rpartition(".")[2]):
                    yield _Benchmark(kind, module, owner, attribute, known_as=name)


def _cells(benchmark: _Benchmark) -> Iterator[tuple[Name, _Benchmark]]:
    sources = benchmark.sources()
    axes = list(_first(sources, "params", ()))
    axes = [list(axis) for axis in axes] if axes and isinstance(axes[0], (list, tuple)) else [axes] * bool(axes)
    names = [*map(str, _first(sources, "param_names", ()))][: len(axes)]
    names += [f"param{place + 1}" for place in range(len(names), len(axes))]
    for point in itertools.product(*(zip(axis, _texts(axis), strict=True) for axis in axes)):
        case = {
            name: value if is_plain(value) and text == repr(value) else clipped(text)
            for name, (value, text) in zip(names, point, strict=True)
        }
        known_as = benchmark.known_as + f"({', '.join(text for _, text in point)})" * bool(axes)
        cell = benchmark._replace(parameters=tuple(value for value, _ in point), known_as=known_as)
        yield Name(benchmark.known_as, case), cell


def _texts(axis: list[Any]) -> list[str]:
    """As asv spells them."""
    texts, counts = [re.sub(" at 0x[0-9a-fA-F]+", "", repr(value)) for value in axis], Counter[str]()
    unique = []
    for text in texts:
        unique.append(f"{text} ({counts[text]})" if texts.count(text) > 1 else text)
        counts[text] += 1
    return unique

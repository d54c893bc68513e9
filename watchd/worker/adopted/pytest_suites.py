"""`study.pytest`: pytest itself collects the tests and makes their fixtures, and runs those that are wanted."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from watchd.study import Skip
from watchd.study_adopted import Adopted
from watchd.worker.adopted import seeding
from watchd.worker.adopted.calls import Name, TimedCall
from watchd.worker.adopted.pytest_fixture import FLAGS, VALUED, Benchmark
from watchd.worker.adopted.running import Waiting
from watchd.worker.adopted.values import clipped, is_plain
from watchd.worker.faults import Refusal, build_root, explain, missing_framework

# What would measure, interrupt or move a test, by the name of its option.
_TURNED_OFF = {"numprocesses": 0, "dist": "no", "no_cov": True, "usepdb": False, "doctestmodules": False}


def discover(suites: Sequence[Adopted]) -> list[Name]:
    found = [name for name, _ in _session(suites[0], None).cells.values()]
    if not found:
        raise Refusal(f"{suites[0].path} has no test that uses pytest-benchmark's `benchmark` fixture")
    return [name for name in found if name.taken_by(suites[0])]


def play(suites: Sequence[Adopted], host: Waiting) -> None:
    _session(suites[0], host)


def _session(adopted: Adopted, host: Waiting | None) -> "_Plugin":
    plugin = _Plugin(Path(build_root(), adopted.path.partition("::")[0]), host)
    os.chdir(Path(build_root(), adopted.cwd))
    seeding.seed()
    own = ["-p", "no:benchmark", "-p", "no:codspeed", "-p", "no:randomly", "-s", "-qq", "-m", ""]
    own += ["-o", "required_plugins="]  # which may name those
    status = pytest.main([*own, *adopted.args, build_root() + adopted.path], [plugin])
    if not plugin.ran:
        cause = plugin.crash or str(getattr(status, "name", status))
        raise Refusal(f"pytest could not run {adopted.path} ({cause}); the log has its words")
    return plugin


class _Plugin:
    def __init__(self, root: Path, host: Waiting | None) -> None:
        self.root, self.host, self.ran = root, host, False
        self.cells: dict[str, tuple[Name, Any]] = {}  # by key: a test, or why its file could not be collected
        self.pauses = self.met = False
        self.complaint: str | None = None
        self.crash: str | None = None

    def pytest_internalerror(self, excinfo: Any) -> None:
        self.crash = excinfo.exconly()

    def pytest_addoption(self, parser: Any) -> None:
        for flag in FLAGS:
            parser.addoption(f"--benchmark-{flag}", action="store_true")
        for option in VALUED:
            parser.addoption(f"--benchmark-{option}", nargs="?")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Iterator[None]:
        _turn_off(early_config.known_args_namespace)
        # A conftest may implement pytest-benchmark's own hooks, which nobody will call.
        early_config.pluginmanager.check_pending = lambda: None
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        _turn_off(config.option)
        config.addinivalue_line("markers", "benchmark: options of pytest-benchmark")
        yield

    def pytest_collectstart(self) -> None:
        seeding.seed()

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        if isinstance(node, pytest.Collector):
            error = call.excinfo.value.__cause__ or call.excinfo.value
            if "benchmark" in node.path.read_text(errors="replace") if node.path.is_file() else True:
                name = Name(self._file(node) or node.name, {})
                self.cells[name.key] = name, Skip(absent) if (absent := missing_framework(error)) else error

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> None:
        """Each has numbers of its own, whichever test is the first to need it."""
        seeding.seed(fixturedef.argname)

    @pytest.fixture
    def benchmark(self, request: Any) -> Benchmark:
        return Benchmark(request.node, self._meet)

    def _meet(self, timed: TimedCall) -> tuple[Any, float]:
        self.met = True
        if self.pauses and self.host:
            self.host.pause(replace(timed, complaint=self.complaint))
        return timed.once()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        for item in session.items:
            if "benchmark" in getattr(item, "fixturenames", ()):
                name = self._name(item)
                self.cells[name.key] = name, item
        self.ran = True
        while self.host and (wanted := self.host.wanted):
            _, item = self.cells.get(wanted.key, (None, Refusal(f"the suite has no test {wanted.label}")))
            self.host.fail(item) if isinstance(item, BaseException) else self._serve(self.host, item)
        return True

    def _serve(self, host: Waiting, item: Any) -> None:
        """For its check, a test first runs to its end, since its assertions come after the timed call."""
        self.complaint, wanted = None, host.wanted
        if host.checking:
            error = self._run(item, pauses=False)
            self.complaint = explain(error) if isinstance(error, AssertionError) and self.met else None
            self._tear_down(item, item)
            if error and not self.complaint:
                host.fail(error)
                return
        error = self._run(item, pauses=True)
        if host.wanted is wanted:
            host.fail(error or Skip("the test never calls its benchmark fixture"))
        self._tear_down(item, self.cells.get(host.wanted.key, (None, None))[1] if host.wanted else None)

    def _run(self, item: Any, *, pauses: bool) -> BaseException | None:
        self.pauses, self.met = pauses, False
        if not item._request:  # as pytest does for a test that runs again
            item._initrequest()
        for when in ("setup", "call"):
            seeding.seed()
            seeding.rewind_generators()
            if error := _step(item, when):
                return error
        return None

    def _tear_down(self, item: Any, following: Any) -> None:
        """Wider fixtures stay for the test that follows."""
        following = item.parent if following is item else following if isinstance(following, pytest.Item) else None
        _step(item, "teardown", nextitem=following)
        item._request, item.funcargs = False, None

    def _file(self, node: Any) -> str:
        inside = node.path.relative_to(self.root) if self.root in node.path.parents else Path()
        return ".".join(inside.parts).removesuffix(".py")

    def _name(self, item: Any) -> Name:
        classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
        variant = ".".join(filter(None, (self._file(item), *classes, getattr(item, "originalname", item.name))))
        if (spec := getattr(item, "callspec", None)) is None:
            return Name(variant, {})
        name = Name(variant, dict(spec.params))
        if all(map(is_plain, spec.params.values())) and name.key not in self.cells:
            return name
        return Name(variant, {"id": clipped(spec.id)})


def _step(item: Any, when: Any, **more: Any) -> BaseException | None:
    hook = getattr(item.ihook, f"pytest_runtest_{when}")
    call = pytest.CallInfo.from_call(lambda: hook(item=item, **more), when)
    report = item.ihook.pytest_runtest_makereport(item=item, call=call)
    if report.skipped:
        return Skip(getattr(report, "wasxfail", None) or str(call.excinfo.value if call.excinfo else ""))
    return call.excinfo.value if call.excinfo else None


def _turn_off(options: Any) -> None:
    vars(options).update({name: value for name, value in _TURNED_OFF.items() if hasattr(options, name)})

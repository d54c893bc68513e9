"""Stands in for pytest-benchmark's `benchmark` fixture, its options and its hooks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from watchd.worker.adopted.calls import Call, TimedCall

FLAGS = ("skip", "disable", "enable", "only", "disable-gc", "autosave", "save-data", "verbose", "quiet")
VALUED = (
    "min-time", "max-time", "min-rounds", "timer", "calibration-precision", "precision", "confidence", "warmup",
    "warmup-iterations", "save", "json", "compare", "compare-fail", "cprofile", "cprofile-loops", "cprofile-top",
    "cprofile-dump", "time-unit", "storage", "netrc", "sort", "group-by", "columns", "name", "histogram",
)  # fmt: skip


class Stats(dict[str, Any]):
    """Read by key, by attribute, or through `.stats`, as the real one is."""

    def __getattr__(self, name: str) -> Any:
        if name != "stats" and name not in self:
            raise AttributeError(name)
        return self.get(name, self)


class Benchmark:
    enabled, disabled = True, False

    def __init__(self, item: Any, meet: Callable[[TimedCall], tuple[Any, float]]) -> None:
        marker, spec = (
            item.get_closest_marker("benchmark"),
            getattr(item, "callspec", SimpleNamespace(id=None, params=None)),
        )
        options = marker.kwargs if marker else {}
        self.name, self.fullname, self.param, self.params = item.name, item.nodeid, spec.id, spec.params
        self.group, self.extra_info = options.get("group"), dict[str, Any]()
        self.stats: Stats | None = None
        self._collects = not options.get("disable_gc", item.config.getoption("benchmark_disable_gc"))
        self._meet, self._used = meet, False

    def __call__(self, function_to_benchmark: Any, *args: Any, **kwargs: Any) -> Any:
        call = partial(function_to_benchmark, *args, **kwargs) if args or kwargs else function_to_benchmark
        return self._time(TimedCall(call))

    def pedantic(
        self,
        target: Any,
        args: Any = (),
        kwargs: Any = None,
        setup: Any = None,
        teardown: Any = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        last: list[tuple[Any, Any]] = []

        def tear_down() -> None:
            if last and (given := last.pop()) and teardown:
                teardown(*given[0], **given[1])

        def renew() -> Call:
            tear_down()
            last.append((setup and setup()) or (args, kwargs or {}))
            return partial(target, *last[0][0], **last[0][1])

        result = self._time(
            TimedCall(partial(target, *args, **(kwargs or {})), renew=renew if setup or teardown else None)
        )
        tear_down()
        return result

    def _time(self, timed: TimedCall) -> Any:
        if self._used:
            raise RuntimeError("the benchmark fixture can be used only once in a test")
        self._used = True
        result, seconds = self._meet(replace(timed, collects=self._collects, known_as=self.fullname))
        self.stats = Stats.fromkeys(("min", "max", "mean", "median", "q1", "q3", "total"), seconds)  # type: ignore[assignment]
        assert self.stats
        self.stats.update(stddev=0.0, iqr=0.0, rounds=1, iterations=1, ops=1 / seconds, data=[seconds])
        return result

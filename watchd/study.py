"""What a study imports. It only collects declarations; the worker acts on them."""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, overload

from watchd.study_adopted import Adopted, Patterns, adopted
from watchd.study_commands import Arguments, Command, Field, Outputs

if TYPE_CHECKING:
    from typing import Unpack

MAX_CASES = 10_000
FIGURES = ("median", "mean", "first_call", "first_in_process", "peak_memory", "launches", "stage", "metric")

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
Grid = Mapping[str, Any] | Iterable[Mapping[str, Any]]
Tolerance = float | Mapping[str, float] | Function | None


class Skip(Exception):
    """Raised by a study, a set-up or a variant that cannot run here. Its argument is the reason."""


class CommandOptions(TypedDict, total=False):
    name: str
    atol: Tolerance
    rtol: Tolerance
    check: Function | bool
    deterministic: bool
    advisory: bool
    needs: str | Sequence[str]
    threshold: float | Function
    thresholds: Mapping[str, float]


class VariantOptions(CommandOptions, total=False):
    prepare: Function
    mutates: bool


@dataclass(frozen=True)
class Variant:
    call: Function | Command
    reference: bool
    name: str
    atol: Tolerance = None
    rtol: Tolerance = None
    check: Function | bool = True
    prepare: Function | None = None
    mutates: bool = False
    deterministic: bool = True
    advisory: bool = False
    needs: str | Sequence[str] = ()
    threshold: float | Function | None = None
    thresholds: Mapping[str, float] | None = None
    bound: Any = None  # the worker's class for calling it, if that is not the usual one


@dataclass(frozen=True)
class Metric:
    call: Function
    unit: str
    better: str | None
    kind: str
    threshold: float | None


class Study:
    """A grid of cases and the variants to run on each."""

    def __init__(
        self,
        grid: Grid | None = None,
        *,
        full: Grid | None = None,
        needs: str | Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        context: Callable[[], AbstractContextManager[Any]] | AbstractContextManager[Any] | None = None,
        clock: str | Function = "wall",
        cold: bool | str | Function = False,
        pace: float | Function | None = None,
        timed: bool | Function = True,
        work: Mapping[str, float] | Function | None = None,
        threshold: float | Function | None = None,
        thresholds: Mapping[str, float] | None = None,
        compile_cache: bool = True,
        apart: bool = False,
        budget: float | Mapping[str, float] | None = None,
        compilers: int = 1,
        on_demand: bool = False,
        threads: int | Function | None = None,
        devices: int | None = None,
    ) -> None:
        if devices is not None and (type(devices) is not int or devices < 0):
            raise ValueError(f"devices is a whole number of GPUs, for the whole study, not {devices!r}")
        if type(compilers) is not int or compilers < 1:
            raise ValueError(f"compilers is a whole number of workers, at least 1, not {compilers!r}")
        if not isinstance(on_demand, bool):  # a function of the case would count as true, and end all watching
            raise TypeError(f"on_demand is True or False, for the whole study, not {on_demand!r}")
        quick = _cases(grid, "grid")
        self.profiles = {"quick": quick, "full": quick if full is None else _cases(full, "full")}
        self.needs, self.context = needs, context
        self.env = {str(name): str(value) for name, value in (env or {}).items()}
        self.clock, self.cold, self.pace, self.timed, self.work = clock, cold, pace, timed, work
        self.threshold, self.thresholds = threshold, dict(thresholds or {})
        self.compile_cache, self.apart = compile_cache, apart
        self.compilers, self.on_demand = compilers, on_demand
        self.threads, self.devices = threads, devices
        self.budgets = {} if budget is None else _budgets(budget, self.profiles)
        self.make_inputs: Function | None = None
        self.variants: dict[str, Variant] = {}
        self.makers: dict[str, Function] = {}
        self.metrics: dict[str, Metric] = {}
        self.artefacts: dict[str, Function] = {}
        self.summaries: list[Function] = []
        self.adopted: list[Adopted] = []
        self.cells: list[tuple[dict[str, Any], str]] = []  # of adopted benchmarks, once a worker has found them

    def setup(self, call: F) -> F:
        """Declares the untimed function that makes a case's inputs. A tuple becomes the variants' arguments."""
        if self.make_inputs is not None:
            raise ValueError("a study has one set-up, and this is its second")
        self.make_inputs = call
        return call

    def shared(self, call: F) -> F:
        """Declares a value that is made once in a worker and passed to set-up by name."""
        self.makers[call.__name__] = call
        return call

    @overload
    def variant(self, call: F, /, **options: Unpack[VariantOptions]) -> F: ...
    @overload
    def variant(self, /, **options: Unpack[VariantOptions]) -> Callable[[F], F]: ...
    def variant(self, call: Function | None = None, /, **options: Any) -> Any:
        """Declares one implementation. With no tolerance it must be bit-equal to the reference."""
        return self._declare(call, False, options)

    @overload
    def reference(self, call: F, /, **options: Unpack[VariantOptions]) -> F: ...
    @overload
    def reference(self, /, **options: Unpack[VariantOptions]) -> Callable[[F], F]: ...
    def reference(self, call: Function | None = None, /, **options: Any) -> Any:
        """Declares the variant that the others are compared with."""
        return self._declare(call, True, options)

    def command(
        self,
        argv: Arguments,
        /,
        *,
        reference: bool = False,
        time: Field | None = None,
        stages: Mapping[str, Field] | None = None,
        outputs: Outputs = None,
        metrics: Mapping[str, Field] | None = None,
        env: Mapping[str, Any] | None = None,
        cwd: str = ".",
        **options: Unpack[CommandOptions],
    ) -> None:
        """Declares a variant that is a program, run once for each call. With no `time` it is timed whole."""
        own = ("reference", "time", "stages", "outputs", "metrics", "env", "cwd")
        _refuse_unknown(options, "a command", [*own, *CommandOptions.__annotations__])
        command = Command(argv, time, stages or {}, outputs, metrics or {}, dict(env or {}), cwd)
        for name, field in command.metrics.items():
            _refuse_metric(name, field.better, field.kind, self.metrics)
        self._add(Variant(command, reference, **{"name": "", **options}))  # type: ignore[arg-type]

    def script(
        self,
        path: str,
        args: Sequence[Any] | str = (),
        *,
        timers: Patterns = (),
        cwd: str = ".",
        only: Patterns = (),
        skip: Patterns = (),
    ) -> None:
        """Runs a benchmark script as it is. Each call that it hands to a timer is a cell."""
        self.adopted.append(adopted(self.adopted, "script", path, args, cwd, only, skip, timers=timers))

    def pytest(
        self, path: str, args: Sequence[Any] | str = (), *, cwd: str = ".", only: Patterns = (), skip: Patterns = ()
    ) -> None:
        """Makes a cell of each test in a file or folder that uses pytest-benchmark's fixture."""
        self.adopted.append(adopted(self.adopted, "pytest", path, args, cwd, only, skip))

    def asv(self, path: str, *, setup: str = "each", only: Patterns = (), skip: Patterns = ()) -> None:
        """Makes a cell of each benchmark in asv's `benchmark_dir`, for each combination of its parameters."""
        self.adopted.append(adopted(self.adopted, "asv", path, (), ".", only, skip, setup=setup))

    def metric(
        self,
        call: Function | None = None,
        /,
        *,
        unit: str = "",
        better: str | None = "lower",
        kind: str = "measured",
        threshold: float | None = None,
        name: str | None = None,
    ) -> Callable[[F], F]:
        """Declares a number for each cell. With `better=None` it is shown but not judged."""
        _refuse_metric("", better, kind, ())

        def declare(call: F) -> F:
            chosen, calls = name or call.__name__, [variant.call for variant in self.variants.values()]
            picked = [picked for other in calls if isinstance(other, Command) for picked in other.metrics]
            _refuse_metric(chosen, better, kind, (*self.metrics, *picked))
            self.metrics[chosen] = Metric(call, unit, better, kind, threshold)
            return call

        if call is not None and not callable(call):
            raise TypeError(f"a metric is a function, not {call!r}; give its name with name= and its unit with unit=")
        return declare if call is None else declare(call)

    @overload
    def artefact(self, call: F, /, *, name: str | None = None) -> F: ...
    @overload
    def artefact(self, /, *, name: str | None = None) -> Callable[[F], F]: ...
    def artefact(self, call: Function | None = None, /, *, name: str | None = None) -> Any:
        """Declares a file for each cell, such as a profile: text, bytes, a Path, or rows for a CSV table."""
        if call is None:
            return lambda call: self.artefact(call, name=name)
        if not callable(call):
            raise TypeError(f"an artefact is a function, not {call!r}; give its name with name=")
        chosen = getattr(call, "__name__", "") if name is None else name
        if not isinstance(chosen, str) or not re.fullmatch(r"\w[\w.-]{0,79}(?<!\.)", chosen, re.ASCII):
            raise ValueError(
                f"{chosen!r} is no safe file name; with name=, give it up to 80 letters, digits, '_', '-' and '.', "
                "as in 'profile.txt'"
            )
        if chosen.lower() in map(str.lower, self.artefacts):
            raise ValueError(f"two artefacts are named {chosen!r}; tell them apart with name=")
        self.artefacts[chosen] = call
        return call

    def summary(self, call: F) -> F:
        """Declares a table worked out across cells: it takes the measured cells and returns rows."""
        self.summaries.append(call)
        return call

    def _declare(self, call: Function | None, reference: bool, options: dict[str, Any]) -> Any:
        _refuse_unknown(options, "a variant", [*VariantOptions.__annotations__])
        if call is None:
            return lambda call: self._declare(call, reference, options)
        if not callable(call):
            raise TypeError(f"a variant is a function, not {call!r}; give its name with name=")
        self._add(Variant(call, reference, **{"name": getattr(call, "__name__", ""), **options}))
        return call

    def _add(self, variant: Variant) -> None:
        if not isinstance(variant.name, str) or variant.name in ("", "<lambda>"):
            raise ValueError("this variant has no name; give it one with name=")
        if variant.name in self.variants:
            raise ValueError(f"two variants are named {variant.name!r}; tell them apart with name=")
        if variant.reference and any(other.reference for other in self.variants.values()):
            raise ValueError(f"a study has one reference, and {variant.name!r} is its second")
        if not variant.deterministic and variant.atol is None and variant.rtol is None:
            raise ValueError(f"{variant.name!r} is not deterministic, so it needs atol= or rtol= to be judged by")
        self.variants[variant.name] = variant


def _refuse_unknown(options: Iterable[str], taker: str, known: list[str]) -> None:
    if unknown := sorted(set(options) - set(known)):
        raise TypeError(f"unknown option {unknown[0]!r}; {taker} takes {', '.join(known)}")


def _refuse_metric(name: str, better: str | None, kind: str, others: Iterable[str]) -> None:
    if better not in ("lower", "higher", None):
        raise ValueError(f"better is 'lower', 'higher' or None, not {better!r}")
    if kind not in ("measured", "estimated", "simulated"):
        raise ValueError(f"kind is 'measured', 'estimated' or 'simulated', not {kind!r}")
    if name in (*others, *FIGURES) or name.startswith("stage:"):
        raise ValueError(f"the metric name {name!r} is taken; give it another")


def _budgets(budget: float | Mapping[str, float], profiles: Iterable[str]) -> dict[str, float]:
    budgets = budget if isinstance(budget, Mapping) else dict.fromkeys(profiles, budget)
    for profile, seconds in budgets.items():
        if profile not in profiles:
            raise ValueError(f"budget names the profile {profile!r}; the profiles are {' and '.join(profiles)}")
        if isinstance(seconds, bool) or not isinstance(seconds, (int, float)) or not 0 < seconds < math.inf:
            raise ValueError(f"a budget is a finite number of seconds above zero, not {seconds!r}")
    return {profile: float(seconds) for profile, seconds in budgets.items()}


def _cases(grid: Grid | None, argument: str) -> list[dict[str, Any]]:
    if grid is None:
        return [{}]
    points: Iterable[Any] = grid
    if isinstance(grid, Mapping):
        for axis, values in grid.items():
            if isinstance(values, (str, bytes)) or not isinstance(values, Iterable):
                raise TypeError(f"{argument}[{axis!r}] must list its values, as in [{values!r}]")
        axes = [itertools.islice(values, MAX_CASES + 1) for values in grid.values()]
        points = (dict(zip(grid, point, strict=True)) for point in itertools.product(*axes))
    cases = [_case(point, argument) for point in itertools.islice(points, MAX_CASES + 1)]
    if len(cases) > MAX_CASES:
        raise ValueError(f"{argument} has more than {MAX_CASES:,} cases")
    return list({json.dumps(case, sort_keys=True): case for case in cases}.values())


def _case(point: Any, argument: str) -> dict[str, Any]:
    if not isinstance(point, Mapping):
        raise TypeError(f"{argument} is a dict of axes or a list of dicts, but holds {point!r}")
    for key, value in point.items():
        scalar = value is None or type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value))
        if not isinstance(key, str) or not scalar:
            # Anything else may print differently in each process, and a case is its history's name.
            raise TypeError(
                f"{argument}[{key!r}] holds a {type(value).__name__}, but case values are plain strings, "
                "finite numbers, booleans or None; name the value here and look it up in set-up"
            )
    return dict(point)

"""The timers that watchd takes over in a script. To add one, write what a call of it means, and list it in TIMERS."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable
from functools import cache, partial, wraps
from types import FrameType
from typing import Any

from watchd.worker.adopted import naming
from watchd.worker.adopted.calls import Name, TimedCall
from watchd.worker.adopted.script_run import ScriptRun
from watchd.worker.adopted.values import clipped
from watchd.worker.faults import Refusal
from watchd.worker.patching import replace

Arguments = dict[str, Any]  # of the timer's call, with its defaults
Meet = Callable[..., tuple[Any, float]]  # `ScriptRun.meet`, for this call


def _do_bench(clock: str, cold: bool, given: Arguments, meet: Meet) -> Any:
    gradients = given.get("grad_to_none")
    timed = TimedCall(given["fn"], clock, cold, () if gradients is None else tuple(gradients))
    ms = meet(timed, given["fn"])[1] * 1e3
    if (quantiles := given.get("quantiles")) is not None:
        return ms if len(quantiles) == 1 else [ms] * len(quantiles)
    return [ms] * 10 if given.get("return_mode") == "all" else ms


def _bench_gpu_time(clock: str | None, given: Arguments, meet: Meet) -> Any:
    clock = clock or ("kernel" if given.get("enable_cupti") else "graph" if given.get("use_cuda_graph") else "event")
    cold = given.get("cold_l2_cache", True) if given.get("l2_flush") is None else given["l2_flush"]
    call = partial(given["fn"], *(given.get("input_args") or ()), **(given.get("input_kwargs") or {}))
    return [meet(TimedCall(call, clock, bool(cold)), given["fn"])[1] * 1e3] * (given.get("repeat_iters") or 10)


def _torch_timer(given: Arguments, meet: Meet) -> Any:
    timer, common = given["self"], sys.modules["torch.utils.benchmark.utils.common"]
    if timer._language.name != "PYTHON":
        raise Refusal("watchd takes over no Timer of C++ code; wrap the script with study.command")
    task, names = timer._task_spec, dict(timer._globals)
    labels = {key: clipped(str(text)) for key in ("label", "sub_label", "env") if (text := getattr(task, key))}
    labels |= {"threads": task.num_threads} if task.num_threads != 1 else {}
    with common.set_torch_threads(task.num_threads):
        exec(task.setup, names)
        call, last = _statement(task.stmt, names)
        function = names.get(getattr(getattr(last, "func", None), "id", ""))
        subject = naming.Text(last, naming.label_of(function)[0] if callable(function) else None)
        name = Name(clipped(str(task.description or "")), labels)
        _, seconds = meet(TimedCall(call, collects=False), subject, name)
    number = given.get("number", 1)
    return common.Measurement(number_per_run=number, raw_times=[seconds * number], task_spec=task)


def _statement(text: str, names: dict[str, Any]) -> tuple[Callable[[], Any], ast.AST]:
    """A function that runs the text and returns what its last line gives or assigns; and that expression."""
    body = ast.parse(textwrap.dedent(text)).body or [ast.Pass()]
    last, stored = body[-1], {one.id for one in ast.walk(ast.Module(body, [])) if isinstance(one, ast.Name)}
    if isinstance(last, ast.Expr):
        body[-1] = ast.Return(last.value)
    elif isinstance(last, (ast.Assign, ast.AugAssign)):
        body += ast.parse(
            f"return {ast.unparse(last.targets[0] if isinstance(last, ast.Assign) else last.target)}"
        ).body
    function: Any = ast.parse(f"def statement():\n global {', '.join(sorted(stored)) or '_'}")
    function.body[0].body += body
    made: dict[str, Any] = {}
    exec(compile(ast.fix_missing_locations(function), "<timeit-src>", "exec"), names, made)
    return made["statement"], getattr(last, "value", None) or last


TIMERS: dict[tuple[str, str], Callable[[Arguments, Meet], Any]] = {
    ("triton.testing", "do_bench"): partial(_do_bench, "event", True),
    ("triton.testing", "do_bench_cudagraph"): partial(_do_bench, "graph", False),
    ("triton.testing", "do_bench_proton"): partial(_do_bench, "kernel", True),
    ("triton.testing", "do_bench_cudagraph_proton"): partial(_do_bench, "kernel", True),
    ("torch._inductor.utils", "do_bench_using_profiling"): partial(_do_bench, "kernel", True),
    **{
        (module, f"bench_gpu_time{suffix}"): partial(_bench_gpu_time, clock)
        for module in ("flashinfer.testing.utils", "flashinfer.testing")
        for suffix, clock in (
            ("", None),
            ("_with_cuda_event", "event"),
            ("_with_cudagraph", "graph"),
            ("_with_cupti", "kernel"),
        )
    },
    **{
        ("torch.utils.benchmark.utils.timer", f"Timer.{method}"): _torch_timer
        for method in ("timeit", "blocked_autorange", "adaptive_autorange")
    },
}


@cache
def take_over() -> None:
    for (module, path), meaning in TIMERS.items():
        replace(module, path, partial(_taken_over, meaning))


def _taken_over(meaning: Callable[[Arguments, Meet], Any], real: Any) -> Any:
    @wraps(real)
    def timer(*arguments: Any, **keywords: Any) -> Any:
        if (run := ScriptRun.taking(caller := sys._getframe(1))) is None:
            return real(*arguments, **keywords)
        given = inspect.signature(real).bind(*arguments, **keywords)
        given.apply_defaults()
        return meaning({**keywords, **given.arguments}, partial(run.meet, caller))

    return timer


def own_helper(real: Any) -> Any:
    """A timer that the study names. It runs as it is, with a stand-in for the first function that it is given.

    So it is seen with which arguments it calls that, and it returns what the script expects.
    """

    @wraps(real)
    def timer(*arguments: Any, **keywords: Any) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(arguments)), **keywords}
        place = next((place for place, one in given.items() if callable(one)), None)
        if place is None or (run := ScriptRun.taking(caller := sys._getframe(1))) is None:
            return real(*arguments, **keywords)
        given[place] = _StandIn(run, caller, given[place])
        return real(*(given[place] for place in range(len(arguments))), **{name: given[name] for name in keywords})

    return timer


class _StandIn:
    """It has the function's attributes, since a helper may ask for its name, or for a model's parameters."""

    def __init__(self, run: ScriptRun, caller: FrameType, function: Any) -> None:
        self.__meet, self.__function, self.__results = partial(run.meet, caller), function, list[Any]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__function, name)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if not self.__results:
            call = partial(self.__function, *arguments, **keywords)
            self.__results.append(self.__meet(TimedCall(call), call if arguments else self.__function)[0])
        return self.__results[0]

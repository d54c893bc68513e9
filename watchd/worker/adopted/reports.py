"""Triton's `perf_report`: its points name the cells, and only the wanted ones are run."""

import sys
from functools import cache, partial, wraps
from types import FrameType
from typing import Any

from watchd.worker.adopted import seeding
from watchd.worker.adopted.calls import Name
from watchd.worker.adopted.script_run import ScriptRun
from watchd.worker.adopted.values import clipped, spelled
from watchd.worker.patching import replace


@cache
def take_over() -> None:
    replace("triton.testing", "Mark.run", _taken_over)


def _taken_over(real: Any) -> Any:
    @wraps(real)
    def run(mark: Any, *arguments: Any, **keywords: Any) -> Any:
        if (script := ScriptRun.taking(caller := sys._getframe(1))) is None:
            return real(mark, *arguments, **keywords)
        given = dict(zip(("show_plots", "print_data", "save_path", "return_df"), arguments, strict=False)) | keywords
        options = ("show_plots", "print_data", "save_path", "return_df", "diff_col", "save_precision")
        extra = {name: value for name, value in given.items() if name not in options}
        several, frames = isinstance(mark.benchmarks, (list, tuple)), []
        for bench in mark.benchmarks if several else [mark.benchmarks]:
            point = partial(_run_point, script, caller, mark.fn, bench)
            if given.get("return_df"):  # which alone needs pandas and matplotlib
                frames.append(real(type(mark)(point, bench), return_df=True, **extra))
                continue
            for x in bench.x_vals:
                axes = zip(bench.x_names, x if isinstance(x, (list, tuple)) else [x] * len(bench.x_names), strict=True)
                values = dict(axes)
                for line in bench.line_vals:
                    point(**values, **{bench.line_arg: line}, **bench.args, **extra)
        return None if not given.get("return_df") else frames if several else frames[0]

    return run


def _run_point(run: ScriptRun, caller: FrameType, function: Any, bench: Any, /, **values: Any) -> Any:
    line = values[bench.line_arg]
    if not isinstance(line, str):
        line = next(name for value, name in zip(bench.line_vals, bench.line_names, strict=False) if value is line)
    case = {
        key: one
        for name, value in values.items()
        if name != bench.line_arg
        for key, one in spelled(name, value).items()
    }
    point = Name(clipped(str(line)), case | ({"plot": clipped(bench.plot_name)} if bench.plot_name else {}))
    if run.skips(caller, point):
        return 1.0
    seeding.seed()
    seeding.rewind_generators()
    run.point = point
    try:
        return function(**values)
    finally:
        run.point = None

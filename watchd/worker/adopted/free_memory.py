"""Tells a script that sizes its grid by free memory the same amount each time: the share of one of the two sides."""

import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

from watchd.worker.adopted import naming
from watchd.worker.adopted.script_run import ScriptRun
from watchd.worker.patching import replace

SHARE = 0.4


@cache
def hold_steady() -> None:
    for module in ("torch.cuda.memory", "torch.cuda"):
        replace(module, "mem_get_info", partial(_steady, lambda real: (int(real[1] * SHARE), real[1])))
    replace("psutil", "virtual_memory", partial(_steady, _of_host))


def _of_host(real: Any) -> Any:
    return real._replace(available=int(real.total * SHARE), free=int(real.total * SHARE))


def _steady(change: Callable[[Any], Any], real: Any) -> Any:
    @wraps(real)
    def probe(*arguments: Any, **keywords: Any) -> Any:
        found, caller = real(*arguments, **keywords), sys._getframe(1)
        return change(found) if naming.is_own(naming.file_of(caller)) and ScriptRun.taking(caller) else found

    return probe

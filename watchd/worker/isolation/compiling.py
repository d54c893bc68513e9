"""Gives each cell the whole of torch.compile's recompile limits, and notices a fall back to eager."""

import sys
from typing import Any

from watchd.worker.faults import Refusal

_LIMITS = ("recompile_limit", "accumulated_recompile_limit")

_raised: dict[str, tuple[int, int]] = {}  # by limit: what was last set, and how much of that was added


def renew_limits() -> None:
    """Raises them by what earlier cells have used up. A reset would have every cell compile again at each placement."""
    if (dynamo := _dynamo()) is None:
        return
    used = max(dynamo.convert_frame.FRAME_COMPILE_COUNTER.values(), default=0)
    for name in _LIMITS:
        limit = getattr(dynamo.config, name)
        last, added = _raised.get(name, (limit, 0))
        own = limit - added if limit == last else limit  # the study may have set another since
        setattr(dynamo.config, name, own + used)
        _raised[name] = own + used, used
    dynamo.config.suppress_errors = False


def refuse_eager() -> None:
    """Dynamo never compiles such a function again, so this holds for the rest of the process."""
    if (dynamo := _dynamo()) is None:
        return
    counters = dynamo.utils.counters
    if any("recompile limit" in reason[:80].replace("_", " ") for reason in counters.get("unimplemented", ())):
        raise Refusal(
            "torch.compile hit its recompile limit and fell back to eager; the log names the function. "
            "Remove the cause, or raise torch._dynamo.config.recompile_limit"
        )
    frames = counters.get("frames")
    if frames and frames["total"] > frames["ok"] and dynamo.config.suppress_errors:
        raise Refusal("torch.compile failed, and suppress_errors let it fall back to eager; the log has the error")


def _dynamo() -> Any:
    """Only if the study has imported it, which takes seconds."""
    return sys.modules.get("torch._dynamo") if "torch._dynamo.convert_frame" in sys.modules else None

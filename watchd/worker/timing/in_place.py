"""Finds the lazy work that a call leaves in what it was given or can reach, and brings it inside the timing."""

import inspect
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from watchd.worker import adapters
from watchd.worker.faults import build_root
from watchd.worker.timing.waiting import compute, has_stages, lazy_arrays, settle, steps_of

Call = Callable[[], Any]
Holder = Callable[[Call], Any]  # from a bound call to a value that may hold arrays
_OURS = f"{Path(__file__).parents[2]}/"


class Survey:
    """Made before a first call. To look into every holder at every call would be timed too."""

    def __init__(self, call: Call) -> None:
        self.call = call
        holders = _holders(call) if any(adapter.lazy for adapter in adapters.active()) else []
        # The arrays are kept, so that no new one gets the id of an old one.
        self.before = [(holder, arrays := lazy_arrays(holder(call)), _backlog(arrays)) for holder in holders]

    def touched(self) -> list[Holder]:
        """Those in which the call has left work."""
        marks = ((holder, before, _backlog(lazy_arrays(holder(self.call)))) for holder, _, before in self.before)
        return [holder for holder, before, now in marks if now and now != before]


def finishing(call: Call, holders: list[Holder]) -> Any:
    """Makes the call, and computes what it leaves in the holders together with what it returns."""
    returned = call()
    if has_stages(returned):
        return _stages(returned, call, holders)
    if inspect.isawaitable(returned):
        returned = settle(returned)
    compute([returned, *(holder(call) for holder in holders)])
    return returned


def _stages(generator: Any, call: Call, holders: list[Holder]) -> Iterator[Any]:
    for step in steps_of(generator):
        compute([step, *(holder(call) for holder in holders)])
        yield step
    compute([holder(call) for holder in holders])


def _backlog(arrays: dict[adapters.Adapter, list[Any]]) -> list[Hashable]:
    return [mark for adapter, ours in arrays.items() if (mark := adapter.backlog(ours))]


def _holders(call: Call) -> list[Holder]:
    arguments = range(len(call.args)) if isinstance(call, partial) else ()
    holders: list[Holder] = [partial(_argument, place) for place in arguments]
    if "mlx.core" not in sys.modules:  # JAX starts all work at once, but MLX never does what nobody asks for
        return holders
    function = call.func if isinstance(call, partial) else call
    holders += [lambda call: getattr(call, "keywords", None), lambda _: getattr(function, "__self__", function)]
    holders += [partial(_closed_over, cell) for cell in getattr(function, "__closure__", None) or ()]
    for module in list(sys.modules.values()):
        names = getattr(module, "__dict__", {})
        file = str(names.get("__file__"))
        # A build may hold installed packages, whose globals would take seconds to look through.
        if file.startswith(build_root()) and "-packages/" not in file and not file.startswith(_OURS):
            holders += [partial(_global, names, name) for name in names if not name.startswith("__")]
    return holders


def _argument(place: int, call: Any) -> Any:
    return call.args[place]


def _closed_over(cell: Any, _: Call) -> Any:
    with suppress(ValueError):  # not assigned yet
        return cell.cell_contents


def _global(names: dict[str, Any], name: str, _: Call) -> Any:
    return names.get(name)

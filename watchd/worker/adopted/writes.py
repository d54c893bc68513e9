"""Takes back what a call writes into the arrays that it can reach, such as a kernel that works in place."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any

from watchd.worker import adapters
from watchd.worker.faults import build_root
from watchd.worker.values.outputs import CLOSED, attributes

MOST_VISITED = 5000
MOST_HOST_BYTES = 1 << 30
DEVICE_SHARE = 1 / 8


class Snapshot:
    """Past its limits an array is left out. If that is written, the call's bits will be seen not to repeat."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.arrays: list[tuple[Any, Any]] = []  # each with its copy
        self.sorted = False
        room = {False: MOST_HOST_BYTES, True: _device_bytes() * DEVICE_SHARE}
        for array in _reachable(roots) if {"torch", "numpy"} & sys.modules.keys() else ():
            adapter = adapters.owner(array)
            assert adapter
            if (size := adapter.size(array)) <= room[adapter.on_device(array)]:
                room[adapter.on_device(array)] -= size
                self.arrays.append((array, array.data.clone() if _is_tensor(array) else array.copy()))

    def keep_written(self) -> None:
        """After the first call, which shows which they are."""
        if not self.sorted:
            self.arrays, self.sorted = [pair for pair in self.arrays if _bits(pair[0]) != _bits(pair[1])], True

    def restore(self) -> None:
        for array, kept in self.arrays if self.sorted else ():
            with suppress(RuntimeError, ValueError):  # a view that broadcasts, or that is read-only
                if _is_tensor(array):
                    array.data.copy_(kept)  # through `data`, which autograd does not count as a write
                else:
                    array[...] = kept


def _device_bytes() -> int:
    return int(sys.modules["torch"].cuda.get_device_properties(0).total_memory) if adapters.uses_cuda() else 0


def _bits(array: Any) -> bytes:
    adapter = adapters.owner(array)
    assert adapter
    return adapter.checksum(array).data.tobytes()


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter)


def _reachable(roots: Iterable[Any]) -> Iterator[Any]:
    queue, seen, graph = deque(roots), dict[int, Any](), _Graph()  # `seen` holds them, or their ids would be reused
    while queue and len(seen) < MOST_VISITED:
        value = queue.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if (adapter := adapters.owner(value)) is None:
            queue.extend(islice(_members(value), MOST_VISITED))
        elif (_is_tensor(value) or type(value).__name__ == "ndarray") and adapter.plain(value) is value:
            yield value
            queue.extend(graph.saved_for(value))


class _Graph:
    """A hand-written backward pass may overwrite what its forward pass saved, and a script calls it many times."""

    def __init__(self) -> None:
        self.nodes: set[Any] = set()

    def saved_for(self, array: Any) -> Iterator[Any]:
        left = [getattr(array, "grad_fn", None)]
        while left and len(self.nodes) < MOST_VISITED:
            if (node := left.pop()) is not None and node not in self.nodes:
                self.nodes.add(node)
                left += [earlier for earlier, _ in node.next_functions]
                with suppress(RuntimeError):  # a backward pass has freed them
                    # To unpack one that a hook has packed may run a whole forward pass.
                    raw = getattr(node, "_raw_saved_tensors", ())
                    if raw and not any(getattr(one, "unpack_hook", None) for one in raw):
                        yield from node.saved_tensors


def _members(value: Any) -> Iterable[Any]:
    if isinstance(value, FunctionType):
        return used_by(value).values()
    if isinstance(value, MethodType):
        return value.__self__, value.__func__
    if isinstance(value, partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, (list, tuple, deque)):
        return value
    if isinstance(value, dict):
        return dict.values(value)
    if type(value).__name__ == "builtin_function_or_method":
        return [value.__self__]
    return () if isinstance(value, CLOSED) else attributes(value).values()


def used_by(function: FunctionType) -> dict[str, Any]:
    """Its closure and defaults, and the globals that it names unless it is an installed package's."""
    code, used = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            used[name] = cell.cell_contents
    used |= dict(
        zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False)
    )
    if str(function.__globals__.get("__file__", build_root())).startswith(build_root()):
        used |= {name: function.__globals__[name] for name in _names_in(code) if name in function.__globals__}
    return used


def _names_in(code: CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant))
    return [*code.co_names, *inner]

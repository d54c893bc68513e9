"""Copies of the PyTorch objects that `deepcopy` alone would spoil."""

import copy
import linecache
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch


def copier(value: Any) -> Callable[[dict[int, Any]], None] | None:
    if issubclass(type(value), torch.Generator):  # its deep copy leaks its state, which would pass for a leak
        return lambda memo: memo.update({id(value): value.clone_state()})
    if issubclass(type(value), torch.fx.GraphModule):
        return partial(_copy_graph, value)
    return partial(_copy_scripted, value) if issubclass(type(value), torch.jit.ScriptModule) else None


def _copy_scripted(model: Any, memo: dict[int, Any]) -> None:
    """TorchScript copies parameters past the memo, and as results of the originals, which would get the gradients."""
    if id(model) in memo:
        return
    with torch.no_grad():
        copied = copy.deepcopy(model, memo)
    for members in ("modules", "parameters", "buffers"):
        memo.update(zip(map(id, getattr(model, members)()), getattr(copied, members)(), strict=True))
    for original in model.parameters():
        own = memo[id(original)].requires_grad_(original.requires_grad)
        own.grad = None if original.grad is None else original.grad.detach().clone()


def _copy_graph(model: Any, memo: dict[int, Any]) -> None:
    """FX keeps the source of each copy for good, which would pass for a leak."""
    sources = torch.fx.graph_module._loader.eval_cache
    known = set(sources)
    copied = copy.deepcopy(model, memo)
    for name in sources.keys() - known:
        for table in (sources, linecache.cache):
            weakref.finalize(copied, table.pop, name, None)

"""Copies of the PyTorch objects that `deepcopy` alone would spoil."""

import copy
import linecache
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch


def copiers(values: list[Any]) -> list[Callable[[dict[int, Any]], None]]:
    """An FX model comes last, since it may hold any of the others."""

    def those(kind: type) -> list[Any]:
        return [value for value in values if issubclass(type(value), kind)]

    scripted = those(torch.jit.ScriptModule)
    hidden = [one for model in scripted for one in (*model.parameters(), *model.buffers())]
    return [
        *(partial(_copy_generator, one) for one in those(torch.Generator)),
        *(partial(_copy_scripted, one) for one in scripted),
        *(partial(_copy_view, one) for one in _sharing_memory([*those(torch.Tensor), *hidden])),
        *(partial(_copy_graph, one) for one in those(torch.fx.GraphModule)),
    ]


def _copy_generator(generator: Any, memo: dict[int, Any]) -> None:
    """Its deep copy leaks its state, which would pass for the variant's leak."""
    memo[id(generator)] = generator.clone_state()


def _sharing_memory(tensors: list[Any]) -> list[Any]:
    by_memory: dict[int, dict[int, Any]] = {}
    for one in tensors:
        if type(one) in (torch.Tensor, torch.nn.Parameter) and not one.is_nested:
            with suppress(RuntimeError):  # it has no plain memory, like a sparse one
                by_memory.setdefault(one.untyped_storage().data_ptr(), {})[id(one)] = one
    return [one for address, group in by_memory.items() if address and len(group) > 1 for one in group.values()]


def _copy_view(tensor: Any, memo: dict[int, Any]) -> None:
    """A parameter's copy gets memory of its own, so a step on a flat buffer of weights would not reach the model."""
    if isinstance(tensor, torch.nn.Parameter) or id(tensor) in memo:
        copy.deepcopy(tensor, memo).data = copy.deepcopy(tensor.detach(), memo)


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
        own.grad = None if original.grad is None else copy.deepcopy(original.grad.detach(), memo)
    for original in model.modules():
        own = vars(memo[id(original)])
        own.update(copy.deepcopy(_python_side(original, own), memo))


def _python_side(module: Any, copied: dict[str, Any]) -> dict[str, Any]:
    """The attributes and hooks that were added after compiling, which TorchScript knows nothing of."""
    inner = vars(module).get("_actual_script_module", module)  # which takes a traced model's attributes
    return {
        name: value
        for name, value in (vars(inner) | vars(module)).items()
        if name not in copied or ("_hook" in name and not copied[name])
        if not isinstance(value, (torch.ScriptMethod, torch.jit.ScriptModule))
    }


def _copy_graph(model: Any, memo: dict[int, Any]) -> None:
    """FX drops hooks and what the graph does not read, and keeps each copy's source, which would pass for a leak."""
    sources = torch.fx.graph_module._loader.eval_cache
    known = set(sources)
    copied = copy.deepcopy(model, memo)
    vars(copied).update(copy.deepcopy(vars(model), memo))
    for name in sources.keys() - known:
        for table in (sources, linecache.cache):
            weakref.finalize(copied, table.pop, name, None)

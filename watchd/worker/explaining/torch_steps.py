"""Watches PyTorch's operators, and Triton's launches among them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._library.custom_ops import OPDEFS
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from watchd.worker.explaining import launches
from watchd.worker.explaining.places import Place, callers
from watchd.worker.explaining.steps import Steps, mark_of, marks_in

LARGE = 1 << 20  # bytes from which a weight is read once, and not at each use
_OVERWRITING = ("aten::copy_", "aten::fill_", "aten::zero_")


@contextmanager
def watching(steps: Steps, arguments: Any) -> Iterator[None]:
    watch = _Watch(steps, arguments)
    steps.settlers.append(watch.settle)
    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        with launches.intercepted(watch.launch), watch:
            yield


def _storage(tensor: Any) -> Any:
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return tensor.untyped_storage() if plain and not (tensor.is_nested or tensor.is_meta) else None


def _capturing() -> bool:
    """Nothing runs while a CUDA graph is captured, and to read a value would end the capture."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def _tensors(value: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


class _Watch(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, steps: Steps, arguments: Any) -> None:
        super().__init__()
        self.steps, self.made = steps, set[str]()
        self.written: WeakKeyDictionary[Any, list[str]] = WeakKeyDictionary()  # what this call put into each storage
        self.weights: WeakKeyDictionary[Any, dict[Any, str]] = WeakKeyDictionary()
        self.paths: dict[int, str] = {}
        for leaf in tree_leaves(arguments):
            if isinstance(leaf, torch.nn.Module):
                self._name(leaf)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or it imports the compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.steps.paused or _capturing():
            return operator(*args, **kwargs)
        schema = getattr(operator, "_schema", None)
        name = schema.name if schema else operator.name()
        formal = schema.arguments if schema else ()
        named = dict(zip((one.name for one in formal), args, strict=False)) | kwargs
        targets = [one for one in formal if one.alias_info and one.alias_info.is_write]
        unread = _tensors([named.get(one.name) for one in targets if one.is_out or name in _OVERWRITING])
        given = [tensor for tensor in _tensors((args, kwargs)) if all(tensor is not other for other in unread)]
        inputs = [self._read(tensor) for tensor in given]
        result = self._inside(operator, args, kwargs) if name in OPDEFS else operator(*args, **kwargs)
        results = _tensors(result)
        if allocates := "empty" in name.partition("::")[2].split("_"):
            for tensor in results:  # or each side would start from other garbage
                if (storage := _storage(tensor)) is not None:
                    storage.fill_(0)
        written = _tensors([named.get(one.name) for one in targets])
        viewed = [storage for tensor in given if (storage := _storage(tensor)) is not None]
        views = [tensor for tensor in results if any(_storage(tensor) is storage for storage in viewed)]
        new = {id(tensor): tensor for tensor in results if all(tensor is not view for view in views)}
        outputs = [self._wrote(tensor) for tensor in (new | {id(tensor): tensor for tensor in written}).values()]
        passive = not given or not (outputs or isinstance(result, (int, float, complex)))
        outputs += [] if written else [self._mark(view) for view in views]
        if isinstance(result, (int, float, complex)):
            outputs.append(mark_of(result))
            self.steps.read.append(outputs[-1])
        self.made.update(outputs)
        if allocates:
            self.steps.add("", "operator", [], outputs, passive=True, place=Place())
        else:
            self.steps.add(name, "operator", inputs, outputs, passive=passive, module=self._module())
        return result

    def _inside(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """The body of a `torch.library.custom_op` is Python, so its steps are watched too."""
        tensors = _tensors((args, kwargs))
        if not tensors or any(_storage(tensor) is None for tensor in tensors):  # a subclass may have its own rule
            return operator(*args, **kwargs)
        device = next((tensor.device for tensor in tensors if not tensor.is_cpu), tensors[0].device)
        backend = torch._C._dispatch_key_parse(torch._C._dispatch_key_for_device(device.type))
        with self:
            return operator.redispatch(torch._C.DispatchKeySet(backend), *args, **kwargs)

    def launch(self, kernel: Any, named: dict[str, Any], launch: Callable[[], Any]) -> Any:
        """A kernel does not say what it writes, so that is whatever has changed."""
        if self.steps.paused or _capturing():
            return launch()
        self.steps.paused = True
        try:
            values = [one if isinstance(one, torch.Tensor) else getattr(one, "base", one) for one in named.values()]
            tensors = _tensors(values)
            inputs, before = [self._read(one) for one in tensors], [_whole_mark(one) for one in tensors]
            result = launch()
            outputs = [self._wrote(one) for one, was in zip(tensors, before, strict=True) if _whole_mark(one) != was]
        finally:
            self.steps.paused = False
        self.made.update(outputs)
        self.steps.add(kernel.fn.__name__, "kernel", inputs, outputs, module=self._module())
        return result

    def settle(self, value: Any) -> None:
        """An output may have been written in parts."""
        for tensor in _tensors(value):
            self._read(tensor)

    def _read(self, tensor: Any) -> str:
        mark, storage = self._mark(tensor), _storage(tensor)
        if mark not in self.made and storage is not None and (parts := self.written.get(storage)):
            self.made.add(mark)
            self.steps.add("", "operator", parts[-256:], [mark], passive=True, place=Place())
        return mark

    def _wrote(self, tensor: Any) -> str:
        mark = _whole_mark(tensor)
        if (storage := _storage(tensor)) is not None:
            self.written.setdefault(storage, []).append(mark)
        return mark

    def _mark(self, tensor: Any) -> str:
        storage = _storage(tensor)
        if storage is None or storage in self.written or tensor.nbytes < LARGE:
            return _whole_mark(tensor)
        # In the order of memory, since a transposed weight would be copied.
        order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis))
        shape = tuple((tensor.size(axis), tensor.stride(axis)) for axis in order)
        known, key = self.weights.setdefault(storage, {}), (tensor.storage_offset(), tensor.dtype, shape)
        if key not in known:
            known[key] = _whole_mark(tensor.permute(order))
        return known[key] if order == sorted(order) else f"{known[key]}{order}"

    def _name(self, root: Any) -> None:
        for path, module in root.named_modules():
            self.paths.setdefault(id(module), path.replace("_orig_mod.", "") or type(module).__name__)

    def _module(self) -> str | None:
        """Found on the stack. Hooks would turn off the fast paths of some modules."""
        if node := torch._C._current_autograd_node():
            return str(node.name())
        methods = (frame for frame in callers() if frame.f_code.co_varnames[:1] == ("self",))
        modules = (one for frame in methods if isinstance(one := frame.f_locals.get("self"), torch.nn.Module))
        if (innermost := next(modules, None)) is None:
            return None
        if id(innermost) not in self.paths:
            for module in reversed([innermost, *modules]):
                self._name(module)
        return self.paths[id(innermost)]


def _whole_mark(tensor: Any) -> str:
    if _storage(tensor) is None:
        return "+".join(marks_in(tensor))
    if 0 in tensor.stride() and tensor.numel():  # an expanded one may be too large to write out
        sizes = [size if stride else 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
        return mark_of(tensor.as_strided(sizes, tensor.stride()))
    return mark_of(tensor)

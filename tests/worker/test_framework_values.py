"""Values that only their own framework can take apart."""

import dataclasses
import warnings
from collections import OrderedDict, defaultdict
from functools import partial

import numpy as np
import pytest

from tests.support import needs
from watchd.worker import adapters
from watchd.worker.faults import Refusal
from watchd.worker.timing.waiting import is_eager, settle
from watchd.worker.values.inputs import changed, every_array, state_of
from watchd.worker.values.outputs import capture, fingerprint


def digest(value):
    return capture(value).digest


def names(value):
    return [array.name for array in capture(value).arrays]


def assert_read(make):
    """As an output and as an input."""
    for read in (digest, fingerprint):
        assert read(make(2.0)) == read(make(2.0)) != read(make(-999.0))


@needs("torch")
def test_tensor_subclasses_are_read_by_their_values():
    import torch
    from torch.testing._internal.two_tensor import TwoTensor

    class Wrapper(torch.Tensor):
        def __new__(cls, **parts):
            wrapper = torch.Tensor._make_wrapper_subclass(cls, (4,))
            vars(wrapper).update(parts)
            return wrapper

        @classmethod
        def __torch_dispatch__(cls, *_):
            raise NotImplementedError

    class Quantised(Wrapper):
        def __tensor_flatten__(self):
            return ["codes"], {"scale": self.scale, "dtype": torch.int8}

    x, mask = torch.arange(4.0), torch.tensor([True, True, False, True])
    assert_read(lambda k: TwoTensor(x, x * k))
    assert_read(lambda k: TwoTensor(TwoTensor(x, x * k), TwoTensor(x, x)))
    assert_read(lambda k: Wrapper(inner=x * k))
    assert_read(lambda k: Wrapper(codes=x, scale=k))
    assert_read(lambda k: Quantised(codes=x, scale=k))
    with warnings.catch_warnings(action="ignore"):
        assert_read(lambda k: torch.masked.masked_tensor(x * k, mask))
        assert digest(torch.masked.masked_tensor(x, mask)) == digest(torch.masked.masked_tensor(x + ~mask, mask))
    for same in (x.as_subclass(type("Plain", (torch.Tensor,), {})), torch.nn.Parameter(x), x.to_mkldnn()):
        assert digest(same) == digest(x)
    assert digest(torch._efficientzerotensor(4)) == digest(torch.zeros(4))
    assert len(every_array((TwoTensor(x, x + 1),))) == 2
    for read in (digest, fingerprint):
        with pytest.raises(Refusal, match="a Wrapper has no values that watchd can read"):
            read(Wrapper())


@needs("torch")
def test_a_collective_s_result_is_waited_for_and_equals_a_plain_tensor():
    import torch
    import torch.distributed as dist
    from torch.distributed._functional_collectives import all_reduce
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        x = torch.arange(4.0)
        result = all_reduce(x, "sum", dist.group.WORLD)
        assert not result.completed and not is_eager(result, result)
        assert settle({"sum": result})["sum"].completed
        assert digest(all_reduce(x, "sum", dist.group.WORLD)) == digest(x)
        assert digest(DTensor.from_local(x, init_device_mesh("cpu", (1,)), [Shard(0)])) == digest(x)
        assert digest(settle(dist.all_reduce(x, async_op=True).get_future())) == digest([x])
    finally:
        dist.destroy_process_group()


class Unreadable(dict):
    def __init__(self, **parts):
        super().__init__(parts)
        self.reads = []

    def __getitem__(self, key):
        self.reads.append(key)
        return object()


class Pair:
    def __init__(self, y, scale):
        self.y, self.scale = y, scale


@needs("torch")
def test_a_pytree_of_pytorch_s():
    import torch
    from torch.utils._pytree import register_pytree_node

    kind = type("TorchPair", (Pair,), {})
    register_pytree_node(kind, lambda pair: ([pair.y], pair.scale), lambda parts, scale: kind(*parts, scale))
    assert_read(lambda k: kind(torch.ones(2) * k, 1))
    assert_read(lambda k: kind(torch.ones(2), k))
    assert_read(lambda k: kind(torch.ones(2), Pair(None, k)))


@needs("jax")
def test_a_pytree_of_jax_s():
    import jax

    kind = type("JaxPair", (Pair,), {})
    jax.tree_util.register_pytree_node(kind, lambda pair: ([pair.y], pair.scale), lambda scale, y: kind(*y, scale))
    assert_read(lambda k: {"a": kind(kind(np.ones(2) * k, None), 1)})
    assert_read(lambda k: kind(np.ones(2), k))
    assert digest(kind(1, np.dtype("f4"))) != digest(kind(1, np.dtype("f2")))
    with pytest.raises(Refusal, match="output 0 is a object"):
        capture(kind(object(), None))

    state = dataclasses.make_dataclass("State", ["params", "apply"])
    before = digest(state(np.ones(2), "relu"))
    jax.tree_util.register_dataclass(state, ["params"], ["apply"])
    assert names(state(np.ones(2), print)) == ["params"]
    assert digest(state(np.ones(2), "relu")) == before, "what could be read without JAX keeps its digest"


@pytest.mark.parametrize("framework", [pytest.param(name, marks=needs(name)) for name in ("torch", "jax")])
def test_dicts_are_refused_by_their_keys_in_one_walk_though_a_framework_knows_them(framework):
    __import__(framework)
    innermost = Unreadable(b=None)

    def nested(depth):
        return {"a": nested(depth - 1)} if depth else innermost

    with pytest.raises(Refusal, match=r"output a\.a\.a\.b is a object"):
        capture(nested(3))
    assert innermost.reads == ["b"]
    with pytest.raises(Refusal, match="nests deeper than 32"):
        capture(nested(40))


@needs("jax")
@pytest.mark.parametrize("kind", [dict, OrderedDict, partial(defaultdict, list)])
def test_a_dict_that_jax_cannot_take_apart_is_refused_like_any_other(kind):
    __import__("jax")
    with pytest.raises(Refusal, match="output meta is a object"):
        capture(kind({0: 1.0, "meta": object()}))  # JAX cannot sort these keys
    circle = kind()
    circle["again"] = circle
    with pytest.raises(Refusal, match="nests deeper than 32"):
        capture(circle)


@needs("jax")
def test_registered_dataclasses_are_refused_in_one_walk():
    import jax

    innermost = Unreadable(b=None)

    state = dataclasses.make_dataclass("State", ["params", "tx"])
    jax.tree_util.register_dataclass(state, ["params"], ["tx"])
    with pytest.raises(Refusal, match=r"output params\.params\.b is a object"):
        capture(state(state(innermost, print), print))
    assert innermost.reads == ["b"]


@needs("torch", "transformers")
def test_a_cache_of_transformers():
    import torch
    from transformers.cache_utils import DynamicCache, EncoderDecoderCache

    def filled(k):
        cache = DynamicCache()
        cache.update(torch.ones(1, 2, 3, 4), torch.ones(1, 2, 3, 4) * k, 0)
        return cache

    assert_read(filled)
    assert_read(lambda k: EncoderDecoderCache(filled(1), filled(k)))
    assert names(filled(1)) == ["layers.0.keys", "layers.0.length", "layers.0.values", "length"]
    before = state_of(inputs := (DynamicCache(),))
    inputs[0].update(torch.ones(1, 2, 3, 4), torch.ones(1, 2, 3, 4), 0)
    assert "0.layers.0.keys" in changed(inputs, before)


class Foreign:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OnDevice(Foreign):
    """As CuPy's: NumPy can't take it, and `get` copies it."""

    def __dlpack__(self, **_):
        raise BufferError("not on the host")

    def __dlpack_device__(self):
        return 2, 0

    def get(self):
        return self.array.copy()


def test_dlpack_arrays():
    x = np.arange(6.0).reshape(2, 3).T
    for kind in (Foreign, OnDevice):
        assert_read(lambda k, kind=kind: [kind(x * k)])
        assert digest(kind(x)) == digest(x)
        assert adapters.owner(kind(x)).on_device(kind(x)) == (kind is OnDevice)
    with pytest.raises(Refusal, match="a OnDevice can't be read through DLPack"):
        capture(OnDevice(None))


@needs("mlx")
def test_an_mlx_array_past_two_gib_is_read_whole():
    import mlx.core as mx

    value = mx.full((2**29 + 1,), 7, mx.uint32)
    data = adapters.owner(value).bits(value).data
    assert (data.nbytes, data[-4:].cast("I")[0]) == (2**31 + 4, 7)

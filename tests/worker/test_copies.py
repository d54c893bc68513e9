"""Copies of inputs stand apart from the originals, and leave nothing behind that could pass for a leak."""

import gc
import linecache
import sys
import weakref
from collections import namedtuple

import pytest

from tests.support import needs
from watchd.worker.timing.waiting import settle
from watchd.worker.values.inputs import copier


@needs("torch")
def test_copies_of_a_generator_keep_no_memory():
    import torch

    make = copier((torch.Generator().manual_seed(1),))
    assert torch.rand(2, generator=make()[0]).equal(torch.rand(2, generator=make()[0]))
    before = sys.getallocatedblocks()
    for _ in range(1000):
        make()
    assert sys.getallocatedblocks() - before < 500


@needs("torch")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("kind", ["script", "trace"])
def test_a_torchscript_model_s_copy_trains_apart_from_the_original(kind):
    import torch

    plain, x = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False)), torch.ones(1)
    torch.nn.init.constant_(plain[0].weight, 5)
    model = torch.jit.script(plain) if kind == "script" else torch.jit.trace(plain, x)
    model(x).backward()
    optimizer, copied = copier((torch.optim.SGD(model.parameters(), lr=1), model))()
    copied(x).backward()
    optimizer.step()
    assert [(one.item(), one.grad.item()) for one in (*model.parameters(), *copied.parameters())] == [(5, 1), (3, 2)]


@needs("torch")
def test_copies_of_an_fx_graph_leave_no_source_behind():
    import torch

    model = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.ReLU()))
    make = copier((model,))
    before = set(linecache.cache), set(torch.fx.graph_module._loader.eval_cache)
    (copied,) = make()
    assert copied is not model and copied(torch.tensor(-1.0)) == 0
    del copied
    gc.collect()
    assert (set(linecache.cache), set(torch.fx.graph_module._loader.eval_cache)) == before


def test_waiting_for_a_value_keeps_no_class_alive():
    kind = weakref.ref(type(settle(namedtuple("Made", "field")(1))))
    gc.collect()
    assert kind() is None


def test_a_method_that_is_named_like_a_generator_s_makes_no_copy():
    class Recurrent:
        def clone_state(self):
            return "its state alone"

    assert isinstance(copier((Recurrent(),))()[0], Recurrent)

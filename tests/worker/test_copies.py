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
@pytest.mark.parametrize("kind", ["script", "trace", "deep", "in a graph"])
def test_a_torchscript_model_s_copy_trains_apart_from_the_original(kind):
    import torch

    plain, x = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False)), torch.ones(1)
    torch.nn.init.constant_(plain[0].weight, 5)
    model = torch.jit.trace(plain, x) if kind == "trace" else torch.jit.script(plain)
    for _ in range(12 if kind == "deep" else 0):
        model = torch.nn.Sequential(model)
    if kind == "in a graph":
        inner, model = model, torch.fx.symbolic_trace(plain)
        model.add_module("0", inner)
    model(x).backward()
    optimizer, copied = copier((torch.optim.SGD(model.parameters(), lr=1), model))()
    copied(x).backward()
    optimizer.step()
    assert [(one.item(), one.grad.item()) for one in (*model.parameters(), *copied.parameters())] == [(5, 1), (3, 2)]


@needs("torch")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("kind", ["fx", "trace"])
def test_a_copy_keeps_what_was_added_to_a_compiled_model(kind):
    import torch

    plain, x = torch.nn.Sequential(torch.nn.ReLU()), torch.ones(1)
    model = torch.fx.symbolic_trace(plain) if kind == "fx" else torch.jit.trace(plain, x)
    model.seen = []
    model.register_forward_hook(lambda module, given, output: module.seen.append(1) or output * 2)
    (copied,) = copier((model,))()
    assert (copied(x).item(), copied.seen, model.seen) == (2, [1], [])


@needs("torch")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("kind", ["eager", "script", "fx"])
def test_a_step_on_a_flat_buffer_reaches_the_copy_s_parameters(kind):
    import torch

    plain, flat = torch.nn.Sequential(torch.nn.Linear(1, 1)), torch.tensor([2.0, 3.0])
    plain[0].weight.data, plain[0].bias.data = flat[:1].view(1, 1), flat[1:]
    model = {"eager": lambda one: one, "script": torch.jit.script, "fx": torch.fx.symbolic_trace}[kind](plain)
    copied, weights = copier((model, flat))()
    weights.mul_(10)
    assert (model(torch.ones(1)).item(), copied(torch.ones(1)).item()) == (5, 50)


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:RNN module weights")
def test_an_lstm_s_copy_keeps_its_weights_in_one_buffer_for_cudnn():
    import torch

    model, x = torch.nn.LSTM(8, 8).cuda(), torch.ones(3, 1, 8, device="cuda")
    (copied,) = copier((model,))()
    buffers = [{one.untyped_storage().data_ptr() for one in each.parameters()} for each in (model, copied)]
    assert [len(one) for one in buffers] == [1, 1] and buffers[0] != buffers[1]
    assert torch.equal(copied(x)[0], model(x)[0])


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

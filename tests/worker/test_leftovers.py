"""What other variants leave on the inputs stays for them, and out of a mutating variant's copies."""

import threading
from collections import defaultdict
from types import SimpleNamespace

import pytest

from tests.support import needs
from tests.support.cells import bound, placed
from watchd import Study


@needs("torch")
@pytest.mark.parametrize("left", [0, 1], ids=["no gradients", "set-up's gradients"])
def test_a_copy_lacks_what_other_variants_have_left_on_the_inputs(tmp_path, left):
    import torch

    model = torch.nn.Linear(1, 1, bias=False)  # outlives a placement, as a shared value does
    model.weight.grad = torch.ones(1, 1) if left else None

    def backward(model):
        model(torch.ones(1)).backward()
        model.calls = getattr(model, "calls", 0) + 1

    def step(model):
        backward(model)
        return model.weight.grad.item(), model.calls

    study = Study()
    study.setup(lambda: model)
    study.variant(backward)
    study.variant(step, mutates=True)
    study.variant(step, name="prepared", mutates=True, prepare=backward)
    placement = placed(study)
    other, cell = bound(placement, "backward"), bound(placement, "step")
    prepared = bound(placement, "prepared")
    other.again()
    assert (cell.again(), prepared.again()) == ((left + 1, 1), (left + 2, 2))
    assert (model.weight.grad.item(), model.calls) == (left + 2, 2)
    placement.cleanup.close()
    assert bound(placed(study), "step").again()[0] == left + 1


def test_a_cache_that_another_variant_filled_is_whole_for_it_and_empty_in_a_copy():
    class Tables:
        __slots__ = ("__dict__", "count")

        def __init__(self):
            self.count, self.seen, self.order, self.plain, self.made = 0, set(), [], {}, defaultdict(int)

    def fill(tables):
        found = tables.count, len(tables.seen), len(tables.order), list(tables.plain), list(tables.made)
        for key in (key for key in (3, 1, 2) if key not in tables.seen):
            tables.count += 1
            tables.seen.add(key)
            tables.order.append(key)
            tables.plain[key] = tables.made[key] = key
        return found

    study = Study()
    study.setup(Tables)
    study.variant(fill)
    study.variant(fill, name="copied", mutates=True)
    placement = placed(study)
    other, cell = bound(placement, "fill"), bound(placement, "copied")
    other.again()
    assert cell.again() == (0, 0, 0, [], [])
    assert other.again() == (3, 3, 3, [3, 1, 2], [3, 1, 2])


@needs("torch")
def test_hooks_that_another_variant_installed_go_with_their_flag_however_deep():
    import torch

    def setup():
        model = torch.nn.Identity()
        for _ in range(12):
            model = torch.nn.Sequential(model)
        return model

    def hooked(model):  # as transformers collects hidden states
        if not getattr(model, "_installed", False):
            model._installed = True
            [*model.modules()][-1].register_forward_hook(lambda module, given, output: output + 1)
        return model(0)

    study = Study()
    study.setup(setup)
    study.variant(hooked)
    study.variant(hooked, name="copied", mutates=True)
    study.variant(hooked, name="prepared", mutates=True, prepare=lambda model: hooked(model) and model)
    placement = placed(study)
    cells = [bound(placement, name) for name in ("hooked", "copied", "prepared")]
    assert [one.again() for one in cells * 2] == [1] * 6


def test_an_input_that_threads_share_is_not_taken_back_for_a_prepare():
    def request(engine):
        engine.sent += 1
        return (engine.sent,)

    study = Study()
    study.setup(lambda: SimpleNamespace(sent=0, lock=threading.Lock()))
    study.variant(request)
    study.variant(lambda number: number, name="prepared", mutates=True, prepare=request)
    placement = placed(study)
    assert (bound(placement, "request").again(), bound(placement, "prepared").again()) == ((2,), 3)

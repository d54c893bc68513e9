"""A kernel that writes into its arguments and returns nothing, as most hand-written ones do."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import needs
from tests.support.cells import checked, placed, reader
from watchd import Study
from watchd.config.project import open_project
from watchd.judge.outputs.blind_spots import filled_in
from watchd.judge.outputs.verdicts import against_golden, unsound
from watchd.judge.outputs.written import named_like
from watchd.store.database import open_store
from watchd.store.goldens import add_goldens, current_goldens
from watchd.store.spool import Entry

STUDY = """
    import numpy as np
    import ops
    from watchd import Study

    study = Study()
    study.setup(lambda: (np.random.rand(64), np.zeros(64), np.zeros(1)))
    study.reference(lambda x, out, total: x * 2, name="plain")
    study.variant(ops.double, mutates=True)
    study.variant(ops.idle, mutates=True, check=False)
    study.variant(ops.both, mutates=True, check=False)
    study.metric(lambda output: 0 if output is None else len(output), name="length")
"""
SCALED = """
    from pathlib import Path
    import numpy as np
    from watchd import Study

    study = Study(timed=False)
    study.setup(lambda: np.ones(4))

    @study.variant(mutates=True)
    def scale(x):
        x *= int(Path(FACTOR).read_text())
"""
OPS = """
    def double(x, out, total):
        out[:] = x + x

    def idle(x, out, total):
        out[:] = x

    def both(x, out, total):
        out[:] = x
        total += x.sum()
"""


def test_what_it_writes_is_held_to_the_reference_and_to_the_golden(project):
    project.write("studies/buffers.py", STUDY)
    project.write("ops.py", OPS)
    first = project.trigger("--budget", 0.01, expect=0)
    assert [result["outputs"]["verdict"] for result in first.json["results"]] == ["new"] * 4
    assert first.cell("double")["reference"]["bit_equal"]
    assert [one["value"] for one in first.cell("double")["figures"] if one["name"] == "length"] == [64]

    project.edit("ops.py", "x + x", "x + 1")
    project.edit("ops.py", "out[:] = x\n\n", "pass\n\n")
    project.edit("ops.py", "x.sum()", "x.max()")
    run = project.trigger("--outputs-only", expect=1)
    assert [result["outputs"]["verdict"] for result in run.json["results"]] == ["exact", "wrong", "changed", "changed"]
    both = run.cell("both")
    assert [one["output"] for one in both["outputs"]["differences"]] == ["argument 2"]
    assert both["explanation"]["bits"]["code"] == "total += x.max()"


@needs("torch")
def test_a_model_s_weights_are_its_output_and_fill_in_a_golden_that_was_blind_to_them(tmp_path):
    import torch

    def check(rate):
        def step(model, x):
            model.weight.data -= rate * x

        study = Study(timed=False)
        study.setup(lambda: (torch.nn.Linear(2, 1), torch.ones(2)))
        study.variant(step, mutates=True)
        return checked(placed(study), "step", tmp_path)

    rerun = check(0.1)
    assert [array.shape for array in rerun.capture.output.arrays] == [(1, 2)]
    stored = filled_in(replace(rerun.capture, output=None, reader=0), rerun)
    verdicts = [against_golden(check(rate), stored, rerun.capture, reader(tmp_path)).verdict for rate in (0.1, 0.2)]
    assert verdicts == ["exact", "changed"]


def check_of(folder, setup, variant, **options):
    study = Study(timed=False)
    study.setup(setup)
    study.variant(variant, name="one", mutates=True, **options)
    return checked(placed(study), "one", folder)


def buffers():
    return np.arange(4.0), np.zeros(4), np.zeros(4)


def into(*places):
    def kernel(*arguments):
        for factor, place in enumerate(places, 2):
            arguments[place][:] = factor * np.arange(4.0)

    return kernel


@pytest.mark.parametrize(
    ("reference", "variant", "prepare", "right"),
    [
        (into(1), into(1), None, True),
        (into(1), into(2), None, False),
        (into(1), into(0), None, False),
        (into(1), into(1, 2), None, False),
        (into(1), lambda x, a, b: 2 * x, None, True),
        (lambda x, a, b: (2 * x, 3 * x), into(1, 2), None, True),
        (lambda x, a, b: {"y": 2 * x, "mean": 3 * x}, into(1, 2), None, True),
        (lambda x, a, b: (2 * x, 3 * x), into(2, 1), None, False),
        (into(1, 2), into(2, 3), lambda x, a, b: (x, x.copy(), a, b), True),
        (into(1), into(3), lambda x, a, b: (x, x.copy(), a, b), False),
        (into(2), into(1), lambda x, a, b: (x, np.zeros(4)), True),
        (into(1), into(1), lambda x, a, b: (x, a, a), True),
    ],
)
def test_writes_are_matched_with_the_reference_s_output(tmp_path, reference, variant, prepare, right):
    theirs, ours = check_of(tmp_path, buffers, reference), check_of(tmp_path, buffers, variant, prepare=prepare)
    theirs = replace(theirs, capture=named_like(ours.capture, theirs.capture))
    assert (unsound(ours, (), theirs, reader(tmp_path)) is None) == right


def changes(folder, setup, before, after):
    golden = check_of(folder, setup, before).capture
    assert against_golden(check_of(folder, setup, before), golden, golden, reader(folder)).verdict == "exact"
    found = against_golden(check_of(folder, setup, after), golden, golden, reader(folder))
    return [name for one in found.differences for name in (one.output, *one.added, *one.removed) if name]


def test_the_same_values_in_another_argument_are_a_change(tmp_path):
    assert changes(tmp_path, buffers, into(1), into(2)) == ["argument 2", "argument 1"]


class Cache:
    def __init__(self):
        self.keys, self.length, self.pages, self.free, self._calls = np.zeros(4), 0, [], [3, 2, 1], 0


def append(step=1, page=1.0, taken=-1, calls=1):
    def kernel(cache):
        cache.keys[0] = 1
        cache.length += step
        cache.pages.append(np.full(2, page))
        cache.free.pop(taken)
        cache._calls += calls

    return kernel


@pytest.mark.parametrize(
    ("edit", "names"),
    [({"step": 2}, ["length"]), ({"page": 2.0}, ["pages.0"]), ({"taken": 0}, ["free.0", "free.1"]), ({"calls": 2}, [])],
)
def test_a_plain_object_s_public_state_is_written_too(tmp_path, edit, names):
    assert changes(tmp_path, Cache, append(), append(**edit)) == [f"argument 0.{name}" for name in names]


@needs("torch")
def test_gradients_are_written_too(tmp_path):
    import torch

    def setup():
        layers = torch.nn.Linear(2, 2, bias=False), torch.nn.BatchNorm1d(2, affine=False)
        return torch.nn.Sequential(*layers), torch.randn(8, 2, requires_grad=True)

    def backward(power):
        return lambda model, x: (model(x) ** power).sum().backward()

    assert changes(tmp_path, setup, backward(3), backward(4)) == ["argument 0.0.weight.grad", "argument 1.grad"]


def test_a_blind_golden_keeps_what_a_run_has_filled_in(project):
    project.write("studies/scaled.py", SCALED)
    (factor := project.root.parent / "factor.txt").write_text("2")
    project.edit("studies/scaled.py", "FACTOR", repr(str(factor)))
    project.trigger(expect=0)
    with open_store(open_project(project.root)) as store:
        (golden,), entry = current_goldens(store), Entry()
        add_goldens(store, entry, [replace(golden, capture=replace(golden.capture, output=None, reader=0))])
        store.commit(entry)
    assert "was blind" in project.trigger(expect=0).cell("scale")["notes"][0]
    factor.write_text("3")  # as an upgrade does, this changes the golden's build too
    outputs = project.trigger(expect=1).cell("scale")["outputs"]
    assert (outputs["verdict"], outputs["cause"]) == ("changed", "environment")


@needs("torch")
def test_an_optimizer_s_step_gets_the_gradients_that_set_up_left(tmp_path):
    import torch

    def setup():
        model = torch.nn.Linear(2, 2, bias=False)
        model(torch.ones(2)).sum().backward()
        return [model.weight], model

    def step(rate):
        def kernel(parameters, model):
            for one in (one for one in parameters if one.grad is not None):
                one.data -= rate * one.grad

        return kernel

    assert changes(tmp_path, setup, step(0.1), step(0.2)) == ["argument 0.0", "argument 1.weight"]

    def optimizer():
        return torch.optim.SGD(setup()[0], lr=0.1)

    twice = changes(tmp_path, optimizer, lambda one: one.step(), lambda one: one.step() or one.step())
    assert twice == ["argument 0.params.0"]


@needs("torch")
@pytest.mark.parametrize("name", ["keys", "values", "length", "cache.keys", "_pages"])
def test_what_a_module_holds_outside_its_state_dict_is_written_too(tmp_path, name):
    import torch

    def setup():
        layer = torch.nn.Linear(2, 2)
        layer.register_buffer("keys", torch.zeros(2), persistent=False)
        layer.values, layer.length, layer.cache = torch.zeros(2), 0, Cache()
        layer._pages = torch.zeros(2)
        return torch.nn.Sequential(layer)

    def append(doubled):
        def kernel(model):
            (layer,) = model.eval()
            layer.keys[0], layer.values[0], layer.length, layer.cache.keys[0], layer._pages[0] = (
                1 + (one == doubled) for one in ("keys", "values", "length", "cache.keys", "_pages")
            )

        return kernel

    assert len(check_of(tmp_path, setup, append(None)).capture.output.arrays) == 5
    assert changes(tmp_path, setup, append(None), append(name)) == [f"argument 0.0.{name}"]


def test_a_key_that_is_an_object_is_named_by_its_place(tmp_path):
    def setup():
        return SimpleNamespace(blocks={Cache(): np.zeros(2)})

    def fill(value):
        return lambda table: next(iter(table.blocks.values())).fill(value)

    assert changes(tmp_path, setup, fill(1), fill(2)) == ["argument 0.blocks.(key 0)"]


@needs("jax")
def test_a_donated_array_is_no_write(tmp_path):
    import jax

    def update(step):
        add = jax.jit(lambda x: x + step, donate_argnums=0)
        return lambda cache, x: cache.update(keys=add(x))

    def setup():
        return {"keys": jax.numpy.zeros(4)}, jax.numpy.ones(4)

    assert changes(tmp_path, setup, update(1), update(2)) == ["argument 0.keys"]

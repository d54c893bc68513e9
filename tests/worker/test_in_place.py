"""A kernel that writes into its arguments and returns nothing, as most hand-written ones do."""

from dataclasses import replace

from tests.support import needs
from tests.support.cells import checked, placed, reader
from watchd import Study
from watchd.judge.outputs.blind_spots import filled_in
from watchd.judge.outputs.verdicts import against_golden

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

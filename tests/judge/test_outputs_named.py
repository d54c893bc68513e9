"""A report names the outputs, keys and inputs that differ."""

from dataclasses import replace

import msgspec

from tests.support import opened, outputs, run_here
from watchd.judge.outputs.inputs import folded, naming_inputs
from watchd.judge.outputs.verdicts import compare
from watchd.records.builds import Capture, Input, Output
from watchd.report.comment import markdown
from watchd.worker.values.outputs import capture

HEAD = "import itertools, os, pathlib, random\nimport numpy as np\nfrom watchd import Study\n"


def test_differences_keep_their_order_and_name_keys_and_inputs(project):
    project.write(
        "studies/s.py",
        HEAD
        + "import kernel\nstudy = Study(timed=False)\nstudy.setup(kernel.inputs)\n"
        + "study.variant(lambda x, weights, flag: kernel.OUT, name='v')\n"
        + "study.variant(lambda x, weights, flag: weights['w3'].fill(7), name='writes')",
    )
    kernel = """
        import numpy as np
        NEW = {}
        def inputs():
            return np.ones(3 + NEW, "f4"), {{f"w{{n}}": np.full(2, NEW * (n == 5)) for n in range(20)}}, NEW or None
        OUT = {{f"layer{{n}}": 1.0 + NEW * n * (n > 1) for n in range(30)}}
        OUT |= {{"kv": [np.ones(2), np.ones(2)], "layer20": np.nan}} if NEW else {{"scale": 1}}
    """
    project.write("kernel.py", kernel.format(0))
    assert "it changed its inputs (weights.w3)" in outputs(run_here(project))["writes"].reason
    project.write("kernel.py", kernel.format(1))
    report = run_here(project)
    found = outputs(report)["v"]
    structure, *arrays = found.differences
    assert (structure.added, structure.removed) == (("kv",), ("scale",))
    assert [one.output for one in arrays] == [f"layer{n}" for n in range(2, 11)]
    assert (found.count, found.max_abs, found.relative, found.nonfinite) == (28, 29.0, 29.0, 1)
    named = "x was float32[3] and is float32[4], weights.w5 has other values, flag was None and is int64"
    assert found.reason.endswith(named)
    assert all(words in markdown(report) for words in ("added kv; removed scale; output layer2:", "27 more outputs"))
    assert any("and 20 more outputs" in page.read_text() for page in opened(project).site.rglob("*.html"))
    assert [one.name for one in report.results[0].capture.given] == ["x", "weights", "flag"]


def test_the_order_of_keys_is_no_part_of_a_digest(tmp_path):
    one, other = ({"b": 1.0, "a": {1: 2, "1": 3}}, {"a": {"1": 3, 1: 2}, "b": 1.0})
    one, other = (msgspec.convert(capture(value, tmp_path), Output, from_attributes=True) for value in (one, other))
    assert [array.name for array in one.arrays] == ["b", "a.1", "a.1"]
    assert one == other and not compare(one, other, lambda *_: None)
    # As stored goldens have it.
    assert one.digest == "cb3afa315aba3ddf2c718e80b5766351967057c7f72ddfaecf9c30d99b553b6a"


def test_inputs_that_the_environment_changed_are_named_from_the_stored_golden():
    def given(mark):
        leaves = [Input(f"0.w{n}", f"model.w{n}", "float32[2]", mark * (n == 3)) for n in range(20)]
        return Capture("", mark, {}, None, (*leaves, Input("1", "x", "float32[2]", "")))

    stored, ours = folded(given("a")), given("b")
    assert naming_inputs("they differ", stored, ours, ours) == "they differ: model has other values"
    nameless = replace(stored, given=())
    assert naming_inputs("they differ", nameless, given("a"), ours) == "they differ: model.w3 has other values"
    assert naming_inputs("they differ", nameless, None, ours) == "they differ"

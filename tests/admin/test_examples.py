"""What `watchd init` copies, and the example projects at work."""

import shutil

import pytest

from tests.support import Workspace, run_here
from watchd.admin import scaffold
from watchd.errors import BadInput


def written(root, example):
    return sorted(str(path.relative_to(root)) for path in scaffold.init(root, example))


def test_a_study_comes_with_its_family_helpers_and_kernels_and_no_others(project, tmp_path, monkeypatch):
    home = Workspace(tmp_path / "shipped")
    for name, text in {
        "studies/sums.py": "from studies import _sizes as sizes\nimport numpy, kernels.adder",
        "studies/sums_wide.py": "def late():\n    from _tables.rows import row",
        "studies/_sizes.py": "from kernels.model.layers import Layer",
        "studies/_tables/rows.py": "",
        "kernels/__init__.py": "",
        "kernels/adder.py": "from . import device",
        "kernels/device.py": "from kernels import adder",
        "kernels/model/layers.py": "from ..maths import exp",
        "kernels/model/table.bin": "not Python",
        "kernels/maths.py": "",
    }.items():
        home.write(name, text)
    wanted = sorted(["watchd.toml", *(str(path.relative_to(home.root)) for path in home.root.rglob("*.*"))])
    for name in ("studies/sumsq.py", "studies/_other.py", "kernels/other.py", "kernels/model/__pycache__/a.pyc"):
        home.write(name, "")
    home.write("templates/project/watchd.toml", "")
    monkeypatch.setattr(scaffold, "shipped", lambda name: home.root / name)
    assert written(project.root, "sums") == wanted


def test_an_example_project_is_copied_whole_or_not_at_all(project):
    project.write("watchd.toml", "# mine")
    with pytest.raises(BadInput, match="needs settings of its own"):
        scaffold.init(project.root, "c_kernel")
    assert [path.name for path in project.root.iterdir()] == ["watchd.toml"]
    assert written(project.root, "script") == ["bench_top_p.py", "studies/top_p.py"]
    assert written(project.root, "script") == []
    with pytest.raises(BadInput, match=r"watchd\.toml is not a folder"):
        scaffold.init(project.root / "watchd.toml", "script")
    assert "watchd.toml" in (names := written(project.root / "new", "distilgpt2")) and "kernels" not in str(names)


@pytest.mark.parametrize(
    ("example", "file", "variant", "slowdown", "last_bit", "output"),
    [
        pytest.param(
            "script",
            "bench_top_p.py",
            "heap",
            ("    heapq.heapify(heap)\n", "    heapq.heapify(heap)\n    time.sleep(0.005)\n"),
            ("[probabilities[token] / mass for", "[math.nextafter(probabilities[token] / mass, 1) for"),
            "probabilities",
            id="script",
        ),
        pytest.param(
            "c_kernel",
            "csrc/rmsnorm.c",
            "lanes",
            ("float lanes[LANES]", "for (volatile int spin = 0; spin < 50000; spin++);\nfloat lanes[LANES]"),
            ("* factor * weight[i];", "* factor * weight[i];\ny[0] = nextafterf(y[0], 9);"),
            "y",
            id="c_kernel",
            marks=pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler"),
        ),
    ],
)
def test_a_planted_slowdown_and_a_changed_bit_are_named(project, example, file, variant, slowdown, last_bit, output):
    scaffold.init(project.root, example)
    first = run_here(project, budget=0.01).results
    assert [(result.status, result.outputs.verdict) for result in first] == [("ok", "new")] * 2

    project.edit(file, *slowdown)
    project.edit(file, *last_bit)
    cell = project.trigger("--variant", variant, "--budget", 60, expect=1).cell(variant)
    assert (cell["latency"]["verdict"], cell["outputs"]["verdict"]) == ("slower", "changed")
    assert (cell["outputs"]["cause"], cell["outputs"]["max_ulp"]) == ("code", 1)
    assert [difference["output"] for difference in cell["outputs"]["differences"]] == [output]


def test_init_lists_every_example_and_names_one_that_is_on_demand(project):
    with pytest.raises(BadInput) as refusal:
        scaffold.init(project.root, "?")
    assert str(refusal.value).partition("known: ")[2].split(", ") == sorted(scaffold.examples())
    said = project.watchd("init", "--example", "block_attention_sweep", expect=0).out
    assert "Next: watchd trigger block_attention_sweep" in said
    assert not scaffold.must_be_named("block_attention") and not scaffold.must_be_named("script")

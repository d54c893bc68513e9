"""The recipes in the manual work as they are printed."""

import json
import re
import runpy
import subprocess
import sys

import pytest

from tests.support import REPO, needs, run_here
from tests.support.cells import bound, checked, fault, placed


@pytest.fixture
def recipes(project):
    page = (REPO / "docs/guide/recipes.md").read_text()
    for name, code in re.findall(r"^```python\n# (\S+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        project.write(name, code)
    return project


@needs("torch")
def test_a_training_step(recipes, tmp_path):
    def placement():
        return placed(runpy.run_path(str(recipes.root / "studies/train_step.py"))["study"], batch=32)

    assert fault(placement(), "train", tmp_path) is None
    assert list(bound(placement(), "train").clock()(2).stages) == ["forward", "backward", "optimizer"]
    before = checked(placement(), "train", tmp_path).capture.output
    assert before == checked(placement(), "train", tmp_path).capture.output
    recipes.edit("studies/train_step.py", "loss.backward()", "(-loss).backward()")
    assert before != checked(placement(), "train", tmp_path).capture.output


@needs("torch")
def test_a_torchrun_job(recipes):
    """Once, since each execution imports PyTorch three times."""
    (variant,) = runpy.run_path(recipes.root / "studies/all_reduce.py")["study"].variants.values()
    arguments = [one.format(ranks=2, elements=3) for one in variant.call.argv[1:]]
    report = json.loads(subprocess.check_output([sys.executable, *arguments], cwd=recipes.root, timeout=300))
    assert (report["sum"], len(report["seconds"])) == ([0, 3, 6], 50)


def test_a_server_s_percentiles(recipes):
    recipes.edit("load.py", "range(500)", "range(20)")
    recipes.edit("studies/serving.py", "Study(grid", "Study(timed=False, grid")
    (result,) = run_here(recipes, "serving").results
    figures = {figure.name: figure.value for figure in result.figures}
    assert result.outputs.verdict == "new" and 0 < figures["p90"] <= figures["p99"]

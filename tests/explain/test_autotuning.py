"""Triton's own autotuner, with timings that make each process choose anew."""

import shutil
import subprocess

from tests.support import needs, opened
from watchd.config.state import AFRESH

STUDY = """
import os, pathlib
import torch, triton
import triton.language as tl
from watchd import Study

study = Study(timed=False, env={"TRITON_INTERPRET": "1"})
study.setup(lambda: torch.randn(1024))
TIMED = pathlib.Path(os.environ["TIMED"])

def bench(call, quantiles):
    # Of the three timings of each tuning, another is the best.
    TIMED.write_text(TIMED.read_text() + ".")
    tuning, config = divmod(len(TIMED.read_text()) - 1, 3)
    return [float(tuning % 3 != config)] * 3

@triton.autotune([triton.Config({"BLOCK": block}) for block in (16, 64, 256)], key=[], do_bench=bench)
@triton.jit
def sum_kernel(x, out, BLOCK: tl.constexpr):
    total = tl.zeros((BLOCK,), tl.float32)
    for start in tl.static_range(0, 1024, BLOCK):
        total += tl.load(x + start + tl.arange(0, BLOCK))
    tl.store(out + tl.arange(0, BLOCK), total)

@study.variant
def tuned(x):
    out = torch.zeros(256)
    sum_kernel[(1,)](x, out)
    return out
"""


@needs("torch", "triton")
def test_a_golden_holds_its_choice_and_another_choice_is_reported_as_that(project, tmp_path, monkeypatch):
    (timed := tmp_path / "timed").touch()
    monkeypatch.setenv("TIMED", str(timed))
    project.write("studies/sums.py", STUDY)
    project.commit()
    assert project.trigger(expect=0).cell("tuned")["became_golden"]

    project.watchd("baseline", "export", expect=0)
    subprocess.run(AFRESH, shell=True, cwd=project.root, check=True)
    shutil.rmtree(opened(project).cache, ignore_errors=True)
    assert project.watchd("baseline", "import", "--json", expect=0).json["goldens"][0]["outcome"] == "reproduced"

    shutil.rmtree(opened(project).cache / "builds")
    project.edit("studies/sums.py", "def bench", "# An edit elsewhere.\ndef bench")
    assert project.trigger(expect=0).cell("tuned")["outputs"]["verdict"] == "exact"
    assert timed.read_text() == "...", "it was tuned only once"

    project.edit("studies/sums.py", "total", "summed")
    cell = project.trigger(expect=1).cell("tuned")
    found = cell["explanation"]
    assert cell["outputs"]["verdict"] == "changed" and found["only_choices"]
    assert found["choices"] == [{"name": "sum_kernel", "golden": "BLOCK=16", "candidate": "BLOCK=64"}]
    assert "choice" in found["kernels"][0]["changed"]

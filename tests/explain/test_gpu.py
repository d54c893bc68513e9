"""Explanations of compiled Triton kernels, on a real GPU. With -s, each test prints what it found."""

import shutil

import pytest

from tests.explain.test_frameworks import line_of
from tests.support import opened

pytestmark = pytest.mark.gpu

KERNELS = """
import torch, triton
import triton.language as tl

@triton.jit
def bend_kernel(x, out, BLOCK: tl.constexpr = 1024):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at)
    tl.store(out + at, value * 2)

def bend(x):
    out = torch.empty_like(x)
    bend_kernel[lambda meta: (x.numel() // meta["BLOCK"],)](x, out)
    return out + 1

def waited(x):
    y = x.abs()
    return y

@triton.jit
def slope_kernel(x, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = x + tl.program_id(0) * BLOCK + at
    logits = tl.load(row).to(tl.float32)
    weights = tl.exp(logits - tl.max(logits))
    chances = weights / tl.sum(weights)
    tl.store(row, chances - (at == 0))

def slope(x):
    x = x.clone()
    slope_kernel[(len(x),)](x, x.shape[1])
    return x

@triton.autotune([triton.Config({"BLOCK": block}) for block in (128, 256, 512, 1024)], key=["n"])
@triton.jit
def sum_kernel(x, out, n, BLOCK: tl.constexpr):
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        total += tl.load(x + tl.program_id(0) * n + start + tl.arange(0, BLOCK))
    tl.store(out + tl.program_id(0), tl.sum(total))

def summed(x):
    out = x.new_empty(len(x))
    sum_kernel[(len(x),)](x, out, x.shape[1])
    return out
"""


def study(project, options, body):
    project.write("ops.py", KERNELS)
    project.write(
        "studies/card.py",
        f'import torch, ops\nfrom watchd import Study\nstudy = Study(needs="cuda", {options})\n{body}',
    )
    project.commit()


def explained(project):
    run = project.watchd("explain", "card", "HEAD", "--json", expect=1)
    print(run.err, run.json["studies"])
    for result in run.json["results"]:
        print(result["variant"], result["latency"], (result["explanation"] or {}) | {"flame": None})
    return run


def test_a_slower_kernel_is_named_with_its_machine_code_and_so_is_a_new_wait(project):
    setup = 'study.setup(lambda: torch.rand(1 << 24, device="cuda"))\n'
    options = 'clock="kernel", threshold=0.2'  # the wall clock would time the other users of a shared card
    study(project, options, setup + "study.variant(ops.bend)\nstudy.variant(ops.waited)")
    work = "other = value\n    for _ in range(40):\n        other = tl.sin(other)\n    "
    project.edit("ops.py", "tl.store(out + at, value * 2)", work + "tl.store(out + at, value * 2, mask=other < 9)")
    project.edit("ops.py", "y = x.abs()", "y = x.abs()\n    y.cumsum(0)[-1].item()")
    run = explained(project)

    found = run.cell("bend")["explanation"]
    first, (kernel,) = found["time"][0], found["kernels"]
    assert (first["name"], first["kind"], first["certain"]) == ("bend_kernel", "kernel", True)
    assert first["where"] == line_of(project, "ops.py", "bend_kernel[")
    assert (kernel["changed"], kernel["spills"][0]) == (["code"], 0)
    assert kernel["registers"][0] < kernel["registers"][1] and "+FFMA" in kernel["diff"]
    found = run.cell("waited")["explanation"]
    assert found["time"][0]["where"] == line_of(project, "ops.py", "cumsum")
    assert {count["name"] for count in found["counts"]} == {"synchronisations", "copies"}
    assert all(kernel["changed"] == ["added"] for kernel in found["kernels"])


def test_a_kernel_that_rounds_too_early_is_named_and_its_accuracy_falls(project):
    body = (
        'first = lambda: torch.arange(1024, device="cuda") == 0\n'
        'study.setup(lambda: (torch.randn(1024, 1024, device="cuda") + 14 * first()).bfloat16())\n'
        'study.reference(lambda x: (x.double().softmax(1) - first().double()).bfloat16(), name="plain")\n'
        "study.variant(ops.slope, atol=1e-2)"
    )
    study(project, "timed=False", body)
    project.edit("ops.py", "chances - (at", "chances.to(tl.bfloat16).to(tl.float32) - (at")
    cell = explained(project).cell("slope")
    bits = cell["explanation"]["bits"]
    assert (bits["operator"], bits["certain"]) == ("slope_kernel", True)
    assert bits["where"] == line_of(project, "ops.py", "slope_kernel[")
    assert cell["outputs"]["accuracy"]["verdict"] == "worse"


def test_an_autotuned_kernel_holds_its_golden_when_its_caches_are_lost(project):
    study(
        project, "timed=False", 'study.setup(lambda: torch.randn(64, 4096, device="cuda"))\nstudy.variant(ops.summed)'
    )
    assert project.trigger(expect=0).cell("summed")["became_golden"]
    builds = opened(project).cache / "builds"
    (chosen,) = {path.read_text() for path in builds.glob("**/choices/sum_kernel.*")}
    shutil.rmtree(builds)
    project.edit("ops.py", "def summed", "# An edit elsewhere.\ndef summed")
    project.commit()
    assert project.trigger(expect=0).cell("summed")["outputs"]["verdict"] == "exact"
    assert {path.read_text() for path in builds.glob("**/choices/sum_kernel.*")} == {chosen}
    print("held", chosen)

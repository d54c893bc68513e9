"""Runs on a Hopper GPU."""

from pathlib import Path

from benchmarks.cost.runs import edit_harmlessly, shipped_project, timed_run
from benchmarks.projects import last_release, write

EIGHT_CELLS = """
import torch
from norms import Norm
from watchd import Study

study = Study({"norm": ["rms", "layer"], "rows": [2048, 4096], "width": [2048, 4096]}, needs="cuda", clock="event")

@study.setup
def inputs(rows, width):
    x, w, dy = (torch.randn(n, dtype=torch.bfloat16, device="cuda") for n in ((rows, width), width, (rows, width)))
    return x.requires_grad_(), w.requires_grad_(), dy

@study.variant
def triton(x, w, dy, norm):
    y = Norm.apply(x, w, norm == "layer")
    return y.detach(), *torch.autograd.grad(y, (x, w), dy)
"""
ONE_CELL = """
import torch
from kernels.planted import ROWS
from kernels.swiglu import fused_swiglu
from watchd import Study

study = Study(needs="cuda", clock="graph", cold=True, threshold=0.005)
N, K = 16384, 6144

@study.setup
def inputs():
    shapes = (1, K), (N * 102 // 100, K), (N * 102 // 100, K)
    return tuple(torch.empty(shape, dtype=torch.bfloat16, device="cuda").normal_(std=0.02) for shape in shapes)

@study.variant
def fused(x, up, gate):
    return fused_swiglu(x, up[:ROWS], gate[:ROWS])[:, :N]
"""


def eight_cells(folder: Path) -> None:
    """Goldens, and then a harmless edit: for the release once, between two of today's."""
    norms = Path(__file__).with_name("norms.py").read_text()
    versions = {"today": None, "release": last_release(folder)}
    for name, release in versions.items():
        write(folder / name, {"studies/eight.py": EIGHT_CELLS, "norms.py": norms})
        timed_run(f"{name}, goldens", folder / name, "--budget", 0.1, release=release)
    for name in ("today", "release", "today"):
        edit_harmlessly(folder / name / "norms.py")
        timed_run(f"{name}, a harmless edit", folder / name, release=versions[name])


def one_percent(folder: Path) -> None:
    root = shipped_project(folder / "one")
    write(root, {"studies/one.py": ONE_CELL, "kernels/planted.py": "ROWS = 16384\n"})
    timed_run("goldens", root, "one", "--outputs-only")
    for number in range(5):
        for planted in (0.01, 0.0):
            write(root, {"kernels/planted.py": f"ROWS = {round(16384 * (1 + planted))}  # try {number}\n"})
            timed_run(f"{planted:+.0%} work", root, "one")


def full_profile(family: str, folder: Path) -> None:
    """Its goldens are recorded if there are none. Every file of its kernels is then edited."""
    root, arguments = folder / family, (f"{family}*" if family == "drafter" else family, "--profile", "full")
    if not root.exists():
        timed_run("goldens", shipped_project(root), *arguments, "--outputs-only")
    for path in (root / "kernels" / family).rglob("*.py"):
        edit_harmlessly(path)
    timed_run(f"{family}, a harmless edit", root, *arguments)

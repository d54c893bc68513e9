"""watchd on a Hopper GPU.

python -m benchmarks.gpu swiglu FOLDER         the full profile: goldens, a harmless edit, then two planted faults
python -m benchmarks.gpu one-percent FOLDER    one cell with 1% more work, and with none, three times each
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

from benchmarks.projects import trigger, watchd, write
from watchd.config.project import open_project
from watchd.store import runs
from watchd.store.database import open_store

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
FUSED_LOOP = "        k = start + tl.arange(0, BLOCK_K)\n        rows ="
FAULTS = {
    "a much worse tile in the fused kernel": (
        "    return _launch(_fused_kernel, x, up, gate)",
        "    TILE['BLOCK_K'], tuned = 16, TILE['BLOCK_K']\n"
        "    out = _launch(_fused_kernel, x, up, gate)\n    TILE['BLOCK_K'] = tuned\n    return out",
    ),
    "the fused kernel sums from the far end of K": (FUSED_LOOP, FUSED_LOOP.replace("start +", "K - BLOCK_K - start +")),
}


def swiglu(root: Path) -> None:
    watchd(root, "init", "--example", "swiglu")
    kernel = root / "kernels" / "swiglu" / "matmuls.py"
    original = kernel.read_text()
    _show(root, "first run", "--budget", 30)
    kernel.write_text(original + "\n# A harmless edit, so that the candidate is another build.\n")
    _show(root, "a harmless edit", "--budget", 370)
    project = open_project(root)
    with open_store(project) as store:
        report = runs.load_report(store, runs.recent_runs(store, 1)[0])
    verdicts = Counter(result.latency.verdict for result in report.results if result.latency)
    print(f"decided: {1 - verdicts['inconclusive'] / verdicts.total():.1%} of {dict(verdicts)}", flush=True)
    print(replace(report.studies[0], results=(), summaries=(), gpu=report.studies[0].gpu[-1:]))
    for name, (old, new) in FAULTS.items():
        assert old in original
        kernel.write_text(original.replace(old, new))
        _show(
            root,
            name,
            "--case",
            "mode=graph",
            "--case",
            "m=8",
            "--case",
            "shape=llama2_7b",
            "--case",
            "shape=gpt_neox_20b",
        )


def _show(root: Path, title: str, *more: object) -> None:
    arguments = ("trigger", "swiglu", "--profile", "full", *more)
    done, seconds = watchd(root, *arguments, show=True)
    print(
        f"## {title}: watchd {' '.join(map(str, arguments))}: exit {done.returncode}, {seconds:.0f} s\n{done.stdout}",
        flush=True,
    )


def one_percent(root: Path) -> None:
    watchd(root, "init", "--example", "swiglu")
    write(root, {"studies/one.py": ONE_CELL, "kernels/planted.py": "ROWS = 16384\n"})
    trigger(root, "one", "--budget", 1)
    for number in range(3):
        for planted in (0.01, 0.0):
            write(root, {"kernels/planted.py": f"ROWS = {round(16384 * (1 + planted))}  # try {number}\n"})
            report, seconds = trigger(root, "one", "--budget", 90)
            (result,), spent = report["results"], report["studies"][0]["seconds"]
            found = result["latency"]
            print(
                f"{planted:+.0%} work: {found['verdict']} {found['change']:+.2%} "
                f"[{found['low']:+.2%}, {found['high']:+.2%}], "
                f"outputs {result['outputs']['verdict']}, "
                f"{found['rounds']} rounds in {spent:.0f} s, {seconds:.0f} s in all",
                flush=True,
            )


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    {"swiglu": swiglu, "one-percent": one_percent}[sys.argv[1]](folder)

"""Peak memory of watchd's whole process tree on very large outputs: `python -m benchmarks.large_outputs`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

TARGET = 3.0  # times the output's size
STUDY = """
import numpy as np
from watchd import Study

study = Study(grid={{"rows": [{rows}]}})

@study.setup
def inputs(rows):
    return np.random.rand(rows, 1).astype("float32"), np.random.rand(1 << 18).astype("float32")

@study.reference
def product(column, row):
    return column * row

@study.variant(rtol=1e-6)
def nudged(column, row):
    out = column * row
    out[-1, -{nudged}:] = np.nextafter(out[-1, -{nudged}:], np.float32(2))
    return out
"""


def resident(root: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_info().rss
    return total


def trigger(project: Path) -> tuple[dict[str, Any], int]:
    """The outputs part of the variant's result, and the peak of resident bytes."""
    argv = [sys.executable, "-m", "watchd", "trigger", "--project", str(project), "--json", "--budget", "1"]
    with tempfile.TemporaryFile() as report:
        process = subprocess.Popen(argv, stdout=report, env=os.environ | {"WATCHD_LOCK": str(project / ".watchd/lock")})
        root, peak = psutil.Process(process.pid), 0
        while process.poll() is None:
            peak = max(peak, resident(root))
            time.sleep(0.02)
        report.seek(0)
        results = json.load(report)["results"]
    if failed := [result["reason"] for result in results if result["status"] != "ok"]:
        raise SystemExit(failed[0])
    return next(result["outputs"] for result in results if result["variant"] == "nudged"), peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=1024, help="size of each output")
    options = parser.parse_args()
    held = True
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder) / "studies" / "large.py"
        study.parent.mkdir()
        for nudged, expected in ((1, ("new", None)), (4, ("changed", 3))):
            study.write_text(STUDY.format(rows=options.mib, nudged=nudged))
            start = time.monotonic()
            outputs, peak = trigger(Path(folder))
            ratio = peak / (options.mib << 20)
            held &= ratio <= TARGET and (outputs["verdict"], outputs["differing"]) == expected
            print(
                f"{outputs['verdict']:8} differing {outputs['differing'] or 0}  peak {peak >> 20:,} MiB, "
                f"{ratio:.2f} times the output (target {TARGET:g})  {time.monotonic() - start:.0f} s",
                flush=True,
            )
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())

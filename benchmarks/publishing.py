"""Time, memory and size of the site over a generated history: `python -m benchmarks.publishing`."""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.generated_history import STUDIES, extend_history
from watchd.config.project import open_project
from watchd.site.publishing import publish

MB = 1e6


def measured(root: Path, whole: bool) -> tuple[float, float]:
    """Seconds and peak bytes of a process of its own, start-up included."""
    start = time.monotonic()
    argv = [sys.executable, "-m", "benchmarks.publishing", "--publish", str(root), *["--whole"] * whole]
    peak = json.loads(subprocess.run(argv, check=True, stdout=subprocess.PIPE).stdout)
    return time.monotonic() - start, peak


def peak_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # Linux's own figure starts from the parent's size
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def overview_bytes(site: Path) -> int:
    """With all that it loads."""
    page = (site / "index.html").read_text()
    loaded = [
        path for path in (*site.glob("assets/*"), *site.glob("data/*.js")) if f'"{path.relative_to(site)}' in page
    ]
    return sum(path.stat().st_size for path in (site / "index.html", *loaded))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=2000, help=f"a multiple of {4 * STUDIES}")
    parser.add_argument("--runs", type=int, default=365)
    parser.add_argument("--no-tenfold", action="store_true", help="skip the long history, which takes minutes")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="make the project here, and leave it")
    parser.add_argument("--publish", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--whole", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.publish:
        publish(open_project(options.publish), None if options.whole else ())
        print(peak_bytes())
        return 0
    held = []

    def show(what: str, figure: float, unit: str, most: float | None = None) -> None:
        held.append(most is None or figure <= most)
        target = "" if most is None else f"at most {most:,g}: {'met' if held[-1] else 'MISSED'}"
        print(f"{what:58}{figure:9,.2f} {unit:6}{target}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        root = (options.keep or Path(folder) / "kernels").resolve()
        (root / "studies").mkdir(parents=True)
        project, cells, runs = open_project(root), options.cells, options.runs
        extend_history(project, cells, range(runs))
        seconds, peak = measured(root, whole=True)
        show(f"publish {cells:,} cells over {runs:,} runs", seconds, "s", 30)
        show("  peak memory", peak / MB, "MB", 1000)
        show("  the overview, with all that it loads", overview_bytes(project.site) / MB, "MB", 1)
        show("  the site", sum(path.stat().st_size for path in project.site.rglob("*")) / MB, "MB")
        extend_history(project, cells, range(runs, runs + 1))
        show("add one run", measured(root, whole=False)[0], "s", 10)
        if not options.no_tenfold:
            extend_history(project, cells, range(runs + 1, 10 * runs))
            os.sync()
            longer, higher = measured(root, whole=True)
            show(f"publish {cells:,} cells over {10 * runs:,} runs", longer, "s")
            show("  its time, over the first", longer / seconds, "times", 12)
            show("  its peak memory, over the first", higher / peak, "times", 12)
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())

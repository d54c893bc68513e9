"""One verdict from each tool on two versions of a workload, every tool set to flag 1%."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.detection.workloads import STUDY, commit
from benchmarks.projects import watchd, write

PEERS = ("asv==0.6.6", "virtualenv", "pyperf==2.11.*", "pytest-benchmark==5.3.*")
VARIABLES = os.environ | {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}
SUITE = "import work\n\nINPUTS = work.inputs()\n\n"
INSTALL = "import shutil, sysconfig; shutil.copy('{build_dir}/work.py', sysconfig.get_path('purelib'))"
ASV = {
    "version": 1,
    "project": "work",
    "repo": ".",
    "branches": ["main"],
    "environment_type": "virtualenv",
    "build_command": [],
    "install_command": [f'python -c "{INSTALL}"'],
    "uninstall_command": [],
}


@dataclass(frozen=True)
class Verdict:
    word: str  # "slower", "faster", "same", "inconclusive" or "other alarm"
    seconds: float  # the whole command, or commands
    change: float | None = None


def ask_watchd(root: Path, old: str, new: str, release: Path | None = None) -> Verdict:
    first, second = commit(root, {"studies/one.py": STUDY, "work.py": old}), commit(root, {"work.py": new})
    done, seconds = watchd(root, "compare", first, second, "--json", release=release)
    (result,) = json.loads(done.stdout)["results"]
    word = result["latency"]["verdict"]
    # An alarm on some other figure is a false one, and never a catch.
    return Verdict(
        "other alarm" if done.returncode and word != "slower" else word, seconds, result["latency"]["change"]
    )


def install_peers(folder: Path) -> Path:
    if not (folder / "bin" / "asv").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *PEERS], check=True)
        _share_frameworks(folder)
    return folder / "bin"


def _share_frameworks(environment: Path) -> None:
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "frameworks.pth").write_text("\n".join(path for path in sys.path if path.endswith("site-packages")))


def _run(root: Path, *argv: object) -> str:
    done = subprocess.run([str(part) for part in argv], cwd=root, env=VARIABLES, capture_output=True, text=True)
    if done.returncode not in (0, 1) or "Traceback" in done.stdout + done.stderr:
        raise RuntimeError(f"{argv} exited with {done.returncode}:\n{done.stdout}\n{done.stderr}")
    return done.stdout


def ask_asv(programs: Path, root: Path, old: str, new: str) -> Verdict:
    suite = {"benchmarks/__init__.py": "", "benchmarks/one.py": SUITE + "def time_run():\n    work.run(*INPUTS)\n"}
    first = commit(root, {"asv.conf.json": json.dumps(ASV), "work.py": old, **suite})
    second = commit(root, {"work.py": new})
    if not (root / "env").exists():
        _run(root, programs / "asv", "machine", "--yes")
        _run(root, programs / "asv", "setup")
        _share_frameworks(next((root / "env").iterdir()))
    start = time.monotonic()
    out = _run(root, programs / "asv", "continuous", "--interleave-rounds", "--factor", 1.01, first, second)
    if "BENCHMARKS" not in out or "failed" in out:
        raise RuntimeError(out)
    word = "slower" if "PERFORMANCE DECREASED" in out else "faster" if "PERFORMANCE INCREASED" in out else "same"
    return Verdict(word, time.monotonic() - start)


def ask_pyperf(programs: Path, root: Path, old: str, new: str) -> Verdict:
    start = time.monotonic()
    for side, code in (("old", old), ("new", new)):
        write(
            root / side,
            {
                "work.py": code,
                "bench.py": SUITE + "import pyperf\npyperf.Runner().bench_func('run', work.run, *INPUTS)\n",
            },
        )
        (root / f"{side}.json").unlink(missing_ok=True)
        _run(
            root / side,
            programs / "python",
            "-B",
            "bench.py",
            "--fast",
            "--copy-env",
            "-o",
            root / f"{side}.json",
        )
    out = _run(root, programs / "python", "-m", "pyperf", "compare_to", "--min-speed", 1, "old.json", "new.json")
    return Verdict(next((word for word in ("slower", "faster") if word in out), "same"), time.monotonic() - start)


def ask_pytest_benchmark(programs: Path, root: Path, old: str, new: str) -> Verdict:
    start, medians = time.monotonic(), []
    for side, code in (("old", old), ("new", new)):
        write(
            root / side,
            {"work.py": code, "test_run.py": SUITE + "def test_run(benchmark):\n    benchmark(work.run, *INPUTS)\n"},
        )
        _run(
            root / side,
            programs / "python",
            "-B",
            "-m",
            "pytest",
            "-p",
            "pytest_benchmark.plugin",
            "--benchmark-json=out.json",
        )
        medians.append(json.loads((root / side / "out.json").read_text())["benchmarks"][0]["stats"]["median"])
    change = medians[1] / medians[0] - 1
    return Verdict(
        "slower" if change > 0.01 else "faster" if change < -0.01 else "same", time.monotonic() - start, change
    )


ASK_PEER = {"asv": ask_asv, "pyperf": ask_pyperf, "pytest-benchmark": ask_pytest_benchmark}

"""Whole commands, timed, with a line on what each found."""

import json
import secrets
import shutil
from collections import Counter
from pathlib import Path

from benchmarks.cost.phases import terminal
from benchmarks.projects import watchd

CHECKOUT = Path(__file__).parents[2]


def shipped_project(root: Path, checkout: Path = CHECKOUT) -> Path:
    for name in ("kernels", "studies"):
        shutil.copytree(checkout / name, root / name, ignore=shutil.ignore_patterns("__pycache__"))
    return root


def edit_harmlessly(path: Path) -> None:
    """Above the code, so that every function is on another line."""
    path.write_text(f"# {secrets.token_hex(8)}\n{path.read_text()}")


def timed_run(title: str, root: Path, *arguments: object, release: Path | None = None) -> None:
    """The whole report and its progress are left in the folder above the project's."""
    with terminal(root.with_suffix(".progress")) as (stderr, phases):
        done, seconds = watchd(root, "trigger", "--json", *arguments, stderr=stderr, release=release)
    root.with_suffix(".json").write_text(done.stdout)
    report = json.loads(done.stdout)
    timed = [result["latency"] for result in report["results"] if result["latency"]]
    verdicts = Counter(latency["verdict"] for latency in timed)
    outputs = Counter(one["outputs"]["verdict"] if one["outputs"] else one["status"] for one in report["results"])
    change = f", {timed[0]['change']:+.2%}" if len(timed) == 1 and timed[0]["change"] is not None else ""
    profile = ", ".join(f"{phase} {spent:.1f}" for phase, spent in phases.items())
    moved = Counter(
        f"{one['name']} {one['verdict']}"
        for result in report["results"]
        for one in result["figures"]
        if one["verdict"] in ("slower", "worse")
    )
    print(
        f"{title}: {seconds:.1f} s ({profile}); status {done.returncode}; "
        f"times {dict(verdicts)}{change}; outputs {dict(outputs)}" + f"; figures {dict(moved)}" * bool(moved),
        flush=True,
    )

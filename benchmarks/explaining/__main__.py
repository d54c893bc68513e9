"""Plants slowdowns and bit changes, and counts how often the explanation puts the planted place first.

    python -m benchmarks.explaining FOLDER [--count 30] [--kind changed] [--outputs-only]

Each result is kept in FOLDER as it comes, so a second start goes on where the first one ended.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.explaining.plants import REPOSITORY, Plant, draw_plant
from benchmarks.projects import watchd

KINDS = ("slower", "changed")
FIRST_SHARE = 0.9
MOST_ADDED = 0.5


def project_for(plant: Plant, folder: Path) -> Path:
    source = REPOSITORY / plant.target.project
    if not (root := folder / (Path(plant.target.project).name or "shipped")).exists():
        for part in ("studies", "kernels") if plant.target.project == "." else (".",):
            shutil.copytree(source / part, root / part, ignore=shutil.ignore_patterns("__pycache__", ".watchd"))
        for command in ("init -q", "add -A", "-c user.name=b -c user.email=b@example.invalid commit -qm golden"):
            subprocess.run(["git", *command.split()], cwd=root, check=True)
    subprocess.run(["git", "checkout", "-q", "."], cwd=root, check=True)
    return root


def measure(kind: str, number: int, folder: Path, options: list[str]) -> dict[str, Any]:
    plant = draw_plant(kind, number)
    root = project_for(plant, folder)
    (root / plant.target.file).write_text(plant.text)
    done, seconds = watchd(root, "compare", "HEAD", "--json", *plant.target.options.split(), *options)
    report = json.loads(done.stdout)
    (result,), explaining = report["results"], report["studies"][0]["explaining"]
    explanation = result["explanation"] or {}
    if kind == "slower":
        found, first = result["latency"]["verdict"] == "slower", (explanation.get("time") or [{}])[0]
    else:
        found, first = result["outputs"]["verdict"] in ("changed", "wrong"), explanation.get("bits") or {}
    if plant.kernel:
        right = first.get("name", first.get("operator")) == plant.kernel
    else:
        right = first.get("where") == plant.where and (kind == "slower" or plant.module in (None, first["module"]))
    return {
        "kind": kind,
        "number": number,
        "study": result["study"],
        "planted": [plant.kernel or plant.where, plant.module, plant.what],
        "change": result["latency"] and result["latency"]["change"],
        "found": found,
        "right": right,
        "first": first,
        "reason": explanation.get("reason"),
        "seconds": seconds,
        "added": explaining / (seconds - explaining),
    }


def summarise(rows: list[dict[str, Any]]) -> bool:
    """Whether the targets are met. A plant that watchd did not find has no explanation, and counts as a miss."""
    met = True
    for kind in KINDS:
        if own := [row for row in rows if row["kind"] == kind]:
            right, added = sum(row["right"] for row in own), [row["added"] for row in own]
            certain = [row for row in own if row["first"].get("certain")]
            misled = sum(not row["right"] for row in certain)
            print(
                f"{kind}: {len(own)} planted, {sum(row['found'] for row in own)} found, {right} ranked first; "
                f"{len(certain)} stated as certain, {misled} of them wrong; "
                f"explaining added {median(added):.0%} in the median and {max(added):.0%} at most"
            )
            met &= right >= FIRST_SHARE * len(own) and not misled and max(added) <= MOST_ADDED
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=30, help="of each kind")
    parser.add_argument("--kind", choices=KINDS, help="only this one")
    parser.add_argument("--outputs-only", action="store_true", help="bit changes, in runs that time nothing")
    arguments = parser.parse_args()
    options = ["--outputs-only"] * arguments.outputs_only
    kinds = ["changed"] if options else [arguments.kind] if arguments.kind else KINDS
    (folder := arguments.folder.absolute()).mkdir(parents=True, exist_ok=True)
    rows = []
    for number in range(arguments.count):
        for kind in kinds:
            if not (kept := folder / f"{kind}-{number}{''.join(options)}.json").exists():
                kept.write_text(json.dumps(measure(kind, number, folder, options)))
            rows.append(row := json.loads(kept.read_text()))
            outcome = "first" if row["right"] else "MISSED" if row["found"] else "NOT FOUND"
            print(f"{kind} {number} {row['study']}: {outcome}, {row['planted'][0]}, {row['seconds']:.0f} s", flush=True)
    return 0 if summarise(rows) else 1


if __name__ == "__main__":
    sys.exit(main())

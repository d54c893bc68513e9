"""python -m benchmarks.bisection FOLDER [TRIES]: plants a guilty commit among 64, and counts how often it is named.

Each try is appended to FOLDER/tries.jsonl, and the same command goes on from there. Run nothing else meanwhile.
It exits with 1 when a target is missed.
"""

import json
import random
import shlex
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

from benchmarks.detection.workloads import STUDY, commit, source
from benchmarks.projects import write
from benchmarks.usage import parser_for
from watchd.files import remove

COMMITS, PLANTED = 64, 0.05
TRIES, BIT_TRIES = 20, 4
LEAST_NAMED, MOST_BUILDS = 0.9, 8
NEAR = (-4, -3, -2, 1, 2, 3, 4)  # where a broken commit may stand, from the guilty one


@dataclass(frozen=True)
class Try:
    kind: str
    guilty: int
    broken: list[int]
    outcome: str
    named: int | None
    builds: int  # besides the two ends
    pairings: int
    seconds: float


def plant(root: Path, kind: str, guilty: int, broken: list[int], draw: random.Random) -> list[str]:
    """The good commit, and 64 after it. Of two broken ones, one does not build, and the other's study fails."""
    build = f"echo >> {shlex.quote(str(root.with_name('builds')))} && sh build.sh"
    write(root, {"watchd.toml": f"build.commands = [{json.dumps(build)}]\n"})
    commits = []
    for number in range(COMMITS + 1):
        work = source("interpreter", PLANTED * (kind == "slower" and number >= guilty), draw)
        if kind == "changed":
            work = work.replace("return state >= 0", f"return {1.0 + 2.0**-52 * (number >= guilty)!r}")
        if number in broken[1:]:
            work += "\nraise RuntimeError('half a refactoring')\n"
        script = f"exit {int(number in broken[:1])}\n"
        commits.append(commit(root, {"studies/work.py": STUDY, "work.py": work, "build.sh": script}))
    return commits


def attempt(folder: Path, kind: str, seed: int) -> Try:
    draw, root = random.Random(f"{kind} {seed}"), folder / "try" / "project"
    guilty = draw.randint(1, COMMITS)
    near = [guilty + step for step in NEAR if 0 < guilty + step < COMMITS]
    broken = draw.sample(near, 2) if kind == "slower" else []
    remove(root.parent)
    commits = plant(root, kind, guilty, broken, draw)
    start = time.monotonic()
    arguments = ["bisect", "work", "--good", commits[0], "--bad", commits[-1], "--json"]
    done = subprocess.run([sys.executable, "-P", "-m", "watchd", *arguments], cwd=root, text=True, capture_output=True)
    seconds = time.monotonic() - start
    (folder / f"{kind}-{seed}.log").write_text(done.stderr + done.stdout)
    found = json.loads(done.stdout)
    named = found["commit"] and commits.index(found["commit"])
    builds = len(root.with_name("builds").read_text()) - 2
    return Try(kind, guilty, broken, found["outcome"], named, builds, found["pairings"], seconds)


def table(tries: list[Try]) -> bool:
    print("| planted | tries | named | named wrongly | none named | builds: mean, most | pairings | seconds | target |")
    print("|---" * 9 + "|")
    met = []
    for kind, label in (("slower", f"{PLANTED:+.0%}, two broken commits near it"), ("changed", "one changed bit")):
        own = [one for one in tries if one.kind == kind]
        right, unnamed = sum(one.named == one.guilty for one in own), sum(one.named is None for one in own)
        wrong, builds = len(own) - right - unnamed, [one.builds for one in own]
        if kind == "slower":
            met.append(right >= LEAST_NAMED * len(own) and not wrong)
        else:
            met.append(right == len(own) and max(builds) <= MOST_BUILDS)
        print(
            f"| {label} | {len(own)} | {right} | {wrong} | {unnamed} | {fmean(builds):.1f}, {max(builds)} "
            f"| {fmean(one.pairings for one in own):.1f} | {fmean(one.seconds for one in own):.1f} "
            f"| {'met' if met[-1] else 'MISSED'} |"
        )
    return all(met)


def main(folder: Path, count: int) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    book = folder / "tries.jsonl"
    tries = [Try(**json.loads(line)) for line in book.read_text().splitlines()] if book.exists() else []
    for kind, wanted in (("changed", min(count, BIT_TRIES)), ("slower", count)):
        for seed in range(sum(one.kind == kind for one in tries), wanted):
            tries.append(attempt(folder, kind, seed))
            with book.open("a") as file:
                file.write(json.dumps(asdict(tries[-1])) + "\n")
            print(tries[-1], file=sys.stderr, flush=True)
    return table(tries)


if __name__ == "__main__":
    parser = parser_for(__doc__, "folder")
    parser.add_argument("tries", type=int, nargs="?", default=TRIES)
    asked = parser.parse_args()
    sys.exit(not main(asked.folder, asked.tries))

"""python -m benchmarks.detection FOLDER [PART...]: plants slowdowns, and counts who catches them.

Parts: sooner, peers, own (only watchd's rows of peers), harmless, overhead; `table` only prints. Each verdict is
appended to FOLDER/verdicts.jsonl, and a part that is run again goes on from there. Run nothing else meanwhile.
"""

import json
import random
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, median

from benchmarks.detection.tools import ASK_PEER, Verdict, ask_watchd, install_peers
from benchmarks.detection.workloads import source
from benchmarks.projects import RELEASE, last_release, trigger, watchd
from benchmarks.usage import parser_for

HARMLESS = {"pytorch": 120, "jax": 30, "mlx": 50, "interpreter": 80, "blas": 20}
TRIES = 20


@dataclass(frozen=True)
class Kind:
    tool: str
    workload: str
    planted: float


class Book:
    def __init__(self, folder: Path) -> None:
        self.folder, self.path, self.draw = folder, folder / "verdicts.jsonl", random.Random()
        self.verdicts: dict[Kind, list[Verdict]] = {}
        for line in self.path.read_text().splitlines() if self.path.exists() else ():
            kind, verdict = json.loads(line)
            self.verdicts.setdefault(Kind(**kind), []).append(Verdict(**verdict))

    def words(self, kind: Kind) -> Counter[str]:
        return Counter(verdict.word for verdict in self.verdicts.get(kind, ()))

    def ask(self, kind: Kind) -> None:
        old, new = source(kind.workload, 0, self.draw), source(kind.workload, kind.planted, self.draw)
        root = self.folder / f"{kind.tool}-{kind.workload}"
        if kind.tool in ASK_PEER:
            verdict = ASK_PEER[kind.tool](install_peers(self.folder / "peers"), root, old, new)
        else:
            verdict = ask_watchd(root, old, new, last_release(self.folder) if kind.tool == RELEASE else None)
        self.verdicts.setdefault(kind, []).append(verdict)
        with self.path.open("a") as file:
            file.write(json.dumps([asdict(kind), asdict(verdict)]) + "\n")
        print(kind, verdict, file=sys.stderr, flush=True)

    def fill(self, counts: dict[Kind, int]) -> None:
        """In turns, so that all kinds meet the machine's moods alike."""
        while waiting := [kind for kind, count in counts.items() if self.words(kind).total() < count]:
            for kind in waiting:
                self.ask(kind)


def _each(tools: Sequence[str], workloads: Sequence[str], planted: Sequence[float], tries: int) -> dict[Kind, int]:
    return {Kind(tool, name, size): tries for name in workloads for size in planted for tool in tools}


def sooner(book: Book) -> None:
    book.fill(_each((RELEASE, "watchd"), ("pytorch", "jax"), (0.0, 0.05), 3))


def peers(book: Book, tools: Sequence[str] = (*ASK_PEER, "watchd")) -> None:
    book.fill(_each(tools, ("interpreter", "pytorch"), (0.0, 0.02), TRIES))


def own(book: Book) -> None:
    peers(book, ("watchd",))


def harmless(book: Book) -> None:
    book.fill({Kind("watchd", name, 0.0): count for name, count in HARMLESS.items()})


def overhead(book: Book) -> None:
    root = book.folder / "starter"
    root.mkdir(exist_ok=True)
    watchd(root, "init")
    runs = [trigger(root, "--budget", 0.5) for _ in range(10)]
    outside = [seconds - report["studies"][0]["seconds"] for report, seconds in runs]
    print(f"trigger on the starter study, outside its rounds: first run {outside[0]:.2f} s; ", end="")
    print(f"then median {median(outside[1:]):.2f} s, most {max(outside[1:]):.2f} s")


def table(book: Book) -> None:
    print("| tool | workload | planted | tries | slower | faster | same | inconclusive | other | change | seconds |")
    for kind in sorted(book.verdicts, key=lambda kind: (kind.tool, kind.planted, kind.workload)):
        verdicts, words = book.verdicts[kind], book.words(kind)
        changes = [verdict.change for verdict in verdicts if verdict.change is not None]
        counts = " | ".join(str(words[word]) for word in ("slower", "faster", "same", "inconclusive", "other alarm"))
        print(
            f"| {kind.tool} | {kind.workload} | {kind.planted:+.0%} "
            f"| {len(verdicts)} | {counts} | {f'{fmean(changes):+.1%}' if changes else ''} "
            f"| {fmean(verdict.seconds for verdict in verdicts):.1f} |"
        )


PARTS: dict[str, Callable[[Book], None]] = {
    "overhead": overhead,
    "peers": peers,
    "own": own,
    "sooner": sooner,
    "harmless": harmless,
    "table": table,
}

if __name__ == "__main__":
    parser = parser_for(__doc__, "folder")
    parser.add_argument("parts", nargs="*", default=PARTS)
    asked = parser.parse_args()
    asked.folder.mkdir(parents=True, exist_ok=True)
    for part in asked.parts:
        PARTS[part](Book(asked.folder))

"""Runs that need no GPU."""

from pathlib import Path

from benchmarks.cost.runs import CHECKOUT, edit_harmlessly, shipped_project, timed_run
from benchmarks.projects import last_release, watchd, write

MANY_CELLS = """
import work
from watchd import Study

study = Study({"start": range(1000)})
study.variant(work.run)
"""
TEN_MICROSECONDS = """
def run(start):
    state = start
    for step in range(200):
        state = (state * 31 + step) & 0xFFFF
    return state
"""


def no_edit(folder: Path) -> None:
    """What a second `make run` does: each version's own studies, on the quick profile. Goldens are recorded once."""
    versions = {"release": last_release(folder), "today": None}
    for name, release in versions.items():
        if not (root := folder / name).exists():
            shipped_project(root, release or CHECKOUT)
            timed_run(f"{name}, goldens", root, "--budget", 0.1, release=release)
    for name, release in versions.items():
        timed_run(f"{name}, no edit", folder / name, release=release)


def many_cells(folder: Path) -> None:
    write(root := folder / "many", {"studies/many.py": MANY_CELLS, "work.py": TEN_MICROSECONDS})
    timed_run("goldens", root, "--outputs-only")
    edit_harmlessly(root / "work.py")
    timed_run("1,000 cells, a harmless edit", root)


def ten_edits(folder: Path) -> None:
    """Harmless edits to all the code of the shipped studies and the pretrained example. It goes on where it stopped."""
    shipped, example, tally = folder / "shipped", folder / "pretrained", folder / "edits.txt"
    if not tally.exists():
        example.mkdir(parents=True)
        watchd(example, "init", "--example", "distilgpt2")
        for root in (shipped_project(shipped), example):
            timed_run(f"{root.name}, goldens", root, "--outputs-only")
        tally.write_text("0")
    for number in range(int(tally.read_text()) + 1, 11):
        for path in (*(shipped / "kernels").rglob("*.py"), example / "decoding.py"):
            edit_harmlessly(path)
        for root in (shipped, example):
            timed_run(f"{root.name}, edit {number}", root)
        tally.write_text(str(number))

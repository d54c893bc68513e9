"""Results as columns, in files of their own: a run's page reads its own, and a comparison reads any two."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from watchd.records.builds import Cell, digest_of, spell_case
from watchd.records.results import Run
from watchd.site.pages import columns
from watchd.site.pages.rendering import File, Site, loadable
from watchd.text import phrases

_COLUMNS = ("seconds", "change", "low", "high", "speedup", "word", "status", "latency", "outputs", "speed")
_FLAGS = ("interpreted", "advisory", "compared", "bit_equal")


def run_table(run: str) -> str:
    return f"data/results/{run}.js"


def machine_table(machine: str) -> str:
    return f"data/latest/{digest_of(machine)[:16]}.js"


class Tables:
    def __init__(self, site: Site) -> None:
        self.site, self.ledger = site, site.ledger
        self.listings: dict[bytes, File] = {}
        # Both end with the entry of "none", which a place of -1 picks.
        ours = [*(run.build.id if run.build else "" for run in self.ledger.runs), ""]
        theirs = [*(golden.build.id for golden in self.ledger.goldens), ""]
        self.builds, numbers = np.unique(ours + theirs, return_inverse=True)
        self.ours, self.theirs = numbers[: len(ours)], numbers[len(ours) :]

    def of_run(self, run: Run) -> Iterator[File]:
        return self._files(run_table(run.id), self.site.by_run[run.id], machine=run.machine.name)

    def of_machine(self, machine: str) -> Iterator[File]:
        """Each watched cell's last result."""
        cells = [result.cell.id for _, result in self.site.current[machine]]
        rows = np.array([self.site.trends[machine, cell][-1] for cell in cells], np.intp)
        old = columns.letters(np.array([(machine, cell) in self.site.old for cell in cells], bool))
        return self._files(machine_table(machine), rows, machine=machine, old=old)

    def listing(self, rows: columns.Rows) -> File:
        """The names of these cells, in one file for all the tables that have the same."""
        places = self.ledger.columns["cell"][rows]
        if (key := places.tobytes()) not in self.listings:
            names = [self._names(self.ledger.cells[place]) for place in places.tolist()]
            self.listings[key] = loadable(f"data/cells/{digest_of(names)[:16]}.js", names)
        return self.listings[key]

    def _names(self, cell: Cell) -> tuple[str | bool, ...]:
        names = map(phrases.printable, (cell.study, spell_case(cell.case), cell.variant or ""))
        return cell.id, *names, cell.id in self.site.charted

    def _files(self, page: str, rows: columns.Rows, **more: Any) -> Iterator[File]:
        data, listing = self.ledger.columns, self.listing(rows)
        # Each result's own build and its golden's, by which a comparison tells what was timed in pairs.
        sides = np.concatenate([self.ours[data["run"][rows]], self.theirs[data["golden"][rows]]])
        used, places = np.unique(sides, return_inverse=True)
        builds = {"builds": self.builds[used].tolist(), "build": places[: len(rows)].tolist()}
        builds["against"] = places[len(rows) :].tolist()
        yield listing
        yield loadable(page, {"listing": listing[0], **columns.packed(data, rows, _COLUMNS + _FLAGS), **builds, **more})

"""A run's page. Every result is in its table; only those that matter are read in full."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from watchd.records.builds import Cell, Golden, Source, digest_of, grouped, spell_case
from watchd.records.evidence import GpuReading
from watchd.records.results import Run, RunReport
from watchd.records.site import Attachment, RunDetails
from watchd.report import headline, page_paths
from watchd.site.pages import columns
from watchd.site.pages.rendering import File, Site, bundled, design, script, version
from watchd.site.pages.trends import environment_changes
from watchd.text import phrases

MOST_READ = 200
MOST_PLOTTED = 60
MOST_FINDINGS = 40
_COLUMNS = ("seconds", "change", "low", "high", "speedup", "word", "status", "latency", "outputs", "speed")
_FLAGS = ("interpreted", "advisory", "compared", "bit_equal")
_NOTABLE = [code for code, word in enumerate(columns.WORDS) if columns.tone(word) != "plain"]


class RunPages:
    def __init__(self, site: Site) -> None:
        self.site, self.ledger = site, site.ledger
        self.listings: dict[bytes, File] = {}
        self.before: dict[str, Run | None] = {}
        last: dict[str, Run] = {}
        for run in self.ledger.runs:
            self.before[run.id] = last.get(run.machine.name)
            if run.build and not run.side and len(site.by_run[run.id]):
                last[run.machine.name] = run
        self.accepted = grouped((g for g in self.ledger.goldens if g.action in ("new", "ratchet")), lambda g: g.run)
        # Thousands of goldens share a few builds: each stands as the first that has its build and machine record.
        firsts: dict[tuple[int, int], int] = {}
        places = [firsts.setdefault((id(g.build), id(g.machine)), i) for i, g in enumerate(self.ledger.goldens)]
        self.basis = np.array([*places, -1], np.intp)

    def stamp(self, run: Run) -> str:
        """While this stays the same, so does the page."""
        snapshot, before = self.site.snapshot, self.before[run.id]
        facts = run.state, str(run.finished), len(self.site.by_run[run.id]), before and before.id
        return digest_of(design(), snapshot.name, snapshot.commit_url, *facts)[:16]

    def choose(self, run: Run) -> tuple[set[str], set[str]]:
        """The ids of the cells to read in full, and of those whose trials are plotted."""
        data, rows = self.ledger.columns, self.site.by_run[run.id]
        word, advisory, cells = data["word"][rows], data["advisory"][rows], data["cell"][rows]
        unmeasured = (word == columns.WORDS.index("skipped")) & (data["golden"][rows] >= 0)
        notable = np.isin(word, _NOTABLE) | unmeasured
        size = np.nan_to_num(np.where(word == columns.WORDS.index("faster"), -data["high"][rows], data["low"][rows]))
        worst = np.lexsort((-size, word, advisory, ~notable))
        worst = worst if len(rows) <= MOST_PLOTTED else worst[: notable.sum()]
        # One result of each kind, in each study where it is notable, gives the headline that all of them would.
        kinds = (data["study"][rows] * notable * len(columns.WORDS) + word) * 2 + advisory
        read = [worst[:MOST_READ], np.unique(kinds, return_index=True)[1], np.flatnonzero(data["artefacts"][rows])]
        return self._ids(cells[np.concatenate(read)]), self._ids(cells[worst[:MOST_PLOTTED]])

    def files(self, run: Run, known: RunDetails, attachments: Sequence[Attachment]) -> Iterator[File]:
        data, rows = self.ledger.columns, self.site.by_run[run.id]
        report = RunReport(run, tuple(known.studies), tuple(golden.cell.id for golden in self.accepted[run.id]))
        verdict, mood = headline.headline(report)
        findings = headline.findings_in(report)
        listing = self._listing(run)
        yield listing
        reasons = {reason: place for place, reason in enumerate(dict.fromkeys(known.reasons.values()))}
        table: dict[str, Any] = {
            "run": run.id,
            "machine": run.machine.name,
            **columns.packed(data, rows, (*_COLUMNS, *_FLAGS)),
            "speeds": phrases.SPEEDS,
            "reasons": [phrases.printable(reason) for reason in reasons],
            "reason": {cell: reasons[reason] for cell, reason in known.reasons.items()},
            "notes": {r.cell.id: [*map(phrases.printable, r.notes)] for r in known.results if r.notes},
            "trials": {cell: msgspec.Raw(text) for cell, text in known.trials.items()},
        }
        yield self.site.render(
            page_paths.run_page(run.id),
            "run.html",
            run=run,
            report=report,
            title=verdict.partition(":")[0] + f": {columns.tally(data, rows)}" * bool(len(rows)),
            mood=mood,
            bundles=bundled(findings, lambda symptom: (symptom.kind, symptom.cell.study), MOST_FINDINGS),
            more_findings=len(findings) > MOST_FINDINGS,
            results={result.cell.id: result for result in known.results},
            comparisons=self._comparisons(run),
            attachments=attachments,
            readings=_readings([reading for study in known.studies for reading in study.gpu]),
            words={columns.WORDS[code] for code in np.unique(data["word"][rows])},
            partly=len(rows) > MOST_PLOTTED,
            listing=listing[0],
            table=table,
        )

    def _ids(self, cells: columns.Rows) -> set[str]:
        return {self.ledger.cells[cell].id for cell in cells.tolist()}

    def _listing(self, run: Run) -> File:
        """The names of a run's cells, in one file for all the runs that have the same."""
        places = self.ledger.columns["cell"][self.site.by_run[run.id]]
        if (key := places.tobytes()) not in self.listings:
            data = script("CELLS", [self._names(self.ledger.cells[place]) for place in places.tolist()])
            self.listings[key] = f"data/cells/{version(data)}.js", data
        return self.listings[key]

    def _names(self, cell: Cell) -> tuple[str | bool, ...]:
        names = map(phrases.printable, (cell.study, spell_case(cell.case), cell.variant or ""))
        return cell.id, *names, cell.id in self.site.charted

    def _comparisons(self, run: Run) -> list[tuple[Source, list[str], int]]:
        """The run before, then each golden build: its source, what else differs, and how many cells it is golden of."""
        if run.build is None:
            return []
        used = Counter(self.basis[self.ledger.columns["golden"][self.site.by_run[run.id]]].tolist())
        earlier: list[tuple[Run | Golden | None, int]] = [(self.before[run.id], 0)]
        earlier += [(self.ledger.goldens[place], cells) for place, cells in used.most_common() if place >= 0]
        return [(one.build.source, environment_changes(one, run), n) for one, n in earlier if one and one.build]


def _readings(readings: Sequence[GpuReading]) -> dict[str, str]:
    """What the GPU did while it was timed."""
    found = {}
    for name, key, unit in (
        ("GPU clock", "sm_mhz", "MHz"),
        ("GPU memory clock", "memory_mhz", "MHz"),
        ("GPU temperature", "celsius", "°C"),
    ):
        if values := {value for reading in readings if (value := getattr(reading, key)) is not None}:
            found[name] = " to ".join(f"{value:,}" for value in sorted({min(values), max(values)})) + f" {unit}"
    if throttled := [reading.throttled for reading in readings if reading.throttled]:
        causes = ", ".join(dict.fromkeys(throttled))
        found["GPU throttled"] = f"in {len(throttled)} of {phrases.count(len(readings), 'reading')}: {causes}"
    if others := max((reading.others for reading in readings), default=0):
        found["GPU shared"] = f"with {phrases.count(others, 'other process', 'other processes')}"
    return found

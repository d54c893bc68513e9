"""A run's page. Every result is in its table; only those that matter are read in full."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from watchd.judge.findings.symptoms import FAILING, TROUBLES, earns_promotion
from watchd.records.alerts import Finding, Symptom
from watchd.records.builds import Golden, Source, digest_of, grouped
from watchd.records.evidence import GpuReading
from watchd.records.results import Result, Run, RunReport
from watchd.records.site import Attachment, RunDetails
from watchd.report import explanations, headline, page_paths
from watchd.report.accepting import ACCEPTABLE, Offer
from watchd.report.messages import in_order
from watchd.site.pages import columns
from watchd.site.pages.commits import between
from watchd.site.pages.fates import Fate, findings_by_run, moved_by
from watchd.site.pages.rendering import File, Site, bundled, design
from watchd.site.pages.run_list import environment_changes
from watchd.site.pages.tables import Tables, run_table
from watchd.text import phrases

MOST_READ = 200
MOST_PLOTTED = 60
MOST_FINDINGS = 40
MOST_COMMITS = 30
# A result shows these. The others are known only from the run's message.
_OF_RESULTS = (*FAILING, *TROUBLES, "vanished")
_NOTABLE = np.array([columns.tone(word) != "plain" for word in columns.WORDS])


@dataclass(frozen=True)
class Shown:
    """A symptom on a run's page, and what has become of it since."""

    symptom: Symptom
    finding: Finding | None
    fates: list[Fate]
    event: str = ""  # of the run's message, where no result shows it

    @property
    def likeness(self) -> tuple[str, str, str, bool, bool]:
        """The page folds those that are alike, but never an open one under one that has been dealt with."""
        return self.symptom.kind, self.symptom.cell.study, self.event, bool(self.fates), self.symptom.less_accurate


class RunPages:
    def __init__(self, site: Site) -> None:
        self.site, self.ledger = site, site.ledger
        self.tables, self.findings = Tables(site), findings_by_run(site.snapshot)
        self.notices = grouped(site.snapshot.announced, lambda notice: notice.run)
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
        since = "" if run.pruned else self._since(run)
        return digest_of(design(), snapshot.name, snapshot.commit_url, run.pruned, *facts, since)[:16]

    def _since(self, run: Run) -> str:
        """What has become of the run's findings, and of the goldens of its cells that stand out."""
        site, rows = self.site, self.site.by_run[run.id]
        notable = self._ids(self.ledger.columns["cell"][rows[_NOTABLE[self.ledger.columns["word"][rows]]]])
        goldens = (site.snapshot.goldens.get((run.machine.name, cell)) for cell in sorted(notable))
        fates = [(one.id, site.fates(one), site.culprit(one)) for one in self.findings[run.id]]
        return repr((fates, [golden and golden.id for golden in goldens]))

    def choose(self, run: Run) -> tuple[set[str], set[str]]:
        """The ids of the cells to read in full, and of those whose trials are plotted."""
        data, rows = self.ledger.columns, self.site.by_run[run.id]
        word, advisory, cells = data["word"][rows], data["advisory"][rows], data["cell"][rows]
        unmeasured = (word == columns.WORDS.index("skipped")) & (data["golden"][rows] >= 0)
        notable = _NOTABLE[word] | unmeasured
        size = np.nan_to_num(np.where(word == columns.WORDS.index("faster"), -data["high"][rows], data["low"][rows]))
        worst = np.lexsort((-size, word, advisory, ~notable))
        worst = worst if len(rows) <= MOST_PLOTTED else worst[: notable.sum()]
        # One result of each kind, in each study where it is notable, gives the headline that all of them would.
        kinds = (data["study"][rows] * notable * len(columns.WORDS) + word) * 2 + advisory
        read = [worst[:MOST_READ], np.unique(kinds, return_index=True)[1], np.flatnonzero(data["artefacts"][rows])]
        return self._ids(cells[np.concatenate(read)]), self._ids(cells[worst[:MOST_PLOTTED]])

    def files(self, run: Run, known: RunDetails, attachments: Sequence[Attachment]) -> Iterator[File]:
        data, rows = self.ledger.columns, self.site.by_run[run.id]
        accepted = tuple(golden.cell.id for golden in self.accepted[run.id])
        report = RunReport(run, tuple(known.studies), accepted, notices=tuple(self.notices[run.id]))
        verdict, mood = headline.headline(report)
        results = {result.cell.id: result for result in known.results}
        shown = self._shown(run, headline.findings_in(report))
        offers = self._offers(run, shown, results)
        yield from self.tables.of_run(run)
        reasons = {reason: place for place, reason in enumerate(dict.fromkeys(known.reasons.values()))}
        table: dict[str, Any] = {
            "run": run.id,
            "machine": run.machine.name,
            "table": run_table(run.id),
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
            steps=self._next_steps(report),
            bundles=bundled(shown, lambda one: one.likeness, MOST_FINDINGS),
            more_findings=len(shown) > MOST_FINDINGS,
            results=results,
            offers=offers,
            explanations=explanations,
            comparisons=self._comparisons(run),
            attachments=attachments,
            readings=_readings([reading for study in known.studies for reading in study.gpu]),
            words={columns.WORDS[code] for code in np.unique(data["word"][rows])},
            partly=len(rows) > MOST_PLOTTED,
            listing=self.tables.listing(rows)[0],
            most_commits=MOST_COMMITS,
            table=table,
            stamp=self.stamp(run),
        )

    def _ids(self, cells: columns.Rows) -> set[str]:
        return {self.ledger.cells[cell].id for cell in cells.tolist()}

    def _golden_stands(self, run: Run, result: Result) -> bool:
        """Once it has moved, accepting this run would bring back an old build."""
        golden = self.site.snapshot.goldens.get((run.machine.name, result.cell.id))
        return result.golden == (golden and golden.id)

    def _next_steps(self, report: RunReport) -> list[str]:
        def current(result: Result) -> bool:
            return not earns_promotion(result) or self._golden_stands(report.run, result)

        studies = tuple(replace(study, results=tuple(filter(current, study.results))) for study in report.studies)
        measured = [cell for own in self.site.cells_of(report.run).values() for cell in own]
        return headline.next_steps(replace(report, studies=studies), measured)

    def _shown(self, run: Run, symptoms: Sequence[Symptom]) -> list[Shown]:
        """Those of its results, then the rest of its message."""
        site, by_id = self.site, {one.id: one for one in self.findings[run.id]}
        later = (one for one in reversed(self.findings[run.id]) if site.places.get(one.run, -1) >= site.places[run.id])
        by_key, shown = {one.symptom.key: one for one in later}, []
        for symptom in symptoms:
            finding, golden = by_key.get(symptom.key), site.snapshot.goldens.get((run.machine.name, symptom.cell.id))
            promoted = [moved_by(golden)] if golden and (golden.run, golden.action) == (run.id, "promote") else []
            shown.append(Shown(symptom, finding, site.fates(finding) if finding else promoted))
        seen = {symptom.key for symptom in symptoms}
        for notice in in_order(self.notices[run.id]):
            symptom, finding = notice.symptom, by_id.get(notice.finding)
            if notice.event == "recovered" or not (symptom.key in seen or symptom.kind in _OF_RESULTS):
                shown.append(Shown(symptom, finding, site.fates(finding) if finding else [], notice.event))
        return shown

    def _offers(self, run: Run, shown: Sequence[Shown], results: Mapping[str, Result]) -> dict[str, list[Offer]]:
        """None for a cell whose findings have ended, whose golden has moved, or that `promote` would refuse."""

        def acceptable(one: Shown) -> bool:
            if one.event == "recovered" or (one.finding and one.finding.closed):
                return False
            result = None if one.event else results[one.symptom.cell.id]
            return result is None or (self._golden_stands(run, result) and result.capture is not None)

        cells = {one.symptom.cell.id for one in shown if one.symptom.kind in ACCEPTABLE and acceptable(one)}
        return self.site.offers(
            run, [o.symptom for o in shown if o.symptom.cell.id in cells and o.event != "recovered"]
        )

    def _comparisons(self, run: Run) -> list[tuple[Source, list[tuple[str, bool]], list[str], int]]:
        """The run before, then each golden build: its source, the commits since, what else differs, and its cells."""
        if run.build is None:
            return []
        used = Counter(self.basis[self.ledger.columns["golden"][self.site.by_run[run.id]]].tolist())
        earlier: list[tuple[Run | Golden | None, int]] = [(self.before[run.id], 0)]
        earlier += [(self.ledger.goldens[place], cells) for place, cells in used.most_common() if place >= 0]
        log, commit = self.site.log, run.build.source.commit
        return [
            (one.build.source, between(log, one.build.source.commit, commit), environment_changes(one, run), cells)
            for one, cells in earlier
            if one and one.build
        ]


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

"""The overview: is anything wrong now? Its size does not grow with the history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import zip_longest

import numpy as np
from markupsafe import Markup

from watchd.judge.findings.symptoms import FAILING, TROUBLES
from watchd.records.builds import grouped
from watchd.records.results import Result, Run
from watchd.site.pages import columns
from watchd.site.pages.means import geometric_mean
from watchd.site.pages.rendering import QUIET_CHANGE, File, Site, script, sparkline, version
from watchd.site.pages.run_list import outcome
from watchd.site.pages.search import all_steps
from watchd.text import phrases

NIGHTS = 30
MOST_COLUMNS = 40
MOST_SQUARES = 2400
MOST_FINDINGS = 100
RECENT_RUNS = 15
RECENT_STEPS = 12
TONES = ("bad", "unsure", "good", "plain")
_ORDER = (*FAILING, *TROUBLES, "old", *columns.WORDS, "accepted")
Slot = tuple[date, list[Run]]


@dataclass(frozen=True)
class Square:
    word: str
    tally: str
    run: str


@dataclass(frozen=True)
class Row:
    study: str
    squares: list[Square | None]
    word: str  # the worst of its cells now
    tally: str
    spark: Markup


def standing(site: Site) -> tuple[str, str]:
    """The project's state in a few words, and their tone."""
    failure = _failure(site)
    if site.findings or failure:
        loud = [f for f in site.findings if not site.silences[f.id] and columns.tone(f.symptom.kind) == "bad"]
        parts = (failure, phrases.count(len(site.findings), "open finding") * bool(site.findings))
        return "; ".join(filter(None, parts)), "bad" if loud else "unsure"
    if any(result.status == "ok" for own in site.current.values() for _, result in own):
        return "no open finding", "good"
    if site.snapshot.series:
        return phrases.count(len(site.snapshot.series), "imported series", "imported series"), "plain"
    return "nothing has been measured", "unsure"


def _failure(site: Site) -> str:
    """What keeps cells from being measured at all."""
    last = {run.machine.name: run for run in site.ledger.runs if not run.side and run.state != "running"}
    watched = [run for name, run in last.items() if name in site.current or name in site.snapshot.machines]
    if failed := [run for run in watched if run.state == "failed"]:
        where = failed[0].machine.name if len(failed) == 1 else phrases.count(len(failed), "machine")
        return "the last run failed" + f" on {where}" * (len(watched) > 1)
    whole = (result for own in site.current.values() for _, result in own if result.cell.variant is None)
    studies = {result.cell.study for result in whole if result.status in TROUBLES}
    return f"{phrases.count(len(studies), 'study', 'studies')} failed" if studies else ""


def _behind(site: Site, machine: str) -> int:
    """How many cells a later run of another source left out, as a quick profile or a named study does."""
    own = site.current[machine]
    sources = {run: build.source.digest for run, _ in own if (build := site.runs[run].build)}
    cells = ((run, result.cell) for run, result in own if (machine, result.cell.id) not in site.old)
    return sum(cell.variant is not None and sources.get(run) != sources.get(own[0][0]) for run, cell in cells)


def files(site: Site) -> Iterator[File]:
    current = [(machine, result) for machine, own in site.current.items() for _, result in own]
    cells = [(machine, result) for machine, result in current if result.cell.variant is not None]
    watched = {(machine, result.cell.id) for machine, result in cells}
    former = [
        (machine, r) for machine, own in site.snapshot.latest.items() for _, r in own if r.cell.variant is not None
    ]
    found = [_searchable(site, machine, r, (machine, r.cell.id) in watched) for machine, r in former]
    index = script("CELLS", found)
    yield "data/cells.js", index
    studies = sum(len({result.cell.study for _, result in own}) for own in site.current.values())
    most = min(MOST_COLUMNS, max(7, MOST_SQUARES // max(studies, 1)))
    slots = _slots([run for run in site.ledger.runs if not run.side], most)
    words = {finding.symptom.kind for finding in site.findings} | {site.word(*one) for one in current}
    yield site.render(
        "index.html",
        "index.html",
        standing=standing(site),
        current=current,
        cells=cells,
        behind=sum(_behind(site, machine) for machine in site.current),
        words=words,
        bundles=site.bundles(site.findings, MOST_FINDINGS),
        nights=[night for night, _ in slots],
        grid={machine: _rows(site, machine, slots) for machine, own in site.current.items() if own},
        runs=[(run, *outcome(site, run)) for run in site.ledger.runs[: -RECENT_RUNS - 1 : -1]],
        steps=all_steps(site)[:RECENT_STEPS],
        index=version(index),
    )


def _searchable(site: Site, machine: str, result: Result, watched: bool) -> tuple[str, str, str, str, str]:
    word, change = site.word(machine, result) if watched else "old", result.latency.change if result.latency else None
    shown = phrases.percent(change) if change is not None and word != "old" else ""
    return result.cell.id, phrases.printable(result.cell.label), machine, word, shown


def _slots(runs: Sequence[Run], most: int) -> list[Slot]:
    """A column for each run where they fit, else for each night. A night with no run is a gap to be seen.

    Machines share the columns, so that one that has fallen behind shows it.
    """
    if not runs:
        return []
    first, last = runs[0].started.date(), runs[-1].started.date()
    nights: dict[date, dict[str, list[Run]]] = {
        night: {} for age in reversed(range(min(NIGHTS, most))) if (night := last - timedelta(age)) >= first
    }
    for run in runs:
        nights.get(run.started.date(), {}).setdefault(run.machine.name, []).append(run)
    apart = [
        (night, [run for run in together if run])
        for night, own in nights.items()
        for together in [*zip_longest(*own.values())] or [()]
    ]
    if len(apart) <= most or len(nights) < 7:
        return apart[-most:]
    return [(night, [run for part in own.values() for run in part]) for night, own in nights.items()]


def _rows(site: Site, machine: str, slots: Sequence[Slot]) -> list[Row]:
    """A machine's studies, worst first."""
    ledger, rows = site.ledger, {}
    for study, own in sorted(grouped(site.current[machine], lambda one: one[1].cell.study).items()):
        words = {site.word(machine, result) for _, result in own if not result.advisory}
        worst = next((word for word in _ORDER if word in words), "ok")
        results = [result for _, result in own]
        mean = geometric_mean(site, machine, results)
        spark = sparkline(np.log(mean.seconds).tolist() if mean else [], QUIET_CHANGE)
        rows[study] = Row(study, [None] * len(slots), worst, site.tally([(machine, one) for one in results]), spark)
    for place, (_, runs) in enumerate(slots):
        for run in (run for run in runs if run.machine.name == machine):
            for _, part in columns.groups(ledger.columns["study"], site.by_run[run.id]):
                if (row := rows.get(ledger.cells[ledger.columns["cell"][part[0]]].study)) is None:
                    continue
                word, before = columns.worst(ledger.columns, part), row.squares[place]
                if before is None or columns.WORDS.index(word) <= columns.WORDS.index(before.word):
                    row.squares[place] = Square(word, columns.tally(ledger.columns, part), run.id)
            for row in rows.values() if run.state == "failed" else ():
                row.squares[place] = row.squares[place] or Square("failed", "the run failed", run.id)
    return sorted(rows.values(), key=lambda row: TONES.index(columns.tone(row.word)))

"""The overview: is anything wrong now? Its size does not grow with the history."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import zip_longest

from watchd.records.builds import grouped
from watchd.records.history import Step
from watchd.records.results import Result, Run
from watchd.report import page_paths
from watchd.site.pages import columns
from watchd.site.pages.rendering import File, Site, script, version
from watchd.text import phrases

NIGHTS = 30
MOST_COLUMNS = 40
MOST_SQUARES = 2400
MOST_FINDINGS = 100
RECENT_RUNS = 15
RECENT_STEPS = 12
TONES = ("bad", "unsure", "good", "plain")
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


@dataclass(frozen=True)
class StepLine:
    step: Step
    name: str
    machine: str | None
    page: str
    unit: str
    interpreted: bool = False


def standing(site: Site) -> tuple[str, str]:
    """The project's state in a few words, and their tone."""
    if site.findings:
        loud = [f for f in site.findings if not site.silences[f.id] and columns.tone(f.symptom.kind) == "bad"]
        return phrases.count(len(site.findings), "open finding"), "bad" if loud else "unsure"
    if any(result.status == "ok" for own in site.current.values() for _, result in own):
        return "no open finding", "good"
    if site.snapshot.series:
        return phrases.count(len(site.snapshot.series), "imported series", "imported series"), "plain"
    return "nothing has been measured", "unsure"


def files(site: Site) -> Iterator[File]:
    current = [(machine, result) for machine, own in site.current.items() for _, result in own]
    index = script("CELLS", [_searchable(site, machine, r) for machine, r in current if r.cell.variant is not None])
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
        words=words,
        bundles=site.bundles(site.findings, MOST_FINDINGS),
        nights=[night for night, _ in slots],
        grid={machine: _rows(site, machine, slots) for machine, own in site.current.items() if own},
        runs=[(run, *_outcome(site, run)) for run in site.ledger.runs[: -RECENT_RUNS - 1 : -1]],
        steps=_steps(site)[:RECENT_STEPS],
        index=version(index),
    )


def _searchable(site: Site, machine: str, result: Result) -> tuple[str, str, str, str, float | None]:
    change = result.latency.change if result.latency else None
    label = phrases.printable(result.cell.label)
    return result.cell.id, label, machine, site.word(machine, result), change and round(change, 4)


def _worst(site: Site, rows: columns.Rows) -> str:
    binding = rows[~site.ledger.columns["advisory"][rows]]
    return columns.WORDS[site.ledger.columns["word"][binding].min()] if len(binding) else "ok"


def _outcome(site: Site, run: Run) -> tuple[str, str]:
    rows = site.by_run[run.id]
    word = _worst(site, rows) if run.state == "finished" else run.state
    return word, columns.tally(site.ledger.columns, rows) if len(rows) else run.reason or ""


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
        worst = next((word for word in (*columns.WORDS, "accepted") if word in words), "ok")
        rows[study] = Row(study, [None] * len(slots), worst, site.tally([(machine, result) for _, result in own]))
    for place, (_, runs) in enumerate(slots):
        for run in (run for run in runs if run.machine.name == machine):
            for _, part in columns.groups(ledger.columns["study"], site.by_run[run.id]):
                if (row := rows.get(ledger.cells[ledger.columns["cell"][part[0]]].study)) is None:
                    continue
                word, before = _worst(site, part), row.squares[place]
                if before is None or columns.WORDS.index(word) <= columns.WORDS.index(before.word):
                    row.squares[place] = Square(word, columns.tally(ledger.columns, part), run.id)
            for row in rows.values() if run.state == "failed" else ():
                row.squares[place] = row.squares[place] or Square("failed", "the run failed", run.id)
    return sorted(rows.values(), key=lambda row: TONES.index(columns.tone(row.word)))


def _steps(site: Site) -> list[StepLine]:
    results = {(machine, r.cell.id): r for machine, own in site.current.items() for _, r in own}
    series = {one.id: one for one in site.snapshot.series}
    lines = []
    for (machine, key), steps in site.snapshot.steps.items():
        if result := results.get((machine or "", key)):
            page = page_paths.cell_page(key)
            lines += [StepLine(step, result.cell.label, machine, page, "s", result.interpreted) for step in steps]
        elif one := series.get(key):
            lines += [StepLine(step, one.name, machine, page_paths.series_page(key), one.unit) for step in steps]
    return sorted(lines, key=lambda line: (line.step.time, abs(line.step.change or 0)), reverse=True)

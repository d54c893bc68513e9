"""Every step, imported series and commit, for the overview's search. The page loads them at the first key."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from watchd.records.history import Step
from watchd.report import page_paths
from watchd.site.pages.commits import first_holders
from watchd.site.pages.rendering import File, Site, loadable
from watchd.text import phrases


@dataclass(frozen=True)
class StepLine:
    step: Step
    name: str
    machine: str | None
    page: str
    unit: str
    interpreted: bool = False


def all_steps(site: Site) -> list[StepLine]:
    """Newest first, and the largest first among those of one moment."""
    named: dict[tuple[str | None, str], tuple[str, str, str, bool]] = {}
    stepped = {(machine, key.partition(" ")[0]) for machine, key in site.snapshot.steps}
    for machine, own in site.snapshot.latest.items():
        for result in (result for _, result in own if (machine, result.cell.id) in stepped):
            cell, page = result.cell, page_paths.cell_page(result.cell.id)
            named[machine, cell.id] = cell.label, page, "s", result.interpreted
    for machine, tracks in site.snapshot.figures.items():
        for track in (track for track in tracks if (machine, track.id) in site.snapshot.steps):
            page = f"{page_paths.cell_page(track.cell.id)}?{urlencode({'figure': track.name})}"
            named[machine, track.id] = phrases.figure_label(track.cell.label, track.name), page, track.unit, False
    for one in site.snapshot.series:
        named[one.machine, one.id] = one.name, page_paths.series_page(one.id), one.unit, False
    lines = [
        StepLine(step, name, key[0], page, unit, interpreted)
        for key, (name, page, unit, interpreted) in named.items()
        for step in site.snapshot.steps.get(key, ())
    ]
    return sorted(lines, key=lambda line: (line.step.time, abs(line.step.change or 0)), reverse=True)


def files(site: Site) -> Iterator[File]:
    series = [
        {"name": phrases.printable(one.name), "machine": one.machine, "page": page_paths.series_page(one.id)}
        | {"last": phrases.printable(phrases.amount(one.values[-1], one.unit)), "points": len(one.values)}
        for one in site.snapshot.series
    ]
    steps = [*map(_step, all_steps(site))]
    yield loadable("data/search.js", {"series": series, "steps": steps, "commits": _commits(site)})


def _step(line: StepLine) -> dict[str, Any]:
    step = line.step
    level = f"{phrases.amount(step.before, line.unit)} → {phrases.amount(step.after, line.unit)}"
    return {
        "name": phrases.printable(line.name),
        "machine": line.machine,
        "page": line.page,
        "size": phrases.step_size(step.change),
        "word": phrases.step_word(step.worse),
        "level": phrases.printable(level) + " interpreted" * line.interpreted,
        "time": step.time.timestamp(),
        "commit": step.commit,
    }


def _commits(site: Site) -> list[tuple[str, str, str, int | None, int | None, float | None]]:
    """Hash, subject and author; then the place of the first run that held it, or of a series, with the point's time."""
    log, holders = site.log, first_holders(site.log, site.ledger.runs)
    found: dict[str, tuple[str, str, int | None, int | None, float | None]] = {}
    for commit in (commit for commit in log.commits if commit in holders):
        subject, author = map(phrases.printable, (log.commits[commit].subject, log.commits[commit].author))
        found[commit] = subject, author, site.places[holders[commit].id], None, None
    for place, run in enumerate(site.ledger.runs):  # git may have lost it
        if run.build and run.build.source.commit:
            subject = phrases.printable(run.build.source.subject or "")
            found.setdefault(run.build.source.commit, (subject, "", place, None, None))
    for place, series in enumerate(site.snapshot.series):
        for name, time in zip(series.commits, series.times, strict=True):
            if name and name not in found:
                found[name] = "", "", None, place, time.timestamp()
    return [(phrases.printable(commit), *rest) for commit, rest in found.items()]

"""The pages of cells and of imported series: values over time, with every machine overlaid."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from watchd.records.builds import Golden, grouped
from watchd.records.history import FIGURE_VERDICTS, FigureTrack, Series, Step
from watchd.records.results import Result
from watchd.report import page_paths
from watchd.report.changes import BASES
from watchd.site.pages import columns
from watchd.site.pages.downloads import table_files
from watchd.site.pages.rendering import File, Site, script, sparkline, version
from watchd.site.pages.run_list import MOST_CHANGES
from watchd.text import phrases

MOST_IMPORTED = 6  # lines on a cell's chart
_LABEL = re.compile(r" \[[^\[\]]*\]$")
_COLUMNS = ("run", "seconds", "golden_seconds", "change", "low", "high", "word", "status", "latency", "outputs")
_FIGURE_WORDS = np.array([columns.ALL_WORDS.index(word) for word in FIGURE_VERDICTS])
_MOVES = {"new": "first golden", "promote": "promoted", "ratchet": "ratcheted", "import": "imported"}


def cell_files(site: Site) -> Iterator[File]:
    results = [(site.runs[run], result) for own in site.snapshot.latest.values() for run, result in own]
    latest = grouped(results, lambda one: one[1].cell.id)
    moves = grouped(site.ledger.goldens, lambda golden: golden.place)
    findings = grouped(site.findings, lambda finding: finding.symptom.cell.id)
    tracks = {name: grouped(own, lambda track: track.cell.id) for name, own in site.snapshot.figures.items()}
    main = grouped((run for run in site.ledger.runs if not run.side), lambda run: run.machine.name)
    places = {name: np.array([site.places[run.id] for run in own]) for name, own in main.items()}
    # asv's importer adds the environment and the benchmark's version to a name.
    imported = grouped((one for one in site.snapshot.series if one.unit == "s"), lambda one: _LABEL.sub("", one.name))
    for key in site.charted:
        own, page = latest[key], page_paths.cell_page(key)
        cell = own[0][1].cell
        lines = [_line(site, run.machine.name, result, moves[run.machine.name, key]) for run, result in own]
        for line in lines:
            machine = line["machine"]
            line["figures"] = [_figure(site, machine, track, places[machine]) for track in tracks[machine][key]]
        data: dict[str, Any] = {"name": phrases.printable(cell.label), "cell": key, "unit": "s", "lines": lines}
        captures = [
            *(result.capture for _, result in own),
            *(one.capture for one in moves[own[0][0].machine.name, key]),
        ]
        if known_as := next((capture.known_as for capture in captures if capture and capture.known_as), None):
            newest = sorted(imported[known_as], key=lambda series: series.times[-1])[-MOST_IMPORTED:]
            data["imported"] = [_points(site, one) | {"machine": _origin(one)} for one in newest]
        yield site.render(page, "cell.html", cell=cell, latest=own, findings=findings[key], data=data)


def _line(site: Site, machine: str, result: Result, moves: Sequence[Golden]) -> dict[str, Any]:
    steps = site.snapshot.steps.get((machine, result.cell.id), ())
    return {
        "machine": machine,
        "threshold": result.latency and result.latency.threshold,
        "marks": [
            *(_move(site, golden) for golden in moves),
            *(_step(step, "s", result.interpreted) for step in steps),
        ],
        **columns.packed(site.ledger.columns, site.trends[machine, result.cell.id], (*_COLUMNS, "interpreted")),
    }


def _figure(site: Site, machine: str, track: FigureTrack, places: NDArray[np.int64]) -> dict[str, Any]:
    """`places` are those of the machine's runs in the ledger. Most figures are in every run of their cell."""
    runs, usual = places[track.run], site.ledger.columns["run"][site.trends[machine, track.cell.id]]
    values, goldens = columns.shortened(np.stack([track.value, track.golden])).tolist()
    return {
        "name": track.name,
        "title": phrases.printable(phrases.figure_name(track.name)),
        "unit": phrases.printable(track.unit),
        "run": None if np.array_equal(runs, usual) else runs.tolist(),
        "value": values,
        "golden": goldens,
        "verdict": columns.letters(_FIGURE_WORDS[track.verdict]),
        "marks": [_step(step, track.unit) for step in site.snapshot.steps.get((machine, track.id), ())],
    }


def _mark(kind: str, time: datetime, text: str, commit: str | None) -> dict[str, Any]:
    return {"kind": kind, "time": time.timestamp(), "text": phrases.printable(text), "commit": commit}


def _move(site: Site, golden: Golden) -> dict[str, Any]:
    text = f"{_MOVES.get(golden.action, 'retired')} by {golden.who}" + f": {golden.reason}" * bool(golden.reason)
    # What a run did by itself belongs on that run's point.
    run = site.runs.get(golden.run or "") if golden.action in ("new", "ratchet") else None
    text = (_MOVES["new"] if golden.action == "new" else text) + f" ({golden.undone})" * bool(golden.undone)
    return _mark("golden", run.started if run else golden.time, text, golden.build.source.commit)


def _step(step: Step, unit: str, interpreted: bool = False) -> dict[str, Any]:
    size = f"{phrases.step_size(step.change)} {BASES[step.basis]}".rstrip()
    text = f"{size} ({phrases.step_word(step.worse)}), "
    text += f"{phrases.amount(step.before, unit)} → {phrases.amount(step.after, unit)}" + " interpreted" * interpreted
    return _mark("step", step.time, "; ".join((text, *step.alongside[:MOST_CHANGES])), step.commit)


def series_files(site: Site) -> Iterator[File]:
    listed = []
    for (name, unit), group in grouped(site.snapshot.series, lambda one: (one.name, one.unit)).items():
        steps = {series.id: site.snapshot.steps.get((series.machine, series.id), ()) for series in group}
        lines = [_points(site, series) for series in group]
        trend = {"name": phrases.printable(name), "unit": unit, "better": group[0].better, "lines": lines}
        data = script("TREND", trend)
        shared = f"data/series/{version(data)}.js"
        yield shared, data
        for series in group:
            yield site.render(page_paths.series_page(series.id), "series.html", series=series, shared=shared)
            last = steps[series.id][-1] if steps[series.id] else None
            spark = sparkline(series.values, 0.1 * abs(series.values[-1]))
            listed.append((series, spark, last, last and phrases.step_word(last.worse)))
    if listed:
        yield site.render("imported.html", "imported.html", listed=listed)
        yield from table_files("imported.csv", "series", [_last_point(series) for series in site.snapshot.series])


def _points(site: Site, series: Series) -> dict[str, Any]:
    return {
        "machine": series.machine or "",
        "marks": [_step(step, series.unit) for step in site.snapshot.steps.get((series.machine, series.id), ())],
        "time": [time.timestamp() for time in series.times],
        "value": series.values,
        "commit": series.commits,
    }


def _origin(series: Series) -> str:
    label = _LABEL.search(series.name)
    return phrases.printable(
        "imported" + f" from {series.machine}" * bool(series.machine) + (label[0] if label else "")
    )


def _last_point(series: Series) -> dict[str, Any]:
    return {
        "name": series.name,
        "machine": series.machine,
        "time": f"{series.times[-1]:%Y-%m-%dT%H:%M:%SZ}",
        "commit": series.commits[-1],
        "value": series.values[-1],
        "unit": series.unit,
        "better": series.better,
        "points": len(series.values),
    }

"""What the site offers other programs: tables, a feed and a badge."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import msgspec

from watchd.records.alerts import Notice
from watchd.records.builds import digest_of, spell_case
from watchd.records.results import Result
from watchd.report.documents import cell_json, finding_json
from watchd.report.messages import counted, in_order
from watchd.report.sheets import as_text
from watchd.site.pages.overview import standing
from watchd.site.pages.rendering import File, Site

FEED_RUNS = 50
FEED_LINES = 20
BADGE_COLOURS = {"bad": "#b42318", "unsure": "#8a5a00", "good": "#17693a", "plain": "#0b5cad"}


def files(site: Site) -> Iterator[File]:
    snapshot = site.snapshot
    rows = [result_row(site, run, result) for own in site.current.values() for run, result in own]
    findings = [{"machine": f.machine} | finding_json(f, site.silences[f.id], site.culprit(f)) for f in site.findings]
    yield from table_files("latest.csv", "results", rows, published=snapshot.time, findings=findings)
    text, tone = standing(site)
    # An image can't tell how old it is, so it says when it was last true.
    last = max((run.started for run in site.ledger.runs if not run.side), default=None)
    text += f" · {last:%Y-%m-%d}" if last else ""
    yield site.render("badge.svg", "badge.svg", text=text, colour=BADGE_COLOURS[tone])
    entries = [
        (site.runs[run], *_entry(list(notices))) for run, notices in groupby(snapshot.notices, lambda one: one.run)
    ]
    base = f"{snapshot.url.rstrip('/')}/" if snapshot.url else ""
    yield site.render("feed.xml", "feed.xml", entries=entries, base=base, key=digest_of(snapshot.name)[:16])


def _entry(notices: Sequence[Notice]) -> tuple[str, list[Notice], int]:
    ordered = in_order(notices)
    return counted(ordered), ordered[:FEED_LINES], max(0, len(ordered) - FEED_LINES)


def result_row(site: Site, name: str, result: Result) -> dict[str, Any]:
    run, latency, reference = site.runs[name], result.latency, result.reference
    return cell_json(result.cell) | {
        "machine": run.machine.name,
        "run": run.id,
        "time": f"{run.started:%Y-%m-%dT%H:%M:%SZ}",
        "commit": run.build and run.build.source.commit,
        "status": result.status,
        "reason": result.reason,
        "latency": latency and latency.verdict,
        **{name: getattr(latency, name, None) for name in ("seconds", "golden_seconds", "change", "low", "high")},
        "outputs": result.outputs and result.outputs.verdict,
        "speedup": reference and reference.speedup,
        "speedup_low": reference and reference.low,
        "speedup_high": reference and reference.high,
        "interpreted": result.interpreted,
        "advisory": result.advisory,
        "speed": reference and reference.speed,
        "bit_equal": reference and reference.bit_equal,
        "old": (run.machine.name, result.cell.id) in site.old,
    }


def table_files(name: str, key: str, rows: Sequence[dict[str, Any]], **more: Any) -> Iterator[File]:
    """The rows as this CSV file, and under `key` in a JSON file beside it."""
    sheet = io.StringIO()
    writer = csv.writer(sheet)
    writer.writerows([*(list(row) for row in rows[:1]), *(map(_field, row.values()) for row in rows)])
    yield name, sheet.getvalue().encode("utf-8-sig")  # without the mark, Excel guesses another encoding
    yield f"{name.removesuffix('.csv')}.json", msgspec.json.encode({key: rows, **more})


def _field(value: Any) -> Any:
    if isinstance(value, bool):
        return json.dumps(value)
    text = spell_case(value) if isinstance(value, dict) else value
    return as_text(text) if isinstance(text, str) else text

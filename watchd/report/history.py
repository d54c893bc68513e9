"""History as CSV and JSON, which `watchd import` reads back."""

import csv
import io
import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from watchd.records.history import Series
from watchd.report.sheets import as_text

FIELDS = ("time", "value", "unit", "commit", "machine", "better")


def points_of(chosen: Iterable[Series], since: datetime | None, until: datetime | None) -> list[dict[str, Any]]:
    return [
        {
            "series": series.name,
            "time": time.isoformat().replace("+00:00", "Z"),
            "value": value,
            "unit": series.unit,
            "commit": commit,
            "machine": series.machine,
            "better": series.better,
        }
        for series in chosen
        for time, value, commit in zip(series.times, series.values, series.commits, strict=True)
        if (since is None or time >= since) and (until is None or time < until)
    ]


def as_json(points: Iterable[dict[str, Any]]) -> str:
    return '{"points": [' + ",".join(f"\n {json.dumps(point, allow_nan=False)}" for point in points) + "\n]}\n"


def as_jsonl(points: Iterable[dict[str, Any]]) -> str:
    rows = ({"name": point["series"]} | {field: point[field] for field in FIELDS} for point in points)
    return "".join(json.dumps(row, allow_nan=False) + "\n" for row in rows)


def as_csv(points: Iterable[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("name", *FIELDS))
    for point in points:
        cells = (point[field] for field in ("series", *FIELDS))
        writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in cells)
    return text.getvalue()

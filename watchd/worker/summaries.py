"""Runs a study's summaries over its measured cells."""

import inspect
import math
from collections.abc import Mapping
from itertools import islice
from types import SimpleNamespace
from typing import Any

from watchd.study import Study
from watchd.worker.records import Summary

MOST_ROWS = 1000


def summarise(study: Study, cells: list[dict[str, Any]]) -> tuple[Summary, ...]:
    tables = []
    for call in study.summaries:
        made = call([SimpleNamespace(**cell) for cell in cells])
        rows = [made] if isinstance(made, Mapping) else islice(made or (), MOST_ROWS)
        title = (inspect.getdoc(call) or call.__name__).splitlines()[0].rstrip(".")
        tables.append(Summary(title=title, rows=tuple({str(k): _scalar(v) for k, v in row.items()} for row in rows)))
    return tuple(table for table in tables if table.rows)


def _scalar(value: Any) -> Any:
    if value is None or isinstance(value, (str, bool, int)):
        return value
    if hasattr(value, "__float__"):
        return float(value) if math.isfinite(float(value)) else None
    return str(value)

"""Slices of the ledger, and their compact form in a page."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from watchd.judge.findings.symptoms import FAILING, TROUBLES
from watchd.records.alerts import KINDS
from watchd.records.builds import grouped
from watchd.records.site import Columns, Ledger
from watchd.report.headline import ORDER

Rows = NDArray[np.intp]
WORDS = (*ORDER, "ok", "")  # worst first
_GLYPHS = {
    **dict.fromkeys(("wrong", "failed", "timeout", "broken"), "✕"),
    **dict.fromkeys(("slower", "worse"), "▲"),
    **dict.fromkeys(("faster", "better"), "▼"),
    **dict.fromkeys(("same", "exact", "finished", "accepted"), "✓"),
    **dict.fromkeys(("skipped", "vanished", "unchecked"), "–"),
    "unstable": "~",
    "changed": "≠",
    "inconclusive": "?",
    "close": "≈",
    "new": "+",
    "running": "…",
}


def tone(word: str) -> str:
    if word in (*FAILING, *TROUBLES) or KINDS.get(word, "warning") != "warning":
        return "bad"
    if word in ("faster", "better"):
        return "good"
    return "unsure" if word in (*KINDS, "inconclusive", "stopped") and word != "skipped" else "plain"


def glyph(word: str) -> str:
    """So that no verdict rests on its colour."""
    return _GLYPHS.get(word, "·" if tone(word) == "plain" else "!")


def groups(keys: NDArray[Any], rows: Rows) -> Iterator[tuple[int, Rows]]:
    """The rows that share each key, in their present order."""
    rows = rows[np.argsort(keys[rows], kind="stable")]
    for part in np.split(rows, np.flatnonzero(np.diff(keys[rows])) + 1) if len(rows) else ():
        yield int(keys[part[0]]), part


def rows_by_run(ledger: Ledger) -> dict[str, Rows]:
    """Each run's rows in the order of its report."""
    columns = ledger.columns
    found = {run.id: np.empty(0, np.intp) for run in ledger.runs}
    for run, rows in groups(columns["run"], np.arange(len(columns["run"]))):
        found[ledger.runs[run].id] = rows[np.lexsort((columns["position"][rows], columns["study"][rows]))]
    return found


def trends(ledger: Ledger, by_run: dict[str, Rows]) -> dict[tuple[str, str], Rows]:
    """By machine and cell id, oldest first. Side runs make no trend points."""
    main = grouped((run for run in ledger.runs if not run.side), lambda run: run.machine.name)
    return {
        (machine, ledger.cells[cell].id): rows
        for machine in sorted(main)
        for cell, rows in groups(ledger.columns["cell"], np.concatenate([by_run[run.id] for run in main[machine]]))
    }


def tally(columns: Columns, rows: Rows) -> str:
    advisory = columns["advisory"][rows]
    counts = Counter(columns["word"][rows[~advisory]].tolist())
    parts = [f"{counts[code]:,} {WORDS[code]}" for code in sorted(counts)]
    return ", ".join(parts + [f"{advisory.sum():,} advisory"] * bool(advisory.any())) or "no cells"


def packed(columns: Columns, rows: Rows, names: Sequence[str]) -> dict[str, Any]:
    """Verdicts and flags become one letter each, times keep five digits, and NaN will be null."""
    found: dict[str, Any] = {}
    for name in names:
        column = columns[name][rows]
        if column.dtype.itemsize == 1:
            found[name] = (column.astype(np.uint8) + ord("a")).tobytes().decode()
        elif name in ("change", "low", "high"):
            found[name] = column.astype(float).round(4).tolist()
        elif column.dtype.kind == "f":
            values = column.astype(float)
            scale = 10.0 ** (4 - np.floor(np.log10(np.maximum(values, 1e-15))))
            found[name] = ((values * scale).round() / scale).tolist()
        else:
            found[name] = column.tolist()
    return found

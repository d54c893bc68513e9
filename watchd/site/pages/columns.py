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
# What pages call things that are no result's verdict. Scripts know both lists as one.
MORE_WORDS = ("better", "unjudged", "moved", "accepted", "old", "finished", "stopped", "running")
ALL_WORDS = tuple(dict.fromkeys((*WORDS, *KINDS, *MORE_WORDS)))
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
    "old": "◷",
    "moved": "↕",
    "recovered": "✓",
}


def tone(word: str) -> str:
    if word in (*FAILING, *TROUBLES) or KINDS.get(word, "warning") != "warning":
        return "bad"
    if word in ("faster", "better", "recovered"):
        return "good"
    return "unsure" if word in (*KINDS, "inconclusive", "stopped", "old") and word != "skipped" else "plain"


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


def worst(columns: Columns, rows: Rows) -> str:
    binding = rows[~columns["advisory"][rows]]
    return WORDS[columns["word"][binding].min()] if len(binding) else "ok"


def shortened(values: NDArray[np.float64], *, fraction: bool = False) -> list[float]:
    """In few digits, but so that a script rounds each as Python rounds the whole number."""
    digits = 4 if fraction else np.maximum(4 - np.floor(np.log10(np.maximum(np.abs(values), 1e-15))), 2)
    short = np.rint(values * 10.0**digits)
    # What lands halfway between two shown values, or on 100%, would be rounded twice: it keeps more digits.
    last = np.abs(short - 100 * np.trunc(short / 100))
    halfway = (last == 50) | (((last - 10 * np.trunc(last / 10) == 5) | (np.abs(short) == 1e4)) & fraction)
    found = short / 10.0**digits
    if halfway.any():
        finer = np.rint(values * 10.0 ** (digits + 2))
        found = np.where(halfway, np.where(finer == 100 * short, values, finer / 10.0 ** (digits + 2)), found)
    return list(found.tolist())


def letters(codes: NDArray[Any]) -> str:
    return (codes.astype(np.uint8) + ord("A")).tobytes().decode()


def packed(columns: Columns, rows: Rows, names: Sequence[str]) -> dict[str, Any]:
    """Verdicts and flags become one character each, numbers get shorter, and NaN will be null."""
    found: dict[str, Any] = {}
    for name in names:
        column = columns[name][rows]
        if column.dtype.itemsize == 1:
            found[name] = letters(column)
        elif column.dtype.kind == "f":
            found[name] = shortened(column, fraction=name in ("change", "low", "high"))
        else:
            found[name] = column.tolist()
    return found

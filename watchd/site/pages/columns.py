"""Slices of the ledger, and their compact form in a page."""

from collections.abc import Iterator, Sequence
from functools import cache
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
_AT_ONCE = 1 << 14
_POWERS = 10.0 ** np.arange(20)
_HALVES = (np.arange(100) % 10 == 5) | (np.arange(100) == 50)  # by a fraction's last two digits
_LETTERS = bytes((code + ord("A")) % 256 for code in range(256))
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


@cache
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
    counts = np.bincount(columns["word"][rows[~advisory]]).tolist()
    parts = [f"{count:,} {word}" for count, word in zip(counts, WORDS, strict=False) if count]
    return ", ".join(parts + [f"{advisory.sum():,} advisory"] * bool(advisory.any())) or "no cells"


def worst(columns: Columns, rows: Rows) -> str:
    binding = rows[~columns["advisory"][rows]]
    return WORDS[columns["word"][binding].min()] if len(binding) else "ok"


def shortened(values: NDArray[np.float64], *, fraction: bool = False) -> NDArray[np.float64]:
    """In few digits, but so that a script rounds each as Python rounds the whole number."""
    scale: Any = 1e4
    if not fraction:
        scale = _POWERS[np.clip(4 - np.floor(np.log10(np.fmax(np.abs(values), 1e-15))), 2, 19).astype(np.intp)]
    short = np.rint(values * scale)
    found = short / scale
    # What lands halfway between two shown values, or on 100%, would be rounded twice: it keeps more digits.
    digits = np.fmin(np.abs(short), 1e15).astype(np.int64)
    last = digits - digits // 100 * 100  # NumPy divides several times faster than it takes a remainder
    halfway = (_HALVES[last] | (digits == 10_000)) if fraction else last == 50
    if len((at := np.nonzero(halfway))[0]):
        whole, scale = values[at], scale if fraction else scale[at]
        finer = np.rint(whole * scale * 100)
        found[at] = np.where(finer == 100 * short[at], whole, finer / (scale * 100))
    return np.asarray(found)


def shorten_all(columns: Columns) -> None:
    """In place, and a slice at a time to spare memory. Page by page, it would take several times as long."""
    for name, column in columns.items():
        for start in range(0, len(column) if column.dtype.kind == "f" else 0, _AT_ONCE):
            part = column[start : start + _AT_ONCE]
            part[:] = shortened(part, fraction=name in ("change", "low", "high"))


def letters(codes: NDArray[Any]) -> str:
    return codes.astype(np.uint8, copy=False).tobytes().translate(_LETTERS).decode()


def packed(columns: Columns, rows: Rows, names: Sequence[str]) -> dict[str, Any]:
    """Verdicts and flags become one character each, and NaN will be null."""
    chosen = {name: columns[name][rows] for name in names}
    return {name: letters(one) if one.dtype.itemsize == 1 else one.tolist() for name, one in chosen.items()}

"""When a trouble began. The golden may be months old, so the last clear run gives a far shorter range of commits."""

from dataclasses import dataclass

import numpy as np

from watchd.records.results import Run
from watchd.records.site import Ledger
from watchd.site.pages.columns import WORDS, Rows

_BAD_OUTPUTS = ("wrong", "unstable", "changed")
# A run that could not have shown the trouble does not clear the cell of it.
_BLIND = {
    **dict.fromkeys(("slower", "worse"), ("inconclusive",)),
    **dict.fromkeys(_BAD_OUTPUTS, _BAD_OUTPUTS),
}


@dataclass(frozen=True)
class Onset:
    first: Run
    clear: Run | None  # none since the golden last moved


def onsets(ledger: Ledger, trend: Rows, kind: str) -> dict[str, Onset]:
    """By the id of each run in which one cell on one machine had this kind of trouble."""
    if kind not in WORDS:
        return {}
    words = np.stack([ledger.columns[name][trend] for name in ("status", "latency", "outputs", "word")])
    shows = (words == WORDS.index(kind)).any(axis=0)
    blind = np.isin(words, [WORDS.index(word) for word in _BLIND.get(kind, ())]).any(axis=0)
    clear = ~shows & ~blind & (words[0] == WORDS.index("ok"))
    runs, goldens = ledger.columns["run"][trend], ledger.columns["golden"][trend]
    last_clear = np.maximum.accumulate(np.where(clear, np.arange(len(trend)), -1))
    found: dict[str, Onset] = {}
    spells: dict[tuple[int, int], Onset] = {}
    previous = -1  # the last place that showed it; a clear run before that tells nothing
    for place in np.flatnonzero(shows).tolist():
        run, before = ledger.runs[runs[place]], int(last_clear[place])
        if (spell := (before, int(goldens[place]))) not in spells:
            spells[spell] = Onset(run, ledger.runs[runs[before]] if before > previous else None)
        found[run.id], previous = spells[spell], place
    return found

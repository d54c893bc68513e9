"""A study's one line of history: the geometric mean of its cells' times."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from watchd.records.results import Result
from watchd.site.pages.rendering import Site


@dataclass(frozen=True)
class Mean:
    runs: NDArray[np.int64]  # places in the ledger
    seconds: NDArray[np.float64]
    timed: NDArray[np.int64]  # how many of the cells each run timed
    cells: int
    interpreted: bool


# The overview and each study's page ask for the same.
_KNOWN: WeakKeyDictionary[Site, dict[tuple[str, frozenset[str]], Mean | None]] = WeakKeyDictionary()


def geometric_mean(site: Site, machine: str, results: Sequence[Result]) -> Mean | None:
    """Over the cells that are watched now. A cell keeps its nearest time in runs that lack it, the earlier if it has
    one, so that the line moves only when a time does, and not when a cell is added or a profile leaves it out.
    """
    known, key = _KNOWN.setdefault(site, {}), (machine, frozenset(result.cell.id for result in results))
    if key not in known:
        known[key] = _mean(site, machine, results)
    return known[key]


def _mean(site: Site, machine: str, results: Sequence[Result]) -> Mean | None:
    binding = [result for result in results if not result.advisory]
    interpreted = not any(result.latency and not result.interpreted for result in binding) and any(
        result.interpreted for result in binding
    )
    data, trends = site.ledger.columns, (site.trends[machine, result.cell.id] for result in binding)
    usable = (rows[(data["seconds"][rows] > 0) & (data["interpreted"][rows] == interpreted)] for rows in trends)
    if not (cells := [rows for rows in usable if len(rows)]):
        return None
    runs, timed = np.unique(data["run"][np.concatenate(cells)], return_counts=True)
    total = np.zeros(len(runs))
    for rows in cells:
        nearest = np.maximum(np.searchsorted(data["run"][rows], runs, side="right") - 1, 0)
        total += np.log(data["seconds"][rows])[nearest]
    return Mean(runs, np.exp(total / len(cells)), timed, len(cells), interpreted)

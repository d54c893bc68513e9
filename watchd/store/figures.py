"""The history of stages, metrics and other figures, as columns."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from watchd.records.builds import Cell
from watchd.records.history import FIGURE_VERDICTS, FigureTrack
from watchd.store.database import AMONG, NUMBERED, Store
from watchd.store.runs import cell_from

_VERDICT = " ".join(f"WHEN '{word}' THEN {place}" for place, word in enumerate(FIGURE_VERDICTS))
_POINTS = f"""
    WITH wanted AS ({NUMBERED}), main AS ({NUMBERED}), names AS ({NUMBERED})
    SELECT wanted.place::INT AS cell, names.place::INT AS name, main.place::INT AS run, coalesce(value, 'nan') AS value,
        coalesce(golden, 'nan') AS golden, (CASE verdict {_VERDICT} END)::UTINYINT AS verdict,
        coalesce(threshold, 'nan') AS threshold
    FROM figure_values f JOIN wanted ON wanted.id = f.cell JOIN main ON main.id = f.run
        JOIN names ON names.id = f.name || '\n' || f.unit
"""


def cells_with_figures(store: Store, runs: Sequence[str]) -> list[Cell]:
    query = (
        "SELECT study, params, variant FROM cells"
        f" WHERE id IN (SELECT cell FROM figure_values WHERE run IN ({AMONG})) ORDER BY study, variant, id"
    )
    return [cell_from(*row) for row in store.rows(query, runs)]


def figure_tracks(store: Store, runs: Sequence[str], cells: Sequence[Cell]) -> list[FigureTrack]:
    """Their runs are positions in `runs`. A figure that changed its unit keeps only the points in the last one."""
    names = store.rows("SELECT DISTINCT name, unit FROM figure_values ORDER BY ALL")
    if not (names and runs and cells):
        return []
    points = store.execute(_POINTS, [cell.id for cell in cells], runs, ["\n".join(name) for name in names])
    found = {name: np.asarray(column) for name, column in points.fetchnumpy().items()}
    series = found.pop("cell").astype(np.int64) * len(names) + found.pop("name")
    order = np.argsort(series * len(runs) + found["run"])
    series, columns = series[order], {name: found.pop(name)[order] for name in list(found)}
    latest: dict[tuple[int, str], FigureTrack] = {}
    for start, end in pairwise([*np.flatnonzero(np.diff(series, prepend=-1)).tolist(), len(series)]):
        cell, place = divmod(int(series[start]), len(names))
        name, unit = names[place]
        track = FigureTrack(cells[cell], name, unit, **{key: one[start:end] for key, one in columns.items()})
        if (other := latest.get((cell, track.name))) is None or other.run[-1] < track.run[-1]:
            latest[cell, track.name] = track
    return list(latest.values())

"""The steps of a cell's stages, metrics and other figures, in their values as they stand."""

from collections.abc import Sequence

import numpy as np

from watchd.judge.latency.standards import FIGURE_SPECS
from watchd.judge.steps.detection import find_shifts
from watchd.records.evidence import FigureSpec
from watchd.records.history import FIGURE_VERDICTS, FigureTrack, Step
from watchd.records.results import Run

_BAD, _GOOD = ([FIGURE_VERDICTS.index(word) for word in pair] for pair in (("slower", "worse"), ("faster", "better")))


def own_spec(name: str) -> FigureSpec | None:
    """That of a figure which watchd measures itself. A study's metric has none."""
    return FIGURE_SPECS.get(name.partition(":")[0]) if name != "metric" else None


def figure_steps(track: FigureTrack, runs: Sequence[Run], threshold: float | None = None) -> tuple[Step, ...]:
    """Those that pass the figure's own threshold, or this one, and the smallest change that counts in its unit."""
    spec, finite = own_spec(track.name) or FIGURE_SPECS["metric"], np.isfinite(track.value)
    values, places = track.value[finite], track.run[finite]
    usual = float(track.threshold[-1]) if np.isfinite(track.threshold[-1]) else spec.threshold or 0
    least = threshold or usual
    # Most figures never move that far, and the search is the dear part.
    if not len(values) or np.ptp(values) <= max(spec.floor, least * np.abs(values).min()):
        return ()
    lower, steps = _lower_is_better(track), []
    for shift in find_shifts(values, least):
        if abs(shift.after - shift.before) >= spec.floor:
            before, after = (runs[places[at]] for at in (shift.index - 1, shift.index))
            commit, previous = (run.build and run.build.source.commit for run in (after, before))
            worse = None if lower is None else (shift.after > shift.before) == lower
            levels = shift.change, shift.before, shift.after
            steps.append(Step(shift.index, after.started, *levels, commit, worse, "values", previous, after.id))
    return tuple(steps)


def _lower_is_better(track: FigureTrack) -> bool | None:
    """A result does not hold a metric's direction, but its last verdict of a change shows it."""
    if own_spec(track.name):
        return True
    moved = track.value - track.golden
    judged = np.flatnonzero(np.isin(track.verdict, _BAD + _GOOD) & (np.abs(moved) > 0))
    return bool((moved[judged[-1]] > 0) == (track.verdict[judged[-1]] in _BAD)) if len(judged) else None

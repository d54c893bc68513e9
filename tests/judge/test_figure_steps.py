"""Steps in stages, metrics and other figures."""

import numpy as np
import pytest

from tests.support.scripted import CELL, report_of
from watchd.judge.steps.figure_steps import figure_steps
from watchd.records.history import FIGURE_VERDICTS, FigureTrack

RUNS = [report_of(id=str(night)).run for night in range(21)]


@pytest.mark.parametrize(
    ("name", "before", "after", "verdict", "worse"),
    [
        ("stage:scale", 1e-3, 2e-3, "same", [True]),
        ("peak_memory", 2e8, 1e8, "same", [False]),
        ("launches", 0, 1, "same", [True]),
        ("first_call", 0.01, 0.02, "same", []),  # under 50 ms
        ("stage:scale", 1e-3, 1.03e-3, "same", []),
        ("tokens", 100, 50, "worse", [True]),
        ("tokens", 100, 50, "better", [False]),
        ("tokens", 100, 50, "unjudged", [None]),
    ],
)
def test_a_step_passes_the_figures_limits_and_has_its_direction(name, before, after, verdict, worse):
    values = np.array([np.nan, *[before] * 10, *[after] * 10])
    verdicts = np.full(21, FIGURE_VERDICTS.index(verdict))
    track = FigureTrack(CELL, name, "", np.arange(21), values, np.full(21, before), verdicts, np.full(21, np.nan))
    assert [(step.run, step.worse) for step in figure_steps(track, RUNS)] == [("11", way) for way in worse]

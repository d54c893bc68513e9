"""The detector, on values alone."""

import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from watchd.judge.steps.detection import SHORTEST, find_shifts


def noisy(*spans, noise=0.003, seed=0):
    """Spans of (level, points), with noise in proportion."""
    levels = np.concatenate([np.full(points, float(level)) for level, points in spans])
    return levels * np.exp(np.random.default_rng(seed).normal(0, noise, len(levels)))


def cuts(values, threshold=0.01):
    return [shift.index for shift in find_shifts(values, threshold)]


@pytest.mark.parametrize("values", [[], [1], [1, 9], [1, 1, 9], [1, 9, 9], [1, 1, 9, 9, 9]])
def test_a_few_points_have_no_step(values):
    assert cuts(values) == []


@pytest.mark.parametrize("value", [0, 5, -5, 1e-300, 1e300])
def test_a_constant_has_no_step(value):
    assert cuts([value] * 50) == []


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("factor", [0, 0.5, 1.2, 1000, -1])
@pytest.mark.parametrize("points", [6, 12, 60])
def test_one_odd_point_is_no_step_wherever_it_lies(noise, factor, points):
    for at in (0, 1, points // 2, points - 2, points - 1):
        values = noisy((1, points), noise=noise)
        values[at] *= factor
        assert cuts(values) == [], at


def test_two_odd_points_at_the_end_are_no_step_and_a_few_more_are():
    assert cuts(noisy((1, 60), (2, 2))) == []
    assert cuts(noisy((1, 60), (2, 3))) == [60]
    (shift,) = find_shifts(noisy((1, 60), (2, 5)), 0.01)
    assert shift.sure(1)


def test_a_gross_step_is_sure_after_six_points_whatever_the_noise_did():
    for seed in range(100):
        (shift,) = find_shifts(noisy((1, 21), (1.1, 6), seed=seed), 0.01)
        assert shift.index == 21 and shift.sure(12), seed


def test_a_short_history_shows_a_gross_step():
    assert [cuts(noisy((1, 4), (1.5, 4), noise=0.01, seed=seed)) for seed in range(10)] == [[4]] * 10


def test_a_step_has_its_place_and_its_levels():
    (shift,) = find_shifts(noisy((0.002, 120), (0.00214, 80)), 0.01)
    assert shift.index == 120
    assert (shift.before, shift.after, shift.change) == pytest.approx((0.002, 0.00214, 0.07), rel=0.02)


@pytest.mark.parametrize("huge", [1000, 0.001])
def test_a_small_step_after_a_huge_one(huge):
    assert cuts(noisy((1, 50), (huge, 50), (huge * 1.03, 50))) == [50, 100]


def test_noise_of_one_size_is_judged_apart_before_and_after_a_huge_step():
    levels = np.repeat([1, 100, 103], 60)
    for seed in range(10):
        assert cuts(levels + np.random.default_rng(seed).normal(0, 0.1, len(levels))) == [60, 120], seed


def test_more_noise_is_no_step():
    for seed in range(10):
        assert cuts(np.concatenate([noisy((1, 150), seed=seed), noisy((1, 60), noise=0.05, seed=seed + 10)])) == []


def test_a_regression_that_was_reverted_is_two_steps():
    assert cuts(noisy((1, 80), (1.1, 10), (1, 80))) == [80, 90]


def test_from_zero_and_to_zero():
    rise, fall = find_shifts([0] * 20 + [5] * 20 + [0] * 20, 0.01)
    assert (rise.index, rise.change, fall.index, fall.change) == (20, None, 40, -1)


def test_a_negative_value_that_rises_has_a_positive_change():
    (shift,) = find_shifts(noisy((-10, 30), (-8, 30)), 0.01)
    assert (shift.index, shift.change) == (30, pytest.approx(0.2, abs=0.01))


def test_noise_about_zero():
    values = np.random.default_rng(0).normal(0, 1, 120)
    assert cuts(values) == []
    assert cuts(values + np.repeat([0, 8], 60)) == [60]


def test_ties():
    coarse = np.random.default_rng(0).choice([41, 42, 42, 42, 42, 43], 200)
    assert cuts(coarse) == []
    assert cuts(coarse + np.repeat([0, 4], 100)) == [100]


def test_values_that_flip_between_two_modes_have_no_step():
    for seed in range(100):
        assert cuts(noisy((1, 200), seed=seed) * np.random.default_rng(seed).choice([1, 1.4], 200)) == [], seed


def test_a_step_under_the_threshold_is_left_out():
    values = noisy((1, 50), (1.02, 50))
    assert (cuts(values), cuts(values, 0.05)) == ([50], [])


def test_heavy_tails_seldom_make_a_step():
    series = np.exp(0.03 * np.random.default_rng(0).standard_t(2, (200, 200)))
    assert sum(bool(cuts(one)) for one in series) <= 4


def test_a_very_long_series():
    spans = [(1 + 0.1 * (number % 2), 997) for number in range(101)]
    assert cuts(noisy(*spans, noise=0.01)) == list(range(997, 101 * 997, 997))


_ANY = st.floats(allow_nan=False, allow_infinity=False)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.tuples(_ANY | st.integers(-3, 3), st.integers(1, 12)), max_size=20))
def test_any_finite_values_give_finite_steps_in_order(spans):
    values = [value for value, points in spans for _ in range(points)]
    with np.errstate(all="raise", under="ignore"):
        found = find_shifts(values, 0.01)
    assert min(np.diff([0, *(shift.index for shift in found), len(values)])) >= min(SHORTEST, len(values))
    assert all(math.isfinite(number) for one in found for number in (one.before, one.after, one.change or 0))


def test_the_unit_makes_no_difference():
    values = noisy((1, 70), (1.04, 40), (0.99, 70), noise=0.01)
    assert cuts(values) == cuts(values * 1e-9) == cuts(values * 1e9) == [70, 110]


def test_it_does_not_import_scipy():
    code = "import sys, watchd.judge.steps.detection as s; s.find_shifts([1] * 9 + [2] * 9, 0.01)"
    code += "; print('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"

"""Numbers in words must say no more, and no less, than was measured."""

from dataclasses import replace

import pytest

from tests.support.scripted import timed, troubled
from watchd.judge.latency.speedups import with_speedup
from watchd.judge.latency.verdicts import of_the_golden_itself
from watchd.records.evidence import Round, Side
from watchd.records.explanations import Explanation, Rise
from watchd.text import explaining, phrases


@pytest.mark.parametrize(
    ("gains", "speed", "shown"),
    [
        ((2, 8), "faster", "about 4×"),
        ((1 / 2, 1 / 8), "slower", "about 0.25×"),
        ((3, 3.6), "faster", "about 3.29×"),
        ((1.2, 3), "inconclusive", "about 1.9×"),
        ((4, 4), "faster", "4× [4, 4]"),
        ((1, 1), "inconclusive", "1× [1, 1]"),
    ],
)
def test_a_speedup_shows_no_interval_that_says_nothing_or_belies_its_verdict(gains, speed, shown):
    found = with_speedup(None, [Round(Side((1.0,)), calls=4, reference=gain) for gain in gains], 0.01, 1)
    assert (found.speed, phrases.speedup(found)) == (speed, shown)


def test_the_goldens_own_build_shows_no_interval_that_nobody_measured():
    result = timed()
    alone = replace(result, latency=of_the_golden_itself(result.latency, [])[0])
    assert phrases.time_and_change(alone) == ("1 ms", "the golden's build")
    assert phrases.time_and_change(result) == ("1 ms", "+0.0% [-0.4%, +0.4%]")


@pytest.mark.parametrize(
    ("lines", "shown"),
    [
        ((5, 5, 5), "perhaps 90% of it at norm.py:5, led by all with 40%"),
        ((5, 6, 6), "perhaps 40% of it in all at norm.py:5 (0 → 1 s)"),
    ],
)
def test_the_operators_of_one_slow_line_are_added_up(lines, shown):
    places = zip(("all", "ne", "eq"), lines, (0.4, 0.3, 0.2), strict=True)
    rises = tuple(Rise(name, "operator", f"norm.py:{line}", 0, 1, (1, 1), share) for name, line, share in places)
    assert explaining.time_line(Explanation(rises)) == shown


def test_a_table_calls_a_vanished_cell_what_the_headline_does():
    cells = troubled("skipped", vanished=True), troubled("skipped"), timed("slower", 0.2)
    assert [phrases.latency_word(cell) for cell in cells] == ["vanished", "skipped", "slower"]

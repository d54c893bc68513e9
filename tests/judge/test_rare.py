"""Slow modes, stalls and p99, on scripted rounds; and speed-ups over a reference."""

import math
import random

import pytest

from watchd.judge.latency.rare import ROUNDS, decide_rare
from watchd.judge.latency.round_plan import default_budget, search_seconds
from watchd.judge.latency.series import extend
from watchd.judge.latency.speedups import speed_of
from watchd.judge.latency.standards import Standard
from watchd.judge.latency.stopping import has_met_few_processes, next_step
from watchd.judge.latency.verdicts import judge_figures, judge_latency
from watchd.records.evidence import Round, Side


def play(seed, golden, candidate, threshold=0.01, calls=24):
    """Each side is a function of the generator and of whether the round confirms, and gives a maker of times."""
    draw, rounds, series, step, standard = random.Random(seed), [], {}, (), Standard(threshold, 1, {}, {})
    while (step is not None or has_met_few_processes(series, standard)) and len(rounds) < 130:
        makers = candidate(draw, bool(step)), golden(draw, bool(step))
        sides = (Side(tuple(make() * math.exp(draw.gauss(0, 0.005)) for _ in range(calls))) for make in makers)
        rounds.append(Round(*sides, confirms=step or ()))
        extend(series, rounds)
        step = next_step(series, standard)
    return judge_latency(rounds, series, standard), {one.name: one for one in judge_figures(series, standard)}


def steady(draw, confirming):
    return lambda: 1e-3


def slow_mode(draw, confirming):
    seconds = 3e-3 if draw.random() < 0.2 else 1e-3
    return lambda: seconds


def stalls(size):
    return lambda draw, _: lambda: 1e-3 * (size if draw.random() < 0.02 else 1)


@pytest.mark.parametrize("candidate", [slow_mode, stalls(11)])
def test_a_slow_mode_and_a_stall_are_caught_although_the_median_hides_them(candidate):
    found = [play(seed, steady, candidate, 0.05)[0] for seed in range(20)]
    caught = [one for one in found if one.verdict == "slower"]
    assert len(caught) >= 19
    assert all(0.05 < one.change < 2.1 for one in caught)


@pytest.mark.parametrize("both", [steady, slow_mode, stalls(11)])
def test_what_strikes_both_sides_alike_is_no_finding(both):
    for seed in range(6):
        latency, figures = play(seed, both, both, 0.05)
        assert not {latency.verdict, figures["p99"].verdict} & {"slower", "faster"}


def test_slow_rounds_that_end_when_the_cell_runs_alone_are_not_its_own():
    def beside_a_neighbour(draw, confirming):
        return steady(draw, confirming) if confirming else slow_mode(draw, confirming)

    assert all(play(seed, steady, beside_a_neighbour)[0].verdict != "slower" for seed in range(3))


def test_fair_signs_seldom_pass_the_bar():
    draw, alarms = random.Random(1), 0
    for _ in range(300):
        rounds, screened, state = [], None, "unseen"
        while state not in ("slower", "ruled out") and len(rounds) < 100:
            rounds.append(draw.choice((-2, 2)))
            state = decide_rare(rounds[:screened], rounds[screened:] if screened else [], 0.04, 100)
            screened = screened or (len(rounds) if state == "suspect" else None)
        alarms += state == "slower"
    assert alarms <= 3


def test_p99_is_judged_where_the_mean_moves_too_little():
    latency, figures = play(1, steady, stalls(2), 0.05, calls=200)
    assert (latency.verdict, figures["p99"].verdict) == ("same", "slower")
    assert figures["p99"].value == pytest.approx(2e-3, rel=0.05)


def test_p99_needs_single_calls_and_yields_to_a_metric_of_that_name():
    batches, own = {}, {}
    extend(batches, [Round(Side((1.0,) * 200), calls=5)])
    extend(own, [Round(Side((1.0,) * 200, {"p99": 7.0}))])
    assert ("p99" in batches, own["p99"][0].candidate) == (False, 7.0)


def test_a_variant_that_equals_its_reference_is_seldom_told_apart_in_a_whole_run():
    draw = random.Random(2)

    def run():
        return {speed_of([draw.gauss(0, 0.03) for _ in range(5)], 0.01, 50) for _ in range(50)}

    assert sum(run() != {"inconclusive"} for _ in range(200)) <= 5


def test_a_real_speed_up_is_told_apart_by_five_steady_rounds_or_two_gross_ones():
    steady_rounds = [0.100, 0.102, 0.098, 0.101, 0.099]
    cases = steady_rounds, [-one for one in steady_rounds], steady_rounds[:4], [0.7, 0.9], [0.005] * 9, [2.0]
    words = "faster", "slower", "inconclusive", "faster", "inconclusive", "inconclusive"
    assert tuple(speed_of(logs, 0.01, 200) for logs in cases) == words


def test_the_default_budget_lets_a_plain_cell_meet_all_its_processes_on_a_slow_machine():
    round_seconds = 0.2
    assert search_seconds(default_budget([1e-4], round_seconds)) > ROUNDS * round_seconds
    assert search_seconds(2) == 0.5 and search_seconds(320) == 20

"""The deciding rule and its statistics, on scripted and seeded rounds."""

import itertools
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats as scipy_stats
from scipy.special import stdtrit

from benchmarks.simulation import NOISES, coverage, runs_with_an_alarm, simulate
from watchd.judge.findings.symptoms import verdicts_of
from watchd.judge.latency import round_plan as plan
from watchd.judge.latency.caveats import caveats
from watchd.judge.latency.rule import GROSS, decide, detectable, ratio_band
from watchd.judge.latency.series import Observation, extend, observe, series_of
from watchd.judge.latency.speedups import with_speedup
from watchd.judge.latency.standards import Standard
from watchd.judge.latency.stats import critical_t, estimate, midmean, t_quantile, tamed
from watchd.judge.latency.stopping import deserves_overtime, next_step
from watchd.judge.latency.verdicts import judge_counts, judge_figures, judge_latency
from watchd.records.builds import Cell
from watchd.records.evidence import FigureSpec, Round, Side
from watchd.records.results import Result

seeded = settings(derandomize=True, max_examples=60, deadline=None)
ratios = st.lists(st.floats(-1, 1).map(lambda x: round(x, 6)), min_size=2, max_size=40)
STANDARD = Standard(0.01, 1, {}, {})


def play(script, standard=STANDARD, most=60):
    """Feeds scripted rounds until the cell is decided. `script(draw, confirming)` gives the two sides."""
    draw, rounds, series, step = random.Random(3), [], {}, ()
    while step is not None and len(rounds) < most:
        golden, candidate = script(draw, bool(step))
        rounds.append(Round(candidate, golden, confirms=step))
        extend(series, rounds)
        step = next_step(series, standard)
    return judge_latency(rounds, series, standard), {f.name: f for f in judge_figures(series, standard)}


def side(draw, seconds, noise=0.003, **figures):
    bias = draw.gauss(0, noise)
    return Side(tuple(seconds * math.exp(bias + draw.gauss(0, noise)) for _ in range(40)), figures)


@seeded
@given(ratios)
def test_the_interval_is_students(values):
    found = estimate(values)
    if found.error > 1e-9:
        expected = scipy_stats.ttest_1samp(values, 0).confidence_interval(0.95)
        assert found.interval(0.95) == pytest.approx(tuple(expected), abs=1e-9)


@seeded
@given(st.integers(2, 200), st.floats(10, 1e7))
def test_the_critical_t_is_where_the_e_value_meets_its_bar(n, bar):
    def e_value(t):
        g = 1 + 4 * n
        return g**-0.5 * ((1 + t * t / (n - 1)) / (1 + t * t / ((n - 1) * g))) ** (n / 2)

    t = critical_t(n, bar)
    assert e_value(1e9) <= bar * 1.0001 if t == math.inf else e_value(t) == pytest.approx(bar)


@seeded
@given(ratios)
def test_swapping_the_sides_mirrors_every_estimate(values):
    mirrored = [-value for value in values]
    assert midmean(mirrored) == pytest.approx(-midmean(values), abs=1e-12)
    assert list(tamed(mirrored, 0.04)) == pytest.approx([-value for value in tamed(values, 0.04)])
    assert sum(a != b for a, b in zip(values, tamed(values, 0.0), strict=True)) <= len(values) // 5


def test_a_steady_drift_cancels_within_a_block():
    times = [1.01**turn for turn in range(8)]  # ABBA, BAAB
    golden, candidate = ([times[i] for i in turns] for turns in ((0, 3, 5, 6), (1, 2, 4, 7)))
    for device in (False, True):
        played = Round(Side(tuple(candidate)), Side(tuple(golden)), device=device)
        assert observe(played)["median"].ratio == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("factor", "verdict"), [(1.0, "same"), (1.004, "same"), (1.02, "slower"), (0.9, "faster"), (50, "slower")]
)
@pytest.mark.parametrize("seconds", [50e-9, 10.0])
def test_verdicts_hold_at_any_scale(seconds, factor, verdict):
    latency, _ = play(lambda draw, _: (side(draw, seconds), side(draw, seconds * factor)))
    assert latency.verdict == verdict
    assert latency.change == pytest.approx(factor - 1, abs=0.005 * factor)
    assert latency.rounds >= (5 if verdict == "same" or factor > 2 else 8)


def test_a_suspect_that_fresh_rounds_do_not_confirm_is_dropped():
    latency, _ = play(lambda draw, confirming: (side(draw, 1), side(draw, 1 if confirming else 1.3)))
    assert (latency.verdict, latency.change) == ("same", pytest.approx(0, abs=0.005))


def test_no_evidence_is_a_finding_before_it_is_confirmed():
    screening = [0.5, 0.501, 0.499, 0.5, 0.502, 0.498]
    states = [decide(screening, screening[:fresh], ratio_band(0.01), 100).state for fresh in range(4)]
    assert states == ["suspect", "suspect", "suspect", "moved"]


def test_more_cells_ask_for_more_evidence():
    rounds = [
        play(lambda d, _: (side(d, 1), side(d, 1.03)), Standard(0.01, cells, {}, {}))[0].rounds for cells in (1, 500)
    ]
    assert rounds[0] < rounds[1]


def test_one_wild_process_does_not_hide_a_change():
    factors = iter([1.03, 1.03, 0.4, *[1.03] * 60])
    latency, _ = play(lambda draw, _: (side(draw, 1), side(draw, next(factors))))
    assert latency.verdict == "slower"
    assert latency.rounds < 20


def test_one_slow_call_in_twenty_shows_in_the_mean():
    def script(draw, _):
        trials = side(draw, 1).trials
        return side(draw, 1), Side(tuple(time * (3 if draw.random() < 0.05 else 1) for time in trials))

    latency, _ = play(script)
    assert (latency.verdict, latency.statistic) == ("slower", "mean")
    assert latency.low < 0.1 < latency.high


@pytest.mark.parametrize(
    "trial", [lambda d: d.paretovariate(2), lambda d: d.choice((1, 1.5))], ids=["heavy", "two modes"]
)
@pytest.mark.parametrize(("factor", "verdict"), [(1, "same"), (1.05, "slower")])
def test_awkward_timings_get_the_right_verdict(trial, factor, verdict):
    def script(draw, _):
        return [Side(tuple(scale * trial(draw) for _ in range(800))) for scale in (1, factor)]

    assert play(script, most=100)[0].verdict == verdict


def test_an_undecided_cell_says_what_it_could_have_seen():
    noisy, _ = play(lambda draw, _: (side(draw, 1, 0.05), side(draw, 1, 0.05)), most=20)
    assert noisy.verdict == "inconclusive"
    assert 0.05 < noisy.detectable < 0.2
    short, _ = play(lambda draw, _: (side(draw, 1), side(draw, 2)), most=3)
    assert (short.verdict, short.reason) == ("inconclusive", "the budget allowed 3 rounds, and a finding needs 8")


def test_the_detectable_change_is_caught_about_four_times_in_five():
    change, draw = math.expm1(detectable(0.05, 20, 100)), random.Random(5)
    caught = sum(simulate(NOISES["normal, 5%"], change, 1, 20, draw).verdict == "slower" for _ in range(200))
    assert 140 <= caught <= 190


def test_throttled_rounds_are_discarded_until_none_is_left():
    rounds = [Round(Side((2.0, 2.0)), Side((1.0, 1.0)), discarded="the GPU reported thermal slowdown")] * 9
    series = {}
    for count in range(1, 10):
        extend(series, rounds[:count])
    latency = judge_latency(rounds, series, STANDARD)
    assert (latency.verdict, latency.rounds, latency.change) == ("inconclusive", 0, None)
    assert latency.reason == "9 of 9 rounds were discarded: the GPU reported thermal slowdown"


@pytest.mark.parametrize(
    ("golden", "candidate", "better", "verdict", "reason"),
    [
        (0, 0, "lower", "same", None),
        (0, 5, "lower", "worse", "from zero"),
        (0, 5, "higher", "better", "from zero"),
        (3, None, "lower", "worse", "not a number"),
        (-10, -12, "higher", "worse", None),
        (100, 104, "lower", "same", None),
        (100, 200, None, "unjudged", None),
    ],
)
def test_metrics_have_a_direction_and_no_infinite_change(golden, candidate, better, verdict, reason):
    standard = Standard(0.01, 1, {}, {"loss": FigureSpec("", better, "estimated")})
    timed = play(lambda draw, _: (side(draw, 1, loss=golden), side(draw, 1, loss=candidate)), standard)[1]["loss"]
    (untimed,) = judge_counts({"loss": candidate}, {"loss": golden}, standard)
    for figure in (timed, untimed):
        assert (figure.verdict, figure.reason) == (verdict, reason)
        assert figure.change is None or math.isfinite(figure.change)


def test_each_figure_has_its_own_threshold_and_any_can_be_overridden():
    def script(draw, _):
        before = {"stage:a": 0.5, "stage:tiny": 1e-4, "first_call": 1.0, "peak_memory": 100e6}
        after = {"stage:a": 0.54, "stage:tiny": 2e-4, "first_call": 1.1, "peak_memory": 150e6}
        return side(draw, 1, **before), side(draw, 1, **after)

    def verdicts(overrides):
        figures = play(script, Standard(0.01, 1, overrides, {}))[1]
        return [figure.verdict for name, figure in figures.items() if name != "p99"]

    assert verdicts({}) == ["slower", "same", "same", "worse"]
    assert verdicts({"stage": 0.2, "first_call": 0.05, "peak_memory": 0.6}) == ["same", "same", "slower", "same"]
    assert [judge_counts({"launches": n}, {"launches": 2}, STANDARD)[0].verdict for n in (1, 2, 3)] == [
        "better",
        "same",
        "worse",
    ]


def test_speedup_and_spread_come_from_the_rounds():
    rounds = [Round(Side(tuple(map(float, range(1, 102)))), calls=4, reference=51.0 * gain) for gain in (1, 2, 4)]
    found = with_speedup(None, rounds, 0.01, 1)
    assert (found.speedup, found.low * found.high) == pytest.approx((2, 4))
    spread = judge_latency(rounds, {}, STANDARD).spread
    assert (spread.min, spread.median, spread.p90, spread.max, spread.of) == (1, 51, pytest.approx(91), 101, "batches")


def test_simulated_runs_rarely_raise_a_false_alarm_and_intervals_hold():
    draw = random.Random(7)
    assert runs_with_an_alarm(NOISES["normal, 1.3%"], 20, 100, draw) == 0
    for change in (0, 0.02):
        assert coverage([simulate(NOISES["normal, 1.3%"], change, 1, 40, draw) for _ in range(600)], change) >= 0.92


def test_trials_are_sized_to_the_call_and_rounds_to_the_noise():
    assert [plan.calls_for(cost) for cost in (50e-9, 1e-4, 10)] == [10_000, 5, 1]
    assert plan.share_out([plan.least_seconds(10, None, 1)], [10], None, False) == (1, [plan.Effort(1, 1, False)])
    assert [plan.share_out([1.0], [1e-4], 0.01, device)[0] for device in (False, True)] == [20, 67]
    # The last rounds of a budget must not shrink to a single block, which would be wild.
    assert plan.round_allowance(12, 11.9, 0.1, False) >= plan.round_allowance(12, 0, 0.1, False) / 4

    def next_seconds(within, between):
        seen = [Observation(1, 1, ratio=between * sign, error=within) for sign in (1, -1, 1, -1, 1, -1)]
        return plan.best_seconds(seen, 1.0, 1.0, 0.01)

    assert next_seconds(0.03, 0.02) > 1.0 > next_seconds(0.001, 0.02)


def test_rounds_that_scatter_are_lengthened_unless_the_change_stands_out():
    def pairs(scatter, change=0.0, overhead=1e-3):
        seen = [Observation(1, 1, ratio=change + scatter * sign) for sign in (1, -1)]
        seconds = max(plan.least_seconds(1e-5, None, 1), plan.least_if_noisy(seen, 1e-5, overhead, 0.01))
        return 2 * plan.share_out([seconds], [1e-5], None, False)[1][0].blocks

    assert [pairs(0.002), pairs(0.04), pairs(0.04, change=0.5), pairs(0.04, overhead=0.1)] == [4, 8, 4, 210]


def test_an_innocent_suspect_is_seldom_confirmed_by_noisy_fresh_rounds():
    draw = random.Random(11)

    def confirmed():
        screening, fresh = [draw.gauss(0.3, 0.03) for _ in range(6)], []
        while (state := decide(screening, fresh, ratio_band(0.01), 100).state) == "suspect" and len(fresh) < 30:
            fresh.append(draw.gauss(0, 0.03))
        return state == "moved"

    assert sum(confirmed() for _ in range(200)) <= 2


def test_a_slow_mode_of_some_processes_is_not_called_same():
    factors = itertools.cycle([1, 1, 2, 1, 1])
    assert play(lambda draw, _: (side(draw, 1), side(draw, next(factors))), most=30)[0].verdict != "same"


def test_a_noisy_mean_gets_more_rounds_before_same():
    signs = itertools.cycle([1, -1])
    latency, _ = play(lambda draw, _: (side(draw, 1), side(draw, 1, mean=math.exp(0.1 * next(signs)))))
    assert latency.verdict == "same"
    assert latency.rounds > 10
    assert latency.mean[1] < 0 < latency.mean[2]


def test_what_a_verdict_does_not_cover_is_said():
    standard = Standard(0.01, 1, {}, {"accuracy": FigureSpec("", "higher")})
    rounds = [Round(Side((1.0, 1.0), {"accuracy": 0.1}), Side((1.0, 1.0), {"accuracy": 0.9, "stage:b": 0.5}))] * 5
    series = series_of(rounds)
    result = Result(Cell("s"), latency=judge_latency(rounds, series, standard), figures=judge_figures(series, standard))
    assert verdicts_of(result) == {"same", "inconclusive"}
    assert [note.split(",")[0] for note in caveats(result, rounds)] == [
        "not confirmed within the budget: accuracy -88.9% [-88.9%",
        "the golden has the figure stage b",
        "no process timed 20 calls",
    ]


@pytest.mark.parametrize("probability", [0.5, 0.6, 0.9, 0.975, 0.9825, 0.999, 1 - 1e-6])
def test_the_t_quantile_is_scipys(probability):
    for freedom in (*range(1, 70), 199, 1000, 5001):
        assert t_quantile(freedom, probability) == pytest.approx(stdtrit(freedom, probability), rel=1e-7, abs=1e-12)


@pytest.mark.parametrize(("better", "bad"), [("lower", 200.0), ("higher", 50.0)])
def test_a_metric_that_is_bad_in_one_process_of_five_is_not_the_same(better, bad):
    rounds = [Round(Side((1.0,), {"m": bad if n % 5 == 2 else 100.0}), Side((1.0,), {"m": 100.0})) for n in range(20)]
    (figure,) = judge_figures(series_of(rounds), Standard(0.01, 1, {}, {"m": FigureSpec("", better=better)}))
    assert figure.verdict == "inconclusive"


@pytest.mark.parametrize(("change", "verdict"), [(0.6, "slower"), (90, "slower"), (-0.5, "faster")])
def test_a_gross_change_is_confirmed_in_five_rounds_however_many_cells_there_are(change, verdict):
    found = simulate(NOISES["normal, 1.3%"], change, 500, 40, random.Random(1))
    assert (found.verdict, found.rounds) == (verdict, 5)


def test_two_gross_rounds_by_chance_earn_no_shortcut():
    band = ratio_band(0.01)
    assert decide([1, 1], [], band, 100, GROSS).state == "suspect"
    assert decide([1, 1], [1, 1, 1], band, 100, GROSS).state == "moved"
    for screening, confirming in (([1, 1], [1, 0.3, 1]), ([1, 1, 0.3], [0.3, 1, 1]), ([1, 1], [0])):
        assert decide(screening, confirming, band, 100, GROSS) == decide([*screening, *confirming], [], band, 100)


def test_processes_that_are_grossly_slow_on_both_sides_alike_rarely_raise_an_alarm():
    def noise(draw):
        ratio = draw.gauss(0, 0.01) + (draw.random() < 0.2) - (draw.random() < 0.2)
        return ratio, ratio

    assert runs_with_an_alarm(noise, 1000, 1, random.Random(2)) <= 5


@pytest.mark.parametrize(
    ("ratios", "deserved"),
    [((3, 3), True), ((1.2, 1.22), True), ((1.05, 1.051), False), ((1.6, 0.9), False), ((0.2, 0.2), False)],
)
def test_only_a_large_slowdown_goes_on_past_the_budget(ratios, deserved):
    series = {name: [Observation(1.0, ratio) for ratio in ratios] for name in ("median", "mean")}
    assert deserves_overtime(series, STANDARD) == deserved


@pytest.mark.parametrize("change", [0, 0.03])
def test_the_rounds_that_an_undecided_cell_asks_for_mostly_decide_it(change):
    decided = []
    for seed in range(100):
        early = simulate(NOISES["normal, 1.3%"], change, 1, 4, random.Random(seed))
        later = simulate(NOISES["normal, 1.3%"], change, 1, math.ceil(1.25 * early.rounds_needed), random.Random(seed))
        decided.append(later.verdict != "inconclusive")
    assert sum(decided) >= 60

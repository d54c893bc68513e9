"""What the terminal report says of cells that are undecided, missing or wrong."""

from dataclasses import replace

import pytest

from tests.support.scripted import CELL, report_of, source_at, timed, troubled
from watchd.judge.findings.symptoms import exit_status
from watchd.records.alerts import Notice, Symptom
from watchd.records.results import Difference, Outputs, Position, Reference
from watchd.report import terminal
from watchd.report.comment import markdown
from watchd.report.headline import headline

WIDE = replace(CELL, case={"rows": 20})


def printed(*results, **more):
    return [line.plain for line in terminal.run_report(report_of(*results, **more))]


def test_an_undecided_cell_far_above_its_threshold_is_probably_slower():
    results = timed("inconclusive", 2.66, margin=0.17), timed("inconclusive", 0.012, cell=WIDE)
    assert printed(*results)[:2] == [
        "Probably slower, but not confirmed: 2 inconclusive",
        "Probably slower: norm/fused rows=1. To confirm it, give a larger --budget.",
    ]
    assert exit_status(report_of(*results)) == 0
    assert "**probably slower** `norm/fused rows=1`" in markdown(report_of(*results))


@pytest.mark.parametrize("more", [{"vanished": True}, {"golden": "g"}, {"golden_source": source_at(1)}, {}])
def test_a_golden_that_was_not_measured_makes_the_headline_unsure(more):
    text, tone = headline(report_of(timed(), troubled("skipped", WIDE, **more)))
    expected = ("Not every cell with a golden was measured", "unsure") if more else ("Nothing is wrong", "good")
    assert (text.partition(":")[0], tone) == expected


@pytest.mark.parametrize("origin", ["manual", "compare"])
def test_only_a_stored_run_advises_retiring(origin):
    lines = printed(timed(), troubled("skipped", WIDE, vanished=True), origin=origin)
    assert any("baseline retire" in line for line in lines) == (origin == "manual")


def test_a_wrong_cell_is_off_and_its_differences_stay_short():
    first = tuple(Position((i, 1000, 1000), "1.2345678901234567", "3.1345678901234567") for i in range(5))
    difference = Difference("y" * 150, None, 6, 5, 5, first, max_ulp=1_000_001, max_abs=1.9)
    outputs = Outputs("wrong", differences=(difference,))
    lines = printed(replace(timed(), outputs=outputs, reference=Reference(bit_equal=False, max_abs=1.9)))
    text = "\n".join(lines)
    assert "off by up to 1.9" in text and "ULP" not in text
    assert text.count("→") == 2
    assert max(map(len, lines)) <= 160


def test_each_undecided_row_says_what_it_could_catch():
    one, other = timed("inconclusive"), timed("inconclusive", cell=WIDE)
    lines = printed(
        replace(one, latency=replace(one.latency, detectable=0.02)),
        replace(other, latency=replace(other.latency, detectable=0.035)),
    )
    assert [line.partition("could catch ")[2] for line in lines if "rows=" in line] == ["2.0% (1)", "3.5% (1)"]


def test_an_untimed_study_has_no_latency_column():
    assert ["case", "variant", "verdict"] in [line.split() for line in printed(troubled("failed"))]


@pytest.mark.parametrize(
    ("kind", "event", "opening"),
    [
        ("step", "new", "History shows a slowdown"),
        ("unwatched", "new", "Some cells left the watch"),
        ("step", "recovered", "Nothing is wrong"),
    ],
)
def test_the_headline_heeds_what_the_run_announced(kind, event, opening):
    report = replace(report_of(timed()), notices=(Notice("run", "f", event, Symptom(CELL, kind, "")),))
    assert (headline(report)[0], exit_status(report)) == (f"{opening}: 1 same", 0)

"""The pull-request comment says what the terminal says."""

import re
import shlex
from dataclasses import replace

from tests.support.scripted import CELL, report_of, source_at, timed, troubled
from watchd.records.builds import Cell, Selection
from watchd.records.requests import Options
from watchd.report import terminal
from watchd.report.comment import markdown


def comparison(*results, **more):
    report = report_of(*results, origin="compare", **more)
    study = replace(report.studies[0], notes=("a note", "one interpreter"), sharing_note="one interpreter", seconds=9)
    return replace(report, studies=(study,), rival=source_at(1))


def test_an_undecided_change_comes_with_its_verdict_and_every_caveat():
    vague = timed("inconclusive", -0.332, "changed", notes=("zeros would pass",), drift=("numpy 2.3 → 2.4",))
    unsure = {"low": -0.991, "high": 50.73, "reason": "too few rounds", "detectable": 0.4, "rounds_needed": 18}
    report = comparison(
        timed(cell=replace(CELL, variant="eager")), replace(vague, latency=replace(vague.latency, **unsure))
    )
    comment, printed = markdown(report), "\n".join(line.plain for line in terminal.run_report(report))
    assert next(line for line in comment.splitlines() if line.startswith("| `")) == (
        "| `norm/fused rows=1` | 668 µs | inconclusive | -33.2% [-99.1%, +5,073%] | changed |  | "
        "could catch 40.0%, needs --budget 23; `zeros would pass`; `too few rounds` |"
    )
    for caveat in ("a note", "one interpreter", "since the golden: numpy 2.3 → 2.4", "needs --budget 23"):
        assert caveat in comment and caveat in printed


def test_it_names_the_commits_the_machine_and_the_command():
    options = Options(Selection(("norm",), {"key": ("a 'b'",)}), "full", 30.0, outputs_only=True)
    comment, old, new = markdown(comparison(timed(), profile="full"), options), source_at(1), source_at(2)
    assert f"**Base:** {old.label} `commit 1`" in comment
    assert f"**Candidate:** {new.label} `commit 2`" in comment
    assert "**Machine:** `local, cpu Xeon`, profile full" in comment
    assert shlex.split(re.search(r"To reproduce:\*\* `(.*)`", comment)[1]) == [
        *("watchd", "compare", old.commit[:12], new.commit[:12], "--study", "norm", "--case", "key=a 'b'"),
        *("--profile", "full", "--budget", "30", "--outputs-only"),
    ]


def test_the_reason_of_a_failed_comparison_is_text():
    assert "\n`@team <b>broke</b> it`\n" in markdown(report_of(state="failed", reason="@team <b>broke</b> it"))


def test_a_study_that_did_not_load_is_not_counted_as_a_cell():
    assert "All 1 cell<" in markdown(comparison(timed()))
    assert "All 2 results<" in markdown(comparison(timed(), troubled("failed", Cell("norm"), "SyntaxError")))

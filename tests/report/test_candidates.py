"""What a reviewer is told of each candidate, and that an advisory one never fails a run."""

import json
from dataclasses import replace

import pytest

from tests.support import opened, run_here, sql
from tests.support.scripted import CELL, History, timed
from tests.support.site import browser, texts, visit  # noqa: F401
from watchd.judge.findings.symptoms import exit_status
from watchd.records.results import Reference
from watchd.report import documents, terminal
from watchd.report.comment import markdown
from watchd.report.page_paths import run_page, study_page
from watchd.site.publishing import publish
from watchd.store import runs
from watchd.store.database import open_store

# ruff: noqa: F811
CANDIDATES = {
    "a": (Reference(2, 1.9, 2.1, True, speed="faster"), "faster, bit-equal"),
    "b": (Reference(0.5, 0.4, 0.6, False, 0.25, speed="slower"), "slower, not bit-equal"),
    "c": (Reference(1.02, 0.987, 1.05, False, 4.8e-7, speed="inconclusive"), "not told apart, not bit-equal"),
    "d": (Reference(3, 2.9, 3.1, speed="faster"), "faster, bits not compared"),
    "e": (Reference(bit_equal=True), "not timed, bit-equal"),
}


@pytest.fixture
def report(project):
    results = [
        replace(timed(), cell=replace(CELL, variant=name), reference=reference, advisory=name in "cd", notes=("n",))
        for name, (reference, _) in CANDIDATES.items()
    ]
    History(project).run(*results[:-1], replace(results[-1], latency=None))
    with open_store(opened(project)) as store:
        return runs.load_report(store, runs.recent_runs(store, 1)[0])


def says_it_all(rows):
    return all(words in row for row, (_, words) in zip(rows, CANDIDATES.values(), strict=True))


def test_the_terminal_and_the_comment_say_both_things_of_each_candidate(report):
    assert says_it_all([line.plain for line in terminal.run_report(report) if line.plain.endswith("(1)")])
    assert says_it_all([line for line in markdown(report).splitlines() if line.startswith("| `")])
    assert "0.5× [0.4, 0.6], slower" in markdown(report)
    assert documents.run_json(report)["results"][0]["reference"]["speed"] == "faster"


def test_the_run_and_study_pages_say_them_too(project, report, browser):
    publish(opened(project))
    base = opened(project).site.as_uri() + "/"
    with visit(browser, base) as page:
        page.goto(base + run_page(report.run.id))
        assert says_it_all(texts(page, "#results tbody tr:not(.under)"))
        with page.expect_download() as download:
            page.click("[data-download=json]")
        for file in (download.value.path(), opened(project).site / "latest.json"):
            rows = json.loads(file.read_text())["results"]
            assert [(row["speed"], row["bit_equal"]) for row in rows] == [
                (reference.speed, reference.bit_equal) for reference, _ in CANDIDATES.values()
            ]
        page.goto(base + study_page(CELL.study))
        assert says_it_all([texts(page, f".variants td[data-variant={name}]")[0] for name in CANDIDATES])


def test_advisory_variants_that_fail_or_are_wrong_are_recorded_and_fail_no_run(project):
    project.write(
        "studies/screen.py",
        """
        import os
        from watchd import Study

        study, LATER = Study(), False
        study.reference(lambda: 1, name="plain")
        study.variant(lambda: compile("(", "kernel", "exec"), name="uncompiled", advisory=True)
        study.variant(lambda: 2, name="wrong", advisory=True)
        study.variant(lambda: os._exit(7) if LATER else 1, name="decays", advisory=True)
        """,
    )
    first = run_here(project, budget=0.1)
    assert [result.status for result in first.results] == ["ok", "failed", "ok", "ok"]
    assert first.results[-1].reference.speed is not None
    project.edit("studies/screen.py", "False", "True")
    later = run_here(project, budget=0.1, threshold=0.9)
    assert [result.status for result in later.results] == ["ok", "failed", "ok", "failed"]
    assert [(exit_status(run), run.results[2].outputs.verdict) for run in (first, later)] == [(0, "wrong")] * 2
    assert sql(project, "SELECT count(*) FROM results WHERE advisory") == [(6,)]
    assert sql(project, "SELECT kind FROM findings WHERE kind <> 'noisy'") == []

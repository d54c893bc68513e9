"""Slowdowns that one pairing cannot see: under a speed-up, behind a cache, or on both sides alike."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support import run_here
from tests.support.scripted import CELL, History, new, timed
from watchd.judge.latency.caveats import cache_hits
from watchd.judge.latency.history import against_history
from watchd.judge.latency.series import Observation
from watchd.records.evidence import Round, Side
from watchd.store.database import open_store
from watchd.store.goldens import current_goldens

SLEEPS = "import time\ndef work():\n    time.sleep({})\n    return 1.0\n"
STUDY = "import k, watchd\nstudy = watchd.Study(threshold=0.2, budget=15)\nstudy.variant(k.work)\n"


def test_a_speed_up_becomes_the_golden_unless_it_is_cache_hits(project):
    project.write("studies/s.py", STUDY)
    project.write("k.py", SLEEPS.format(0.008))
    run_here(project, outputs_only=True)
    project.write("k.py", "import functools\n" + SLEEPS.format(0.008) + "work = functools.cache(work)")
    (cached,) = (report := run_here(project)).results
    assert (cached.latency.verdict, cached.latency.cache_hits, report.accepted) == ("faster", "candidate", ())
    assert any("it timed cache hits of the candidate" in note for note in cached.notes)
    project.write("k.py", SLEEPS.format(0.0005))
    assert (report := run_here(project)).accepted == (cached.cell.id,), report.results


@pytest.mark.parametrize(
    ("repeats", "firsts", "expected"),
    [
        ((1e-3, 1e-7), (1e-3, 1e-3), "candidate"),
        ((1e-7, 1e-3), (1e-3, 1e-3), "golden"),
        ((1e-3, 1e-5), (3e-3, 2e-3), None),  # its first call gained too
        ((1e-7, 1e-7), (1e-3, 1e-3), None),  # both sides have the cache
        ((1e-3, 5e-4), (1e-3, 5.0), None),  # it compiles
        ((1e-4, 1e-3), (0.21, 0.2), None),  # both load a kernel, and the candidate's is really slower
    ],
)
def test_whose_repeats_are_cache_hits(repeats, firsts, expected):
    assert cache_hits({"median": [Observation(*repeats)], "first_call": [Observation(*firsts)]}) == expected


def test_the_ratchet_keeps_the_stored_output_of_a_nondeterministic_cell(project):
    history = History(project)
    history.run(first := new())
    history.run(timed("faster", -0.3, "close", bits="b", deterministic=False))
    with open_store(history.project) as store:
        (golden,) = current_goldens(store, "local")
    assert (history.goldens(), golden.capture.output) == ({CELL.label: 2}, first.capture.output)


def test_a_gross_slowdown_of_a_shared_package_stays_a_finding(project, tmp_path, monkeypatch):
    site = tmp_path / "site"
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")
    project.write("studies/s.py", STUDY)

    def installed(version, seconds):
        shutil.rmtree(site, ignore_errors=True)
        (about := site / f"k-{version}.dist-info").mkdir(parents=True)
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: k\nVersion: {version}\n")
        (site / "k.py").write_text(SLEEPS.format(seconds))
        return SimpleNamespace(**project.trigger().cell("work")["latency"])

    assert installed("1.0", 0.0005).verdict == "new"
    for version in ("2.0", "2.1"):
        latency = installed(version, 0.006)
        assert (latency.verdict, latency.cause) == ("slower", "environment")
        assert latency.reason.endswith(f"k 1.0 → {version}")
    assert installed("3.0", 0.0005).verdict == "same"
    assert installed("3.0", 0.006).verdict == "same"  # 3.0 has been seen at full speed, so this is the machine


@pytest.mark.parametrize(
    ("today", "past", "expected"),
    [
        ([2.0, 2.1], [1.0] * 5, "slower"),
        ([2.0, 2.1], [1.0], "same"),
        ([2.0, 2.1], [1.0, 1.0, 1.0, 1.0, 1.4], "same"),  # a noisy machine
        ([5.0, 1.1], [1.0] * 5, "same"),  # a busy spell
    ],
)
def test_unpaired_times_count_only_by_a_gross_margin(today, past, expected):
    result = replace(timed(), drift=("driver 570 → 580",))
    rounds = [Round(Side((time,)), Side((time,))) for time in today]
    assert against_history(result, rounds, past).latency.verdict == expected


def test_time_for_which_others_had_the_core_does_not_count_and_harmless_changes_are_not_named():
    result = replace(timed(), drift=("numpy 1 → 2", "driver 570 → 580"))
    busy, slow = ([Round(Side((3.0,), {"mean": own}), Side((3.0,), {"mean": own}))] for own in (1.0, 3.0))
    assert against_history(result, busy, [1.0]) is result
    assert against_history(result, slow, [1.0], ["numpy 1 → 2"]).latency.reason.endswith("then: driver 570 → 580")

"""What shows only over many calls, or at import."""

from collections import deque
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache

import ml_dtypes
import numpy as np
import pytest

from tests.support import run_here
from tests.support.cells import placed
from watchd import Study
from watchd.judge.findings.symptoms import exit_status
from watchd.judge.latency.standards import Standard
from watchd.judge.latency.stretches import judge_leaks, may_be_slowing
from watchd.records.evidence import Check, Reading
from watchd.worker.checking import check_cell
from watchd.worker.outliers import Outliers
from watchd.worker.stretch import _keeps_growing

STANDARD = Standard(0.01, 1, {}, {})


def figures(result):
    return {figure.name: figure for figure in result.figures}


def test_a_leak_and_rare_garbage_are_findings_and_a_cache_that_fills_is_none(project):
    project.write("k.py", "BAD = False")
    project.write(
        "studies/s.py",
        """
        import itertools, os
        from k import BAD
        from watchd import Study

        study = Study(timed=False)
        KEPT, CACHE, ALWAYS, CALLS = [], [], [], itertools.count(1)

        @study.variant
        def leaks():
            BAD and KEPT.append(b"x" * (4000 + len(KEPT) % 2))

        @study.variant
        def fills():
            if BAD and len(CACHE) < 2000:
                CACHE.append(b"x" * (16_000 + len(CACHE) % 2))

        @study.variant
        def always_leaked():
            ALWAYS.append(b"x" * (4000 + len(ALWAYS) % 2))

        @study.variant(deterministic=False, atol=1e-3)
        def noisy_garbage():
            return -1.0 if next(CALLS) % 500 == 0 and BAD else 1.0 + os.urandom(1)[0] * 1e-6

        @study.variant
        def garbage():
            return -1.0 if next(CALLS) % 500 == 0 and BAD else 1.0
        """,
    )
    first = {result.cell.variant: result for result in run_here(project).results}
    assert [name for name, result in first.items() if result.figures] == ["always_leaked"]
    assert "each call keeps" in first["always_leaked"].notes[0]

    project.write("k.py", "BAD = True")
    found = {result.cell.variant: result for result in run_here(project).results}
    leak = figures(found["leaks"])["host_leak"]
    assert (leak.verdict, leak.golden, leak.value) == ("worse", 0, pytest.approx(4000, rel=0.1))
    assert found["fills"].figures == ()
    assert figures(found["always_leaked"])["host_leak"].verdict == "same"
    assert found["garbage"].outputs.verdict == found["noisy_garbage"].outputs.verdict == "unstable"


@pytest.mark.parametrize(("most", "leaks_too", "found"), [(5000, False, 0), (5000, True, 1), (10**9, False, 1)])
def test_a_cache_that_tells_its_bound_is_no_leak_while_it_fills(tmp_path, most, leaks_too, found):
    """The stretch repeats another side's, so its readings come after the very calls that are asked for."""
    study, ring, kept = Study(timed=False), deque(maxlen=most), []
    made = lru_cache(most)(lambda n: b"x" * (100_000 + n))

    @study.variant
    def work():
        ring.append(made(len(ring)) * 2)
        kept.extend([b"x" * (200_000 + len(kept))] if leaks_too else [])

    with ExitStack() as cleanup:
        asked = 60.0, 0.0, [8, 16, 24, 32, 40]
        _, check = check_cell(placed(study), study.variants["work"], cleanup, tmp_path, [], False, asked)
    assert [reading.calls for reading in check.stretch] == [0, *asked[2]]
    assert (len(judge_leaks(check.stretch, None, STANDARD)), check.stretch[-1].emptied) == (found, most == 5000)


@pytest.mark.parametrize(
    ("calls", "size", "expected"), [(1024, 400, True), (1024, 32, False), (16, 16_000, True), (16, 400, False)]
)
def test_a_stretch_goes_on_for_any_growth_that_could_add_up_to_a_finding(calls, size, expected):
    second = [Reading(n, n / calls, 0.0, n * size, 0, 0) for n in range(0, calls + 1, calls // 8)]
    assert _keeps_growing(second, 15.0) == expected


def test_a_worker_that_has_leaked_much_checks_no_other_cell():
    kept = [Check(None, None, (), stretch=readings(host=lambda n, size=size: n * size)) for size in (4096, 1 << 20)]
    assert [check.taints for check in kept] == [False, True]


@pytest.mark.parametrize("dtype", ["float16", "float64", "bfloat16"])
@pytest.mark.parametrize("garbage", [50.0, np.nan, np.inf])
def test_of_many_noisy_outputs_few_are_picked_and_garbage_is_among_them(dtype, garbage):
    draw = np.random.default_rng(0)

    def noisy(last=1.0):
        values = np.array([-np.inf, np.nan, *draw.uniform(1, 1.1, 100), last])
        return {"y": values.astype(getattr(ml_dtypes, dtype, dtype)), "about zero": draw.normal(0, 1e-9, 9)}

    outliers = Outliers(noisy(), None)
    assert 1 <= sum(outliers.picks(noisy(), None) for _ in range(100)) <= 3
    assert outliers.picks(noisy(garbage), None)


def test_calls_that_get_ever_slower_are_a_finding(project):
    """The first 1,000 calls are as they were, and a round makes fewer."""
    project.write("k.py", "BAD = False")
    project.write(
        "studies/s.py",
        """
        import time
        from k import BAD
        from watchd import Study

        study, HOOKS = Study(threshold=0.2, budget=1), []

        @study.variant
        def work():
            HOOKS.append(lambda: None) if BAD else None
            end = time.perf_counter() + (1e-4 if len(HOOKS) < 1000 else 3e-4)
            while time.perf_counter() < end:
                pass
        """,
    )
    run_here(project, outputs_only=True)
    project.write("k.py", "BAD = True")
    (result,) = (report := run_here(project)).results
    assert result.latency.verdict != "slower"
    assert (figures(result)["late_call"].verdict, exit_status(report)) == ("slower", 1)
    assert figures(result)["late_call"].change == pytest.approx(2, rel=0.2)


def test_a_dearer_import_is_one_finding_for_its_time_and_one_for_its_memory(project):
    project.write("k.py", "")
    project.write(
        "studies/s.py",
        "import k, watchd\nstudy = watchd.Study({'n': [1, 2]}, threshold=0.5)\nstudy.variant(lambda: 1, name='v')",
    )
    run_here(project, outputs_only=True)
    project.write("k.py", "import time\ntime.sleep(0.2)\nTABLE = b'x' * (40 << 20)")
    moved = [
        one for result in run_here(project).results for one in result.figures if one.verdict in ("slower", "worse")
    ]
    assert sorted((one.name, one.verdict) for one in moved) == [("import_memory", "worse"), ("import_time", "slower")]

    project.write("studies/s.py", (project.root / "studies/s.py").read_text() + "\nstudy.variant(lambda: 2, name='w')")
    report = run_here(project)
    assert not [one for result in report.results for one in result.figures if one.verdict in ("slower", "worse")]
    assert any("imports are not compared" in note for result in report.results for note in result.notes)


def readings(host=lambda calls: 0, device=lambda calls: 0, objects=lambda calls: 0, time=lambda calls: 1e-3, count=12):
    return tuple(Reading(n, 0.0, time(n), host(n), device(n), objects(n)) for n in range(0, 128 * count, 128))


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (readings(device=lambda n: 4096 * n), (), [("device_leak", "worse")]),
        (readings(host=lambda n: 8192 * n), readings(host=lambda n: 4096 * n), [("host_leak", "worse")]),
        (readings(host=lambda n: 4200 * n), readings(host=lambda n: 4096 * n), [("host_leak", "same")]),
        (readings(host=lambda n: 2100 * n), readings(host=lambda n: 1000 * n), [("host_leak", "same")]),  # by 0.5 MiB
        (readings(host=lambda n: 4096 * n, count=9), (), [("host_leak", "inconclusive")]),
        (readings(host=lambda n: 8192 * min(n, 1300)), (), []),  # a cache that fills late
        (readings(host=lambda n: 65536 * (n % 500)), (), []),  # a buffer that is flushed
        (readings(host=lambda n: (n > 1200) << 30), (), []),  # one late allocation
        (readings(host=lambda n: 64 * n), (), []),
    ],
)
def test_only_steady_growth_to_the_end_is_a_leak(ours, theirs, expected):
    assert [(one.name, one.verdict) for one in judge_leaks(ours, theirs, STANDARD)] == expected


def test_what_raises_the_suspicion_of_slowing():
    still = Check(None, None, (), stretch=readings())
    hooks = replace(still, stretch=readings(objects=lambda n: n))
    assert may_be_slowing(hooks, still)
    assert may_be_slowing(replace(still, stretch=readings(time=lambda n: 1 + n / 2000)), still)
    assert not may_be_slowing(hooks, hooks)
    assert not may_be_slowing(replace(still, stretch=readings(time=lambda n: 1 + (n > 700))), still)

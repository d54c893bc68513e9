"""What shows only over many calls, or at import."""

from dataclasses import replace

import pytest

from tests.support import run_here
from watchd.judge.findings.symptoms import exit_status
from watchd.judge.latency.standards import Standard
from watchd.judge.latency.stretches import judge_leaks, may_be_slowing
from watchd.records.evidence import Check, Reading

STANDARD = Standard(0.01, 1, {}, {})


def figures(result):
    return {figure.name: figure for figure in result.figures}


def test_a_leak_and_rare_garbage_are_findings_and_a_cache_that_fills_is_none(project):
    project.write("k.py", "BAD = False")
    project.write(
        "studies/s.py",
        """
        import itertools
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
    assert found["garbage"].outputs.verdict == "unstable"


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


def readings(host=lambda calls: 0, device=lambda calls: 0, objects=lambda calls: 0, time=lambda calls: 1e-3, count=12):
    return tuple(Reading(n, 0.0, time(n), host(n), device(n), objects(n)) for n in range(0, 128 * count, 128))


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (readings(device=lambda n: 4096 * n), (), [("device_leak", "worse")]),
        (readings(host=lambda n: 8192 * n), readings(host=lambda n: 4096 * n), [("host_leak", "worse")]),
        (readings(host=lambda n: 4200 * n), readings(host=lambda n: 4096 * n), [("host_leak", "same")]),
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

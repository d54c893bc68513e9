"""When code and packages both changed, a crossed build tells whose change it was."""

import pytest

from tests.support import constant_study, run_here
from tests.support.wheels import add_wheel
from watchd.judge.causes import changes_between, from_crossed_time
from watchd.records.results import Latency

TIMED = """
    import time
    import dep, kernel
    from watchd import Study

    study = Study(threshold=0.3, thresholds={"first_call": 100, "first_in_process": 100})
    study.variant(lambda: time.sleep(dep.A), name="theirs")
    study.variant(lambda: time.sleep(kernel.A), name="ours")
"""


@pytest.fixture
def upgrade(project, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    project.write("watchd.toml", '[environment]\nrequirements = "requirements.txt"\n')

    def to(version, theirs, ours):
        add_wheel(tmp_path / "index", "dep", version, theirs)
        project.write("requirements.txt", f"--no-index\n--find-links {tmp_path}/index\ndep=={version}\n")
        project.write("kernel.py", ours)

    return to


def test_bits(project, upgrade):
    project.write("studies/s.py", constant_study("dep.A", "kernel.A", "dep.A + kernel.A", before="import dep, kernel"))
    upgrade("1", "A = 1", "A = 1")
    run_here(project)
    upgrade("2", "A = 2", "A = 3")
    found = [result.outputs for result in run_here(project).results]
    assert [outputs.cause for outputs in found] == ["dependencies", "code", "code"]
    assert found[0].reason == "dep 1 → 2; the golden's code with the new packages gives the candidate's bits"
    assert ["both count" in outputs.reason for outputs in found] == [False, False, True]

    upgrade("2", "A = 2", "A = 1")  # only the pin differs, so nothing is crossed
    assert run_here(project).results[0].outputs.reason == "dep 1 → 2"


def test_the_other_crossing_serves_where_old_code_breaks_on_new_packages(project, upgrade):
    project.write("studies/s.py", constant_study("kernel.A", before="import kernel"))
    upgrade("1", "OLD = 1", "from dep import OLD as A")
    run_here(project)
    upgrade("2", "NEW = 2", "import dep\nA = getattr(dep, 'NEW', None) or dep.OLD")
    outputs = run_here(project).results[0].outputs
    assert outputs.cause == "dependencies" and "the new code with the golden's packages" in outputs.reason
    upgrade("2", "NEW = 2", "from dep import NEW as A")
    outputs = run_here(project).results[0].outputs
    assert outputs.cause is None and "neither side's code runs with the other's packages" in outputs.reason


def test_time(project, upgrade):
    project.write("studies/s.py", TIMED)
    upgrade("1", "A = 0.001", "A = 0.001")
    run_here(project, budget=0.1)
    upgrade("2", "A = 0.005", "A = 0.005")
    report = run_here(project, budget=60)
    found = [(result.latency.verdict, result.latency.cause) for result in report.results]
    assert found == [("slower", "dependencies"), ("slower", "code")]
    assert "dep 1 → 2" in report.results[0].latency.reason and report.studies[0].notes == ()


@pytest.mark.parametrize(
    ("crossed", "cause", "both"),
    [
        ((0.0, -0.01, 0.01), "code", False),
        ((0.2, 0.19, 0.21), "dependencies", False),
        ((0.07, 0.06, 0.08), "code", True),
        ((0.12, 0.11, 0.13), "dependencies", True),
        ((0.1, -0.05, 0.25), None, False),
        ((None, None, None), None, False),
    ],
)
def test_the_larger_share_is_the_cause_and_a_wide_interval_names_none(crossed, cause, both):
    whole = Latency("slower", 0.2, 0.19, 0.21, 1.0, 9, 0.01)
    named, why = from_crossed_time("dependencies", whole, Latency("same", *crossed, 1.0, 5, 0.05))
    assert (named, "both count" in why) == (cause, both)


def test_a_framework_is_named_before_what_came_with_it():
    before, after = {"aa": "1", "torch": "1"}, {"a": "1", "aa": "2", "torch": "2"}
    assert changes_between(before, after) == ["torch 1 → 2", "aa 1 → 2", "a absent → 1"]

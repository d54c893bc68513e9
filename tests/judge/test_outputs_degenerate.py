"""Outputs that are all NaN, or zeros within their tolerance, become no golden unseen."""

from tests.support import opened, outputs, run_here, sql
from watchd.goldens.moves import promote
from watchd.judge.findings.symptoms import exit_status
from watchd.records.builds import Selection
from watchd.report.headline import findings_in

HEAD = "import itertools, os, pathlib, random\nimport numpy as np\nfrom watchd import Study\n"
DEGENERATE = """
study = Study(timed=False)
study.reference(lambda: {"out": np.full(4, 1e-6), "bias": np.zeros(2)}, name="right")
study.variant(lambda: {"bias": -np.zeros(2), "out": np.arange(4) * 1e-6}, name="near", atol=1e-3)
study.variant(lambda: {"out": np.zeros(4), "bias": np.zeros(2)}, name="zeros", atol=1e-3)
study.variant(lambda: {"out": np.zeros(4)}, name="zeros_checked", check=lambda out, right: True)
for name, value in dict(
    unrelated={"out": np.zeros(4)}, some=[1.0, np.nan], masked=np.array([0, -np.inf]), empty=np.ones(0),
    scalars=[np.nan] * 3, long=[np.nan] * 30, infinite=np.array([np.inf, np.nan], "f2"),
    one_of_two=(np.ones(2), np.nan),
).items():
    study.variant((lambda value: lambda: value)(value), name=name, check=False)
"""


def test_nans_and_idle_zeros_are_no_golden_until_they_are_promoted(project):
    project.write("studies/s.py", HEAD + DEGENERATE)
    project.write(
        "studies/t.py",
        HEAD + "study = Study(timed=False)\nstudy.reference(lambda: np.nan, name='lost')\n"
        "study.variant(lambda: np.nan, name='alike')",
    )
    report = run_here(project)
    refused = {one.cell.variant: one.reason for one in report.results if one.cell.id not in report.accepted}
    assert set(refused) == {"zeros", "zeros_checked", "scalars", "long", "infinite", "one_of_two", "lost", "alike"}
    assert refused["zeros"].startswith("output out is all zeros") and "output 1 is all NaN" in refused["one_of_two"]
    assert exit_status(report) == 3 and len(findings_in(report)) == len(refused)
    assert not promote(opened(project), Selection(), None, "test", "intended").refused
    report = run_here(project)
    assert exit_status(report) == 0 and {one.verdict for one in outputs(report).values()} == {"exact"}


def test_the_ratchet_keeps_no_gain_of_an_output_that_is_all_nan(project):
    project.write("watchd.toml", "[measure]\nratchet = true")
    project.write("studies/s.py", "import kernel, watchd\nstudy = watchd.Study()\nstudy.variant(kernel.total)")
    project.write("kernel.py", "def total(): return sum(range(5000)) * float('nan')")
    run_here(project, budget=0.1)
    promote(opened(project), Selection(), None, "test", "intended")
    project.write("kernel.py", "def total(): return float('nan')")
    (result,) = run_here(project, threshold=0.3, budget=120).results
    assert (result.status, result.latency.verdict, result.outputs.verdict) == ("ok", "faster", "exact")
    assert sql(project, "SELECT action FROM goldens") == [("promote",)]


def test_an_output_that_fails_its_own_check_has_its_nans_counted(project):
    project.write(
        "studies/a.py",
        "import numpy as np\nfrom watchd import Study\nstudy = Study(timed=False)\n"
        "study.variant(lambda: np.array([1.0, np.nan, np.inf]), name='v', check=lambda output: False)",
    )
    outputs = run_here(project).results[0].outputs
    assert (outputs.verdict, outputs.nonfinite) == ("wrong", 2)

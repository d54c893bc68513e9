"""A study's own budget, and metrics that compare with the reference."""

import pytest

from tests.support import run_here
from watchd import Study


def test_a_studys_budget_holds_unless_the_run_has_one(project):
    body = "study = Study(timed=False, budget={'quick': 7})\nstudy.variant(int, name='zero')"
    project.write("studies/one.py", f"from watchd import Study\n{body}")
    budgets = [run_here(project, **options).studies[0].budget for options in ({}, {"budget": 3}, {"profile": "full"})]
    assert budgets[:2] == [7, 3] and budgets[2] >= 20
    assert Study(budget=5).budgets == {"quick": 5, "full": 5}


@pytest.mark.parametrize("budget", [0, -1, float("nan"), float("inf"), "60", True, {"fast": 1}, {"quick": None}])
def test_a_bad_budget_is_refused(budget):
    with pytest.raises(ValueError, match="budget"):
        Study(budget=budget)


def test_a_metric_gets_the_references_output_though_both_write_one_buffer(project):
    project.write(
        "studies/gaps.py",
        """
        from watchd import Skip, Study

        study, buffer = Study(grid={"skip": [False, True]}, timed=False), [0]

        def writing(value):
            buffer[0] = value
            return buffer

        @study.reference
        def exact(skip):
            if skip:
                raise Skip("not here")
            return writing(10)

        study.variant(lambda: writing(13), name="lossy", atol=5)
        study.metric(lambda output, reference: reference and output[0] - reference[0], name="gap")
        """,
    )
    gaps = [(result.status, [figure.value for figure in result.figures]) for result in run_here(project).results]
    assert gaps == [("ok", [0]), ("ok", [3]), ("skipped", []), ("ok", [])]

"""Which studies a run takes: patterns, and studies that are on demand."""

from itertools import product

import pytest

from tests.support import constant_study, opened, run_here, sql
from watchd import Study
from watchd.errors import BadInput
from watchd.goldens import exporting, moves
from watchd.host.control import Control
from watchd.records.builds import Selection
from watchd.records.requests import Options
from watchd.remote.dispatch import machines_for
from watchd.report.headline import headline
from watchd.run import comparing
from watchd.text.patterns import expanded, matcher, overlap

QUIET = Control(lambda _: None, lambda _: None)


def study(options, before=""):
    return constant_study(1, before=before).replace("timed=False", f"timed=False, {options}")


def measured(report):
    return [result.cell.study for result in report.results]


def test_an_exact_name_wins_over_a_pattern():
    assert expanded(["a*", "z*"], ["a1", "a2", "b"]) == ("a1", "a2", "z*")
    assert expanded(["a*"], ["a*", "a1"]) == ("a*",)


def test_a_study_on_demand_runs_only_when_named_and_is_not_missed(project):
    project.write("studies/k_always.py", constant_study(1))
    project.write("studies/k_literal.py", study("on_demand=True"))
    project.write("studies/k_computed.py", study("on_demand=bool(1)"))
    project.write("studies/lacks_need.py", study("on_demand=bool(1), needs='no_such_package'"))
    project.write("studies/lacks_import.py", study("on_demand=True", "import no_such_package"))
    assert measured(run_here(project, "k_a*", "k_literal", "k_computed")) == ["k_always", "k_computed", "k_literal"]
    project.edit("studies/k_literal.py", "return 1", "return 2")
    assert run_here(project, "k_literal").results[0].outputs.verdict == "changed"

    for asked in ((), ("k*",)):
        report = run_here(project, *asked)
        assert (measured(report), headline(report)[0]) == (["k_always"], "Nothing is wrong: 1 exact")
    assert sql(project, "SELECT kind FROM findings WHERE closed IS NULL") == [("changed",)]
    with pytest.raises(BadInput, match="no cell has vanished"):
        moves.retire(opened(project), Selection(), "me", "")
    with pytest.raises(BadInput, match=r"on demand, and runs only when it is named: k_literal$"):
        run_here(project, "k_l*")

    listed = project.watchd("list", "*l*", "--json").json["studies"]
    marks = {"k_always": False, "k_literal": True, "lacks_import": True, "lacks_need": True}
    assert {one["study"]: one["on_demand"] for one in listed} == marks
    assert "k_literal (on demand): 1 case" in project.watchd("list", "k_l*", expect=0).out


def test_compare_leaves_out_what_is_on_demand_on_a_machine_that_lists_it(project):
    project.write("studies/a.py", constant_study(1))
    project.write("studies/b.py", study("on_demand=True"))
    project.write("studies/deleted.py", study("on_demand=True"))
    project.commit()
    (project.root / "studies/deleted.py").unlink()

    def compared(*names):
        return measured(comparing.compare(opened(project), None, QUIET, Options(Selection(names)), "HEAD", None))

    assert compared() == ["a"]
    project.write("watchd.toml", '[[machine]]\nname = "here"\nkind = "local"\nstudies = ["a", "b"]\n')
    assert (compared("*"), compared("b")) == (["a"], ["b"])


def test_on_demand_is_no_function_of_the_case():
    with pytest.raises(TypeError, match="on_demand is True or False"):
        Study({"n": [1, 1000]}, on_demand=lambda n: n > 100)


def test_baseline_commands_take_patterns(project):
    for name in ("k1", "k2", "other"):
        project.write(f"studies/{name}.py", constant_study(1))
    run_here(project)
    project.edit("studies/k2.py", "return 1", "return 2")
    last = run_here(project, "k*")
    assert measured(last) == ["k1", "k2"]
    here, chosen = opened(project), Selection(("k*",))
    for run in (None, last.run.id):
        accepted = moves.promote(here, chosen, run, "me", "").accepted
        assert [golden.cell.study for golden, _ in accepted] == ["k1", "k2"]
        assert len(moves.roll_back(here, chosen, "me", "")) == 2
    written, _ = exporting.export(here, ("k*",), project.root / "baselines", False)
    assert [path.stem for path in written] == ["k1", "k2"]
    assert len(moves.retire(here, Selection(("k1",)), "me", "")) == 1
    assert [golden.cell.study for golden, _ in moves.promote(here, chosen, None, "me", "").accepted] == ["k2"]
    assert len(moves.retire(here, chosen, "me", "")) == 1
    with pytest.raises(BadInput, match="matches is retired"):
        moves.promote(here, chosen, None, "me", "")
    for act in (lambda: run_here(project, "z*"), lambda: moves.promote(here, Selection(("z*",)), None, "me", "")):
        with pytest.raises(BadInput, match=r"unknown study 'z\*'"):
            act()


def test_a_schedule_s_pattern_goes_to_the_machines_that_take_a_match(project):
    project.write(
        "watchd.toml",
        """
        machine = [{name = "here", kind = "local", studies = ["k1"]}, {name = "far", kind = "ssh", studies = ["other"]}]
        schedule = [{cron = "0 2 * * *", studies = ["k*"]}]
        """,
    )
    here = opened(project)
    assert [one.name for one in machines_for(here, Options(Selection(("k*",))))] == ["here"]
    assert [len(here.settings.schedules_of(name)) for name in ("here", "far")] == [1, 0]


def test_a_machine_takes_the_studies_that_match_its_patterns(project):
    for name in ("k1", "k2", "other"):
        project.write(f"studies/{name}.py", constant_study(1))
    project.write("watchd.toml", 'machine = [{name = "here", kind = "local", studies = ["k*", "z*"]}]')
    run = project.trigger(expect=0)
    assert [result["study"] for result in run.json["results"]] == ["k1", "k2"]
    assert "its `studies` name z*, which the source does not have" in run.err
    assert measured(run_here(project, "*2")) == ["k2"]
    assert "not among the `studies` of here" in project.watchd("trigger", "o*", expect=2).err
    for command in ("trigger", "list", "calibrate"):
        assert "among the `studies` of here: other" in project.watchd(command, "*ther", expect=2).err
    assert "the source has none of z*" in project.watchd("doctor").out
    project.edit("watchd.toml", "k*", "k1")
    assert run_here(project).results[-1].reason.endswith("not among this machine's `studies`")


def test_compare_misses_no_deleted_study_that_the_machine_takes(project):
    for name in ("k1", "k2", "other", "elsewhere"):
        project.write(f"studies/{name}.py", constant_study(1))
    project.write("watchd.toml", 'machine = [{name = "here", kind = "local", studies = ["k*"]}]')
    project.commit()
    for name in ("k2", "elsewhere"):
        (project.root / f"studies/{name}.py").unlink()
    report = comparing.compare(opened(project), None, QUIET, Options(Selection()), "HEAD", None)
    assert [(result.cell.study, result.vanished) for result in report.results] == [("k1", False), ("k2", True)]


def test_two_patterns_overlap_if_some_name_matches_both():
    def texts(letters, longest):
        return ["".join(text) for length in range(1, longest + 1) for text in product(letters, repeat=length)]

    matches = {pattern: set(filter(matcher([pattern]), texts("ab", 6))) for pattern in texts("ab*", 4)}
    for one, other in product(matches, repeat=2):
        assert overlap(one, other) == bool(matches[one] & matches[other]), (one, other)

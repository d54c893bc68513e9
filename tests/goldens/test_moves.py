"""Moving goldens: promote, ratchet, roll back, retire."""

import shlex
from dataclasses import replace

import pytest

from tests.support import constant_study, run_here
from tests.support.scripted import CELL, History, new, timed, troubled
from watchd.errors import BadInput
from watchd.goldens import moves
from watchd.host.control import now
from watchd.judge.findings.symptoms import earns_promotion
from watchd.records.alerts import Silence
from watchd.records.builds import Cell, Selection
from watchd.records.results import Figure
from watchd.report.accepting import accept_command
from watchd.report.headline import next_steps
from watchd.store import alerts, runs
from watchd.store.database import open_store
from watchd.store.spool import Entry

WIDE, OTHER = replace(CELL, case={"rows": 20}), Cell("moe", {}, "grouped")
CELLS = (CELL, WIDE, OTHER)
ALL = Selection()


@pytest.fixture
def history(project):
    """Goldens from commit 1, and a slower commit 2."""
    made = History(project)
    made.run(*map(new, CELLS))
    made.run(*(timed("slower", 0.1, cell=cell) for cell in CELLS))
    return made


def commits(history):
    return [history.goldens().get(cell.label) for cell in CELLS]


def promote(history, selection=ALL, run=None):
    return moves.promote(history.project, selection, run, "ada", "meant")


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        (ALL, [2, 2, 2]),
        (Selection(("moe",)), [1, 1, 2]),
        (Selection(cases={"rows": ("20",)}), [1, 2, 1]),
        (Selection(variants=("fused",)), [2, 2, 1]),
    ],
)
def test_promote_moves_what_is_selected_and_closes_its_findings(history, selection, expected):
    promote(history, selection)
    assert commits(history) == expected
    assert len(history.findings()) == expected.count(1)
    again = promote(history, selection)
    assert (again.accepted, again.unchanged) == ([], expected.count(2))


def test_promote_takes_the_last_main_run_of_each_study_or_the_one_named(history):
    second = history.last.id
    history.run(timed())
    history.run(timed(), side=True)
    promote(history, Selection(("moe", "norm")))
    assert commits(history) == [3, 1, 2]
    promote(history, run=history.last.id)
    assert commits(history) == [4, 1, 2]
    promote(history, run=second)
    assert commits(history) == [2, 2, 2]


def test_promote_refuses_what_is_wrong_unstable_or_failed(history, project):
    history.run(timed(outputs="wrong"), timed(outputs="unstable", cell=WIDE), troubled("failed", OTHER))
    done = project.watchd("baseline", "promote", "--json", expect=1).json
    assert (done["accepted"], len(done["refused"])) == ([], 3)
    assert commits(history) == [1, 1, 1]


def test_a_real_wrong_output_is_neither_recorded_nor_promoted(project):
    study = constant_study(1, 2).replace("@study.variant", "@study.reference", 1)
    project.write("studies/a.py", study)
    assert len(run_here(project).accepted) == 1
    assert "Refused a/v1: its outputs are wrong" in project.watchd("baseline", "promote", expect=1).out


def test_a_mistyped_name_moves_nothing(history):
    for selection, run, words in [
        (Selection(("nrom",)), None, "did you mean 'norm'"),
        (Selection(variants=("fuse",)), None, "did you mean 'fused'"),
        (Selection(cases={"rows": ("3",)}), None, "rows is one of: 1, 20"),
        (ALL, "nothing", "unknown run"),
    ]:
        with pytest.raises(BadInput, match=words):
            promote(history, selection, run)
    assert commits(history) == [1, 1, 1]


def test_each_rollback_undoes_one_command(history):
    promote(history)
    history.run(timed(), timed(cell=WIDE))
    promote(history)
    moves.retire(history.project, Selection(("moe",)), "ada", "")
    seen = [commits(history)]
    for _ in range(3):
        moves.roll_back(history.project, ALL, "ada", "")
        seen.append(commits(history))
    assert seen == [[3, 3, None], [3, 3, 2], [2, 2, 2], [1, 1, 1]]
    with pytest.raises(BadInput, match="no promotion"):
        moves.roll_back(history.project, ALL, "ada", "")
    assert history.told(timed("slower", 0.1)) == ["new slower"]


def test_retire_with_no_name_ends_only_what_has_vanished(history):
    with pytest.raises(BadInput, match="no cell has vanished"):
        moves.retire(history.project, ALL, "ada", "")
    history.run(timed(), troubled("skipped", WIDE, vanished=True))
    moves.retire(history.project, ALL, "ada", "")
    assert commits(history) == [1, None, 1]


@pytest.mark.parametrize(("ratchet", "expected"), [("true", [2, 1, 1]), ("false", [1, 1, 1])])
def test_the_ratchet_takes_only_what_is_faster_with_the_same_bits(project, ratchet, expected):
    history = History(project, f"measure.ratchet = {ratchet}")
    history.run(*map(new, CELLS))
    history.run(timed("faster", -0.2), timed("faster", -0.2, "changed", WIDE), timed("same", -0.005, cell=OTHER))
    assert commits(history) == expected


def test_the_ratchet_leaves_a_gross_gain_with_no_output_to_a_person(project):
    history = History(project)
    history.run(*map(new, CELLS))
    gains = (
        timed("faster", -0.2, "unchecked"),
        timed("faster", -0.9, "unchecked", WIDE),
        timed("faster", -0.9, cell=OTHER),
    )
    history.run(*gains)
    assert commits(history) == [2, 1, 2]
    with open_store(history.project) as store:
        (step,) = next_steps(runs.load_report(store, history.last))
    assert step.startswith("Faster, but no output shows that it still does its work") and "rows=20" in step


def test_the_ratchet_waits_while_a_figure_is_in_doubt():
    faster = timed("faster", -0.2)
    memory = Figure("peak_memory", "B", "measured", 4e8, 1e8, "inconclusive", leaning=True)
    assert earns_promotion(faster) and not earns_promotion(replace(faster, figures=(memory,)))


def test_who_and_why_are_kept_and_shown(history, project):
    def baseline(*arguments):
        return project.watchd("baseline", *arguments, expect=0)

    said = baseline("promote", "studies/moe.py", "--who", "ada", "--reason", "safer sum").out
    assert said.startswith("Accepted 1 cell from")
    assert "moe/grouped  slower  +10.0%" in said
    (golden,) = baseline("list", "moe", "--json").json["goldens"]
    assert (golden["who"], golden["reason"], golden["run"]) == ("ada", "safer sum", history.last.id)
    (undone,) = baseline("rollback", "--who", "bob", "--reason", "too slow", "--json").json["undone"]
    assert undone["restored"]["action"] == "new"
    shown = baseline("show", "moe").out
    assert "float32[2, 3]" in shown
    assert "by ada: safer sum (rolled back by bob" in shown
    assert len(baseline("retire", "moe", "--json").json["retired"]) == 1
    (listed,) = baseline("show", "moe", "--json").json["goldens"]
    assert [move["action"] for move in listed["history"]] == ["new", "promote", "retire"]


def mute(history, pattern):
    entry = Entry()
    alerts.add_silence(entry, Silence("m", "mute", pattern, "ada", "", now()))
    with open_store(history.project) as store:
        store.commit(entry)


@pytest.mark.parametrize(("cells", "expected"), [([WIDE], [1, 2, 1]), ([CELL, OTHER, CELL], [2, 1, 2])])
def test_the_offered_command_accepts_only_its_own_cells(history, project, cells, expected):
    words = shlex.split(accept_command(history.last, cells, CELLS))
    accepted = project.watchd(*words[1:], "--reason", "why", "--json", expect=0).json["accepted"]
    assert commits(history) == expected
    assert {golden["reason"] for golden in accepted} == {""}, "a placeholder is no reason"


def test_accepting_an_earlier_run_leaves_open_what_came_after_it(history):
    first = history.last.id
    history.run(timed("slower", 0.1, "changed"))
    promote(history, run=first)
    assert [finding.symptom.kind for finding in history.findings()] == ["changed"]


def test_a_short_or_unknown_cell_id_moves_nothing(history):
    for text, words in [(CELL.id[:7], "first 8"), ("0" * 8, "matches none")]:
        with pytest.raises(BadInput, match=words):
            moves.promote(history.project, ALL, None, "ada", "", [WIDE.id, text])
    assert commits(history) == [1, 1, 1]


def test_a_muted_cell_is_promoted_only_when_singled_out(history, project):
    mute(history, WIDE.label)
    assert promote(history, Selection(variants=("fused",))).muted == [WIDE]
    assert f"Left {WIDE.label} alone" in project.watchd("baseline", "promote", expect=0).out
    assert commits(history) == [2, 1, 2]
    promote(history, Selection(cases={"rows": ("20",)}))
    assert commits(history) == [2, 2, 2]


def test_rollback_reopens_the_findings_that_the_promotion_closed(history):
    before = {finding.symptom.cell.id: finding for finding in history.findings()}
    promote(history)
    moves.roll_back(history.project, Selection(("moe",)), "ada", "")
    assert history.findings() == [replace(before[OTHER.id], announced=None, announced_at=None)]
    history.run(timed("slower", 0.3))
    moves.roll_back(history.project, ALL, "ada", "")
    assert sorted(finding.symptom.change for finding in history.findings()) == [0.1, 0.1, 0.3]


def test_the_list_keeps_its_natural_order_after_a_partial_promote(project):
    history, cells = History(project), [replace(CELL, case={"rows": rows}) for rows in (2, 10, 100)]
    history.run(*map(new, cells))
    history.run(timed(cell=cells[0]))
    promote(history)
    listed = project.watchd("baseline", "list", "--json", expect=0).json["goldens"]
    assert [golden["case"]["rows"] for golden in listed] == [2, 10, 100]

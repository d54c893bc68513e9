"""No cell leaves the watch unseen, and only the watched source ends a finding."""

from tests.support import constant_study, opened, run_here, sql
from tests.support.scripted import JSON_HOOK, History, new, timed
from watchd.alerts import triage
from watchd.judge.findings.coverage import departures, with_schedules
from watchd.records.builds import Cell
from watchd.run.recording import record_study
from watchd.store import alerts
from watchd.store.database import open_store

STUDY = "from watchd import Study\nstudy = Study(timed=False, {})\n@study.variant({})\ndef v():\n    return 1\n"
BOTH = "grid={'n': [1, 2]}, full={'n': [1, 2, 3]}"
CELLS = {name: Cell("a", {"n": name}, "v") for name in "123"}


def told(project, *studies, **options):
    run = run_here(project, *studies, **options).run
    query = "SELECT record ->> 'event', record ->> '$.symptom.text' FROM notices WHERE run = ? ORDER BY ALL"
    return [": ".join(row).removesuffix(" on local") for row in sql(project, query, run.id)]


def open_findings(project):
    with open_store(opened(project)) as store:
        return alerts.findings(store)


def test_each_way_out_of_the_watch_is_announced_once(project):
    project.write("watchd.toml", '[[schedule]]\ncron = "@yearly"\n')
    for name in "abcdef":
        project.write(f"studies/{name}.py", STUDY.format(BOTH, ""))
    assert told(project, "a", profile="full") == told(project) == []
    project.write("studies/a.py", STUDY.format(BOTH.replace("[1, 2]", "[1]"), ""))
    project.write("studies/b.py", STUDY.format(BOTH, "advisory=True"))
    project.write("studies/c.py", STUDY.format(BOTH + ", on_demand=True", ""))
    project.write("studies/d.py", STUDY.format(BOTH + ", on_demand=bool(1)", ""))
    project.write("studies/f.py", STUDY.format(BOTH.replace("[1, 2]", "[]"), ""))
    project.write("watchd.toml", '[[schedule]]\ncron = "@yearly"\nstudies = ["a", "b", "c*", "d", "f"]\n')
    assert told(project, "a", "b", "c*", "d*", "f") == [
        "new: a/v n=2 left the profile quick",
        "new: b/v n=1 and 1 other cell turned advisory",
        "new: c/v n=1 and 1 other cell turned on demand",
        "new: d/v n=1 and 1 other cell turned on demand",
        "new: e/v n=1 and 1 other cell left every schedule",
        "new: f/v n=1 and 1 other cell left the profile quick",
    ]
    meant = [one.id for one in open_findings(project) if one.symptom.cell.study != "a"]
    triage.acknowledge(opened(project), meant, "ada", "", None)
    assert told(project, "a", "b") == []
    project.write("studies/a.py", STUDY.format(BOTH, ""))
    assert (told(project, "a"), open_findings(project)) == (["recovered: a/v n=2 left the profile quick"], [])


def test_a_schedule_that_changes_its_profile_loses_only_the_cells_that_the_other_lacks():
    def left(known, was, now):
        before = with_schedules({name: frozenset(cells) for name, cells in known.items()}, [was])
        return [one.cells for one in departures(before, with_schedules(before, [now]), CELLS, "local", "run")]

    assert left({"quick": "1", "full": "123"}, "full", "quick") == [("2", "3")]
    assert left({"quick": "1", "full": "123"}, "quick", "full") == left({"quick": "1"}, "quick", "full") == []


def test_another_ref_makes_first_goldens_but_ends_nothing(project):
    project.write("studies/a.py", constant_study(1))
    old = project.commit()
    project.write("studies/a.py", constant_study(2, 3))
    project.write("studies/b.py", "raise ValueError")
    project.commit()
    assert len(run_here(project, ref=old).accepted) == 1
    run_here(project)
    before = open_findings(project)
    assert sorted(one.symptom.kind for one in before) == ["changed", "failed"]
    assert [result.vanished for result in run_here(project, ref=old).results] == [False]
    assert open_findings(project) == before


def test_another_ref_turns_no_ratchet(project, monkeypatch):
    history = History(project, "measure.ratchet = true\n" + JSON_HOOK)
    history.run(new())
    history.run(timed("faster", -0.2))
    monkeypatch.setattr("tests.support.scripted.record_study", lambda *given: record_study(*given, watched=False))
    history.run(timed("faster", -0.2))
    assert list(history.goldens().values()) == [2]

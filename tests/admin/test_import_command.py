"""`watchd import` and `export` on a real database."""

import json
import os
from datetime import timedelta

import pytest

from tests.support import opened
from tests.support.other_tools import HYPERFINE, MAY, PYTEST, save
from watchd.admin.history_import import import_files
from watchd.alerts.step_search import examine
from watchd.errors import BadInput
from watchd.host.control import Control
from watchd.importers.measurements import Hints
from watchd.records.builds import Cell, Machine
from watchd.records.results import Latency, Result, Run, StudyReport
from watchd.report.changes import changes_report
from watchd.store import runs
from watchd.store.database import open_store
from watchd.store.series import imported_series, measured_series
from watchd.store.spool import Entry
from watchd.store.steps import known_steps

HEAD = "name,time,value,unit\n"


def take(project, *contents, undo=False, dry_run=False, modified=None, **hints):
    paths = [save(project.root.parent / f"file-{index}", content) for index, content in enumerate(contents)]
    for path in paths if modified else ():
        os.utime(path, (modified.timestamp(),) * 2)
    control = Control(lambda _: None, lambda _: None)
    return import_files(project.root, paths, Hints(**hints), control, undo=undo, dry_run=dry_run)


def stored(project):
    with open_store(opened(project)) as store:
        return {series.name: series for series in imported_series(store)}


def test_from_an_empty_folder_to_an_export_and_back(project, tmp_path):
    days = "".join(f"=gemm;{MAY + timedelta(days=day):%d.%m.%Y};{1 + (day >= 20)},5;ms\n" for day in range(40))
    table = save(tmp_path / "a.csv", f"Results\nName;Date;Value;Unit\n{days}decode;01.05.2026;n/a;tok/s\n")
    report = project.watchd("import", table, "--project", ".", "--machine", "gpu-1", expect=0).out
    assert "Imported 40 points in 1 series (1 new) from 1 file (csv)." in report
    assert "line 43: 'n/a' is no usable number" in report
    assert (project.root / ".watchd/site/index.html").exists()
    (step,) = project.watchd("changes", "--json", expect=0).json["changes"]
    assert (step["series"], step["index"], step["time"]) == ("=gemm", 20, "2026-05-21T00:00:00Z")
    assert step["change"] == pytest.approx(2 / 3)
    window = project.watchd("export", "=g*", "--since", "2026-05-21", "--until", "22 May 2026", "--json", expect=0)
    point = {"series": "=gemm", "time": "2026-05-21T00:00:00Z", "value": 0.0025, "unit": "s"}
    assert window.json == {"points": [point | {"commit": None, "machine": "gpu-1", "better": "lower"}]}
    text = project.watchd("export", expect=0).out
    assert text.splitlines()[1] == "'=gemm,2026-05-01T00:00:00Z,0.0015,s,,gpu-1,lower"
    again = project.watchd("import", save(tmp_path / "b.csv", text), "--json", expect=0).json
    assert (again["added"], again["known"], again["files"][0]["format"]) == (0, 40, "csv")
    assert "did you mean '=gemm'" in project.watchd("export", "gem", expect=2).err


def test_a_resaved_file_adds_nothing_and_another_run_does(project):
    original = HEAD + "a,2026-05-13T10:30:45.25Z,0.000012345678,s\n" * 2 + "a,2026-05-14T08:00:20Z,1.2,s\n"
    assert take(project, original, original).added == 3
    shown = HEAD + "a,5/13/2026 10:30,1.23E-05,s\n" * 2 + "a,5/14/2026 8:00,1200,ms\n"
    serial = HEAD + "a,46155.43802373,0.0123457,ms\n"
    again = take(project, original, shown, serial)
    assert again.added == 0 and again.notes[0].startswith("3 points differ from a stored one only by rounding")
    other = take(project, HEAD + "a,2026-05-14T08:00:20Z,1,s\na,2026-05-14T08:00:20Z,1.21,s\n")
    assert other.added == 2 and "both are kept" in other.notes[0]
    assert stored(project)["a"].values[2:] == (1.2, 1, 1.21)


def test_a_file_without_times_is_known_by_its_values(project):
    first = take(project, HYPERFINE, modified=MAY)
    assert first.added == 6 and "--time" in first.notes[0]
    assert take(project, json.dumps(HYPERFINE, indent=3, sort_keys=True).encode("utf-16")).added == 0
    changed = {"results": [HYPERFINE["results"][0], {"command": "ls -R", "median": 0.6}]}
    assert take(project, changed, modified=MAY + timedelta(days=1)).added == 2
    assert take(project, HYPERFINE, time=MAY + timedelta(days=2)).added == 6
    assert stored(project)["ls -r"].times == tuple(MAY + timedelta(days=day) for day in range(3))


def test_equal_values_of_two_commits_are_two_points(project):
    size = [{"name": "size", "value": 7, "unit": "MB"}]
    assert [take(project, size, commit=commit).added for commit in ("a" * 40, "b" * 40, "b" * 7)] == [1, 1, 0]
    assert take(project, [size[0] | {"value": 7.001}], modified=MAY).added == 1


def test_points_of_one_time_keep_their_order(project):
    order = [(index * 37) % 101 for index in range(101)]
    take(project, HEAD + "".join(f"a,2026-05-02,{value},s\n" for value in order) + "a,2026-05-01,500,s")
    assert stored(project)["a"].values == (500, *order)


def test_a_bad_file_changes_nothing(project):
    good, sizes = HEAD + "a,2026-05-01,1,ms\n", HEAD + "b,2026-05-01,1,s\na,2026-05-02,1,MB\n"
    with pytest.raises(BadInput, match="line 3: 'a' is a size here, but is a time in"):
        take(project, good, sizes)
    assert take(project, good, dry_run=True).added == 1
    assert not any(project.root.iterdir())
    take(project, good)
    before = stored(project)
    for bad in (sizes, "{"):
        with pytest.raises(BadInput):
            take(project, PYTEST, bad)
    assert take(project, PYTEST, dry_run=True).added == 2
    assert stored(project) == before
    assert (take(project, sizes, exclude=("a",)).added, take(project, sizes, prefix="size/").added) == (1, 2)


def test_directions(project):
    rows = HEAD + "time,2026-05-01,1,ms\nrate,2026-05-01,1,tok/s\nscore,2026-05-01,1,points\n"
    assert "'score'" in take(project, rows).notes[0]
    take(project, rows, better="higher")
    take(project, rows + "score,2026-05-02,1,Point")
    assert {name: s.better for name, s in stored(project).items()} == {
        "time": "lower",
        "rate": "higher",
        "score": "higher",
    }


def test_a_rate_that_falls_is_worse_and_old_steps_are_no_findings(project):
    days = [(MAY + timedelta(days=day)).date() for day in range(20)]
    rows = [f"decode[1] [py3],{day},{100 - 20 * (day >= days[12])},tok/s\n" for day in days]
    take(project, HEAD + "".join(rows) + "young,2026-05-01,1,s")
    with open_store(opened(project)) as store:
        ((step,),) = known_steps(store).values()
        assert (step.index, step.change, step.worse) == (12, -0.2, True)
        assert store.rows("SELECT * FROM findings") == store.rows("SELECT * FROM deliveries") == []
        assert [one.steps for one in examine(store, ["dec*[1]"], None, None)] == [(step,)]
        assert [one.steps for one in examine(store, ["decode[1]"], None, 0.3)] == [()]
        young = changes_report(examine(store, ["young"], None, None), 10)
        assert young == ["Too short to judge, with under 6 points: 1 series."]


def test_host_names_do_not_split_a_series(project):
    next_night = PYTEST | {"machine_info": {"node": "runner-83"}, "datetime": "2026-05-02T00:00:00"}
    done = take(project, PYTEST, next_night)
    assert (done.added, done.series) == (4, 2) and "--machine" in done.notes[0]


def test_undo_removes_only_what_the_file_holds(project):
    kept, mistake = HEAD + "a,2026-05-02,1,s\n", HEAD + "a,2026-05-01,2,s\na,2026-05-02,3,s\nb,2026-05-01,1,s\n"
    take(project, kept)
    before = stored(project)
    take(project, mistake, HYPERFINE, modified=MAY)
    assert take(project, mistake, HYPERFINE, undo=True).removed == 9
    assert stored(project) == before


def test_measured_cells_are_exported_and_not_imported_again(project):
    (project.root / "studies").mkdir()
    cell, untimed, entry = Cell("norm", {"width": 8, "rows": 1}, "fused"), Cell("norm", {}, "check"), Entry()
    for day, (machine, side) in enumerate((("m1", False), ("m1", True), ("m2", False), ("m1", False))):
        run = Run(
            f"r{day}", MAY + timedelta(days=day), Machine(machine, {}, {}), "quick", "manual", "finished", side=side
        )
        timed = Result(cell, latency=Latency("new", None, None, None, day + 0.5, 5, 0.01))
        runs.add_run(entry, run)
        runs.add_study(entry, run.id, StudyReport("norm", (timed, Result(untimed))))
    with open_store(opened(project)) as store:
        store.commit(entry)
        found = [(series.id, series.name, series.machine, series.values) for series in measured_series(store)]
        assert found == [(cell.id, cell.label, "m1", (0.5, 3.5)), (cell.id, cell.label, "m2", (2.5,))]
        assert (len(measured_series(store, [cell.id])), measured_series(store, [])) == (2, [])
    project.watchd("export", "norm", "--machine", "m1", "--only", "measured", "-o", "out.jsonl", expect=0)
    text = (project.root / "out.jsonl").read_text()
    assert [json.loads(line)["value"] for line in text.splitlines()] == [0.5, 3.5]
    done = take(project, text)
    assert (done.added, done.known) == (0, 2)

"""Goldens as text in baselines/, and back on an empty machine."""

import difflib
import json
import shutil
import subprocess
import time
from dataclasses import replace

import pytest

from tests.support import Workspace, constant_study, git, opened, run_here, sql
from tests.support.scripted import History, new, timed
from watchd.config.state import AFRESH
from watchd.errors import BadInput
from watchd.goldens import exporting, importing, moves
from watchd.goldens.file_format import read_goldens, write_goldens
from watchd.host.control import Control
from watchd.records.builds import Cell, Selection


def export(project, sources=False):
    written, _ = exporting.export(opened(project), (), project.root / "baselines", sources)
    return {path.name: path.read_bytes() for path in written}


def take_in(project):
    control = Control(lambda _: None, lambda _: None)
    return importing.import_goldens(
        opened(project), opened(project).home, control, (), project.root / "baselines", None
    )


def clone(project, *options):
    git(project.root.parent, "clone", "--quiet", *options, project.root.as_uri(), "clone")
    return Workspace(project.root.parent / "clone")


def start_afresh(project):
    subprocess.run(AFRESH, shell=True, cwd=project.root, check=True)


@pytest.fixture
def changed(project):
    """A golden, and the source gone on from it."""
    project.write("studies/a.py", constant_study("kernel.VALUE", before="import kernel"))
    project.write("kernel.py", "VALUE = 1.0")
    project.commit()
    run_here(project)
    project.write("kernel.py", "VALUE = 2.0")
    return project


def test_an_empty_clone_rebuilds_goldens_from_their_commits(changed):
    assert changed.watchd("baseline", "export", "--json", expect=0).json["written"]
    changed.commit()
    runner = clone(changed)
    (golden,) = runner.watchd("baseline", "import", "--json", expect=0).json["goldens"]
    assert golden["outcome"] == "reproduced"
    assert export(runner) == export(changed)
    assert [one.outcome for one in take_in(runner)] == ["present"]
    shutil.rmtree(opened(runner).cache)
    outputs = run_here(runner).results[0].outputs
    assert (outputs.verdict, outputs.cause, outputs.differing) == ("changed", "code", 1)


def test_an_archive_stands_in_for_a_commit_that_is_gone(changed):
    export(changed)
    changed.commit()
    runner = clone(changed, "--depth=1")
    said = runner.watchd("baseline", "import", expect=3).out
    assert "shallow clone" in said
    assert "failed: a/" in said
    assert "--sources" in said
    assert export(changed, sources=True) == export(changed, sources=True)
    shutil.copytree(changed.root / "baselines", runner.root / "baselines", dirs_exist_ok=True)
    (archive,) = runner.root.glob("baselines/_sources/*.zip")
    whole = archive.read_bytes()
    archive.write_bytes(whole[:50])
    with pytest.raises(BadInput, match=archive.name):
        take_in(runner)
    archive.write_bytes(whole)
    assert [one.outcome for one in take_in(runner)] == ["reproduced"]
    assert run_here(runner).results[0].outputs.verdict == "changed"


def test_a_golden_that_gives_other_bits_on_import_keeps_its_exported_ones(project, monkeypatch):
    project.write("studies/a.py", constant_study("os.environ.get('MODE', '')", before="import os"))
    run_here(project)
    export(project)
    start_afresh(project)
    monkeypatch.setenv("MODE", "other")
    (differing,) = take_in(project)
    assert differing.outcome == "differs"
    outputs = run_here(project).results[0].outputs
    assert (outputs.verdict, outputs.cause) == ("changed", "environment")
    assert "blind" not in differing.reason
    (path,) = project.root.glob("baselines/*/a.json")
    path.write_text(write_goldens([replace(g, capture=replace(g.capture, reader=0)) for g in read_goldens(path)], {}))
    start_afresh(project)
    assert "the watchd that recorded it was blind" in take_in(project)[0].reason


@pytest.fixture
def history(project):
    made = History(project)
    made.run(new(Cell("a", {"n": 1}, "v")), new(Cell("a", {"n": "é 2"}, "v")), new(Cell("b", {}, "v")))
    return made


def test_an_export_changes_only_where_a_golden_moved(history, project):
    before = export(project)
    history.run(timed(outputs="changed", cell=Cell("a", {"n": 1}, "v"), bits="b"))
    assert export(project) == before
    moves.promote(history.project, Selection(), None, "ada", "meant")
    after = export(project)
    assert after["b.json"] == before["b.json"]
    diff = difflib.ndiff(before["a.json"].decode().splitlines(), after["a.json"].decode().splitlines())
    removed = {line.split('"')[1] for line in diff if line.startswith("- ") and '"' in line}
    assert removed <= {"origin", "time", "who", "reason", "digest"}
    assert b'"reason": "meant"' in after["a.json"]
    moves.retire(history.project, Selection(("b",)), "ada", "")
    export(project)
    assert [path.name for path in (project.root / "baselines/local").iterdir()] == ["a.json"]


def test_an_export_keeps_the_file_of_a_study_that_never_ran_here(history, project):
    theirs = export(project)["a.json"].replace(b'"study": "a"', b'"study": "elsewhere"')
    (path := project.root / "baselines/local/elsewhere.json").write_bytes(theirs)
    export(project)
    assert path.read_bytes() == theirs


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_an_export_saved_on_windows_reads_the_same(history, project, encoding):
    export(project)
    path = project.root / "baselines/local/a.json"
    expected = read_goldens(path)
    text = path.read_text().replace("\n", "\r\n")
    path.write_bytes(text.encode(encoding))
    assert read_goldens(path) == expected
    path.write_bytes(text.encode("cp1252"))
    with pytest.raises(BadInput, match="save it as UTF-8"):
        read_goldens(path)


def test_a_case_with_unusual_spaces_comes_back_as_the_same_cell(project):
    cell = Cell("a", {"text": "no\u00a0break\u200b\r\n"}, "v")
    History(project).run(new(cell))
    export(project)
    assert [golden.cell for golden in read_goldens(project.root / "baselines/local/a.json")] == [cell]


def test_a_bad_file_is_named_and_changes_nothing(history, project):
    text = export(project)["b.json"].decode()
    for bad, words in [
        (text[:200], "line"),
        ("<<<<<<< HEAD\n" + text, "merge conflict"),
        ("[]", "not an export"),
        (text.replace('"watchd_goldens": 1', '"watchd_goldens": 2'), "upgrade watchd"),
        (text.replace('"digest": "', '"digest": "../'), "malformed"),
        (text.replace('"who": "watchd"', '"who": 3'), r"cells\[0\].who"),
    ]:
        project.write("baselines/local/b.json", bad)
        with pytest.raises(BadInput, match=rf"b\.json: .*{words}"):
            take_in(project)
    assert sql(project, "SELECT count(*) FROM goldens") == [(3,)]


def test_other_bits_on_other_hardware_are_recorded_anew(project):
    project.write("studies/a.py", constant_study(1.0))
    run_here(project)
    exported = json.loads(export(project)["a.json"])
    (origin,) = exported["origins"].values()
    origin["machine"]["hardware"] = {"cpu": "another"}
    exported["cells"][0]["capture"]["output"]["digest"] = "0" * 64
    project.write("baselines/local/a.json", json.dumps(exported))
    start_afresh(project)
    assert [one.outcome for one in take_in(project)] == ["rerecorded"]
    assert run_here(project).results[0].outputs.verdict == "exact"


def test_a_fresh_checkout_is_judged_by_the_exports_of_its_machine(changed):
    export(changed)
    changed.write("studies/b.py", constant_study(3))
    changed.commit()
    shallow = clone(changed, "--depth=1")
    run = run_here(shallow).run
    assert run.state == "failed" and "baselines/local/a.json" in run.reason and "shallow clone" in run.reason
    assert sql(shallow, "SELECT count(*) FROM goldens") == [(0,)]
    git(shallow.root, "fetch", "--quiet", "--unshallow")
    assert [result.outputs.verdict for result in run_here(shallow).results] == ["changed", "new"]
    shallow.write("baselines/local/a.json", "<<<<<<< HEAD")
    assert run_here(shallow, "a").results[0].outputs.verdict == "changed"


def test_the_exports_of_another_machine_only_draw_a_warning(changed):
    export(changed)
    (changed.root / "baselines/local").rename(changed.root / "baselines/h200")
    start_afresh(changed)
    assert "watchd baseline import" in changed.trigger(expect=0).err
    assert importing.passed_over(run_here(changed), changed.root / "baselines") == []


def test_a_promotion_that_is_pulled_in_moves_the_golden(changed):
    export(changed)
    changed.commit()
    runner = clone(changed)
    assert run_here(runner).results[0].outputs.verdict == "changed"
    time.sleep(1)  # an export counts whole seconds
    run_here(changed)
    moves.promote(opened(changed), Selection(), None, "ada", "meant")
    export(changed)
    changed.write("kernel.py", "VALUE = 1.0")
    changed.commit()
    git(runner.root, "pull", "--quiet")
    (difference,) = run_here(runner).results[0].outputs.differences
    assert (difference.first[0].expected, difference.first[0].actual) == ("2.0", "1.0")


def test_an_export_holds_the_choices_of_a_whole_build_once(history, project):
    export(project)
    goldens = read_goldens(project.root / "baselines/local/a.json")
    shared = {"inductor/cache/matmuls": "timings by shape", "xla/fusion.textproto": "a tiling"}
    goldens = [
        replace(golden, capture=replace(golden.capture, choices=shared | {f"choices/kernel.{number}.1": "BLOCK: 16"}))
        for number, golden in enumerate(goldens)
    ]
    (path := project.root / "tuned.json").write_text(write_goldens(goldens, {}))
    assert len(goldens) == 2 and path.read_text().count("timings by shape") == 1
    assert [golden.capture.choices for golden in read_goldens(path)] == [golden.capture.choices for golden in goldens]

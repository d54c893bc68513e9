"""Files that a study attaches to its cells, from the worker to the database and out again."""

import csv
import io

import pytest

from tests.support import Workspace, run_here, sql
from watchd import Study
from watchd.report import sheets
from watchd.worker import artefacts

MAKERS = """
    import os, pathlib
    import numpy as np
    from watchd import Skip, Study

    study, calls = Study(grid={"n": [3]}, timed=False), []
    study.setup(lambda n: [n])
    study.reference(lambda items: items[0], name="plain")
    study.variant(lambda twice: calls.append(0) or twice, name="double", prepare=lambda items: 2 * items[0], atol=9)

    @study.artefact(name="profile.txt")
    def profile(call, variant, n, inputs, output, reference):
        before = len(calls)
        return f"{variant} {n} {inputs} {output} {reference} {call()} {len(calls) - before} é"

    @study.artefact
    def table():
        first = {"=key": "=1+1", "n": -1.5, "text": 'a,"b"\\nc'}
        return [first, {"n": np.float32(-2), "=key": " @x", "late": "-2+3", "text": None}]

    @study.artefact
    def trace():
        (path := pathlib.Path("a b.json")).write_text("{}")
        return path

    @study.artefact
    def shy():
        raise Skip("no profiler here")

    for name, make in {
        "raw": lambda: b"\\0\\xff",
        "nothing": lambda: None,
        "raises": lambda: 1 / 0,
        "number": lambda: 5,
        "rows": lambda: [1],
        "absent": lambda: pathlib.Path("absent.txt"),
        "huge": lambda: bytes((16 << 20) + 1),
        "endless": lambda: iter(lambda: {"a": "x" * 9999}, None),
        "asks": lambda nonsense: "",
        "table.csv": lambda: "a second",
    }.items():
        study.artefact(make, name=name)
"""
SPOILERS = """
    import os
    from watchd import Study

    study = Study(timed=False)
    study.setup(lambda: [1])
    for name in ("crashes", "spoils", "after"):
        study.variant(lambda items: len(items), name=name, check=lambda output: output == 1)

    @study.artefact
    def note(variant, inputs):
        variant == "crashes" and os.abort()
        variant == "spoils" and inputs[0].append(2)
        return variant
"""


def stored(project, result):
    query = "SELECT data FROM blobs WHERE digest = ?"
    return {file.name: [data for (data,) in sql(project, query, file.digest)] for file in result.artefacts}


def results_of(project, **options):
    return {result.cell.variant: result for result in run_here(project, **options).results}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    project = Workspace(tmp_path_factory.mktemp("artefacts") / "project")
    project.write("watchd.toml", '[measure]\nlock = "../lock"')
    project.write("studies/makers.py", MAKERS)
    project.write("studies/spoilers.py", SPOILERS)
    return project, results_of(project)


def test_each_kind_of_artefact_is_stored_under_its_name(made):
    project, results = made
    files = stored(project, results["double"])
    assert list(files) == ["profile.txt", "table.csv", "trace.json", "raw.bin"]
    assert files["profile.txt"] == ["double 3 (6,) 6 3 6 1 é".encode()]
    assert (files["trace.json"], files["raw.bin"]) == ([b"{}"], [b"\0\xff"])
    assert stored(project, results["plain"])["profile.txt"] == ["plain 3 ([3],) 3 3 3 0 é".encode()]


def test_a_table_holds_no_formula_and_keeps_its_numbers(made):
    project, results = made
    (data,) = stored(project, results["double"])["table.csv"]
    assert list(csv.reader(io.StringIO(data.decode(), newline=""))) == [
        ["'=key", "n", "text", "late"],
        ["'=1+1", "-1.5", 'a,"b"\nc', ""],
        ["' @x", "-2.0", "", "'-2+3"],
    ]
    assert artefacts.FORMULA == sheets.FORMULA


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("raises", "ZeroDivisionError"),
        ("number", "of type int"),
        ("rows", "a row is a dict"),
        ("absent", "absent.txt is not a file"),
        ("huge", "larger than 16 MiB"),
        ("endless", "larger than 16 MiB"),
        ("asks", "asks for 'nonsense'"),
        ("table.csv", "another one is named table.csv"),
    ],
)
def test_one_that_fails_is_a_note(made, name, cause):
    result = made[1]["double"]
    (note,) = [note for note in result.notes if note.startswith(f"the artefact {name} failed")]
    assert cause in note and (result.status, result.outputs.verdict) == ("ok", "new")


def test_one_that_crashes_or_spoils_the_inputs_harms_no_cell(made):
    project, results = made
    assert {results[name].outputs.verdict for name in ("crashes", "spoils", "after")} == {"new"}
    assert "SIGABRT" in results["crashes"].notes[0] and "changed set-up's inputs" in results["spoils"].notes[0]
    assert (stored(project, results["after"]), results["after"].notes) == ({"note.txt": [b"after"]}, ())


def test_it_is_made_once_a_run_by_the_candidate_and_pruned_with_its_run(project, tmp_path):
    calls = tmp_path / "calls"
    artefact = f"@study.artefact\ndef note():\n    open({str(calls)!r}, 'a').write(k.TEXT)\n    return k.TEXT\n"
    study = "import k\nfrom watchd import Study\nstudy = Study()\nstudy.variant(k.v0)\n"
    project.write("studies/one.py", study + artefact)
    project.write("watchd.toml", "[retention]\nruns = 1")
    runs = []
    for text, pause in (("a", 0.005), ("b", 0)):  # far faster, so that noise earns no round past the budget
        project.write("k.py", f"import time\nTEXT = {text!r}\ndef v0():\n    time.sleep({pause})\n    return 1\n")
        runs.append(results_of(project, budget=0.01)["v0"])
    assert calls.read_text() == "ab" and runs[1].latency.rounds == 2
    assert [stored(project, result) for result in runs] == [{"note.txt": [b"a"]}, {"note.txt": [b"b"]}]
    project.watchd("prune", "--days", 0, expect=0)
    assert [stored(project, result) for result in runs] == [{"note.txt": []}, {"note.txt": [b"b"]}]


@pytest.mark.parametrize("name", ["", "../x", "a/b", ".hidden", "a b", "é.txt", "x" * 81, "a.", "a\n", "<lambda>", 5])
def test_an_unsafe_name_is_refused(name):
    with pytest.raises(ValueError, match="no safe file name"):
        Study().artefact(abs, name=name)


def test_mistakes_in_declarations():
    study = Study()
    study.artefact(abs, name="A.txt")
    with pytest.raises(ValueError, match="two artefacts"):
        study.artefact(abs, name="a.txt")
    with pytest.raises(TypeError, match="name="):
        study.artefact("profile.txt")

"""compare's reports, and the commands that have no file of their own."""

from xml.etree import ElementTree

import pytest

from tests.support import Workspace, constant_study
from watchd.config.project import open_project
from watchd.errors import BadInput
from watchd.files import remove


@pytest.fixture
def edited(project):
    project.write("studies/a.py", constant_study("kernel.VALUE", "float('nan')", before="import kernel"))
    project.write("kernel.py", "VALUE = 1.0")
    project.commit()
    project.write("kernel.py", "VALUE = float('inf')")
    return project


def test_compare_gives_a_comment_and_junit_and_records_nothing(edited, receiver):
    edited.write("watchd.toml", f'webhook.url = "{receiver.url()}"')
    comment = edited.watchd("compare", "HEAD", "--markdown", "--junit", "out/report.xml", expect=1).out
    assert comment.startswith("### watchd: Regression: 1 changed, 1 exact\n")
    assert "- **changed** `a/v0`" in comment
    cases = ElementTree.parse(edited.root / "out/report.xml").findall(".//testcase")
    assert [(case.get("name"), [part.tag for part in case]) for case in cases] == [("v0", ["failure"]), ("v1", [])]
    assert not (edited.root / ".watchd/watchd.duckdb").exists()
    assert receiver.requests == []


def test_fail_on_chooses_the_verdicts_that_fail(edited):
    passed = edited.watchd("compare", "HEAD", "--fail-on", "none,slower,wrong", "--json", expect=0)
    assert passed.cell("v0")["outputs"]["verdict"] == "changed"
    edited.watchd("compare", "HEAD", "--fail-on", "inconclusive", expect=1)
    edited.trigger("--fail-on", "new", expect=1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("compare HEAD --fail-on slow", "did you mean 'slower'"),
        ("compare HEAD --json --markdown", "choose one"),
        ("compare nowhere", "unknown ref 'nowhere'"),
        ("trigger --case rows", "KEY=VALUE"),
        ("trigger --budget nan", "above zero"),
        ("trigger --machine other", "unknown machine"),
        ("baseline promote", "no run has measured anything"),
        ("baseline import", "no exported goldens"),
        ("alerts ack f00d", "unknown open finding"),
        ("logs", "no log yet"),
    ],
)
def test_bad_usage_is_named(edited, arguments, words):
    outcome = edited.watchd(*arguments.split(), expect=2)
    assert words in outcome.err
    assert outcome.out == ""


@pytest.mark.parametrize(
    ("command", "key"),
    [
        ("list", "studies"),
        ("publish", "site"),
        ("doctor", "checks"),
        ("cancel", "cancelled"),
        ("alerts list", "findings"),
        ("baseline list", "goldens"),
    ],
)
def test_a_new_project_answers_in_json_from_any_folder(edited, command, key):
    document = Workspace(edited.root.parent / "elsewhere").watchd(*command.split(), "--json", "--project", edited.root)
    assert document.status == 0
    assert key in document.json


def test_calibrate_pairs_the_build_with_itself(project):
    project.write("studies/a.py", constant_study("sum(range(1000))").replace("timed=False", ""))
    said = project.watchd("calibrate", "--budget", "0.5", expect=0).out
    assert "of 1 cell can catch twice their threshold" in said
    assert "a/v0" in said


def test_doctor_names_a_heartbeat_that_is_not_set(project):
    project.write("watchd.toml", 'heartbeat.url_env = "WATCHD_TEST_UNSET"')
    assert "$WATCHD_TEST_UNSET is not set" in project.watchd("doctor", expect=0).out


def test_a_folder_further_up_is_no_project_for_its_name_alone(tmp_path, monkeypatch):
    for name in ("studies", "work"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    with pytest.raises(BadInput, match="watchd init"):
        open_project(None)
    assert not (tmp_path / ".watchd").exists()
    for mark, folder in ((".git", "work"), (".watchd", "work"), ("nothing", "studies")):
        (tmp_path / mark).mkdir()
        monkeypatch.chdir(tmp_path / folder)
        assert open_project(None).root == tmp_path.resolve()
        remove(tmp_path / mark)
        remove(tmp_path / ".watchd")


def test_json_does_not_overrule_the_ending_of_an_exported_file(project):
    project.write("in.csv", "name,time,value,unit\na,2026-05-01,1,s\n")
    project.watchd("import", "in.csv", "--project", ".", expect=0)
    assert project.watchd("export", "-o", "out.csv", "--json", expect=0).json == {"output": "out.csv", "exported": 1}
    assert (project.root / "out.csv").read_text().startswith("name,time,value,")

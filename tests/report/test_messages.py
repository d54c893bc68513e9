"""Messages and reports fit where they go, and a name stays text wherever it is shown."""

import json
import re
import shlex
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from tests.support.scripted import CELL, History, new, report_of, source_at, timed, troubled
from watchd.judge.findings.symptoms import FAILING, exit_status
from watchd.records.alerts import Notice
from watchd.records.builds import Cell
from watchd.records.results import Difference, Outputs, Position
from watchd.report import documents, terminal
from watchd.report.comment import markdown
from watchd.report.headline import findings_in, headline, reproduce_command
from watchd.report.messages import message_for, trial_message

AWKWARD = [
    "<!channel> <@U1> <https://example.com|x> &amp;",
    "</script><img src=x onerror=alert(1)>\"'",
    "`a` | **b** [c](d) @team ``",
    "$(touch x); 'q' \\ a/b c%20é",
    "[bold red]x[/] \x1b[2J\n# two\r\x00\u202e\ufffe",
]


def message(kind, report, site="https://perf.example.com"):
    notices = [Notice(report.run.id, "f00d", "new", symptom) for symptom in findings_in(report)]
    return json.loads(message_for(kind, [report.run], notices, site))


def texts(slack):
    return [text for block in slack["blocks"] for text in block.get("elements") or [block["text"]]]


def awkward_report(name):
    cell = Cell("norm", {"key": name}, name)
    return report_of(
        timed("slower", 0.5, cell=cell, golden_source=source_at(1)), troubled("failed", reason=name), id="R"
    )


def test_a_message_says_what_how_much_why_where_and_what_to_do():
    report = report_of(timed("slower", 0.052, "changed", golden_source=source_at(1)))
    said = "\n".join(text["text"] for text in texts(message("slack", report)))
    old, now = source_at(1).commit, source_at(2).commit
    for part in (
        "watchd on local: 1 changed, 1 slower",
        "+5.2% [+4.8%, +5.6%], 1 ms → 1.05 ms",
        "cause: code",
        f"{old[:8]}..{now[:8]}",
        f"<https://perf.example.com/runs/{report.run.id}.html|",
        f"watchd compare {old[:12]} {now[:12]} --study norm --variant fused --case rows=1",
        f"watchd baseline promote norm --run {report.run.id}",
    ):
        assert part in said


def test_ninety_failing_studies_make_one_message_that_fits():
    failed = [troubled("failed", Cell(f"study{i}" + "<" * 300), "&😀" * 4000) for i in range(89)]
    report = report_of(*failed, timed(outputs="wrong"))
    slack = message("slack", report)
    header, *rest = (text["text"] for text in texts(slack))
    assert len(slack["blocks"]) <= 50
    assert header == "watchd on local: 1 wrong, 89 failed"
    assert max(len(text.encode("utf-16-le")) // 2 for text in rest) <= 3000
    assert not any(re.search("&(?!amp;|lt;|gt;)", text) for text in rest)
    assert rest[0].startswith("wrong: norm/fused")
    assert any(text.startswith("and 80 more") for text in rest)
    assert len(message("json", report)["data"]["findings"]) == 90


def test_a_long_machine_name_fits_slacks_header():
    report = report_of(timed("slower", 0.5))
    report = replace(report, run=replace(report.run, machine=replace(report.run.machine, name="<m>" * 100)))
    assert len(texts(message("slack", report))[0]["text"]) <= 150


@pytest.mark.parametrize("name", AWKWARD)
def test_a_name_is_text_in_slack(name):
    for text in texts(message("slack", awkward_report(name))):
        assert text["type"] == "plain_text" or text["verbatim"]
        assert "<" not in text["text"] or text["text"].startswith("<https://perf.example.com/runs/")


@pytest.mark.parametrize("name", AWKWARD)
def test_a_receiver_that_ignores_blocks_gets_the_findings_as_code(name):
    title, *lines, link = filter(None, message("slack", awkward_report(name))["text"].split("\n"))
    assert (title, link[:26]) == ("watchd on local: 1 slower, 1 failed", "<https://perf.example.com/")
    assert all(line.startswith("    ") and "<" not in line for line in lines)
    assert all(part in "".join(lines) for part in ("+50", "failed: norm/fused", "watchd baseline promote"))


def test_the_test_message_has_the_blocks_of_an_alert():
    report = report_of(timed("slower", 0.5))
    trial, real = json.loads(trial_message("slack", "local", report.run.started)), message("slack", report)
    assert {block["type"] for block in trial["blocks"]} == {block["type"] for block in real["blocks"]}


@pytest.mark.parametrize("name", AWKWARD)
def test_a_name_is_one_word_in_a_command(name):
    report = awkward_report(name)
    words = shlex.split(reproduce_command(report.run, findings_in(report)[0]))
    assert words[-4:] == ["--variant", name, "--case", f"key={name}"]


@pytest.mark.parametrize("name", AWKWARD)
def test_a_name_is_text_in_a_terminal_a_comment_and_junit(name):
    report = awkward_report(name)
    shown = [line.plain for line in terminal.run_report(report, verbose=True)]
    assert any(name[:13] in line for line in shown)
    assert not re.search("[\x00-\x1f\u202e]", "".join(shown))

    comment = markdown(report)
    outside_code = re.sub(r"(`+)(?!`).*?(?<!`)\1(?!`)", "", comment)
    assert outside_code == re.sub("`.*?`", "", markdown(awkward_report("plain")))
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in comment.splitlines() if row.startswith("|")} == {8}

    suites = ElementTree.fromstring(documents.junit([report], FAILING))
    assert [suites.get(key) for key in ("tests", "failures", "errors")] == ["2", "1", "1"]
    assert suites.find(".//testcase").get("name").startswith(name[:13])


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.names, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, _):
        self.names.append(tag)

    def handle_data(self, data):
        self.text += data


def test_a_name_is_text_on_a_page_and_never_collides(project):
    names = [*AWKWARD, "x" * 300 + "1", "x" * 300 + "2", "../up"]
    cells, history = [Cell("norm", {"key": name}, name) for name in names], History(project)
    history.run(*map(new, cells))
    history.run(*(timed("slower", 0.5, cell=cell, notes=(cell.variant,)) for cell in cells), publish=True)
    site = history.project.site
    assert len(list(site.glob("cells/*.html"))) == len(names)
    assert {Tags(page.read_text()).names.count("img") for page in site.rglob("*.html")} == {1}  # watchd's own icon
    assert AWKWARD[1] in Tags((site / "index.html").read_text()).text


def test_a_comment_fits_however_many_cells_there_are():
    cells = [replace(CELL, case={"rows": f"{i}" + "é" * 380}) for i in range(400)]
    comment = markdown(report_of(*(troubled("failed", cell, "é" * 999) for cell in cells)))
    assert len(comment) < 65_536
    assert "more do not fit" in comment


@pytest.mark.parametrize(
    ("results", "status", "opening"),
    [
        ([timed()], 0, "Nothing is wrong"),
        ([timed("inconclusive")], 0, "No finding, but not all decided"),
        ([timed(), timed("slower", 0.5, advisory=True)], 0, "Nothing is wrong"),
        ([timed("slower", 0.5), troubled("failed")], 1, "Regression"),
        ([timed("faster", -0.9, "wrong")], 1, "Regression: 1 wrong"),
        ([timed(), troubled("timeout")], 3, "Not everything could be judged"),
        ([troubled("skipped")], 3, "Nothing was measured"),
        ([], 3, "Nothing was measured"),
    ],
)
def test_the_opening_line_the_exit_status_and_junit_agree(results, status, opening):
    report = report_of(*results)
    assert exit_status(report) == status
    assert headline(report)[0].startswith(opening)
    suites = ElementTree.fromstring(documents.junit([report], FAILING))
    assert status == (1 if suites.get("failures") != "0" else 3 if suites.get("errors") != "0" else 0)


def test_a_terminal_report_opens_with_the_verdict_and_states_a_difference_once():
    difference = Difference("y", None, 6, 1, 1, (Position((0, 2), "1.5", "1.5000001"),), max_ulp=1)
    report = report_of(replace(timed(), outputs=Outputs("changed", "code", 1, 1, differences=(difference,))))
    assert [line.plain for line in terminal.run_report(report)][:8] == [
        "Regression: 1 changed",
        f"If intended, accept changed norm/fused rows=1: watchd baseline promote norm --run {report.run.id}"
        " --variant fused",
        "Add --reason to record why.",
        "",
        "changed norm/fused rows=1",
        "    cause: code",
        "    output y: 1 of 6 elements differs, max 1 ULP",
        "    [0, 2] 1.5 → 1.5000001",
    ]

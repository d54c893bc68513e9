"""An offered command accepts its own findings, and no others."""

import json
import shlex
from dataclasses import replace

import pytest

from tests.support.scripted import CELL, History, new, report_of, timed
from watchd.records.alerts import Notice
from watchd.records.builds import Cell
from watchd.report import terminal
from watchd.report.accepting import accept_command, offers
from watchd.report.headline import findings_in
from watchd.report.messages import message_for

WIDE, SOFTMAX = replace(CELL, case={"rows": 20}), Cell("softmax", {}, "shifted")
RUN = report_of(id="R").run


def told(kind, report):
    notices = [Notice("R", "f00d", "new", symptom) for symptom in findings_in(report)]
    return json.loads(message_for(kind, [report.run], notices, "https://perf.example.com"))


def test_unrelated_findings_get_a_command_each_in_the_terminal_and_in_messages():
    report = report_of(
        timed("slower", 4.9), timed("slower", 2.6, cell=WIDE), timed(outputs="changed", cell=SOFTMAX), id="R"
    )
    assert [line.plain for line in terminal.run_report(report)][1:3] == [
        "If intended, accept changed softmax/shifted: watchd baseline promote softmax --run R --variant shifted",
        "If intended, accept 2 slower cells of norm/fused: watchd baseline promote norm --run R --variant fused",
    ]
    texts = [block["text"]["text"] for block in told("slack", report)["blocks"] if block["type"] == "section"]
    assert texts[-4:] == [
        "If intended, accept changed softmax/shifted",
        f"Accept: `watchd baseline promote softmax --run R --cell {SOFTMAX.id[:8]}`",
        "If intended, accept 2 slower cells of norm/fused",
        f"Accept: `watchd baseline promote norm --run R --cell {CELL.id[:8]},{WIDE.id[:8]}`",
    ]
    own = [finding["accept"].split()[-1] for finding in told("json", report)["data"]["findings"]]
    assert own == [cell.id[:8] for cell in (SOFTMAX, CELL, WIDE)]


def test_slack_says_when_a_command_also_accepts_what_an_earlier_message_told(project):
    history = History(project, '[[webhook]]\nname = "slack"\nkind = "slack"\nurl = "http://127.0.0.1:9/"')
    history.run(new(), new(WIDE))
    history.run(timed("slower", 4.9), timed(cell=WIDE))
    blocks = history.run(timed("slower", 4.9, "changed"), timed(outputs="changed", cell=WIDE))["slack"]["blocks"]
    assert [block["text"]["text"] for block in blocks if block["type"] == "section"][-4:] == [
        "If intended, accept changed and slower norm/fused rows=1",
        f"Accept: `watchd baseline promote norm --run {history.last.id} --cell {CELL.id[:8]}`",
        "If intended, accept changed norm/fused rows=20",
        f"Accept: `watchd baseline promote norm --run {history.last.id} --cell {WIDE.id[:8]}`",
    ]


def test_an_offer_names_all_that_it_accepts_and_a_wrong_cell_gets_none():
    results = timed("slower", 0.1, "changed"), timed("slower", 0.1, cell=WIDE), timed("slower", 0.1, "wrong", SOFTMAX)
    assert [offer.what for offer in offers(RUN, findings_in(report_of(*results)))] == [
        "changed and slower norm/fused rows=1",
        "slower norm/fused rows=20",
    ]


@pytest.mark.parametrize(
    ("cell", "neighbour", "words"),
    [
        (CELL, WIDE, ["--variant", "fused", "--case", "rows=1"]),
        (CELL, replace(CELL, case={"rows": 1, "width": 2}), None),
        (CELL, replace(CELL, case={"rows": "1"}), None),
        (replace(CELL, case={"a=b": 1}), WIDE, None),
        (replace(CELL, variant="a\nb"), WIDE, None),
        (replace(CELL, variant="$(x); 'y'"), WIDE, ["--variant", "$(x); 'y'"]),
    ],
)
def test_cells_go_by_name_only_where_that_selects_no_other(cell, neighbour, words):
    assert shlex.split(accept_command(RUN, [cell], [cell, neighbour]))[6:] == (words or ["--cell", cell.id[:8]])


def test_however_many_cells_are_offered_no_other_is_named():
    spared, *cells = (replace(CELL, case={"rows": i}) for i in range(200))
    option, ids = shlex.split(accept_command(RUN, cells, [spared, *cells]))[6:]
    assert (option, ids.split(",")) == ("--cell", [cell.id[:8] for cell in cells])


def test_slack_never_cuts_a_command_short():
    report = report_of(*(timed("slower", 0.1, cell=replace(CELL, case={"rows": i})) for i in range(400)), id="R")
    said = json.dumps(told("slack", report))
    assert "baseline promote" not in said
    assert "The run's page has the commands" in said

"""What is announced, and when, over a history of runs."""

import socket
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import constant_study, opened, run_here, sql
from tests.support.scripted import CELL, JSON_HOOK, MACHINE, History, events, new, report_of, timed, troubled
from watchd.alerts import triage
from watchd.cli.options import expiry
from watchd.errors import BadInput
from watchd.goldens import moves
from watchd.host.control import now
from watchd.judge.findings.following import follow, outlook_from
from watchd.judge.findings.symptoms import study_symptoms
from watchd.records.alerts import Silence
from watchd.records.builds import Cell, Selection
from watchd.records.results import Difference, Figure, Outputs

START = datetime(2026, 1, 1, tzinfo=UTC)
STUDY = Cell(CELL.study)
SAME, SLOW = timed(), timed("slower", 0.05)
UNDECIDED = timed("inconclusive", 0.0, margin=0.2)


class Nights:
    """The pure judge, one run a night."""

    def __init__(self):
        self.open, self.silences, self.now = {}, [], START

    def __call__(self, *results):
        report, self.now = report_of(*results, id=f"{self.now}"), self.now + timedelta(days=1)
        (study,) = report.studies
        known, symptoms = list(self.open.values()), study_symptoms(study, True)
        changed, notices = follow(known, symptoms, outlook_from(study), self.silences, report.run, self.now)
        self.open = {name: f for name, f in (self.open | {f.id: f for f in changed}).items() if not f.closed}
        return ", ".join(f"{notice.event} {notice.symptom.kind}" for notice in notices)

    def silence(self, kind, target=None, days=None):
        until = days and self.now + timedelta(days=days)
        self.silences.append(Silence("id", kind, target or next(iter(self.open)), "ada", "", self.now, until))


def memory(verdict, change):
    return timed(figures=(Figure("peak_memory", "B", "measured", 1 + change, 1, verdict, change, threshold=0.1),))


HISTORIES = {
    "quiet": [(new(), ""), (SAME, ""), (timed("faster", -0.2), "")],
    "once, and once on recovery": [
        (SLOW, "new slower"),
        (SLOW, ""),
        (SAME, ""),
        (SAME, "recovered slower"),
        (SAME, ""),
    ],
    "again only if clearly worse": [
        (SLOW, "new slower"),
        (timed("slower", 0.06), ""),
        (timed("slower", 0.2, margin=0.18), ""),
        (timed("slower", 0.1), "worse slower"),
        (timed("slower", 0.1), ""),
    ],
    "at the threshold": [(timed("slower", 0.011), "new slower")]
    + [(timed("same", 0.009), ""), (timed("same", 0.008), ""), (timed("slower", 0.012), "")] * 4,
    "one clear night is no recovery": [(SLOW, "new slower"), (SAME, ""), (SLOW, ""), (SAME, ""), (SLOW, "")],
    "an undecided night is no recovery": [
        (SLOW, "new slower"),
        (SAME, ""),
        (UNDECIDED, ""),
        (SAME, "recovered slower"),
    ],
    "other bits again": [
        (timed(outputs="changed", bits="b"), "new changed"),
        (timed(outputs="changed", bits="b"), ""),
        (timed(outputs="changed", bits="c"), "worse changed"),
        (SAME, "recovered changed"),
    ],
    "wrong hides changed": [
        (timed(outputs="changed"), "new changed"),
        (timed(outputs="wrong"), "new wrong"),
        (SAME, "recovered changed, recovered wrong"),
    ],
    "a failure is no recovery": [(SLOW, "new slower"), (troubled("failed"), "new failed"), (SLOW, "recovered failed")],
    "incomparable": [(troubled("incomparable"), "new incomparable"), (troubled("incomparable"), "")],
    "one noisy night": [(UNDECIDED, ""), (SAME, ""), (UNDECIDED, ""), (SAME, "")],
    "a noisy machine": [
        (UNDECIDED, ""),
        (UNDECIDED, "new noisy"),
        (UNDECIDED, ""),
        (SAME, ""),
        (SAME, "recovered noisy"),
    ],
    "never ran here": [(troubled("skipped"), "")] * 2,
    "a cell begins to be skipped": [
        (troubled("skipped", golden="g"), "new skipped"),
        (troubled("skipped", golden="g"), ""),
        (SAME, "recovered skipped"),
    ],
    "a study begins to be skipped": [
        (troubled("skipped", STUDY), "new skipped"),
        (troubled("skipped", STUDY), ""),
        (SAME, "recovered skipped"),
    ],
    "deleting a broken study is no recovery": [
        (troubled("failed", STUDY), "new failed"),
        (troubled("skipped", vanished=True), "new vanished"),
    ],
    "advisory": [(timed("slower", 3.0, "wrong", advisory=True), ""), (troubled("failed", advisory=True), "")],
    "a figure": [(memory("worse", 0.5), "new worse"), (memory("same", 0), ""), (memory("same", 0), "recovered worse")],
}


@pytest.mark.parametrize("history", HISTORIES.values(), ids=HISTORIES)
def test_what_a_history_announces(history):
    night = Nights()
    assert [night(result) for result, _ in history] == [expected for _, expected in history]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (UNDECIDED, replace(SAME, latency=None)),
        (SLOW, replace(SLOW, advisory=True)),
        (troubled("failed"), troubled("skipped")),
    ],
)
def test_a_finding_with_nothing_left_to_look_at_closes_in_silence(before, after):
    night = Nights()
    night(before), night(before)
    assert night.open
    assert (night(after), night.open) == ("", {})


def test_a_run_of_other_cells_says_nothing_of_a_finding():
    night, other = Nights(), timed(cell=replace(CELL, variant="eager"))
    assert [night(SLOW), night(other), night(other), night(SLOW)] == ["new slower", "", "", ""]


def test_an_acknowledged_finding_is_brought_up_once_when_that_ends():
    night = Nights()
    night(timed(outputs="changed"))
    night.silence("ack", days=2.5)
    other_bits, same_bits = timed(outputs="changed", bits="b"), timed(outputs="changed")
    assert [night(r) for r in (other_bits, same_bits, same_bits, same_bits)] == ["", "", "still open changed", ""]


def off(verdict, error, bits="a", **more):
    return replace(timed(outputs=verdict, bits=bits), outputs=Outputs(verdict, max_abs=error, **more))


def metric(value, change):
    return timed(figures=(Figure("loss", "", "measured", value, 1, "worse", change),))


SHAPE = (Difference("y", "shape (2,) became (3,)"),)
WORSENINGS = {
    "creep": [off("changed", error, str(error)) for error in (1, 4, 9, 10)],
    "a small output": [off("changed", 1, relative=1e-7), off("changed", 1, "b", relative=0.5)],
    "NaN": [off("wrong", 1), off("wrong", 0.5), off("wrong", None, nonfinite=1)],
    "another output": [
        off("changed", 9, bits, differences=tuple(Difference(name, max_abs=error) for name, error in errors.items()))
        for bits, errors in (("a", {"aux": 9}), ("b", {"aux": 8}), ("c", {"aux": 9, "logits": 0.1}))
    ],
    "another code": [
        troubled("failed", reason=f"CUDA error {why}")
        for why in ("2 in tmpzmtqktka", "2 in tmpab_cdefg", "700 in tmpab_cdefg")
    ],
    "a shape": [off("changed", 1), off("changed", None, "b", differences=SHAPE)],
    "bits of no known distance": [off("changed", None, bits, differences=SHAPE) for bits in "aab"],
    "another way": [
        off("wrong", 1, reason="off by 1", failure="off by 1"),
        off("wrong", 1, reason="off by 2 in a later call", failure="off by 2"),
        off("wrong", 1, reason="it mutates"),
    ],
    "another failure": [troubled("failed", reason=why) for why in ("KeyError: 1", "KeyError: 2", "SIGSEGV")],
    "another mismatch": [troubled("incomparable", reason=why) for why in ("inputs", "inputs", "clock")],
    "a metric turns NaN": [metric(1.1, 0.1), metric(None, None)],
}


@pytest.mark.parametrize("results", WORSENINGS.values(), ids=WORSENINGS)
def test_what_is_clearly_worse_gets_past_an_acknowledgement_once(results):
    night, (first, *alike, worse) = Nights(), results
    kind = night(first).split()[1]
    night.silence("ack")
    assert [night(result) for result in (*alike, worse, worse)] == [*[""] * len(alike), f"worse {kind}", ""]


def test_a_finding_stored_with_no_extent_is_held_to_the_first_that_it_gets():
    night = Nights()
    night(off("wrong", 1, nonfinite=5, reason="why"))
    night.open = {name: replace(f, announced=replace(f.announced, extent=None)) for name, f in night.open.items()}
    assert [night(off("wrong", error, nonfinite=5, reason="why")) for error in (1, 9, 10)] == ["", "", "worse wrong"]


def test_acknowledging_a_small_slowdown_does_not_hide_a_large_one():
    night = Nights()
    night(SLOW)
    night.silence("ack")
    said = [night(result) for result in (SLOW, timed("slower", 0.5), SAME, SAME)]
    assert said == ["", "worse slower", "", "recovered slower"]


@pytest.mark.parametrize("pattern", ["norm", "norm/fused", "no*", "*/fused", "norm/fused rows=1"])
def test_what_is_open_when_a_mute_ends_is_announced_then(pattern):
    night = Nights()
    night.silence("mute", pattern, days=2.5)
    assert [night(r) for r in (SLOW, timed("slower", 0.5), SLOW, SLOW)] == ["", "", "new slower", ""]


def test_a_mute_covers_only_what_it_names_and_hides_recovery_too():
    night = Nights()
    night.silence("mute", "norm/eager")
    assert night(SLOW) == "new slower"
    night.silence("mute", "norm")
    assert [night(SAME), night(SAME), night.open] == ["", "", {}]


def test_triage_from_the_command_line(project):
    history = History(project)
    history.run(new())
    history.run(SLOW)
    (finding,) = project.watchd("alerts", "list", "--json", expect=0).json["findings"]
    assert (finding["kind"], finding["severity"], finding["case"]) == ("slower", "error", {"rows": 1})
    project.watchd("alerts", "ack", finding["id"][:4], "--reason", "on it", "--who", "ada", "--for", "3d", expect=0)
    project.watchd("alerts", "mute", "norm/fused", "--reason", "rewrite", "--json", expect=0)
    listed = project.watchd("alerts", "list", expect=0).out
    assert "acknowledged by ada until" in listed
    assert "norm/fused is muted by" in listed
    assert "on it" in (project.root / ".watchd/site/index.html").read_text()
    assert history.told(timed("slower", 0.9)) == []
    assert project.watchd("alerts", "unmute", "norm/fused", "--json", expect=0).json["silences"]
    assert history.told(timed("slower", 0.9)) == ["worse slower"]
    with pytest.raises(BadInput, match="did you mean 'norm'"):
        triage.mute(history.project, "nrom", "ada", "", None)


@pytest.mark.parametrize(("text", "hours"), [("90m", 1.5), ("12 hours", 12), ("3D", 72), ("2w", 336)])
def test_an_expiry_is_a_span(text, hours):
    before, until, after = now(), expiry(text), now()
    assert before <= until - timedelta(hours=hours) <= after


@pytest.mark.parametrize("text", ["soon", "3", "2001-01-01", "99999999999w", "01/02/2031"])
def test_a_bad_expiry_is_refused(text):
    with pytest.raises(BadInput, match=text):
        expiry(text)


def test_webhooks_filter_by_study_and_severity(project):
    hooks = {"all": "", "norm": 'studies = ["norm"]', "urgent": 'severity = "critical"', "none": 'studies = ["x"]'}
    hooks["pattern"] = 'studies = ["m*"]'
    history = History(project, "\n".join(JSON_HOOK.replace('"hook"', f'"{n}"') + rule for n, rule in hooks.items()))
    wrong = timed(outputs="wrong", cell=Cell("moe", {}, "v"))
    sent = history.run(troubled("incomparable", replace(CELL, variant="eager")), SLOW, wrong)
    assert {name: events(message) for name, message in sent.items()} == {
        "all": ["new wrong", "new slower", "new incomparable"],
        "norm": ["new slower", "new incomparable"],
        "urgent": ["new wrong"],
        "pattern": ["new wrong"],
    }
    assert set(history.run(state="failed", reason="the build failed")) == {"all", "norm", "none", "pattern"}


def test_new_hardware_is_one_finding_that_a_promotion_ends(project):
    history, cells = History(project), [Cell(f"study{i}", {}, "v") for i in range(3)]
    history.run(*map(new, cells))
    drifted = Outputs("changed", "environment", like_golden_today=True)
    moved = [replace(timed(cell=cell, bits="b"), outputs=drifted) for cell in cells]
    other = replace(MACHINE, hardware={"cpu": "Epyc"})
    message = history.run(*moved[:2], timed("slower", 0.1, cell=cells[2]), machine=other)["hook"]
    assert events(message) == ["new slower", "new hardware"]
    assert "cpu Xeon → Epyc" in message["data"]["findings"][1]["text"]
    assert message["data"]["accept"].startswith("watchd baseline promote --run")
    assert history.told(*moved, machine=other) == []
    moves.promote(history.project, Selection(), None, "ada", "new box")
    assert history.findings() == []


def test_a_side_run_makes_no_golden_and_no_finding(project):
    history = History(project)
    assert history.run(new(), timed(outputs="wrong", cell=replace(CELL, variant="v")), side=True) == {}
    assert (history.goldens(), history.findings()) == ({}, [])


def announced(project):
    rows = sql(project, "SELECT record ->> 'event', record ->> '$.symptom.kind' FROM notices ORDER BY rowid")
    return [" ".join(row) for row in rows]


def test_a_broken_build_is_announced_once_and_recovers(project):
    project.write("studies/a.py", constant_study(1))
    project.write("watchd.toml", 'build.commands = ["echo error: no such target; exit 2"]')
    assert "no such target" in run_here(project).run.reason
    run_here(project)
    project.write("watchd.toml", "")
    run_here(project)
    assert announced(project) == ["new broken", "recovered broken"]


def test_a_vanished_cell_is_reported_once_and_retired(project):
    project.write("studies/a.py", constant_study(1, 2))
    run_here(project)
    project.write("studies/a.py", constant_study(1))
    assert [[r.cell.variant for r in run_here(project).results if r.vanished] for _ in range(2)] == [["v1"], []]
    assert announced(project) == ["new vanished"]
    assert [g.cell.variant for g in moves.retire(opened(project), Selection(), "ada", "")] == ["v1"]
    ((batch,),) = sql(project, "SELECT batch FROM goldens WHERE action = 'retire'")
    assert sql(project, "SELECT ending FROM (SELECT record ->> 'ending' AS ending FROM findings)") == [
        (f"retired by ada (move {batch})",)
    ]


def test_the_finding_of_a_study_that_never_worked_ends_with_its_file(project):
    project.write("studies/a.py", constant_study(1))
    broken = project.write("studies/b.py", "raise ValueError")
    run_here(project)
    run_here(project, "a")
    assert sql(project, "SELECT kind FROM findings WHERE closed IS NULL") == [("failed",)]
    broken.unlink()
    run_here(project)
    assert sql(project, "SELECT kind FROM findings WHERE closed IS NULL") == []


def test_the_machine_keeps_its_name_when_the_host_is_renamed(project, monkeypatch):
    project.write("studies/a.py", constant_study(1))
    monkeypatch.setenv("WATCHD_MACHINE", "bench-1")
    run_here(project)
    monkeypatch.delenv("WATCHD_MACHINE")
    monkeypatch.setenv("HOSTNAME", "pod-7f3a")
    monkeypatch.setattr(socket, "gethostname", lambda: "pod-7f3a")
    report = run_here(project)
    assert (report.run.machine.name, report.results[0].outputs.verdict) == ("bench-1", "exact")
    assert announced(project) == []

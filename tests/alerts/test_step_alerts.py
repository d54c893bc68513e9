"""Which steps are announced, night after night. The nights are scripted, and the store is real."""

import json
from dataclasses import replace
from datetime import timedelta
from itertools import count

import numpy as np
import pytest

from tests.support import constant_study, opened, run_here, sql
from tests.support.scripted import CELL, JSON_HOOK, MACHINE, History, events, new, report_of, timed, troubled
from watchd.alerts import triage
from watchd.goldens import moves
from watchd.host.control import now
from watchd.judge.steps.cell_steps import Track, trace_steps
from watchd.judge.steps.step_alerts import RECENT, Review
from watchd.records.alerts import Symptom
from watchd.records.builds import Cell, Selection
from watchd.report.page_paths import run_page
from watchd.report.terminal import run_report
from watchd.run import recording
from watchd.run.recording import Ending, record_ending
from watchd.store import alerts, runs
from watchd.store.database import open_store
from watchd.store.goldens import current_goldens
from watchd.store.spool import Entry
from watchd.store.steps import known_steps

NEW_DRIVER = replace(MACHINE, system={"driver": "560"})
FLEET = [Cell(study, {"rows": rows}, "fused") for study in ("norm", "softmax") for rows in range(6)]


class Nights(History):
    def __init__(self, workspace, cells=(CELL,), settings=JSON_HOOK, **more):
        super().__init__(workspace, settings)
        self.cells, self.more, self.draw, self.numbers = cells, more, np.random.default_rng(0), count()
        self.run(*(replace(new(cell), **more) for cell in cells))

    def result(self, cell, change, machine, verdict=None, noise=0.002):
        """`change` is the code's against the golden, and `machine` slows both sides."""
        change += self.draw.normal(0, 0.001)
        verdict = verdict or ("slower" if change > 0.01 else "faster" if change < -0.01 else "same")
        result, golden = timed(verdict, change, cell=cell, **self.more), 1e-3 * machine * self.draw.lognormal(0, noise)
        return replace(result, latency=replace(result.latency, seconds=golden * (1 + change), golden_seconds=golden))

    def past(self, nights, change=0.0, machine=1.0, run=None, **how):
        """Stores many nights in one write, and judges none."""
        entry = Entry()
        with open_store(self.project) as store:
            goldens = {golden.cell.id: golden.id for golden in current_goldens(store, "local")}
            for _ in range(nights):
                self.commits += 1
                results = [replace(self.result(c, change, machine, **how), golden=goldens[c.id]) for c in self.cells]
                report = report_of(*results, commit=self.commits, id=f"past-{next(self.numbers)}", **(run or {}))
                runs.add_run(entry, report.run)
                for study in report.studies:
                    runs.add_study(entry, report.run.id, study)
            store.commit(entry)

    def night(self, change=0.0, machine=1.0, run=None, **how):
        """The message of one whole run."""
        results = [self.result(cell, change, machine, **how) for cell in self.cells]
        return self.run(*results, **(run or {})).get("hook")

    def after(self, nights, *level, **how):
        """The message of the last of some nights."""
        self.past(nights - 1, *level, **how)
        return self.night(*level, **how)

    def promote(self):
        assert moves.promote(self.project, Selection(), None, "ada", "intended").accepted

    def steps(self, cell=CELL):
        with open_store(self.project) as store:
            return [(s.index, s.basis, round(s.change, 2)) for s in known_steps(store).get(("local", cell.id), ())]


def only(message):
    (finding,) = message["data"]["findings"]
    return finding


def test_a_slowdown_hidden_under_a_speed_up_is_announced_once_and_so_is_its_end(project):
    nights = Nights(project, settings="measure.ratchet = false\n" + JSON_HOOK)  # which would promote the speed-up
    nights.past(9)
    assert nights.after(15, -0.3, noise=0.1) is None
    told = [nights.night(-0.16, noise=0.1) for _ in range(6)]
    (message,) = filter(None, told)
    assert told[:2] == [None, None]
    finding = only(message)
    assert (finding["kind"], finding["cause"], finding["change"]) == ("step", "code", pytest.approx(0.2, abs=0.01))
    assert "hidden under an earlier speed-up" in finding["text"]
    before, after = (report_of(commit=number).run.build.source.commit for number in (25, 26))
    assert finding["between"] == [before, after]
    assert message["data"]["reproduce"].startswith(f"watchd compare {before[:12]} {after[:12]} --study norm")
    assert message["data"]["accept"] == f"watchd alerts ack {finding['id']}"
    assert nights.steps() == [(10, "paired", -0.3), (25, "paired", 0.2)]
    assert nights.after(5, -0.3, noise=0.1) is None
    assert events(nights.night(-0.3, noise=0.1)) == ["recovered step"]


def test_a_driver_that_slows_every_cell_is_one_line_that_names_it(project):
    nights = Nights(
        project, FLEET, JSON_HOOK + '[[webhook]]\nname = "slack"\nkind = "slack"\nurl = "http://127.0.0.1:9/"'
    )
    nights.past(20)
    nights.past(5, 0, 1.1, run={"machine": NEW_DRIVER})
    messages = nights.run(*(nights.result(cell, 0, 1.1) for cell in FLEET), machine=NEW_DRIVER)
    finding = only(messages["hook"])
    assert (finding["cause"], finding["change"]) == ("environment", pytest.approx(0.1, abs=0.01))
    assert finding["text"].startswith("12 cells") and "driver absent → 560" in finding["text"]
    assert messages["hook"]["data"]["reproduce"] == "watchd changes --worse"
    assert "12 cells" in json.dumps(messages["slack"])
    assert nights.night(0, 1.1, run={"machine": NEW_DRIVER}) is None
    assert nights.after(RECENT + 1, 0, 1.1, run={"machine": NEW_DRIVER}) is None
    assert nights.findings() == []


def test_cells_that_show_the_machines_step_later_join_its_finding(project):
    nights = Nights(project, FLEET)
    nights.past(20)
    nights.past(5, 0, 1.1)
    assert events(nights.run(*(nights.result(cell, 0, 1.1) for cell in FLEET[::2]))["hook"]) == ["new step"]
    assert nights.night(0, 1.1) is None
    assert [finding.symptom.text[:8] for finding in nights.findings()] == ["12 cells"]


def test_a_step_that_moves_is_not_announced_again_and_a_second_step_is(project):
    nights = Nights(project)
    nights.past(20)
    assert events(nights.after(6, 0, 1.1)) == ["new step"]
    sql(project, "UPDATE results SET seconds = 1.1e-3, golden_seconds = 1.1e-3 WHERE run IN ('past-18', 'past-19')")
    assert nights.night(0, 1.1) is None
    assert nights.steps() == [(19, "golden", 0.1)]
    assert events(nights.after(6, 0, 1.3)) == ["new step"]


def test_a_slowdown_that_had_its_verdict_is_not_announced_again_nor_once_accepted(project):
    nights = Nights(project)
    nights.past(20)
    assert events(nights.night(0.2)) == ["new slower"]
    assert nights.after(8, 0.2) is None
    nights.promote()
    assert nights.after(12, 0, 1.2) is None  # the new golden is as slow as the candidate
    assert nights.steps() == [(21, "paired", 0.2)]
    finding = only(nights.after(6, 0, 1.2 * 1.1))
    assert finding["change"] == pytest.approx(0.1, abs=0.01)


def test_a_slowdown_accepted_at_once_is_listed_and_not_announced(project):
    nights = Nights(project)
    nights.past(20)
    nights.night(0.2)
    nights.promote()
    assert nights.after(12, 0, 1.2) is None
    assert nights.steps() == [(21, "values", 0.2)]


def test_nights_that_are_each_undecided_add_up(project):
    nights = Nights(project)
    nights.past(20)
    assert "for one night's verdict" in only(nights.after(6, 0.03, verdict="inconclusive"))["text"]


def test_an_edit_to_the_study_is_no_step(project):
    nights = Nights(project)
    nights.past(20)
    nights.run(replace(troubled("incomparable"), capture=replace(timed().capture, inputs="larger")))
    nights.promote()
    assert nights.after(12, 0, 4) is None
    assert nights.steps() == []


def test_a_machine_that_got_faster_is_listed_and_not_announced(project):
    nights = Nights(project)
    nights.past(20)
    assert nights.after(8, 0, 0.8) is None
    assert nights.steps() == [(21, "golden", -0.2)]


def test_an_advisory_cell_and_a_side_run_announce_nothing(project):
    nights = Nights(project, advisory=True)
    nights.past(20)
    assert nights.after(8, 0, 2, run={"side": True}) is None
    assert nights.after(8, 0, 1.2) is None
    assert nights.steps() == [(21, "golden", 0.2)]


def test_a_mute_holds_a_step_back_until_it_ends(project):
    nights = Nights(project)
    nights.past(20)
    triage.mute(nights.project, "norm", "ada", "", now() + timedelta(days=1))
    assert nights.after(6, 0, 1.1) is None
    triage.lift(nights.project, "norm")
    assert events(nights.night(0, 1.1)) == ["new step"]


def test_old_steps_are_not_announced(project):
    nights = Nights(project)
    nights.past(20)
    assert nights.after(RECENT + 5, 0, 1.1) is None
    sql(project, "DELETE FROM steps")  # as in a history that was never looked at
    assert nights.after(8, 0, 1.3) is None
    assert nights.night(0, 1.3) is None
    assert [step[0] for step in nights.steps()] == [21, 21 + RECENT + 5]


def test_a_run_that_is_ended_again_after_a_restart_announces_nothing_more(project):
    nights = Nights(project)
    nights.past(20)
    assert events(nights.after(6, 0, 1.1)) == ["new step"]
    with open_store(nights.project) as store:
        record_ending(store, [nights.last], Ending())
        assert len(alerts.waiting_deliveries(store)) == 1


def test_each_machine_has_its_own_steps_and_changes_lists_them_all(project):
    nights, other = Nights(project), {"machine": replace(MACHINE, name="h100")}
    nights.past(10, 0, 0.5, run=other)
    nights.past(20)
    nights.past(9, 0, 0.4, run=other)
    assert nights.night() is None
    assert events(nights.after(6, 0, 1.1)) == ["new step"]
    found = project.watchd("changes", "norm/fused", "--json", expect=0).json["changes"]
    steps = [(one["machine"], one["index"], round(one["change"], 2), one["worse"]) for one in found]
    assert steps == [("h100", 10, -0.2, False), ("local", 22, 0.1, True)]
    text = project.watchd("changes", "--machine", "h100", expect=0).out
    assert text.startswith("1 step in 1 of 1 series: 0 worse, 1 better") and "on both sides" in text


def test_a_slower_verdict_gives_its_cause(project):
    history, slow = History(project), timed("slower", 0.05)
    history.run(new())
    finding = only(history.run(replace(slow, latency=replace(slow.latency, cause="dependencies")))["hook"])
    assert finding["cause"] == "dependencies" and finding["text"].count("cause: dependencies") == 1


def test_a_step_after_nights_of_the_golden_s_own_build_has_its_place():
    draw = np.random.default_rng(0)
    places = []
    for _ in range(50):
        ratio = np.r_[np.ones(8), draw.normal(1.5, 0.015, 7)]
        track = Track(np.arange(15), ratio, ratio, np.ones(15), np.zeros(15, int), ratio > 1)
        places.append([one.shift.index for one in trace_steps(track, 0.01) if one.basis == "paired"])
    assert places == [[8]] * 50


def test_the_run_that_announces_a_step_opens_with_it(project, monkeypatch):
    step = Symptom(CELL, "step", "+20% since Monday", change=0.2, step="paired")
    monkeypatch.setattr(recording, "review_steps", lambda *_: Review([step]))
    project.write("studies/norm.py", constant_study(1))
    report = run_here(project)
    with open_store(opened(project)) as store:
        (finding,), stored = alerts.findings(store), runs.load_report(store, report.run)
    for one in (report, stored):
        assert [line.plain for line in run_report(one)[:2]] == [
            "History shows a slowdown: 1 new",
            f"a step in norm/fused rows=1: +20% since Monday. If that is meant: watchd alerts ack {finding.id}",
        ]
    assert "History shows a slowdown" in (opened(project).site / run_page(report.run.id)).read_text()

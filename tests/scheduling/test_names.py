"""A schedule may have any name."""

import pytest

from tests.support.scripted import JSON_HOOK, History, new, report_of, timed
from watchd.config.settings import Schedule
from watchd.report.headline import accept_steps


def test_a_manual_run_does_not_speak_for_a_schedule_named_manual(project):
    history = History(project, JSON_HOOK + '[[schedule]]\ncron = "@daily"\nname = "manual"')
    label = history.project.settings.schedule[0].label
    assert history.told(origin=label, state="failed", reason="no disk") == ["new broken"]
    assert history.told(new()) == []
    assert history.told(timed(), origin=label) == ["recovered broken"]


@pytest.mark.parametrize("name", ["compare", "calibrate", "run"])
def test_a_schedule_named_like_a_command_still_offers_to_accept(name):
    assert accept_steps(report_of(timed("slower", 0.2), origin=Schedule("@daily", name=name).label))

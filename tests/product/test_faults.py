"""The fault benchmark, cut short. `python -m benchmarks.faults` runs all of it."""

import sys
from itertools import islice

import pytest

from benchmarks.faults import rig
from benchmarks.faults.__main__ import SCENARIOS
from benchmarks.faults.kills import VICTIMS, blows
from benchmarks.faults.scenario import Plan, Skipped, Tally
from tests.support.forks import Fork

QUICK = Plan(seed=156, kills=4, runs=6)


def test_the_quick_kills_reach_each_victim_and_the_riskiest_moments():
    dealt = {(blow.victim, blow.phase) for blow in islice(blows(QUICK.seed), QUICK.kills)}
    assert {victim for victim, _ in dealt} == set(VICTIMS)
    assert dealt >= {("both", "storing"), ("runner", "timing"), ("daemon", "delivering")}


@pytest.mark.skipif(sys.platform != "linux", reason="the scenarios mount a tmpfs and read other processes' variables")
@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name, tmp_path, monkeypatch):
    monkeypatch.setattr(rig, "launch", Fork)
    tally = Tally()
    try:
        SCENARIOS[name](tmp_path, QUICK, tally)
    except Skipped as reason:
        pytest.skip(str(reason))
    assert not tally.violations, tally.figures

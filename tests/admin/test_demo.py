"""`watchd demo`, really measured."""

from pathlib import Path

import pytest

from tests.support import git
from watchd.admin.demo import play
from watchd.errors import BadInput
from watchd.host.control import Control


def troubles(run):
    """By study and variant. A loaded machine may leave a time undecided, which is none."""
    return {
        (result["study"], result["variant"], verdict)
        for result in run["results"]
        for verdict in (result["status"], result["latency"]["verdict"], result["outputs"]["verdict"])
        if verdict not in ("ok", "new", "same", "inconclusive", "exact")
    }


def test_each_commit_gets_the_verdict_that_it_was_meant_to(project):
    demo = project.watchd("demo", "--json", expect=0).json
    slower, changed = ("norm", "fused", "slower"), ("softmax", "shifted", "changed")
    assert [troubles(run) for run in demo["runs"]] == [set(), set(), {slower}, {slower, changed}]
    root = project.root / "watchd-demo"
    assert git(root, "log", "--reverse", "--format=%s").splitlines() == [run["subject"] for run in demo["runs"]]
    assert git(root, "status", "--porcelain") == ""
    assert "softmax" in Path(demo["site"]).read_text()


def test_a_folder_with_files_is_left_alone(project):
    kept = project.write("ops.py", "mine")
    with pytest.raises(BadInput, match="is not an empty folder"):
        next(play(project.root, Control(print, print)))
    assert list(project.root.iterdir()) == [kept] and kept.read_text() == "mine"

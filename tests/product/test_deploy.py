"""The commands in the deployment files are run as they are written there."""

import configparser
import os
import plistlib
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support import REPO, git, wait_for
from watchd.daemon.service import STOP_SECONDS

DEPLOY = REPO / "deploy"
STUDY = """
    from watchd import Study

    study = Study(timed=False)

    @study.variant
    def answer():
        return 1
"""


def systemd():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(DEPLOY / "watchd.service", encoding="utf-8")
    return shlex.split(unit["Service"]["ExecStart"]), int(unit["Service"]["TimeoutStopSec"])


def launchd():
    job = plistlib.loads((DEPLOY / "watchd.plist").read_bytes())
    return job["ProgramArguments"], job["ExitTimeOut"]


@pytest.mark.parametrize("manager", [systemd, launchd])
def test_a_service_starts_reloads_and_stops(project, tmp_path, manager):
    (_, *arguments, _), patience = manager()
    assert patience > STOP_SECONDS
    project.write("studies/one.py", STUDY)
    with (log := tmp_path / "log").open("w") as file:
        daemon = project.start(*arguments, project.root, stderr=file)
    wait_for(lambda: "watching" in log.read_text() or daemon.poll() is not None)
    daemon.send_signal(signal.SIGHUP)
    wait_for(lambda: "reloaded" in log.read_text() or daemon.poll() is not None)
    daemon.terminate()
    assert daemon.wait(patience) == 0, log.read_text()  # anything else, and the manager would start it again


def step(start, folder, temporary):
    """Runs the workflow's one step that starts with these words, as a runner would."""
    (command,) = re.findall(rf"run: ({start}.*)", (DEPLOY / "github-actions.yml").read_text())
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "RUNNER_TEMP": str(temporary),
    }
    return subprocess.run(["bash", "-eo", "pipefail", "-c", command], cwd=folder, env=env).returncode


def test_the_workflow_catches_a_change_at_night(project, tmp_path):
    project.write("studies/one.py", STUDY)
    project.commit()
    project.trigger(expect=0)
    project.watchd("baseline", "export", expect=0)
    project.commit()
    project.edit("studies/one.py", "return 1", "return 2")
    project.commit()
    report = tmp_path / "watchd.xml"

    git(tmp_path, "clone", "--quiet", project.root.as_uri(), "whole")
    assert step("watchd baseline import", tmp_path / "whole", tmp_path) == 0
    assert step("watchd trigger", tmp_path / "whole", tmp_path) == 1
    assert ElementTree.parse(report).find(".//failure") is not None

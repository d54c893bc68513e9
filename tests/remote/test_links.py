"""Talking to the process that reaches a machine."""

import select
from types import SimpleNamespace

from tests.support import wait_for
from watchd.config.project import Project
from watchd.config.settings import Settings
from watchd.host.processes import Guardian
from watchd.remote import links


def test_an_answer_that_comes_just_after_a_silence_is_read(tmp_path, monkeypatch):
    project, started = Project(tmp_path, Settings()), []

    def start(*arguments, **options):
        started.append(start_really(*arguments, **options))
        return started[0]

    def silent_once(*_):
        """The wait ends with nothing; then the process answers and exits."""
        monkeypatch.setattr(links, "select", select)
        (tmp_path / "go").touch()
        wait_for(lambda: started[0].poll() is not None)
        return [], [], []

    with Guardian(project.secrets) as guardian:
        start_really = guardian.start
        monkeypatch.setattr(guardian, "start", start)
        monkeypatch.setattr(links, "select", SimpleNamespace(select=silent_once))
        context = SimpleNamespace(project=project, guardian=guardian, tick=lambda: None)
        argv = ["sh", "-c", 'until [ -e "$0" ]; do sleep 0.01; done; echo answer', str(tmp_path / "go")]
        assert b"".join(links.converse(context, argv, {}, None, 60)) == b"answer\n"

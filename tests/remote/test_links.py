"""Talking to the process that reaches a machine."""

import io
import subprocess
import sys
from types import SimpleNamespace

import anyio
import pytest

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

    async def silent_once(pipe):
        """The wait ends with nothing; then the process answers and exits."""
        await anyio.sleep(0)
        if pipe is started[0].stdout:
            pipe.read = answer_after_reading

    def answer_after_reading(size):
        del started[0].stdout.read
        data = started[0].stdout.read(size)
        (tmp_path / "go").touch()
        wait_for(lambda: started[0].poll() is not None)
        return data

    with Guardian(project.secrets) as guardian:
        start_really = guardian.start
        monkeypatch.setattr(guardian, "start", start)
        monkeypatch.setattr(anyio, "wait_readable", silent_once)
        context = SimpleNamespace(project=project, guardian=guardian, tick=lambda: None)
        argv = ["sh", "-c", 'until [ -e "$0" ]; do sleep 0.01; done; echo answer', str(tmp_path / "go")]
        assert b"".join(links.converse(context, argv, {}, None, 60)) == b"answer\n"


def test_an_upload_a_flood_of_errors_a_held_pipe_and_a_silence(tmp_path):
    project = Project(tmp_path, Settings())
    with Guardian(project.secrets) as guardian:
        context = SimpleNamespace(project=project, guardian=guardian, tick=lambda: None)
        script = "seq 100000 >&2; wc -c; sleep 600 & exit 7"
        stream, output = links.converse(context, ["sh", "-c", script], {}, io.BytesIO(bytes(3 << 20)), 60), b""
        with pytest.raises(StopIteration) as ended:
            while True:
                output += next(stream)
        status, said = ended.value.value
        assert (int(output), status, said[-1]) == (len(links.BOOTSTRAP + b"{}\n") + (3 << 20), 7, "100000")
        with pytest.raises(links.Lost, match="no sign of life"):
            list(links.converse(context, ["sh", "-c", "exec >&-; cat >/dev/null"], {}, None, 0.2))


def test_what_a_machine_runs_needs_no_event_loop():
    code = "import sys, watchd.remote.server; sys.exit('anyio' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

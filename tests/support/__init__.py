"""Real projects, real commands and a real HTTP server."""

import importlib.util
import json
import os
import subprocess
import sys
import textwrap
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.forks import Fork
from watchd.config.project import open_project
from watchd.host.control import Control
from watchd.records.builds import Selection
from watchd.records.requests import Options
from watchd.run import pipeline
from watchd.store.database import open_store

REPO = Path(__file__).parents[2]
GIT_ENV = {
    "GIT_AUTHOR_NAME": "test",
    "GIT_AUTHOR_EMAIL": "test@example.com",
    "GIT_COMMITTER_NAME": "test",
    "GIT_COMMITTER_EMAIL": "test@example.com",
    "GIT_CONFIG_GLOBAL": os.devnull,
}


def needs(*packages):
    """Skips without a framework, except in CI, where its absence must fail."""
    missing = [name for name in packages if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(missing) and not os.environ.get("WATCHD_TEST_ALL"), reason=f"needs {missing}")


def wait_for(condition, seconds=90, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return found


def git(folder, *arguments):
    done = subprocess.run(["git", *arguments], cwd=folder, env=os.environ | GIT_ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def _refuse(constant):
    raise AssertionError(f"{constant} is not strict JSON")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out, parse_constant=_refuse)

    def cell(self, variant, **case):
        """The one result of this variant whose case has these values."""
        results = self.json["results"]
        found = [r for r in results if r["variant"] == variant and case.items() <= (r["case"] or {}).items()]
        assert len(found) == 1, self.out
        return found[0]


class Workspace:
    def __init__(self, root):
        self.root, self.started = root, []
        root.mkdir(parents=True, exist_ok=True)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def commit(self, message="change"):
        if not (self.root / ".git").exists():
            git(self.root, "init", "--quiet", "--initial-branch=main")
        git(self.root, "add", "--all")
        git(self.root, "commit", "--quiet", "--allow-empty", "-m", message)
        return git(self.root, "rev-parse", "HEAD")

    def start(self, *arguments, env=None, python=None, **options):
        """With `python`, even this one, the command is no fork, and starts as a user's does."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        argv, start = [*map(str, arguments)], Fork
        if python or sys.platform != "linux" or not options.keys() <= {"stdin", "stdout", "stderr", "text"}:
            argv, start = [python or sys.executable, "-P", "-m", "watchd", *argv], subprocess.Popen
        variables = os.environ | {name: os.fspath(value) for name, value in (env or {}).items()}
        self.started.append(start(argv, cwd=self.root, env=variables, **options))
        return self.started[-1]

    def watchd(self, *arguments, expect=None, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=600)
        assert "Traceback" not in err, err
        assert expect in (None, process.returncode), f"status {process.returncode}\n{out}\n{err}"
        return Outcome(process.returncode, out, err)

    def trigger(self, *arguments, **options):
        return self.watchd("trigger", "--json", *arguments, **options)

    def close(self):
        for process in self.started:
            if process.poll() is None:
                process.kill()
                process.wait()


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    body: bytes
    time: float

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """A webhook on loopback. `script` lists the next answers: a status, (status, headers), "hang" or "drop"."""

    def __init__(self):
        self.requests, self.script, self.closing = [], [], threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                answer = receiver.script.pop(0) if receiver.script else 200
                headers = {name.lower(): value for name, value in self.headers.items()}
                receiver.requests.append(Received(self.command, self.path, headers, body, time.time()))
                if answer == "hang":
                    receiver.closing.wait(120)
                elif answer != "drop":
                    status, extra = answer if isinstance(answer, tuple) else (answer, {})
                    self.send_response(status)
                    for name, value in {"content-length": "0", **extra}.items():
                        self.send_header(name, value)
                    self.end_headers()

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)

    def url(self, path="/hook/s3cr3t-token"):
        return f"http://127.0.0.1:{self.server.server_port}{path}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()


def opened(workspace):
    """The workspace as watchd's own code sees it, with its settings read anew."""
    return open_project(workspace.root)


def sql(workspace, query, *parameters):
    with open_store(opened(workspace)) as store:
        return store.rows(query, *parameters)


def run_here(workspace, *studies, **options):
    """One run in this process, with real workers: for tests in which the command line is not the point."""
    control = Control(lambda _: None, lambda _: None)
    (report,) = pipeline.trigger(opened(workspace), Options(Selection(studies), **options), control)
    return report


def constant_study(*values, before=""):
    """An untimed study with a variant v0, v1, … for each expression."""
    variants = "".join(f"@study.variant\ndef v{i}():\n    return {value}\n" for i, value in enumerate(values))
    return f"from watchd import Study\n{before}\nstudy = Study(timed=False)\n{variants}"


@dataclass
class Gate:
    """Holds a study's workers until the test lets them go."""

    path: Path

    def await_worker(self):
        wait_for(self.path.with_suffix(".reached").exists)

    def open(self):
        self.path.touch()


def gated_study(workspace, name):
    gate = Gate(workspace.root.parent / f"gate-{name}")
    waiting = (
        f"import pathlib, time\ngate = pathlib.Path({str(gate.path)!r})\nprint('at the gate')\n"
        "gate.with_suffix('.reached').touch()\nwhile not gate.exists():\n    time.sleep(0.05)"
    )
    workspace.write(f"studies/{name}.py", constant_study(1, before=waiting))
    return gate


def figures_of(cell):
    return {figure["name"]: figure["value"] for figure in cell["figures"]}


def outputs(report):
    assert {result.status for result in report.results} == {"ok"}, [result.reason for result in report.results]
    return {result.cell.variant: result.outputs for result in report.results}

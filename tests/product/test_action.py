"""The GitHub Action's steps, run as a runner would, against a mock of the API on loopback."""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import pytest
import yaml

from tests.support import REPO, constant_study, git

ACTION = REPO / "deploy" / "action"
BOT, PERSON = {"login": "github-actions[bot]", "type": "Bot"}, {"login": "test", "type": "User"}
MARK = "<!-- watchd compare -->"


class Api(BaseHTTPRequestHandler):
    """The tokens are `workflow`, `personal`, and `fork`, which may only read."""

    def answer(self):
        url, comments = urlsplit(self.path), self.server.comments
        token, thread = self.headers["Authorization"].removeprefix("Bearer "), "/repos/team/k/issues/7/comments"
        if url.path == "/user":
            return (200, PERSON) if token == "personal" else (403, {})
        if (self.command, url.path) == ("GET", thread):
            size, page = (int(parse_qs(url.query)[key][0]) for key in ("per_page", "page"))
            return 200, [one | {"id": i} for i, one in enumerate(comments)][size * (page - 1) : size * page]
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if token == "fork":
            return 403, {}
        if (self.command, url.path) == ("POST", thread):
            comments.append(body | {"user": PERSON if token == "personal" else BOT})
            return 201, {}
        comments[int(url.path.removeprefix("/repos/team/k/issues/comments/"))] |= body
        return 200, {}

    def do_GET(self):
        status, document = self.answer()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    do_POST = do_PATCH = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def github():
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        server.comments = []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def run_action(github, checkout, temporary, **inputs):
    """Returns the job's status, log and summary, and the action's outputs."""
    action = yaml.safe_load((ACTION / "action.yml").read_text())
    known = {"github.job": "compare", "github.token": "workflow", "github.event.pull_request.number": "7"}

    def filled(text):
        return re.sub(r"\$\{\{ (\S+) }}", lambda match: known[match[1]], text)

    def holds(condition):
        name, _, other = condition.partition(" != ")
        return known[name] not in ("", other.strip("'"))

    given = {name: filled(one["default"]) for name, one in action["inputs"].items()} | {"install": "false"} | inputs
    known |= {f"inputs.{name}": value for name, value in given.items()}
    summary, output, log = temporary / "summary", temporary / "output", ""
    summary.write_text("")
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "no_proxy": "127.0.0.1",
        "RUNNER_TEMP": str(temporary),
        "GITHUB_ACTION_PATH": str(ACTION),
        "GITHUB_API_URL": f"http://127.0.0.1:{github.server_port}",
        "GITHUB_REPOSITORY": "team/k",
        "GITHUB_STEP_SUMMARY": str(summary),
        "GITHUB_OUTPUT": str(output),
    }
    for step in action["runs"]["steps"]:
        assert "${{" not in step["run"], "an expression in a script would be run as code"
        if "if" in step and not all(map(holds, step["if"].split(" && "))):
            continue
        output.write_text("")
        own = env | {name: filled(text) for name, text in step["env"].items()}
        argv = [step["shell"], "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(argv, cwd=checkout, env=own, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        log += done.stdout
        for name, _, value in (line.partition("=") for line in output.read_text().splitlines()):
            known[f"steps.{step['id']}.outputs.{name}"] = value
        if done.returncode:
            break
    outputs = {name: filled(one["value"]) for name, one in action["outputs"].items()}
    return done.returncode, log, summary.read_text(), outputs


def test_it_compares_keeps_one_comment_of_its_own_and_writes_the_summary(project, github, tmp_path):
    project.write("studies/one.py", constant_study(1))
    base = project.commit("Start")
    project.write("studies/one.py", constant_study(2))
    project.commit("Answer otherwise")
    git(tmp_path, "clone", "--quiet", "--depth=2", project.root.as_uri(), "shallow")
    others = [{"body": "Coverage is up", "user": BOT}] * 100
    others += [{"body": f"{MARK} copied", "user": PERSON}, {"body": "<!-- watchd gpu -->", "user": BOT}]
    github.comments += map(dict, others)

    status, log, summary, outputs = run_action(github, tmp_path / "shallow", tmp_path, options="--study 'one'")
    assert (status, outputs["status"]) == (1, "1"), log
    assert github.comments == [*others, {"body": f"{MARK}\n{summary}", "user": BOT}]
    assert "**changed** `one/v0`" in summary and f"**Base:** {base[:8]} `Start`" in summary
    assert Path(outputs["report"]).read_text() == summary
    assert ElementTree.parse(outputs["junit"]).find(".//failure") is not None

    status, log, summary, _ = run_action(github, tmp_path / "shallow", tmp_path, options="--profile '$(touch x)'")
    assert (status, "$(touch x)" in log, (tmp_path / "shallow" / "x").exists()) == (2, True, False)
    assert github.comments == [*others, {"body": f"{MARK}\n{summary}", "user": BOT}]
    assert "nothing was compared" in summary, "the last commit's verdict does not stay"


@pytest.mark.parametrize(("token", "bodies"), [("fork", ["a bot's", "mine"]), ("personal", ["a bot's", "new"])])
def test_a_personal_token_edits_its_own_comment_and_a_forks_only_warns(github, tmp_path, token, bodies):
    github.comments += [{"body": f"{MARK}\na bot's", "user": BOT}, {"body": f"{MARK}\nmine", "user": PERSON}]
    (tmp_path / "report.md").write_text("new")
    env = {"GITHUB_API_URL": f"http://127.0.0.1:{github.server_port}", "GITHUB_REPOSITORY": "team/k", "NUMBER": "7"}
    env |= {"KEY": "compare", "TOKEN": token, "REPORT": str(tmp_path / "report.md")}
    said = subprocess.run([sys.executable, ACTION / "comment.py"], env=env, capture_output=True, text=True, check=True)
    assert [one["body"].partition("\n")[2] for one in github.comments] == bodies
    assert said.stdout.startswith("::warning") == (token == "fork")

"""One project on several machines, over real SSH."""

import json
import re
import signal
import sys
import venv
from datetime import timedelta
from xml.etree import ElementTree

import pytest

from tests.support import constant_study, gated_study, opened, sql, wait_for
from tests.support.daemon import Daemon, fire_due
from tests.support.sshd import HOSTS, Sshd
from tests.support.wheels import add_wheel
from watchd.host.control import now

# Its output tells which host ran it, and `factor` changes it.
WHERE = constant_study(
    "os.environ.get('WATCHD_TEST_HOST', 'here').split('/')[-1] * factor", before="import os\nfactor = 1"
)


@pytest.fixture
def new_hosts(tmp_path):
    with Sshd(tmp_path / "hosts") as started:
        yield started


@pytest.fixture
def hosts(new_hosts, tmp_path_factory):
    for host in HOSTS:
        new_hosts.share_code(host, tmp_path_factory.getbasetemp() / "code")
    return new_hosts


def entry(hosts, name, **more):
    keys = {"python": sys.executable, "lock": str(hosts.folder / f"{name}.lock"), "retries": 1} | more
    keys |= {"name": name, "kind": "ssh", "ssh_config": str(hosts.config)}
    return "[[machine]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def webhook(receiver):
    return f'[[webhook]]\nkind = "json"\nurl = "{receiver.url()}"\n'


def verdicts(outcome):
    return {(r["machine"], r["study"]): r["outputs"] and r["outputs"]["verdict"] for r in outcome.json["results"]}


def await_study(project, machine, study):
    query = "SELECT 1 FROM study_runs JOIN runs ON runs.id = run WHERE machine = ? AND study = ?"
    wait_for(lambda: sql(project, query, machine, study), pause=0.3)


def test_machines_share_a_site_and_an_alert_but_not_their_goldens(project, new_hosts, receiver):
    hosts = new_hosts
    project.write("studies/where.py", WHERE)
    only_two = (
        "import os\nneeds = [] if os.environ.get('WATCHD_TEST_HOST', '').endswith('two') else ['no_such_package']"
    )
    project.write("studies/picky.py", constant_study(1, before=only_two).replace("Study(", "Study(needs=needs, "))
    local = '[[machine]]\nname = "here"\nkind = "local"\nstudies = ["where"]\n'
    project.write("watchd.toml", entry(hosts, "one") + entry(hosts, "two") + local + webhook(receiver))
    first = project.commit()
    found = project.trigger(expect=0)
    assert verdicts(found) == {
        ("here", "where"): "new",
        ("one", "picky"): None,
        ("one", "where"): "new",
        ("two", "picky"): "new",
        ("two", "where"): "new",
    }
    goldens = project.watchd("baseline", "list", "where", "--json").json["goldens"]
    assert len({json.dumps(golden["outputs"]) for golden in goldens}) == 3
    sent = {path: path.stat().st_ino for path in hosts.home("one").glob(".cache/watchd/bundles/*/watchd/study.py")}
    assert sent and not receiver.requests

    project.edit("studies/where.py", "factor = 1", "factor = 2")
    second = project.commit()
    changed = project.trigger("where", "--junit", "out.xml", expect=1)
    assert set(verdicts(changed).values()) == {"changed"}
    assert {path: path.stat().st_ino for path in sent} == sent
    suites = ElementTree.parse(project.root / "out.xml").getroot()
    assert sorted(suite.get("name") for suite in suites) == ["here.where", "one.where", "two.where"]
    (alert,) = (request.json["data"] for request in receiver.requests)
    assert sorted(finding["machine"] for finding in alert["findings"]) == ["here", "one", "two"]
    runs = {run["machine"]: run for run in alert["runs"]}
    assert runs["one"]["reproduce"].endswith("--machine one") and "--machine" not in runs["here"]["reproduce"]
    assert all((project.root / ".watchd/site/runs" / run["url"].split("/")[-1]).exists() for run in runs.values())
    files = [path for path in hosts.home("one").rglob("*") if path.is_file()]
    assert files and not [path for path in files if b"s3cr3t" in path.read_bytes()]

    project.watchd(*runs["one"]["accept"].split()[1:], expect=0)
    machines = project.watchd("status", "--json").json["machines"]
    assert {one["name"]: one["open_findings"] for one in machines} == {"one": 0, "two": 1, "here": 1}
    assert len(project.watchd("baseline", "promote", "where", "--json", expect=0).json["accepted"]) == 2
    assert len(project.watchd("baseline", "rollback", "--json", expect=0).json["undone"]) == 2
    assert [
        one["machine"] for one in project.watchd("alerts", "list", "--machine", "two", "--json").json["findings"]
    ] == ["two"]

    compared = project.watchd("compare", first, second, "--study", "where", "--machine", "two", "--json", expect=1)
    assert verdicts(compared) == {("two", "where"): "changed"}
    assert not hosts.processes("one") and not hosts.processes("two")


def test_a_cut_connection_is_tried_again_and_a_dead_host_alerts(project, hosts, receiver):
    marks = project.root.parent / "marks"
    note = f"import os\nopen({str(marks)!r}, 'a').write(os.environ['WATCHD_TEST_HOST'][-3:] + '\\n')"
    project.write("studies/a.py", constant_study(1, before=note))
    gate = gated_study(project, "b")
    project.write("watchd.toml", entry(hosts, "one") + entry(hosts, "two") + webhook(receiver))
    running = project.start("trigger", "--json")
    await_study(project, "one", "a")
    await_study(project, "two", "a")
    loads = marks.read_text()
    hosts.cut("one")
    hosts.stop("two")
    gate.open()
    out, err = running.communicate(timeout=200)
    found = json.loads(out)
    assert running.returncode == 3, err
    assert {(r["machine"], r["study"]) for r in found["results"]} == {("one", "a"), ("one", "b"), ("two", "a")}
    assert marks.read_text() == loads  # nothing that had come back was measured again
    assert {run["machine"]: run["state"] for run in found["runs"]} == {"one": "finished", "two": "failed"}
    (alert,) = (request.json["data"] for request in receiver.requests)
    (finding,) = alert["findings"]
    assert finding["machine"] == "two" and "machine two could not be used in 2 tries" in finding["text"]
    wait_for(lambda: not hosts.processes("one"))

    settings = (project.root / "watchd.toml").read_text()
    project.write("watchd.toml", f'source.data = ["sets"]\n{settings}[[schedule]]\ncron = "@daily"\nmachines = ["one"]')
    checks = {
        (one["machine"], one["subject"]): one["state"] for one in project.watchd("doctor", "--json").json["checks"]
    }
    assert (checks["one", "ssh"], checks["two", "ssh"], checks["one", "data"]) == ("ok", "missing", "missing")
    assert (None, "a schedule for two") in checks and (None, "a schedule for one") not in checks
    project.write("watchd.toml", settings)
    hosts.start("two")
    assert verdicts(project.trigger("--machine", "two", expect=0)) == {("two", "a"): "exact", ("two", "b"): "new"}
    assert [one["event"] for one in receiver.requests[-1].json["data"]["findings"]] == ["recovered"]


def test_a_night_outlasts_a_restart_and_an_answer_that_was_cut_off(project, hosts, receiver):
    project.write("studies/a.py", constant_study(1))
    gate, machines = gated_study(project, "b"), entry(hosts, "one", studies=["a"]) + entry(hosts, "two", studies=["b"])
    project.write("watchd.toml", f'heartbeat.url = "{receiver.url()}"\n{machines}[[schedule]]\ncron = "@yearly"')
    fire_due(opened(project), now() - timedelta(days=400))
    daemon, reached = Daemon(project), gate.path.with_suffix(".reached")
    daemon.await_line("one: a: 1 new")
    wait_for(lambda: any("at the gate" in log.read_text() for log in project.root.glob(".watchd/logs/*.two/b.log")))
    wait_for(lambda: not hosts.processes("one"))
    daemon.stop()
    states = "SELECT machine, state FROM runs ORDER BY machine"
    assert sql(project, states) == [("one", "finished"), ("two", "stopped")] and not receiver.requests
    wait_for(lambda: not hosts.processes("two"))

    hosts.stop("one")  # it has done its part
    reached.unlink()
    daemon = Daemon(project)
    gate.await_worker()
    hosts.freeze("two")
    gate.open()
    wait_for(lambda: list(hosts.home("two").glob(".cache/watchd/projects/*/.watchd/outbox/*/*.json")))
    reached.unlink()
    hosts.cut("two")
    hosts.thaw("two")
    daemon.await_line("heartbeat: delivered")
    daemon.stop()
    assert sql(project, states) == [("one", "finished"), ("two", "finished")] and not reached.exists()
    assert sql(project, "SELECT count(*) FROM goldens") == [(2,)] and not sql(project, "FROM findings")


def test_a_host_with_habits_of_its_own_and_then_other_hardware(project, hosts, receiver):
    home = hosts.home("one")
    (home / "my env").mkdir()
    (home / "secrets.py").write_text("raise SystemExit('a file of the user was imported')")
    (home / "my env/python").write_text(
        f'#!/bin/sh\necho Welcome; echo "x: Permission denied" >&2\nexport HF_TOKEN=only-there\n'
        f'PYTHONPATH=~/site exec "{sys.executable}" "$@"'
    )
    (home / "my env/python").chmod(0o755)
    add_wheel(project.root / "wheels", "dep", "1.0", "VALUE = 1")
    project.write("requirements.txt", "--no-index\n--find-links wheels\ndep")
    study = constant_study(
        f"dep.VALUE + os.path.exists({str(home / 'site')!r})",
        before="import dep, os\nprint('hello', token := os.environ['HF_TOKEN'])",
    )
    project.write(
        "studies/dry_run.py", study + "@study.artefact(name='note.txt')\ndef note():\n    return 'made there ' + token"
    )
    machine = entry(hosts, "one", python="~/my env/python", folder="~/my cache", requirements="requirements.txt")
    project.write("watchd.toml", f'environment.python = "only/on/the/daemon"\n{machine}{webhook(receiver)}')
    assert verdicts(project.trigger(expect=0)) == {("one", "dry_run"): "new"}
    assert "hello [secret]" in (next(project.root.glob(".watchd/logs/*/dry_run.log"))).read_text()
    assert [path.read_text() for path in project.root.glob(".watchd/site/**/*note.txt")] == ["made there [secret]"]

    (home / "site").mkdir()
    (home / "site/sitecustomize.py").write_text("import os\nos.cpu_count = lambda: 999")
    assert project.trigger(expect=1).cell("v0")["outputs"]["cause"] == "environment"
    ((finding,),) = (request.json["data"]["findings"] for request in receiver.requests)
    assert finding["kind"] == "hardware" and "999" in finding["text"]


@pytest.mark.parametrize("ending", ["cancel", "kill", "silence"])
def test_no_process_stays_on_a_machine(project, hosts, ending):
    gate = gated_study(project, "held")
    project.write("watchd.toml", entry(hosts, "one", retries=0, **({"timeout": 8} if ending == "silence" else {})))
    running = project.start("trigger")
    gate.await_worker()
    assert len(hosts.processes("one")) > 2
    if ending == "cancel":
        project.watchd("cancel", expect=0)
    elif ending == "kill":
        running.send_signal(signal.SIGKILL)
    else:
        hosts.freeze("one")
    out, err = running.communicate(timeout=100)
    assert {"cancel": "It was cancelled before held", "kill": "", "silence": "no sign of life for 8 s"}[
        ending
    ] in out, err
    wait_for(lambda: not hosts.processes("one"))


def test_a_machine_needs_only_python(project, new_hosts, tmp_path):
    hosts = new_hosts
    venv.create(tmp_path / "bare", symlinks=True)
    project.write("studies/plain.py", constant_study("open('data/value').read()"))
    project.write("data/value", "the daemon's")
    (hosts.home("one") / "sets/data").mkdir(parents=True)
    (hosts.home("one") / "sets/data/value").write_text("the machine's")
    machine = entry(hosts, "one", python=str(tmp_path / "bare/bin/python"), data="~/sets")
    project.write("watchd.toml", f'[source]\ndata = ["data"]\n{machine}')
    project.write(".gitignore", "data\n")
    project.commit()
    assert verdicts(project.trigger(expect=0)) == {("one", "plain"): "new"}
    assert sql(project, "SELECT packages FROM environments") == [("{}",)]
    project.watchd("baseline", "export", expect=0)
    project.watchd("baseline", "retire", "plain", expect=0)
    imported = project.watchd("baseline", "import", "--json", expect=0)
    assert [one["outcome"] for one in imported.json["goldens"]] == ["reproduced"]
    assert "setting watchd up" not in imported.err
    (hosts.home("one") / "sets/data/value").write_text("another")
    assert verdicts(project.trigger(expect=1)) == {("one", "plain"): "changed"}


def test_a_host_that_cannot_be_used_is_named_at_once(project, new_hosts):
    hosts = new_hosts
    project.write("studies/a.py", constant_study(1))
    project.write("watchd.toml", entry(hosts, "one", retries=50) + entry(hosts, "two", retries=50, python="/no/python"))
    hosts.spoil_key("one")
    reasons = {run["machine"]: run["reason"] for run in project.trigger(expect=3).json["runs"]}
    assert "host key is unknown or has changed" in reasons["one"] and "no /no/python to run" in reasons["two"]
    assert not list(hosts.home("one").iterdir())
    assert "unknown machine 'tree'" in project.trigger("--machine", "tree", expect=2).err
    assert "choose a machine with --machine: one, two" in project.watchd("list", expect=2).err


def test_a_bisection_measures_on_the_machine(project, hosts):
    there = WHERE.replace("* factor", "* (factor if 'WATCHD_TEST_HOST' in os.environ else 1)")
    project.write("studies/where.py", there)
    project.write("watchd.toml", '[build]\ncommands = ["test ! -e broken"]\n' + entry(hosts, "one"))
    good = project.commit()
    project.write("broken", "")
    broken = project.commit()
    (project.root / "broken").unlink()
    project.edit("studies/where.py", "factor = 1", "factor = 2")
    bad = project.commit()
    found = project.watchd("bisect", "where", "--good", good, "--bad", bad, "--machine", "one", "--json")
    assert set(found.json["suspects"]) == {broken, bad}
    named = set(re.findall(r"\(log: ([^)]+)\)", found.out + found.err))
    assert named and all((project.root / path).is_file() for path in named)

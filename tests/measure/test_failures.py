"""Broken studies, builds and processes: a short message, a kept log, and nothing else harmed."""

import psutil
import pytest

from tests.support import Workspace, wait_for

HEAD = "from watchd import Skip, Study; study = Study(timed=False)\n"
BROKEN = {
    "syntax": (HEAD + "def f(:", "studies/syntax.py:2: SyntaxError"),
    "imports": (HEAD + "import absent", "studies/imports.py:2: ModuleNotFoundError: No module named 'absent'"),
    "exits": (HEAD + "raise SystemExit(0)", "studies/exits.py:2: SystemExit"),
    "aborts": (HEAD + "import os; os.abort()", "studies/aborts.py: the worker was killed by SIGABRT"),
    "empty": ("", "studies/empty.py must make one Study"),
    "idle": (HEAD, "studies/idle.py has no variant"),
    "address": (HEAD + "Study({'f': [object()]})", "studies/address.py:2: TypeError: grid['f'] holds a object"),
    "setup": (HEAD + "study.setup(lambda: 1 / 0); study.variant(abs)", "studies/setup.py:2: ZeroDivisionError"),
    "asks": (HEAD + "study.variant(lambda rows: 1, name='v')", "studies/asks.py:2: <lambda>() asks for 'rows'"),
    "opaque": (HEAD + "study.variant(lambda: [object()], name='v')", "studies/opaque.py: output 0 is a object"),
    "tolerance": (HEAD + "study.variant(int, atol=-1)", "studies/tolerance.py: atol must be a finite number"),
    "yields": (HEAD + "study.variant(lambda: (yield 1), name='v')", 'a stage is `yield "name", value`'),
    "kernel": (HEAD + "import lib; study.variant(lib.f)", "lib.py:1: KeyError: 1"),
}
CELLS = """
import ctypes, os, sys

device = {"usable": True}

@study.shared
def weights():
    return [1, 2]

study.setup(lambda weights: weights)

def fine(weights):
    assert device["usable"]
    print("to standard output", end="")
    os.write(2, b"not UTF-8: \\xff\\n")
    return sum(weights) + len(sys.stdin.read())

def spoils(weights):
    device["usable"] = False
    raise RuntimeError("an illegal memory access")

study.reference(fine, name="reference")
for name, call in {
    "segfaults": lambda weights: ctypes.string_at(0),
    "spoils": spoils,
    "leaves": lambda weights: os._exit(0),
    "scribbles": lambda weights: weights.append(3),
}.items():
    study.variant(call, name=name)
    study.variant(fine, name=f"after_{name}")
"""
HANGS = """
import os, subprocess, sys, time

@study.variant
def hangs():
    for options in ({}, {"start_new_session": True}, {"start_new_session": True, "env": {}}):
        child = subprocess.Popen(["/bin/sleep", "600"], **options)
        with open(os.environ["PIDS"], "a") as file:
            print(child.pid, file=file)
    with open(os.environ["PIDS"], "a") as file:
        print(os.getpid(), file=file)
    time.sleep(600)

study.variant(int, name="after")
"""


def alive(pids):
    def running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [pid for pid in map(int, pids.read_text().split()) if running(pid)]


def logs(project):
    return "".join(path.read_text() for path in (project.root / ".watchd/logs").rglob("*.log"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("broken")
    project = Workspace(folder / "project")
    for name, (text, _) in BROKEN.items():
        project.write(f"studies/{name}.py", text)
    project.write("lib.py", "def f(): return {}[1]")
    project.write("studies/cells.py", HEAD + CELLS)
    outcome = project.trigger(env={"WATCHD_LOCK": str(folder / "lock")})
    outcome.logs = logs(project)
    return outcome


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_study_names_its_file_and_cause(run, name):
    (result,) = [result for result in run.json["results"] if result["study"] == name]
    assert (result["status"], result["became_golden"]) == ("failed", False)
    assert BROKEN[name][1] in result["reason"] and "\n" not in result["reason"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [("segfaults", "SIGSEGV"), ("spoils", "illegal memory access"), ("leaves", "exited with status 0")],
)
def test_a_crash_fails_only_its_own_cell(run, name, reason):
    assert run.cell(name)["status"] == "failed" and reason in run.cell(name)["reason"]
    assert run.cell(f"after_{name}")["became_golden"]


def test_a_variant_that_writes_into_a_shared_value_spoils_no_other(run):
    assert run.cell("scribbles")["outputs"]["verdict"] == "wrong"
    assert run.cell("after_scribbles")["became_golden"]
    assert run.status == 1


def test_logs_keep_prints_and_tracebacks(run):
    for text in ("to standard output", "not UTF-8", "Segmentation fault", 'raise RuntimeError("an illegal'):
        assert text in run.logs


def test_a_run_with_every_study_skipped_is_no_pass_and_no_golden(project):
    project.write("studies/a.py", HEAD + "raise Skip('not here')")
    project.write("studies/b.py", HEAD + "study.variant(int, needs='no_such_package')")
    results = project.trigger(expect=3).json["results"]
    assert [(result["status"], result["became_golden"]) for result in results] == [("skipped", False)] * 2


def test_a_failing_build_names_its_command_cause_and_log(project):
    project.write("studies/s.py", HEAD + "study.variant(int)")
    project.write("make.sh", "echo compiling; echo 'core.c:3: error: no such type' >&2; echo stopped; exit 2")
    project.write("watchd.toml", '[build]\ncommands = ["sh make.sh", "echo never"]')
    reason = project.trigger(expect=3).json["reason"]
    assert "`sh make.sh` exited with status 2: core.c:3: error: no such type" in reason
    log = (project.root / reason.partition("(log: ")[2].rstrip(")")).read_text()
    assert "compiling" in log and "never" not in log
    project.write("make.sh", "")
    assert project.trigger(expect=0).cell("int")["became_golden"]


def test_bad_settings_and_no_project_are_status_2(project):
    assert "watchd init" in project.watchd("trigger", expect=2).err
    project.write("watchd.toml", "[measure]\ntreshold = 0.1")
    error = " ".join(project.watchd("trigger", expect=2).err.split())
    assert "watchd.toml" in error and "did you mean 'threshold'" in error


def test_a_variant_whose_reference_failed_makes_no_golden(project):
    project.write("studies/s.py", HEAD + "study.reference(lambda: 1 / 0, name='broken'); study.variant(int)")
    cell = project.trigger(expect=3).cell("int")
    assert not cell["became_golden"] and "not compared with the reference" in cell["notes"][0]


def test_a_timeout_kills_the_whole_tree_though_it_holds_the_pipes(project, tmp_path):
    project.write("studies/s.py", HEAD + HANGS)
    project.write("watchd.toml", "[measure]\ntimeout = 3")
    outcome = project.trigger(env={"PIDS": str(tmp_path / "pids")}, expect=3)
    assert outcome.cell("hangs")["status"] == "timeout" and outcome.cell("after")["became_golden"]
    assert len((tmp_path / "pids").read_text().split()) == 4
    wait_for(lambda: not alive(tmp_path / "pids"))


def test_workers_die_with_a_killed_watchd_and_their_locks_harm_no_later_run(project, tmp_path):
    pids = tmp_path / "pids"
    project.write(
        "studies/s.py",
        HEAD
        + """
import os, pathlib, subprocess, time

@study.variant
def compiles():
    locks = [pathlib.Path(os.environ["TORCH_EXTENSIONS_DIR"], "baton"), pathlib.Path("build/lock")]
    for lock in locks:
        lock.parent.mkdir(parents=True, exist_ok=True)
        lock.touch(exist_ok=False)
    if pids := os.environ.get("PIDS"):
        compiler = subprocess.Popen(["sleep", "600"], start_new_session=True)
        pathlib.Path(pids).write_text(f"{os.getpid()} {compiler.pid}")
        time.sleep(600)
    for lock in locks:
        lock.unlink()
    return 1
""",
    )
    process = project.start("trigger", env={"PIDS": str(pids)})
    wait_for(lambda: pids.exists() and len(alive(pids)) == 2)
    process.kill()
    wait_for(lambda: not alive(pids))
    assert project.trigger(expect=0).cell("compiles")["became_golden"]


def test_a_worker_is_held_to_its_memory_limit_and_its_log_to_its_size(project):
    project.write("watchd.toml", "[measure]\nmemory_mb = 150")
    project.write(
        "studies/s.py",
        HEAD
        + "study.variant(lambda: len(b'x' * (300 << 20)), name='greedy')\n"
        + "study.variant(lambda: print('first' + 'flood\\n' * 2_000_000 + 'last'), name='chatty')",
    )
    outcome = project.trigger(expect=3)
    assert "measure.memory_mb" in outcome.cell("greedy")["reason"] and outcome.cell("chatty")["status"] == "ok"
    kept = logs(project)
    assert len(kept) < 2 << 20 and "first" in kept and "bytes left out" in kept and "last" in kept

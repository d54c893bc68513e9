"""compilers=N: workers that fill a build's caches, and share the cold repeat."""

import shutil
import signal
import subprocess
from contextlib import nullcontext
from types import SimpleNamespace

import psutil
import pytest

from tests.support import opened, run_here, wait_for
from watchd import Study
from watchd.config.state import AFRESH
from watchd.host.environment import usable_cores
from watchd.measure.fork_servers import ForkServers
from watchd.measure.pool import WorkerPool

pytestmark = pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")

STUDY = """
import os, sys, time
from pathlib import Path
from watchd import Study

study = Study({{"n": [0, 1, 2]}}, timed=False, compilers=2, {options})
CACHE, SEEN = Path(os.environ["WATCHD_CACHE"]), Path({seen!r})

def until(condition):
    while not condition():
        time.sleep(0.01)

@study.variant
def kernel(n):
    frame = sys._getframe()
    while not frame.f_code.co_filename.endswith("session.py"):
        frame = frame.f_back
    phase = "repeat" if "copies" in CACHE.parts else "check" if frame.f_locals["deep"] else "fill"
    (SEEN / f"{{phase}} {{n}} {{os.getpid()}} {{(CACHE / str(n)).exists()}}").touch()
    {body}
    (CACHE / str(n)).touch()
    return n
"""


def write(project, body="pass", options=""):
    (seen := project.root.parent / "seen").mkdir()
    project.write("watchd.toml", "[measure]\ntimeout = 30\n")
    project.write("studies/s.py", STUDY.format(seen=str(seen), body=body, options=options))
    return seen


def calls(seen, phase):
    """The case, the process, and whether the cache was warm."""
    found = (path.name.split() for path in seen.glob(f"{phase} *"))
    return sorted((int(n), int(pid), warm == "True") for _, n, pid, warm in found)


def test_workers_side_by_side_fill_the_caches_check_their_own_cells_and_share_the_repeat(project):
    seen = write(project, 'until(lambda: phase == "check" or len(list(SEEN.glob(f"{phase} *"))) > 1)')
    assert [result.outputs.verdict for result in run_here(project).results] == ["new"] * 3
    for phase in ("fill", "repeat"):
        assert {n for n, _, warm in calls(seen, phase) if not warm} == {0, 1, 2}
        assert len({pid for _, pid, _ in calls(seen, phase)}) == 2
    assert calls(seen, "check") == [(n, pid, True) for n, pid, warm in calls(seen, "fill") if not warm]

    # The golden is the same build, and asking for it must not cost it the caches that it is running on.
    for _ in range(2):
        assert [result.outputs.verdict for result in run_here(project).results] == ["exact"] * 3
    assert sum(not warm for _, _, warm in calls(seen, "fill")) == 3
    assert [warm for _, _, warm in calls(seen, "check")] == [True] * 9


def test_an_import_compiles_side_by_side_and_the_next_run_finds_that_done(project):
    seen = write(project, 'until(lambda: phase != "fill" or len(list(SEEN.glob("fill *"))) > 1)')
    run_here(project)
    project.watchd("baseline", "export", expect=0)
    subprocess.run(AFRESH, shell=True, cwd=project.root, check=True)
    for folder in (opened(project).cache, seen):
        shutil.rmtree(folder)
    seen.mkdir()

    project.watchd("baseline", "import", expect=0)
    assert len({pid for _, pid, _ in calls(seen, "fill")}) == 2
    assert [result.outputs.verdict for result in run_here(project).results] == ["exact"] * 3
    assert [n for n, _, warm in calls(seen, "*") if not warm] == [0, 1, 2]


def test_a_crash_is_left_to_the_check_and_its_locks_go_only_after_its_sibling_has_ended(project):
    body = """
    if (phase, n) == ("fill", 0):
        until((CACHE / "live.lock").exists)
        (CACHE / "dead.lock").write_text(str(os.getpid()))
    if n == 0:
        os._exit(9)
    if (phase, n) == ("fill", 1):
        (CACHE / "live.lock").touch()
        until(lambda: (CACHE / "dead.lock").exists())
        time.sleep(0.7)
        (SEEN / f"kept {(CACHE / 'live.lock').exists()}").touch()
    if (phase, n) == ("fill", 2):
        (SEEN / f"stale {(CACHE / 'dead.lock').exists()}").touch()
    """
    seen = write(project, body.strip())
    results = run_here(project).results
    assert [result.status for result in results] == ["failed", "ok", "ok"]
    assert "exited with status 9" in results[0].reason
    assert {"kept True", "stale False"} <= {path.name for path in seen.iterdir()}


def test_a_hang_times_out_alone_and_a_cell_that_lacked_memory_is_repeated_alone(project):
    body = """
    if (phase, n) == ("repeat", 0):
        time.sleep(60)
    if (phase, n) == ("repeat", 1) and len(list(SEEN.glob("repeat 1 *"))) == 1:
        raise MemoryError
    """
    write(project, body.strip())
    project.edit("watchd.toml", "30", "4")
    assert [result.status for result in run_here(project).results] == ["timeout", "ok", "ok"]


def test_a_signal_stops_every_compiling_worker(project):
    seen = write(project, "time.sleep(60)")
    process = project.start("trigger")
    wait_for(lambda: len(calls(seen, "fill")) == 2)
    process.send_signal(signal.SIGINT)
    assert "Stopped early" in process.communicate(timeout=30)[0]
    assert not any(psutil.pid_exists(pid) for _, pid, _ in calls(seen, "fill"))


def test_an_error_in_one_thread_ends_those_that_wait_and_the_pool_can_wait_again():
    pool, started = WorkerPool(ForkServers(SimpleNamespace(log=nullcontext)), "s"), []

    def work():
        started.append(True)
        if len(started) == 3:
            raise OSError("the disk is full")
        while True:
            pool._readable([])

    with pytest.raises(OSError, match="disk is full"):
        pool.side_by_side(work, 3)
    assert pool._readable([]) == []


@pytest.mark.parametrize(("options", "workers"), [("compile_cache=False", 3), ("apart=True", 1)])
def test_nothing_is_filled_without_a_cache_and_nothing_is_shared_apart(project, options, workers):
    seen = write(project, options=options)
    assert [result.status for result in run_here(project).results] == ["ok"] * 3
    assert not calls(seen, "fill")
    assert len({pid for _, pid, _ in calls(seen, "repeat")}) == workers  # with no cache, the check's is among them


@pytest.mark.parametrize("count", [0, 2.0, True])
def test_compilers_is_a_count(count):
    with pytest.raises(ValueError, match="compilers is a whole number"):
        Study(compilers=count)

"""Workers that are forked from servers behave as fresh ones would, and their rounds still catch what is rare."""

import json
import os
import sys
from types import SimpleNamespace

import psutil
import pytest

from tests.support import needs, run_here, sql, wait_for
from watchd.builds.building import Built
from watchd.builds.tuning import inherit_choices
from watchd.host.environment import usable_cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")

# It stands in for a framework: it reads a variable and asks for an optional module as it loads.
EINOPS = """
import os
PID, MODE = os.getpid(), os.environ.get("EINOPS_MODE")
try:
    from einops_plugin import NAME as PLUGIN
except ImportError:
    PLUGIN = None
"""
STUDY = """
import json, os, sys, time
from pathlib import Path
from watchd import Study
{before}
import einops, k

study = Study({options})
SEEN, called = Path({seen!r}), []

@study.variant
def v():
    if not called:
        called.append(True)
        facts = dict(pid=os.getpid(), importer=einops.PID, mode=einops.MODE, plugin=einops.PLUGIN, side=k.SIDE)
        facts |= dict(hash=hash("watchd"), cache=os.environ["WATCHD_CACHE"], timed=in_a_round(), **{more})
        with SEEN.open("a") as file:
            file.write(json.dumps(facts) + "\\n")
    return k.call()

def in_a_round():
    frame = sys._getframe()
    while not frame.f_code.co_filename.endswith("session.py"):
        frame = frame.f_back
    return frame.f_code.co_name != "check"
"""


class Bench:
    """A study on the stand-in, whose workers each say what they found."""

    def __init__(self, project, installed):
        self.project, self.installed, self.seen = project, installed, installed.parent / "seen"

    def study(self, before="", options="timed=False", more="{}"):
        self.project.write("studies/s.py", STUDY.format(before=before, options=options, more=more, seen=str(self.seen)))

    def kernel(self, side, body="pass", before=""):
        self.project.write(
            "k.py", f"import os, time\nSIDE = {side!r}\n{before}\ndef call():\n    {body}\n    return 1\n"
        )

    def run(self, **options):
        self.seen.unlink(missing_ok=True)
        (result,) = run_here(self.project, **options).results
        assert result.status == "ok", result.reason
        return result, [SimpleNamespace(**json.loads(line)) for line in self.seen.read_text().splitlines()]


@pytest.fixture
def bench(project, tmp_path, monkeypatch):
    (installed := tmp_path / "installed").mkdir()
    (installed / "einops.py").write_text(EINOPS)
    monkeypatch.setenv("PYTHONPATH", str(installed), prepend=os.pathsep)
    made = Bench(project, installed)
    made.study()
    made.kernel("old")
    return made


def forked(workers):
    return [worker for worker in workers if worker.importer != worker.pid]


def test_a_framework_is_imported_once_for_many_rounds(bench):
    with (bench.installed / "einops.py").open("a") as file:
        file.write("import time\ntime.sleep(0.4)\n")  # a server that was quick to start is soon replaced
    bench.study(options="")
    result, workers = bench.run(budget=0.01)
    timed = [worker for worker in workers if worker.timed]
    assert len({worker.pid for worker in timed}) == result.latency.rounds >= 2
    assert forked(timed) == timed
    assert {worker.importer for worker in forked(workers)} == {workers[0].importer}
    assert len(workers) - len(forked(workers)) == 1  # the cold repeat, which must owe nothing to forking


def test_a_framework_sees_the_variables_that_were_set_before_its_import(bench):
    bench.study("os.environ['EINOPS_MODE'] = 'study'")
    _, workers = bench.run()
    assert forked(workers) and {worker.mode for worker in workers} == {"study"}


@pytest.mark.parametrize(
    ("fact", "before", "plugin"), [("mode", "os.environ['EINOPS_MODE'] = 'own'", False), ("plugin", "", True)]
)
def test_a_variable_or_a_module_of_the_candidate_s_alone_reaches_its_framework_alone(bench, fact, before, plugin):
    (bench.installed / "einops_plugin.py").write_text("NAME = None")
    bench.study("import k", options="")
    bench.kernel("old", "time.sleep(0.002)")  # far slower, since a seeming slowdown would earn more rounds
    bench.run(budget=0.01)
    bench.kernel("new", before=before)
    if plugin:
        bench.project.write("einops_plugin.py", "NAME = 'own'")
    _, workers = bench.run(budget=0.01)
    assert {worker.side for worker in workers if worker.timed} == {"old", "new"}
    assert {(worker.side, getattr(worker, fact)) for worker in workers} == {("old", None), ("new", "own")}


def test_an_import_that_leaves_a_thread_running_is_not_forked_from(bench):
    with (bench.installed / "einops.py").open("a") as file:
        file.write(
            "import threading, time\n(THREAD := threading.Thread(target=time.sleep, args=[99], daemon=True)).start()"
        )
    bench.study(more="dict(alive=einops.THREAD.is_alive())")
    _, workers = bench.run()
    assert not forked(workers) and all(worker.alive for worker in workers)


def test_forking_can_be_turned_off(bench):
    bench.project.write("watchd.toml", "[measure]\nfork = false\n")
    bench.study(options="", more="dict(parent=os.getppid())")
    _, workers = bench.run(budget=0.01)
    assert any(worker.timed for worker in workers) and not forked(workers)
    assert {worker.parent for worker in workers} == {os.getpid()}


def test_a_killed_server_does_not_fail_the_run(bench, tmp_path):
    once = tmp_path / "killed"
    first = f"einops.PID != os.getpid() and not os.path.exists({str(once)!r})"
    kill = f"if {first}: open({str(once)!r}, 'w'); os.kill(einops.PID, 9)"
    bench.study(options="")
    bench.kernel("old", kill, "import einops")
    result, workers = bench.run(budget=0.01)
    assert once.exists() and (result.outputs.verdict, result.latency.verdict) == ("new", "new")
    assert workers[0].importer not in {worker.importer for worker in workers if worker.timed}


def test_a_child_that_a_worker_forks_into_its_own_session_dies_with_it(bench, tmp_path):
    (children := tmp_path / "children").mkdir()
    before = f"""
if not (child := os.fork()):
    os.setsid()
    time.sleep(60)
    os._exit(0)
while os.getsid(child) != child:
    time.sleep(0.001)
open({str(children)!r} + f"/{{child}}", "w").close()
"""
    bench.kernel("old", before=before)
    _, workers = bench.run()
    pids = [int(path.name) for path in children.iterdir()]
    assert forked(workers) and len(pids) >= len(workers)
    wait_for(lambda: not any(map(runs, pids)), seconds=5)


def runs(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_slowdown_is_confirmed_on_another_seed_and_the_golden_s_own_build_recovers_unpaired(bench):
    bench.study(options="")
    bench.run(budget=0.01)
    bench.kernel("new", "time.sleep(0.002)")
    result, workers = bench.run(budget=0.01)
    assert (result.latency.verdict, result.latency.paired) == ("slower", True)
    timed = [worker for worker in workers if worker.timed]
    confirming = {worker.hash for worker in timed if "/copies/" in worker.cache}
    screening = {worker.hash for worker in timed if "/copies/" not in worker.cache}
    assert screening and confirming and not screening & confirming
    assert sql(bench.project, "SELECT kind FROM findings WHERE closed IS NULL")

    bench.kernel("old")
    result, workers = bench.run(budget=0.01)
    assert (result.latency.verdict, result.latency.paired) == ("same", False)
    assert sum(worker.timed for worker in workers) == result.latency.rounds
    bench.run(budget=0.01)  # a slowdown takes two clear runs to recover
    assert not sql(bench.project, "SELECT kind FROM findings WHERE closed IS NULL")


def test_one_slow_process_in_five_is_slower(bench, tmp_path):
    bench.study(options="")
    bench.kernel("old", "time.sleep(0.001)")
    bench.run(budget=0.01)
    # Counted at the first call, since workers that load ahead may never play. The third is the second round's.
    before = f"""
import functools
@functools.cache
def pause():
    with open({str(tmp_path / "count")!r}, "ab") as file:
        file.write(b".")
        return 0.01 if file.tell() % 5 == 3 else 0.001
"""
    bench.kernel("new", "time.sleep(pause())", before)
    latency = bench.run(budget=0.01)[0].latency
    assert latency.verdict == "slower", latency


@needs("jax")
def test_jax_s_cache_folder_follows_the_build(bench, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "jax"))
    more = "dict(jax=jax.config.jax_compilation_cache_dir, wanted=os.environ['JAX_COMPILATION_CACHE_DIR'])"
    bench.study("import jax", more=more)
    _, workers = bench.run()
    assert forked(workers)
    assert all(worker.jax == worker.wanted and "/servers/" not in worker.jax for worker in workers)
    assert len({worker.jax for worker in workers}) == 2  # the build's, and the cold repeat's


def test_choices_are_handed_on_and_compiled_code_is_not(tmp_path):
    def built(name, environment, *files):
        made = Built(SimpleNamespace(environment=environment), tmp_path / name, tmp_path)
        for file in files:
            (made.caches / file).parent.mkdir(parents=True, exist_ok=True)
            (made.caches / file).write_text(name)
        return made

    code = "inductor/ab/kernel.py", "inductor/ab/kernel.so", "inductor/fxgraph/ab/graph", "triton/AB/kernel.cubin"
    donor = built("donor", "e", "inductor/ab/a.best_config", "inductor/ab/b.best_config", "inductor/cache/mm", *code)
    heir = built("heir", "e", "inductor/ab/b.best_config")
    inherit_choices(heir, [built("stranger", "other", "inductor/ab/c.best_config"), donor])
    found = {path.name: path.read_text() for path in heir.caches.rglob("*") if path.is_file()}
    assert found == {"a.best_config": "donor", "b.best_config": "heir", "mm": "donor"}


@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
def test_a_cell_that_lacks_memory_beside_other_compilers_is_checked_alone(project, tmp_path):
    (seen := tmp_path / "seen").mkdir()
    project.write(
        "studies/s.py",
        f"""
        import os, sys, time
        from pathlib import Path
        from watchd import Study

        study, SEEN = Study({{"n": [0, 1]}}, timed=False, compilers=2), Path({str(seen)!r})

        @study.variant
        def hungry(n):
            frame = sys._getframe()
            while not frame.f_code.co_filename.endswith("session.py"):
                frame = frame.f_back
            if not frame.f_locals["deep"] and "/copies/" not in os.environ["WATCHD_CACHE"]:  # it fills the caches
                (SEEN / f"compiler {{os.getpid()}}").touch()
                while len(list(SEEN.glob("compiler *"))) < 2:
                    time.sleep(0.01)
            elif any(Path("/proc", path.name.split()[1]).exists() for path in SEEN.glob("compiler *")):
                (SEEN / f"lacked {{n}}").touch()
                raise MemoryError
            return n
        """,
    )
    assert [result.status for result in run_here(project).results] == ["ok", "ok"]
    assert {"lacked 0", "lacked 1"} <= {path.name for path in seen.iterdir()}


def test_each_confirming_round_has_a_hash_seed_of_its_own_however_dear_the_imports(project, tmp_path, monkeypatch):
    monkeypatch.setattr("watchd.measure.starting.QUICK_IMPORTS", 0.0)
    note = f"open({str(tmp_path / 'seeds')!r}, 'a').write(os.environ['PYTHONHASHSEED'] + ' ')"
    study = "import os, time, watchd\nstudy = watchd.Study()\nstudy.variant(lambda: time.sleep({}), name='v')\n"
    project.write("studies/s.py", study.format(0.0002))
    run_here(project, outputs_only=True)
    project.write("studies/s.py", study.format(0.002) + f"if '/copies/' in __file__: {note}")
    assert run_here(project).results[0].latency.verdict == "slower"
    seeds = (tmp_path / "seeds").read_text().split()
    assert len(set(seeds)) == len(seeds) >= 3

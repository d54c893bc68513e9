"""A machine that is a real Slurm allocation."""

import json
import signal

import pytest

from tests.support import constant_study, gated_study, opened, sql, wait_for
from tests.support.slurm import Slurm

ENTRY = '[[machine]]\nname = "cluster"\nkind = "slurm"\npartition = "bench"\nretries = 1\n'


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def cluster(started):
    yield started
    started.clear()


def test_a_preempted_job_goes_on_from_its_finished_studies(project, cluster, receiver):
    seen = project.root.parent / "seen"
    note = f"import json, os\nopen({str(seen)!r}, 'a').write(json.dumps(dict(os.environ)) + '\\n')"
    project.write("studies/a.py", constant_study(1, before=note))
    gate = gated_study(project, "b")
    project.write("watchd.toml", f'{ENTRY}gpus = 1\nconstraint = "fast"\n[[webhook]]\nurl_env = "HOOK"\n')
    inherited = {"SBATCH_PARTITION": "nowhere", "SBATCH_CONSTRAINT": "slow", "SQUEUE_PARTITION": "nowhere"}
    running = project.start("trigger", "--json", env=cluster.env | inherited | {"HOOK": receiver.url()})
    gate.await_worker()
    wait_for(lambda: sql(project, "SELECT 1 FROM study_runs"), pause=0.3)
    job = cluster.run("scontrol", "show", "job", "--oneliner", cluster.run("squeue", "-h", "-o", "%i"))
    assert all(fact in job for fact in ("Partition=bench", "OverSubscribe=NO", "gpu:1", "Features=fast"))
    loads = seen.read_text()
    assert "SLURM_JOB_ID" in loads and "s3cr3t" not in loads
    cluster.preempt()
    gate.open()
    out, err = running.communicate(timeout=200)
    assert running.returncode == 0 and "ended as PREEMPTED; trying again" in err, err
    assert [result["study"] for result in json.loads(out)["results"]] == ["a", "b"]
    assert seen.read_text() == loads and not receiver.requests
    wait_for(lambda: not cluster.processes())
    assert not list(opened(project).cache.glob("slurm/**/.watchd/tasks/*"))


@pytest.mark.parametrize("ending", ["cancel", "kill"])
def test_no_job_stays_behind(project, cluster, ending):
    gate = gated_study(project, "held")
    project.write("watchd.toml", f'{ENTRY}folder = "shared with nodes"')
    running = project.start("trigger", env=cluster.env)
    gate.await_worker()
    assert cluster.processes()
    project.watchd("cancel", expect=0) if ending == "cancel" else running.send_signal(signal.SIGKILL)
    wait_for(lambda: not cluster.run("squeue", "-h") and not cluster.processes())


def test_a_refused_job_and_one_that_gets_no_node_say_why(project, cluster):
    project.write("studies/a.py", constant_study(1))
    project.write(
        "watchd.toml", ENTRY.replace('"cluster"', '"lost"').replace("bench", "nowhere") + f"{ENTRY}wait = 3\n"
    )
    blocker = cluster.run("sbatch", "--parsable", "--exclusive", "-o", "/dev/null", "--wrap", "sleep 300")
    reasons = {run["machine"]: run["reason"] for run in project.trigger(env=cluster.env, expect=3).json["runs"]}
    assert "Slurm refused the job" in reasons["lost"] and "nvalid partition" in reasons["lost"]
    assert "Slurm gave it no node in 3 s" in reasons["cluster"]
    wait_for(lambda: cluster.run("squeue", "-h", "-o", "%i") == blocker)

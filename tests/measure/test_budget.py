"""What a run still finds when its budget is short, when it is stopped, or when it times nothing."""

import signal

from tests.support import run_here, sql, wait_for

STUDY = "import k\nfrom watchd import Study\nstudy = Study()\nstudy.variant(k.work)\n"
KERNEL = "import time\ndef work():\n    time.sleep({})\n    return {}\n"
OPEN = "SELECT kind FROM findings WHERE closed IS NULL ORDER BY kind"


def with_a_golden(project):
    project.write("studies/s.py", STUDY)
    project.write("k.py", KERNEL.format(0.0005, 1))
    run_here(project, budget=0.01)


def test_a_gross_slowdown_is_confirmed_past_the_budget_and_outputs_only_leaves_it_open(project):
    with_a_golden(project)
    project.write("k.py", KERNEL.format(0.005, 1))
    said = project.watchd("trigger", "--budget", 0.01, expect=1).out
    assert "slower s/work" in said and "past its budget of 0.01 s" in said
    project.write("k.py", KERNEL.format(0.0005, 2))
    cell = project.trigger("--outputs-only", expect=1).cell("work")
    assert (cell["outputs"]["verdict"], cell["latency"]) == ("changed", None)
    assert sql(project, OPEN) == [("changed",), ("slower",)]


def test_changed_bits_are_told_at_once_and_kept_when_the_run_is_stopped(project):
    with_a_golden(project)
    project.write("k.py", KERNEL.format(0.0005, 2))
    running = project.start("trigger", "--budget", 600, "--threshold", 0.000001)
    assert any(line.startswith("changed s/work") for line in running.stderr)
    running.send_signal(signal.SIGTERM)
    assert "Regression: 1 changed" in running.communicate(timeout=90)[0]
    assert running.returncode == 1
    assert sql(project, "SELECT state FROM runs ORDER BY sequence") == [("finished",), ("stopped",)]
    assert sql(project, OPEN) == [("changed",)]


def test_changed_bits_are_kept_when_the_run_is_stopped_while_it_repeats_them(project):
    with_a_golden(project)
    reached = project.root.parent / "cold"
    cold = "'/copies/' in os.environ['WATCHD_CACHE']"
    hangs = f"import os, time\nif {cold}:\n    open({str(reached)!r}, 'w')\n    time.sleep(90)\n"
    project.write("k.py", hangs + KERNEL.format(0.0005, 2))
    running = project.start("trigger")
    wait_for(reached.exists)
    running.send_signal(signal.SIGTERM)
    assert "Regression: 1 changed" in running.communicate(timeout=90)[0]
    assert sql(project, OPEN) == [("changed",)]


def test_a_copy_that_compiles_again_is_made_once_and_not_charged(project):
    tally = project.root.parent / "compiled"
    compiles = (
        "import os, pathlib, time\nmark = pathlib.Path(os.environ['WATCHD_CACHE'], 'built at')\n"
        "if '/copies/' in __file__ and not (mark.exists() and mark.read_text() == __file__):\n"
        f"    time.sleep(6)\n    mark.write_text(__file__)\n    open({str(tally)!r}, 'a').write('.')\n"
    )
    with_a_golden(project)
    project.write("k.py", compiles + KERNEL.format(0.005, 1))
    (study,) = run_here(project, budget=0.01).studies
    assert study.results[0].latency.verdict == "slower"
    assert tally.read_text() == "."

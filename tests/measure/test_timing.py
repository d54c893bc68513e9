"""Real rounds, on gross changes: what falls inside the timing, and what is seen besides the median."""

import pytest

from watchd.measure.rounds import CANDIDATE, GOLDEN, Played
from watchd.records.builds import Cell
from watchd.records.evidence import Side
from watchd.worker.timing import warmup
from watchd.worker.timing.work import Trial

HEAD = "import time\nfrom watchd import Study\n"


def shortest_run(project, budget):
    """Noise that looks like a slowdown earns rounds past the budget, so the golden is made far slower."""
    for pause in (0.005, 0):
        project.write("k.py", f"import time\ndef call():\n    time.sleep({pause})\n    return 1\n")
        run = project.trigger("--budget", budget, expect=0)
    return run


def figures(cell):
    return {figure["name"]: figure for figure in cell["figures"]}


def test_waited_work_is_inside_the_timing_and_pauses_are_not(project):
    project.write(
        "studies/waits.py",
        """
        import asyncio, subprocess, time
        from concurrent.futures import ThreadPoolExecutor
        from watchd import Study

        study = Study(grid={"pace": [0, 0.02]}, pace=lambda pace: pace, cold=lambda pace: pace > 0)
        POOL = ThreadPoolExecutor(1)

        @study.variant
        def child():
            subprocess.run(["sleep", "0.01"])

        @study.variant
        def future():
            return [POOL.submit(time.sleep, 0.01)]

        @study.variant
        async def coroutine():
            await asyncio.sleep(0.01)

        @study.variant
        def nothing():
            return 1
        """,
    )
    run = project.trigger("--budget", 0.1, expect=0)
    for name in ("child", "future", "coroutine"):
        assert run.cell(name, pace=0)["latency"]["seconds"] >= 0.01
    paced, batched = (run.cell("nothing", pace=pace)["latency"] for pace in (0.02, 0))
    assert paced["seconds"] < run.cell("child", pace=0)["latency"]["seconds"]
    assert (paced["spread"]["of"], batched["spread"]["of"]) == ("calls", "batches")


def scripted(times):
    """A clock whose calls take the scripted times, and a count of those made."""
    made = [0]

    def clock(calls):
        spent = sum(times(made[0] + call) for call in range(calls))
        made[0] += calls
        return Trial(spent / calls, [], {}, None)

    return clock, made


def test_warm_up_outlasts_a_slow_start():
    def times(call):
        return 3e-3 if call < 200 else 1e-3

    level, _, calls = warmup.probe(scripted(times)[0])
    assert (level, calls) == (1e-3, 200)
    clock, made = scripted(times)
    warmup.warm(clock, 1, calls, level)
    assert made == [201]
    assert warmup.probe(scripted(lambda _: 1e-3)[0])[2] == 0


def test_a_slow_start_stays_out_of_the_trials(project):
    project.write(
        "studies/start.py",
        HEAD
        + "study, calls = Study(), []\n"
        + "@study.variant\ndef settles():\n    calls.append(0)\n    len(calls) <= 200 and time.sleep(0.001)\n"
        + "@study.metric(better=None)\ndef made():\n    return len(calls)\n",
    )
    cell = project.trigger("--budget", 0.01, expect=0).cell("settles")
    assert figures(cell)["made"]["value"] > 200
    assert cell["latency"]["spread"]["median"] < 0.001


def test_a_rare_slow_call_a_stage_memory_and_a_metric_all_regress(project):
    project.write("kernel.py", "RARE, STAGE, MEGABYTES, LOSS = 0, 0.001, 1, 1.0\n")
    project.write(
        "studies/figures.py",
        """
        import time
        import kernel
        from watchd import Study

        study, calls = Study(threshold=0.3), []

        @study.variant
        def rare():
            calls.append(0)
            time.sleep(0.001 + kernel.RARE * (len(calls) % 20 == 0))

        @study.variant
        def staged():
            yield "steady", time.sleep(0.001)
            yield "guilty", time.sleep(kernel.STAGE)

        @study.variant
        def hungry():
            return len(b"x" * (kernel.MEGABYTES << 20)) > 0

        @study.metric()
        def loss(variant):
            return kernel.LOSS if variant == "hungry" else None
        """,
    )
    project.trigger("--budget", 0.1, expect=0)
    project.write("kernel.py", "RARE, STAGE, MEGABYTES, LOSS = 0.1, 0.006, 16, 2.0\n")
    run = project.trigger("--budget", 120, expect=1)
    assert [run.cell("rare")["latency"][key] for key in ("verdict", "statistic")] == ["slower", "mean"]
    stages = figures(run.cell("staged"))
    assert stages["stage:guilty"]["verdict"] == "slower" != stages["stage:steady"]["verdict"]
    assert [figures(run.cell("hungry"))[name]["verdict"] for name in ("peak_memory", "loss")] == ["worse", "worse"]


def test_the_idle_side_is_stopped_and_suspects_are_confirmed_from_fresh_copies(project, tmp_path):
    project.write("kernel.py", "PAUSE = 0.001\n")
    project.write(
        "studies/pair.py",
        f"""
        import os, pathlib, time
        import kernel, psutil
        from watchd import Study

        study = Study()
        seen = pathlib.Path({str(tmp_path / "seen")!r})

        @study.variant
        def call():
            time.sleep(kernel.PAUSE)

        @study.metric(better=None)
        def others():
            siblings = [p for p in psutil.Process().parent().children() if p.pid != os.getpid()]
            workers = [p for p in siblings if "boot.py" in str(p.cmdline())]
            with seen.open("a") as file:
                print(os.environ["PYTHONHASHSEED"], os.getcwd(), *(p.status() for p in workers), file=file)
        """,
    )
    project.trigger("--budget", 0.1, expect=0)
    (tmp_path / "seen").unlink()
    project.write("kernel.py", "PAUSE = 0.005\n")
    assert project.trigger("--budget", 120, expect=1).cell("call")["latency"]["verdict"] == "slower"
    lines = [line.split() for line in (tmp_path / "seen").read_text().splitlines()]
    assert sum(line[2:] == ["stopped"] for line in lines) >= len(lines) / 2  # a signal takes a moment to land
    assert [line[0] for line in lines[::2]] == [line[0] for line in lines[1::2]]
    assert len({line[0] for line in lines}) == len(lines) / 2
    assert len({len(line[1]) for line in lines}) == 1
    assert ["/copies/" in line[1] for line in (lines[0], *lines[-6:])] == [False] + [True] * 6


def test_sides_that_do_not_fit_together_take_turns_as_processes(project, tmp_path):
    project.write(
        "studies/large.py",
        f"""
        import fcntl, k
        from watchd import Study

        study, memory = Study(threshold=0.5), open({str(tmp_path / "memory")!r}, "w")

        @study.setup
        def inputs():
            try:
                fcntl.flock(memory, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise MemoryError from None

        study.variant(k.call)
        """,
    )
    run = shortest_run(project, 0.1)
    assert "take turns as whole processes" in run.err
    assert run.cell("call")["latency"]["rounds"] == 2


def test_a_crash_in_a_round_fails_only_its_cell(project):
    project.write(
        "studies/late.py",
        """
        import os, sys
        from watchd import Study

        study = Study(grid={"n": [1, 2]})
        study.reference(lambda: 1, name="sound")

        @study.variant
        def late(n):
            frame = sys._getframe()
            while not frame.f_code.co_filename.endswith("session.py"):
                frame = frame.f_back
            if n == 1 and frame.f_code.co_name != "check":  # in a round
                os.abort()
            return 1

        """,
    )
    run = project.trigger("--budget", 0.1, expect=3)
    assert "SIGABRT" in run.cell("late", n=1)["reason"]
    assert [cell["latency"]["rounds"] for cell in run.json["results"] if cell["status"] == "ok"] == [2, 2, 2]


def test_calibrate_reports_noise_and_the_smallest_change(project):
    project.write("studies/nap.py", HEAD + "study = Study()\nstudy.variant(lambda: time.sleep(0.001), name='nap')\n")
    run = project.watchd("calibrate", "--json", "--budget", 4, expect=0)
    latency = run.cell("nap")["latency"]
    assert latency["noise"] > 0
    assert latency["detectable"] >= 0.01 if latency["detectable"] else latency["rounds"] < 8 or latency["reason"]
    assert not (project.root / ".watchd" / "watchd.duckdb").exists()


@pytest.mark.parametrize("option", ["env={'A': '1'}", "compile_cache=False", "apart=True"])
def test_options_that_restart_or_separate_workers_still_give_rounds(project, option):
    project.write("studies/one.py", HEAD + f"import k\nstudy = Study({option})\nstudy.variant(k.call)\n")
    latency = shortest_run(project, 0.01).cell("call")["latency"]
    assert (latency["rounds"], latency["golden_seconds"] > 0) == (2, True)


def test_only_the_guilty_variant_is_confirmed_and_a_shared_first_call_is_seen(project):
    project.write("kernel.py", "SPOILS, START = False, 0\n")
    project.write(
        "studies/two.py",
        """
        import time
        import kernel
        from watchd import Study

        study, state = Study(threshold=0.5), {"pause": 0.0005, "start": kernel.START}

        def step():
            time.sleep(state.pop("start", 0) + state["pause"])

        study.variant(step, name="innocent")

        @study.variant
        def guilty():
            state["pause"] = 0.003 if kernel.SPOILS else 0.0005
            step()
        """,
    )
    project.trigger("--budget", 0.1, expect=0)
    project.write("kernel.py", "SPOILS, START = True, 0.3\n")
    run = project.trigger("--budget", 120, expect=1)
    assert run.cell("guilty")["latency"]["verdict"] == "slower" != run.cell("innocent")["latency"]["verdict"]
    assert figures(run.cell("innocent"))["first_in_process"]["verdict"] == "slower"


@pytest.mark.parametrize(("sides", "charged"), [((CANDIDATE, GOLDEN), 2.0), ((CANDIDATE,), None)])
def test_a_process_s_first_call_is_charged_on_both_sides_or_on_neither(sides, charged):
    cell, first = Cell("s", {}, "v"), Cell("s", {}, "reference")
    played = Played({(first.id, side): Side((1.0,), {"first_call": 2.0}) for side in sides}, first=first.id)
    played.sides |= {(cell.id, side): Side((1.0,), {"first_call": 0.1}) for side in (CANDIDATE, GOLDEN)}
    played.charge_first_calls(cell)
    for side in (CANDIDATE, GOLDEN):
        assert played.sides[cell.id, side].figures.get("first_in_process") == charged

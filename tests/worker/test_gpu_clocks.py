"""The CUDA clocks, on a real GPU."""

from contextlib import ExitStack
from time import perf_counter

import pytest

from tests.support import figures_of
from watchd import Study
from watchd.worker.bound import Bound
from watchd.worker.placement import Placement

pytestmark = pytest.mark.gpu


def test_clocks_hold_side_streams_stages_and_launches(project):
    project.write(
        "studies/spin.py",
        """
        import torch
        from watchd import Study

        study = Study(grid={"clock": ["wall", "event", "graph"]}, needs="cuda", clock=lambda clock: clock)
        SIDE = torch.cuda.Stream()

        @study.setup
        def inputs():
            return torch.ones(8, device="cuda")

        @study.variant
        def aside(x):
            with torch.cuda.stream(SIDE):
                torch.cuda._sleep(4_000_000)  # 2 ms or more, and nothing waits for it
            return x + 1

        @study.variant
        def staged(x):
            yield "short", x + 1
            torch.cuda._sleep(100_000_000)  # far longer than a wait for a shared card
            yield "long", x + 2
        """,
    )
    run = project.trigger("--budget", 1, expect=0)
    for clock in ("wall", "event", "graph"):
        assert run.cell("aside", clock=clock)["latency"]["seconds"] > 1.5e-3
        figures = figures_of(run.cell("staged", clock=clock))
        assert figures["launches"] == 3
        assert clock == "graph" or figures["stage:long"] > 10 * figures["stage:short"]
    assert run.json["studies"][0]["gpu"][0]["sm_mhz"] > 0


def test_cold_and_paced_calls_are_timed_singly_and_a_warm_cache_is_named(project):
    project.write(
        "studies/copy.py",
        """
        import torch
        from watchd import Study

        study = Study(
            grid={"how": ["warm", "cold", "paced"]}, needs="cuda", clock="graph", work={"bytes": 1 << 40},
            cold=lambda how: how == "cold", pace=lambda how: 0.01 if how == "paced" else None,
        )

        @study.setup
        def inputs():
            return torch.rand(2 << 20, device="cuda")

        @study.variant
        def double(x):
            return x * 2
        """,
    )
    run = project.trigger("--budget", 1, expect=0)
    warm, cold, paced = (run.cell("double", how=how) for how in ("warm", "cold", "paced"))
    assert [cell["latency"]["spread"]["of"] for cell in (cold, paced)] == ["calls", "calls"]
    assert paced["latency"]["seconds"] < 0.005
    assert "more than the card's" in warm["notes"][0]
    assert next(f["value"] for f in warm["figures"] if f["name"] == "peak_memory") == 8 << 20


def test_a_rotation_runs_under_every_clock_and_its_copies_are_not_the_variant_s_memory(project):
    project.write(
        "studies/rotation.py",
        """
        import dataclasses, torch
        from watchd import Study

        study = Study(
            [{"clock": "graph", "cold": False}, *({"clock": c, "cold": "rotate"} for c in ("graph", "event", "wall"))],
            needs="cuda", context=torch.inference_mode, clock=lambda clock: clock, cold=lambda cold: cold,
        )

        @dataclasses.dataclass(frozen=True)
        class Weights:
            codes: torch.Tensor

        @study.setup
        def inputs():
            return Weights(torch.rand(8 << 20, device="cuda").to(torch.float8_e4m3fn))

        @study.variant
        def flip(weights):
            return ~weights.codes.view(torch.int32)
        """,
    )
    run = project.trigger("--budget", 1, expect=0)
    for clock in ("graph", "event", "wall"):
        cell = run.cell("flip", clock=clock, cold="rotate")
        figures = figures_of(cell)
        assert (cell["outputs"]["verdict"], figures["peak_memory"], figures["launches"]) == ("new", 8 << 20, 1)


def test_a_flush_or_a_rotation_makes_a_call_slower_than_a_warm_one():
    """The quickest of trials of a fixed length. On a shared card a run plans single calls, and a median has waits."""
    torch = pytest.importorskip("torch")

    def quickest(clock, cold):
        study, trials = Study(clock=clock, cold=cold), []
        study.setup(lambda: torch.rand(2 << 20, device="cuda"))
        study.variant(lambda x: x * 2, name="double")
        with ExitStack() as cleanup:
            bound = Bound(Placement(study, {}, {}, 0), study.variants["double"], cleanup)
            bound.first_call()
            timed = bound.clock()
            for _ in range(40):
                start = perf_counter()
                trials.append(timed(16)._replace(output=None))
                assert 16 * trials[-1].seconds < perf_counter() - start  # of one call, and not of a whole rotation
        return min(trials, key=lambda trial: trial.seconds)

    warm, flushed = quickest("graph", False), quickest("graph", True)
    assert (len(warm.singles), len(flushed.singles)) == (0, 16)
    assert flushed.seconds > warm.seconds
    rotated = {clock: quickest(clock, "rotate").seconds for clock in ("graph", "event", "wall")}
    assert min(rotated.values()) > warm.seconds
    assert max(rotated["graph"], rotated["event"]) < 15 * warm.seconds


def test_a_graph_holds_whole_rotations_whatever_a_trial_asks_for():
    import itertools

    torch = pytest.importorskip("torch")
    from watchd.worker.timing.cuda import graph_clock
    from watchd.worker.timing.work import Work

    counts = torch.zeros(5, device="cuda")
    calls = [lambda count=count: count.add_(1) for count in counts]
    clock = graph_clock(Work(itertools.cycle(calls).__next__, False, True, False, False, 0.0, rotation=5))
    for asked, made in ((1, 5), (7, 10), (2, 10), (50, 40)):
        counts.zero_()
        assert clock(asked).made == made
        assert len(set(counts.tolist())) == 1
        assert counts.sum().item() >= made


def test_garbage_that_holds_an_older_graph_does_not_spoil_a_capture():
    torch = pytest.importorskip("torch")
    from watchd.worker.timing.cuda import graph_clock
    from watchd.worker.timing.work import Work

    x, older = torch.ones(8, device="cuda"), [torch.cuda.CUDAGraph()]
    with torch.cuda.graph(older[0]):
        x.add(1)

    def call():
        if torch.cuda.is_current_stream_capturing() and older:
            cycle = [older.pop()]
            cycle.append(cycle)
            del cycle
            assert len([[] for _ in range(100_000)]) == 100_000  # enough to start a collection
        return x + 1

    assert graph_clock(Work(lambda: call, False, True, False, False, 0.0))(1).output.tolist() == [2] * 8


def test_a_variant_may_draw_on_the_gpu_under_every_clock(project):
    project.write(
        "studies/dropout.py",
        """
        import torch
        from watchd import Study

        study = Study(grid={"clock": ["wall", "event", "graph"]}, needs="cuda", clock=lambda clock: clock)
        study.setup(lambda: torch.ones(4096, device="cuda"))
        study.variant(lambda x: torch.nn.functional.dropout(x), name="dropout")
        """,
    )
    results = project.trigger("--budget", 1, expect=0).json["results"]
    assert [result["outputs"]["verdict"] for result in results] == ["new"] * 3


def test_work_that_no_framework_knows_of_is_waited_for(project):
    project.write(
        "studies/driver.py",
        """
        from ctypes import CDLL, byref, c_size_t, c_void_p
        from watchd import Study

        study, SIZE = Study(needs="cuda"), c_size_t(4 << 30)
        cuda, context, memory = CDLL("libcuda.so.1"), c_void_p(), c_void_p()
        assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(byref(context), 0) or cuda.cuCtxSetCurrent(context))
        assert not cuda.cuMemAlloc_v2(byref(memory), SIZE)
        study.variant(lambda: cuda.cuMemsetD8Async(memory, 1, SIZE, None), name="queued")
        study.reference(lambda: cuda.cuMemsetD8Async(memory, 1, SIZE, None) or cuda.cuCtxSynchronize(), name="waited")
        """,
    )
    outcome = project.trigger("--budget", 1, expect=0)
    assert outcome.cell("queued")["latency"]["seconds"] > outcome.cell("waited")["latency"]["seconds"] / 2


def test_the_kernel_clock_leaves_out_gaps_and_flushes_and_the_host_time_is_a_figure(project):
    project.write(
        "studies/gaps.py",
        """
        import time, torch
        from watchd import Study

        study = Study({"cold": [False, True]}, needs="cuda", clock="kernel", cold=lambda cold: cold, devices=1)

        @study.setup
        def inputs():
            return torch.ones(8, device="cuda")

        @study.variant
        def gap(x):
            y = x + 1
            time.sleep(0.003)
            return y + 1

        @study.variant
        def staged(x):
            yield "short", x + 1
            torch.cuda._sleep(4_000_000)
            yield "long", x + 2

        @study.variant
        def idle(x):
            return x
        """,
    )
    run = project.trigger("--budget", 0.1, expect=3)
    for cold in (False, True):
        gap, staged = run.cell("gap", cold=cold), figures_of(run.cell("staged", cold=cold))
        assert 0 < 100 * gap["latency"]["seconds"] < figures_of(gap)["host_time"]
        assert staged["stage:long"] > 100 * staged["stage:short"] > 0
        assert (gap["threads"], gap["devices"]) == (1, 1)
        assert "got no times from CUPTI" in run.cell("idle", cold=cold)["reason"]

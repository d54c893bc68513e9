"""Scripts in each style, run as they are."""

from tests.support import git, needs

STUDY = "from watchd import Study\nstudy = Study()\nstudy.script({})\n"
QUICK = ("--threshold", "0.3")
UNEXPLAINED = "[measure]\nexplain = 0"
LIBRARY = """
    import time

    def scale(values):
        return [value * 2.0 for value in values]

    def wait(values):
        time.sleep(0.0005)
        return len(values)
"""
# FlashInfer's signature and MLX's habits, with no framework to import.
FLASHINFER = """
    def bench_gpu_time(fn, repeat_iters=None, enable_cupti=False, input_args=(), input_kwargs=None, cold_l2_cache=True):
        raise SystemError("the real timer needs a GPU")
"""
HELPER = """
    import time

    def time_fn(fn, *args, **kwargs):
        message = kwargs.pop("msg", fn.__name__)
        start = time.perf_counter()
        for _ in range(100):
            fn(*args, **kwargs)
        return {"message": message, "ms": (time.perf_counter() - start) * 10}
"""
SCRIPT = """
    import argparse, os, random, statistics
    from flashinfer.testing import bench_gpu_time
    from time_utils import time_fn
    import library

    def main():
        parser = argparse.ArgumentParser()
        parser.add_argument("--length", type=int, required=True)
        length = parser.parse_args().length
        random.seed(42)
        for number, n in enumerate([4, 8]):
            values = [random.random() for _ in range(n * length)]
            times = bench_gpu_time(library.scale, input_args=(values,), repeat_iters=3)
            assert len(times) == 3
            rate = n / statistics.median(times)
        assert time_fn(library.wait, [1], msg="wait")["message"] == "wait"
        assert min(bench_gpu_time(lambda: library.wait([]))) >= 0.5
        bench_gpu_time(lambda: os.urandom(8))
        open("results.csv", "w").write(str(rate))

    if __name__ == "__main__":
        main()
"""


def by_label(outcome):
    return {
        " ".join([one["variant"], *(f"{key}={value}" for key, value in one["case"].items())]): one
        for one in outcome.json["results"]
    }


def verdicts(outcome, part):
    return {label: one[part] and one[part]["verdict"] for label, one in by_label(outcome).items()}


def test_a_script_gets_goldens_survives_edits_and_names_what_was_planted(project):
    project.write("library.py", LIBRARY)
    project.write("flashinfer/__init__.py", "")
    project.write("flashinfer/testing/__init__.py", "from flashinfer.testing.utils import bench_gpu_time")
    project.write("flashinfer/testing/utils.py", FLASHINFER)
    project.write("bench/time_utils.py", HELPER)
    project.write("bench/run.py", SCRIPT)
    project.write("studies/run.py", STUDY.format('"bench/run.py", args="--length 3", timers="time_utils.time_fn"'))
    project.commit()
    first = project.trigger(expect=0)
    bits = {"scale n=4": "new", "scale n=8": "new", "wait": "new", "library.wait": "new", "os.urandom(8)": "unchecked"}
    assert verdicts(first, "outputs") == bits
    assert "bits are not watched" in first.cell("os.urandom(8)")["notes"][0]
    assert first.cell("os.urandom(8)")["latency"]["seconds"] > 0
    assert 0.0005 < first.cell("wait")["latency"]["seconds"] < 0.1
    assert git(project.root, "status", "--short") == ""

    project.edit("bench/run.py", "def main():\n", "\n\ndef main():\n    unused = 7\n")
    project.edit("bench/run.py", "[4, 8]", "[2, 4, 6, 8]")
    kept = {label: verdict.replace("new", "exact") for label, verdict in bits.items()}
    added = {"scale n=2": "new", "scale n=6": "new"}
    assert verdicts(project.watchd("compare", "HEAD", "--json", "--outputs-only", expect=0), "outputs") == kept | added

    project.edit("library.py", "2.0", "2.0000001")
    project.edit("library.py", "0.0005", "0.002")
    planted = project.trigger(*QUICK, "--variant", "*wait", "--variant", "sc*e", expect=1)
    assert verdicts(planted, "outputs") == added | {
        "scale n=4": "changed",
        "scale n=8": "changed",
        "wait": "exact",
        "library.wait": "exact",
    }
    slower = {label for label, verdict in verdicts(planted, "latency").items() if verdict == "slower"}
    assert slower == {"wait", "library.wait"}
    assert planted.cell("scale", n=4)["explanation"]["bits"]["where"].startswith("library.py:")

    project.write("watchd.toml", UNEXPLAINED)
    project.edit("library.py", "len(values)", "time.time_ns()")
    loose = project.trigger("--outputs-only", "--variant", "wait", expect=1).cell("wait")["outputs"]
    assert (loose["verdict"], "no longer repeat" in loose["reason"]) == ("changed", True)


def test_what_goes_wrong_in_a_script_is_named_and_stops_no_other_cell(project):
    timer = "def clock(fn):\n    fn()\n"
    project.write("none.py", "print(1)")
    project.write("late.py", timer + "clock(lambda: 1 / 0)\nclock(lambda: abs(-1))\nassert False, 'sums differ'")
    project.write("package/__init__.py", timer)
    probe = "for free in [psutil.virtual_memory().available]:\n    clock(lambda: abs(free))"
    project.write("package/probe.py", f"import psutil\nfrom . import clock\n{probe}")
    project.write("studies/probe.py", STUDY.format('"package/probe.py", timers="package.clock"'))
    project.write("options.py", "import argparse\nargparse.ArgumentParser().parse_args(['--no'])")
    for name in ("none", "late", "options", "absent"):
        project.write(f"studies/{name}.py", STUDY.format(f'"{name}.py", timers="clock"'))
    project.write("studies/outside.py", STUDY.format('"../bench.py"'))
    project.write("studies/mixed.py", STUDY.format('"late.py"') + "study.variant(print)")
    results = project.trigger("--outputs-only", expect=3).json["results"]
    reasons = {(one["study"], one["variant"]): one["reason"] for one in results}
    assert reasons.pop(("late", "abs")) is reasons.pop(("probe", "abs")) is None
    expected = {
        ("none", None): "none.py made no call of a timer that watchd knows",
        ("late", "1 / 0"): "late.py:3: ZeroDivisionError",
        ("late", "(rest of the script)"): "late.py:5: AssertionError: sums differ",
        ("options", None): "options.py exited with 2",
        ("absent", None): "absent.py is not in the build",
        ("outside", None): "from the project's top, and inside it",
        ("mixed", None): "no grid, set-up or variant of its own",
    }
    assert reasons.keys() == expected.keys()
    assert not {key: reason for key, reason in reasons.items() if expected[key] not in reason}


SWEEP = """
    import random
    from flashinfer.testing import bench_gpu_time

    def sweep(bench_one, sizes):
        for size in sizes:
            bench_one([random.random() for _ in range(size)])

    def time_model(model):
        for _ in range(model.repeats):
            model()
"""
SWEEPING = """
    import random
    from flashinfer.testing import bench_gpu_time
    from autotuner import tune
    from shared import sweep, time_model

    def measure(candidate):
        return bench_gpu_time(candidate)

    class Model:
        repeats = 3

        def __call__(self):
            return tune(measure)

    assert tune(measure) == "the real timer"
    random.random()
    sweep(lambda values: bench_gpu_time(lambda: sum(values)), [2, 3])
    time_model(Model())
"""


def test_helpers_in_other_files_shift_no_inputs_and_a_tuner_keeps_the_real_timer(project):
    project.write("flashinfer/__init__.py", "")
    project.write("flashinfer/testing.py", "def bench_gpu_time(fn):\n    return 'the real timer'")
    project.write("autotuner.py", "def tune(timer):\n    return timer(print)")
    project.write("shared.py", SWEEP)
    project.write("bench.py", SWEEPING)
    project.write("studies/bench.py", STUDY.format('"bench.py", timers="shared.time_model"'))
    project.commit()
    project.edit("bench.py", "[2, 3]", "[1, 2, 3]")
    found = verdicts(project.watchd("compare", "HEAD", "--json", "--outputs-only", expect=0), "outputs")
    assert list(found.values()) == ["new", "exact", "exact", "exact"]


TRITON = """
    import torch, triton
    import torch.utils.benchmark as benchmark
    from triton.testing import do_bench

    @triton.testing.perf_report(triton.testing.Benchmark(
        x_names=["M", "N"], x_vals=[2, 4], line_arg="provider", line_vals=["add", "mul"], line_names=["Add", "Mul"],
        plot_name="sums", args={"dtype": torch.float32}))
    def report(M, N, provider, dtype):
        x = torch.rand(M, N, dtype=dtype)
        ms, low, high = do_bench(lambda: getattr(torch, provider)(x, x), quantiles=[0.5, 0.2, 0.8])
        return 1 / ms, 1 / high, 1 / low

    report.run(show_plots=True, print_data=True, save_path="plots")

    def backward():
        x = torch.rand(8, requires_grad=True)
        y, dy = x * FACTOR, torch.rand(8)
        y.register_hook(lambda gradient: gradient.mul_(2))
        assert isinstance(do_bench(lambda: y.backward(dy, retain_graph=True), grad_to_none=[x]), float)
        assert x.grad is not None

    def in_place(x, weight):
        with torch.no_grad():
            assert len(triton.testing.do_bench_cudagraph(lambda: weight.add_(x), return_mode="all")) > 1
        timer = benchmark.Timer("y = w * x * k", "k = 3", globals={"w": weight, "x": x}, label="product")
        assert 0 < timer.blocked_autorange().median < 1

    FACTOR = 3.0
    backward()
    in_place(torch.rand(4), torch.rand(4, requires_grad=True))
"""


@needs("torch", "triton")
def test_tritons_and_pytorchs_timers_keep_their_meaning(project):
    project.write("bench.py", TRITON)
    project.write("studies/bench.py", STUDY.format('"bench.py"'))
    project.write("watchd.toml", UNEXPLAINED)
    project.commit()
    project.edit("bench.py", "FACTOR = 3.0", "FACTOR = 3.5")
    found = verdicts(project.watchd("compare", "HEAD", "--json", "--outputs-only", expect=1), "outputs")
    points = [f"{line} M={size} N={size} dtype=float32 plot=sums" for size in (2, 4) for line in ("add", "mul")]
    shapes = "x=float32[4] weight=float32[4]"
    others = [f"in_place.weight.add_ {shapes}", f"in_place.w * x * k {shapes} label=product"]
    backward = "backward.y.backward(retain_graph=True) dy=float32[8] y=float32[8]"
    assert found == dict.fromkeys([*points, *others], "exact") | {backward: "changed"}


OVERWRITING = """
    import torch
    from triton.testing import do_bench

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x.clone())
            return x * x

        @staticmethod
        def backward(context, dy):
            return context.saved_tensors[0].data.mul_(2 * dy).clone()

    x, dy = torch.rand(8, requires_grad=True), torch.rand(8)
    y = Square.apply(x) + 1
    do_bench(lambda: y.backward(dy, retain_graph=True), grad_to_none=[x])
"""


@needs("torch", "triton")
def test_a_backward_pass_that_overwrites_what_was_saved_has_its_bits_watched(project):
    project.write("bench.py", OVERWRITING)
    project.write("studies/bench.py", STUDY.format('"bench.py"'))
    project.write("watchd.toml", UNEXPLAINED)
    project.commit()
    project.edit("bench.py", "2 * dy", "2.5 * dy")
    found = verdicts(project.watchd("compare", "HEAD", "--json", "--outputs-only", expect=1), "outputs")
    assert list(found.values()) == ["changed"]


COUNTED = """
    import os

    def clock(fn):
        fn()

    for n in range(int(os.environ["CASES"]) + int(open("more/cases").read())):
        clock(lambda: abs(n))
    open({ends!r}, "a").write("x")
"""


def test_a_build_lists_its_cells_once_unless_a_variable_or_its_data_may_choose_them(project, tmp_path, monkeypatch):
    def cells(cases):
        monkeypatch.setenv("CASES", str(cases))
        return len(project.trigger("--outputs-only", expect=0).json["results"])

    project.write("bench.py", COUNTED.format(ends=str(ends := tmp_path / "ends")))
    project.write("more/cases", "0")
    project.write("studies/bench.py", STUDY.format('"bench.py", timers="clock"'))
    assert (cells(2), cells(2), ends.read_text()) == (2, 2, "x")
    project.edit("bench.py", "import os", "import os  # an edit")
    assert (cells(2), ends.read_text()) == (2, "xx")
    assert cells(3) == 3

    project.write("watchd.toml", '[source]\ndata = ["more"]')
    assert cells(3) == 3
    project.write("more/cases", "1")
    assert cells(3) == 4


TUNED = """
    import os
    os.environ["TRITON_INTERPRET"] = "1"
    import torch, triton
    import triton.language as tl

    def bench(call, quantiles):
        open({timed!r}, "a").write(".")
        return [1.0] * 3

    @triton.autotune([triton.Config(dict(BLOCK=block)) for block in (2, 4)], key=["n"], do_bench=bench)
    @triton.jit
    def fill_kernel(out, n, BLOCK: tl.constexpr):
        tl.store(out + tl.arange(0, BLOCK), n)

    for n in (2, 3):
        out = torch.zeros(4)
        triton.testing.do_bench(lambda: fill_kernel[(1,)](out, n) or out)
"""


@needs("torch", "triton")
def test_a_script_does_not_tune_its_kernels_again_to_list_its_cells(project, tmp_path):
    project.write("bench.py", TUNED.format(timed=str(timed := tmp_path / "timed")))
    project.write("studies/bench.py", STUDY.format('"bench.py"'))
    project.trigger("--outputs-only", expect=0)
    assert timed.read_text() == "...."
    project.edit("bench.py", "def bench", "# An edit elsewhere.\ndef bench")
    assert project.trigger("--outputs-only", "--case", "n=2", expect=0).json["results"][0]["status"] == "ok"
    assert timed.read_text() == "...."

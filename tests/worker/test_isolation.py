"""One cell does not spoil another."""

import gc
import random
import shlex
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import needs, run_here
from tests.support.cells import bound, checked, fault, placed
from watchd import Study
from watchd.host.plain_paths import plainly
from watchd.worker.faults import Refusal
from watchd.worker.isolation import settings


def assert_named_and_undone(leaks, blobs):
    for name, leak in leaks:
        study, before = Study(timed=False), settings.read()
        study.variant(lambda leak=leak: [leak(), 1][1], name="leaks")
        assert name in (reason := fault(placed(study), "leaks", blobs)) and reason.startswith("wrong: it left a global")
        assert settings.read() == before


@needs("torch")
def test_pytorch_s_settings(tmp_path):
    import torch

    leaks = [
        ("default dtype (torch.float32 became torch.float64)", lambda: torch.set_default_dtype(torch.float64)),
        ("autocast on cpu", lambda: torch.set_autocast_enabled("cpu", True)),
        ("matmul precision (highest became medium)", lambda: torch.set_float32_matmul_precision("medium")),
        ("matmul precision", lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True)),
        ("cuda.matmul.fp32_precision", lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")),
        ("cudnn.allow_tf32", lambda: setattr(torch.backends.cudnn, "allow_tf32", False)),
        ("cudnn.benchmark", lambda: setattr(torch.backends.cudnn, "benchmark", True)),
        ("flush-to-zero", lambda: torch.set_flush_denormal(True)),
        ("grad mode", lambda: torch.set_grad_enabled(False)),
        ("math attention", lambda: torch.backends.cuda.enable_math_sdp(False)),
    ]
    assert_named_and_undone(leaks, tmp_path)

    def tidy():
        torch.set_float32_matmul_precision("high")
        torch.set_float32_matmul_precision("highest")
        with torch.autocast("cpu"), torch.no_grad(), torch.backends.cudnn.flags(enabled=False):
            return torch.ones(2, 2) @ torch.ones(2, 2)

    study = Study(timed=False)
    study.variant(tidy)
    assert fault(placed(study), "tidy", tmp_path) is None


@needs("jax")
def test_other_settings(tmp_path):
    import jax

    leaks = [("jax_enable_x64", lambda: jax.config.update("jax_enable_x64", True)), ("garbage collection", gc.disable)]
    assert_named_and_undone([*leaks, ("NumPy's error handling", lambda: np.seterr(all="raise"))], tmp_path)


def test_a_prepare_s_settings_hold_for_its_variant_alone_and_a_late_leak_fails():
    def strict():
        with np.errstate(over="raise"):
            yield

    study, late = Study(), iter([False, True])
    study.variant(lambda: np.geterr()["over"], name="own", prepare=strict)
    study.variant(lambda: np.geterr()["over"], name="other")
    study.variant(lambda: next(late) and np.seterr(over="ignore"), name="late")
    placement = placed(study)
    with placement.cleanup:
        own, other, leaks = (bound(placement, name).clock() for name in study.variants)
        assert [clock(2).output for clock in (own, other, own)] == ["raise", "warn", "raise"]
        with pytest.raises(Refusal, match="it left a global setting changed: NumPy's"):
            leaks(1)
        assert other(1).output == "warn"


@needs("torch", "mlx")
def test_a_variant_may_draw_from_the_global_generators(tmp_path):
    import mlx.core as mx
    import torch

    def draws(x):
        return torch.nn.functional.dropout(x), np.random.randn(3), random.random(), mx.random.normal((2,))

    study = Study()
    study.setup(lambda: torch.rand(64))
    study.reference(draws)
    study.variant(draws, name="prepared", prepare=lambda x: [torch.rand(3), x][1])
    study.variant(lambda x: torch.rand(64).equal(x), name="fresh", check=lambda same: not same)
    study.variant(lambda x: [random.seed(5), random.random()], name="seeds")
    assert fault(placed(study), "prepared", tmp_path, "draws") is fault(placed(study), "fresh", tmp_path) is None
    cell, expected = bound(placed(study), "draws"), checked(placed(study), "draws", tmp_path).capture.output.digest
    timed = cell.clock()(3).output
    assert cell.capture(timed).digest != expected == cell.capture(cell.checkable(timed)).digest
    cell = bound(placed(study), "seeds")
    assert cell.checkable(timed := cell.clock()(3).output) is timed


@needs("torch")
@pytest.mark.parametrize("kind", ["torch", "numpy", "spawning", "seeds", "legacy", "python"])
def test_variants_may_share_a_generator(tmp_path, kind):
    import torch

    make, draw = {
        "torch": (lambda: torch.Generator().manual_seed(1), lambda one: torch.rand(3, generator=one)),
        "numpy": (lambda: np.random.default_rng(1), lambda one: one.random(3)),
        "spawning": (lambda: np.random.default_rng(1), lambda one: one.spawn(1)[0].random(3)),
        "seeds": (lambda: np.random.SeedSequence(1), lambda one: one.spawn(1)[0].generate_state(3)),
        "legacy": (lambda: np.random.RandomState(1), lambda one: one.randn(3)),
        "python": (lambda: random.Random(1), lambda one: one.random()),
    }[kind]
    study = Study()
    study.makers = {"kept": make}
    study.setup(lambda: SimpleNamespace(generator=make()))
    study.variant(lambda given: draw(given.generator), name="plain")
    study.variant(lambda given: draw(given.generator), name="copied", mutates=True)
    study.variant(lambda drawn: drawn, name="prepared", prepare=lambda given: draw(given.generator))
    study.variant(draw, name="own", prepare=lambda given: make())
    study.variant(lambda given, kept: draw(kept), name="shared")
    placement = placed(study)
    cells = [bound(placement, name) for name in study.variants]
    outputs = [cell.capture(cell.checkable(cell.clock()(3).output)) for cell in cells * 2]
    assert {output.digest for output in outputs} == {cells[0].capture(draw(make())).digest}


def test_a_changed_shared_value_is_wrong(tmp_path):
    study = Study(timed=False)
    study.makers = {"model": lambda: SimpleNamespace(w=np.ones(2)), "table": lambda: {"a": 1}}
    study.variant(lambda model: model.w.fill(0), name="call")
    study.variant(lambda table: table.setdefault("b", 2), name="adds")
    study.variant(lambda: 1, name="prepare", prepare=lambda model: model.w.fill(0))
    study.variant(lambda b: b, name="memo", prepare=lambda table: table.setdefault("b", 2))
    study.variant(lambda model: model.w.sum(), name="reads")
    found = {name: fault(placed(study), name, tmp_path) for name in study.variants}
    assert found["memo"] is found["reads"] is None
    for name, path in (("call", "model.w"), ("adds", "table.b"), ("prepare", "model.w")):
        assert found[name].startswith(f"wrong: it changed a shared value ({path})")


@needs("torch")
def test_each_case_has_its_own_compile_limit_and_eager_is_a_failure(tmp_path):
    import torch
    import torch._dynamo

    def broken(*_):
        raise RuntimeError("no such kernel")

    plus_one = lambda graph, _: lambda *inputs: [y + 1 for y in graph(*inputs)]  # noqa: E731
    compiled = torch.compile(lambda x: x * 2, dynamic=False, backend=plus_one)
    study = Study(timed=False)
    study.variant(lambda n: compiled(torch.zeros(n)), name="one", check=lambda y: bool(y.all()))
    study.variant(lambda: [compiled(torch.zeros(n)) for n in range(10, 14)], name="many")
    study.variant(lambda: torch.compile(lambda x: x + 1, backend=broken)(torch.ones(1)), name="suppressed")
    try:
        with torch._dynamo.config.patch(recompile_limit=2, accumulated_recompile_limit=3, suppress_errors=True):
            assert [fault(placed(study, n=n), "one", tmp_path) for n in range(2, 7)] == [None] * 5
            with pytest.raises(RuntimeError, match="no such kernel"):
                checked(placed(study), "suppressed", tmp_path)
            with pytest.raises(Refusal, match="hit its recompile limit and fell back to eager"):
                checked(placed(study), "many", tmp_path)
    finally:
        torch._dynamo.utils.counters.clear()


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_thread_s_error_waits_for_the_variant_that_started_it():
    go = threading.Event()
    thread, study = threading.Thread(target=lambda: go.wait() / 0, daemon=True), Study()
    study.variant(lambda: thread.ident or thread.start(), name="starts")
    study.variant(lambda: (go.set(), thread.join()), name="innocent")
    starts = bound(placement := placed(study), "starts")
    bound(placement, "innocent")
    with pytest.raises(Refusal, match="ZeroDivisionError"):
        starts.again()


STUDY = """
    import asyncio, gc, threading, time
    from watchd import Study

    study = Study(timed=False)
    study.variant(gc.disable, name="leaks")
    study.reference(gc.isenabled, name="innocent", check=lambda enabled: enabled)

    @study.variant(check=False)
    def unjoined():
        threading.Thread(target=lambda: time.sleep(0.02) or 1 / 0).start()

    @study.variant(check=False)
    async def task():
        asyncio.ensure_future(asyncio.sleep("long"))
        await asyncio.sleep(0)
"""


def test_in_a_run_only_the_culprits_are_blamed(project):
    project.write("studies/s.py", STUDY)
    results = {result.cell.variant: result for result in run_here(project).results}
    assert [results[name].outputs.verdict for name in ("leaks", "innocent")] == ["wrong", "new"]
    assert "garbage collection (True became False)" in results["leaks"].outputs.reason
    assert results["unjoined"].reason == "studies/s.py:11: ZeroDivisionError: division by zero (in a thread)"
    assert (results["task"].status, results["task"].reason[-11:]) == ("failed", "(in a task)")


def test_compilers_get_their_caches_by_a_path_without_spaces(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "Ada's caches"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    check = "lambda path: shlex.split(path) == [path] and 'Ada' in os.path.realpath(path)"
    variant = f"study.variant(lambda: None, name='v', check=lambda _: ({check})(os.environ['TORCHINDUCTOR_CACHE_DIR']))"
    project.write("studies/s.py", f"import os, shlex, watchd\nstudy = watchd.Study(timed=False)\n{variant}")
    assert [result.outputs.verdict for result in run_here(project).results] == ["unchecked"]
    assert plainly(tmp_path / "a", tmp_path) == tmp_path / "a"


@needs("torch")
def test_inductor_links_against_a_folder_with_a_space(monkeypatch):
    from torch._inductor import cpp_builder

    from watchd.worker.adapters.inductor_paths import quote_libraries

    monkeypatch.setattr(cpp_builder.CppBuilder, "get_command_line", cpp_builder.CppBuilder.get_command_line)
    quote_libraries("/my project/torch/__init__.py")
    options = cpp_builder.BuildOptionsBase("c++", libraries_dirs=["/my project/torch/lib"])
    assert "-L/my project/torch/lib" in shlex.split(cpp_builder.CppBuilder("o", "i.cpp", options).get_command_line())

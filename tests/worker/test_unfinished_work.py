"""Work that a call does in place, or queues on any device, is done when the clock stops."""

import ctypes
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import needs, run_here
from tests.support.cells import bound, placed
from watchd import Study
from watchd.worker import adapters
from watchd.worker.adapters import cuda_driver
from watchd.worker.values.inputs import copier

IN_PLACE = """
    import io
    import mlx.core as mx
    from watchd import Study

    study = Study(timed=False)
    study.setup(lambda: (mx.ones((8, 8)), mx.zeros((8, 8))))
    STATE, UNUSED, written = mx.zeros((8, 8)), mx.ones(3) + 1, []

    def pending(array):
        mx.export_to_dot(graph := io.StringIO(), array)
        return "->" in graph.getvalue()

    def done(_):
        return pending(UNUSED) and not pending(written.pop()())

    @study.variant(mutates=True, check=done)
    def argument(a, out):
        out[:] = a @ a
        written.append(lambda: out)

    @study.variant(check=done)
    def module(a, _):
        global STATE
        STATE = a @ a
        written.append(lambda: STATE)
        return 1
"""


@needs("mlx")
def test_mlx_work_in_place_is_evaluated(project):
    project.write("studies/s.py", IN_PLACE)
    results = run_here(project).results
    assert [(r.status, r.outputs.reason) for r in results] == [("ok", None)] * 2


@needs("mlx")
def test_a_timed_call_leaves_no_mlx_work_in_its_arguments_at_any_stage():
    import mlx.core as mx

    def staged(a, cache):
        cache.keys = a @ a
        yield "write", 1
        yield "look", adapters.owner(a).backlog([cache.keys])

    study = Study()
    study.setup(lambda: (mx.ones((8, 8)), SimpleNamespace()))
    study.variant(staged, mutates=True)
    cell = bound(placed(study), "staged")
    assert len(cell.holders) == 1 and cell.clock()(2).output is None


@needs("mlx")
def test_a_copy_of_an_mlx_array_has_the_same_bits_in_memory_of_its_own():
    import mlx.core as mx

    original = mx.array([-0.0, float("nan"), 1.0])
    first, second = copier((original, original))()
    ours, theirs = (np.asarray(memoryview(one)) for one in (first, original))
    assert first is second and ours.tobytes() == theirs.tobytes() and not np.shares_memory(ours, theirs)


@needs("jax")
def test_jax_work_that_is_left_in_an_argument_is_waited_for():
    import jax.numpy as jnp

    states = []

    def step(state):
        state["w"] = state["w"] @ state["w"]
        states.append(state)
        return 1

    study = Study()
    study.setup(lambda: {"w": jnp.ones((512, 512))})
    study.variant(step, mutates=True)
    bound(placed(study), "step").clock()(1)
    assert states[-1]["w"].is_ready()


# Three GPUs, of which the second is not in use.
DRIVER = """
int started, waited, held, status; long current;
int cuDeviceGetCount(int *count) { *count = 3; return started ? 0 : 3; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuCtxGetCurrent(long *context) { *context = current; return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *active = device != 1; return 0; }
int cuDevicePrimaryCtxRetain(long *context, int device) { *context = 1L << 40 | 1 << device; held++; return 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { held--; return 0; }
int cuCtxPushCurrent_v2(long context) { current = context; return !(context >> 40); }
int cuCtxPopCurrent_v2(long *context) { current = 0; return 0; }
int cuCtxSynchronize(void) { waited |= current; return status; }
int cuGetErrorName(int error, const char **name) { *name = "CUDA_ERROR_ILLEGAL_ADDRESS"; return 0; }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_each_context_of_a_loaded_driver_is_waited_for(tmp_path, monkeypatch):
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "cuda.so"], input=DRIVER.encode(), check=True
    )
    monkeypatch.setattr(cuda_driver, "LIBRARY", str(tmp_path / "cuda.so"))
    monkeypatch.setattr(adapters, "uses_cuda", bool)
    assert cuda_driver.waits() == []
    driver = ctypes.CDLL(cuda_driver.LIBRARY)
    started, waited, held, status = (
        ctypes.c_int.in_dll(driver, name) for name in ("started", "waited", "held", "status")
    )
    assert cuda_driver.waits() == []
    started.value = 1
    adapters.synchronizer()()
    assert (waited.value, held.value, ctypes.c_long.in_dll(driver, "current").value) == (0b101, 0, 0)
    status.value = 700
    with pytest.raises(RuntimeError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        adapters.synchronizer()()

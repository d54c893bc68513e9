"""cold="rotate" on the host. The device's clocks are in test_gpu_clocks.py."""

import gc
import weakref
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import pytest

from tests.support import needs, run_here
from watchd import Study
from watchd.worker.bound import Bound
from watchd.worker.faults import Refusal
from watchd.worker.placement import Placement
from watchd.worker.timing import clocks
from watchd.worker.timing.rotation import copies_of

CACHE = 1 << 20


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    monkeypatch.setattr(clocks, "cache_bytes", lambda: CACHE)


def bound(inputs, call=lambda *_: 0, cold="rotate", **options):
    study = Study(cold=cold)
    study.setup(lambda: inputs)
    study.variant(call, name="v", **options)
    return Bound(Placement(study, {}, {}, 0), study.variants["v"], ExitStack())


def test_calls_go_round_the_copies_in_order_from_trial_to_trial():
    seen, original = [], np.arange(CACHE // 16)
    cell = bound(original, lambda x: seen.append(weakref.ref(x)) or int(x[-1]))
    cell.first_call()
    assert seen.pop()() is original
    clock = cell.clock()
    trials = [clock(calls) for calls in (1, 5, 2, 10)]
    assert [(trial.output, trial.singles) for trial in trials] == [(original[-1], [])] * 4
    addresses = [copy().ctypes.data for copy in seen]
    assert addresses == addresses[:6] * 3
    assert len({*addresses, original.ctypes.data}) == 7
    del clock
    gc.collect()
    assert not any(copy() is not None for copy in seen)


def test_copies_are_counted_by_the_memory_that_a_call_can_read():
    class Holder:
        def __init__(self, array):
            self.array = array

    quarter = np.zeros((256, 1024), np.uint8)
    assert len(copies_of((np.zeros(2 * CACHE, np.uint8),))) == 4
    assert len(copies_of((quarter, quarter.T, np.broadcast_to(quarter, (8, 256, 1024))))) == 12
    assert len(copies_of((quarter[:128],))) == 24
    assert len(copies_of((Holder(quarter), 3))) == 12


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (np.zeros(8), {}, "would need 49,152 copies of 64 bytes .* at most 256; use cold=True"),
        (3, {}, "it has none"),
        (np.zeros(CACHE), {"mutates": True}, "mutates=True needs cold=True"),
        ((np.zeros(CACHE), memoryview(b"")), {}, "could not make 4 copies of the arguments: .*cannot pickle"),
        (np.zeros(CACHE), {"cold": "yes"}, "cold is True, False or 'rotate', not 'yes'"),
    ],
)
def test_what_cannot_rotate_is_refused(inputs, options, message):
    with pytest.raises(Refusal, match=message):
        bound(inputs, **options).clock()


@needs("torch")
def test_frozen_records_of_fp8_tensors_are_copied_in_inference_mode():
    import torch

    @dataclass(frozen=True, slots=True)
    class Weights:
        codes: torch.Tensor
        columns: torch.Tensor

    with torch.inference_mode():
        codes = torch.randn(512, 1024).to(torch.float8_e4m3fn)
        copies = [weights for (weights,) in copies_of((Weights(codes, codes.T[1:]),))]
    assert len({weights.codes.data_ptr() for weights in copies}) == len(copies) == 6
    for weights in copies:
        assert torch.equal(weights.codes.view(torch.uint8), codes.view(torch.uint8))
        assert (weights.columns.data_ptr() - weights.codes.data_ptr(), weights.columns.stride()) == (1, (1, 1024))


def test_a_switch_to_rotation_is_incomparable_and_other_cells_stay_comparable(project):
    project.write(
        "studies/read.py",
        """
        import numpy as np
        from watchd import Study

        COLD = [False, True, "rotate"]
        study = Study({"how": [0, 1, 2]}, cold=lambda how: COLD[how], timed=lambda how: how == 2)
        study.setup(lambda: np.ones(1 << 20))
        study.variant(lambda x: x[:1000].sum(), name="head")
        """,
    )
    assert [one.capture.timing["cold"] for one in run_here(project, budget=0.1).results] == [False, True, "rotate"]
    project.edit("studies/read.py", "True", '"rotate"')
    warm, cold, rotated = run_here(project, budget=0.1).results
    assert (warm.status, cold.status, rotated.outputs.verdict) == ("ok", "incomparable", "exact")
    assert rotated.latency.spread.of == "batches"
    assert cold.reason.endswith("cold was True, is 'rotate'")

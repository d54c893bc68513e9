"""A profile of operators that run on other threads."""

import time
from functools import partial

import pytest

from tests.support import needs
from watchd.worker.explaining.profiling import Profiler


@needs("jax")
def test_the_time_in_which_jax_waits_for_a_core_is_no_place():
    import jax

    if jax.default_backend() != "cpu":
        pytest.skip("on a device, the root is never ranked")
    sort, profiler = partial(jax.jit(jax.numpy.sort), jax.numpy.ones((64, 64))), Profiler()
    sort().block_until_ready()
    # As in the wait for a result, the thread is idle in no function that the tracer sees.
    profiler.turn([sort, partial(time.sleep, 0.2)])
    seconds = dict(zip((branch.name for branch in profiler.tracer.branches), profiler.turns[0], strict=True))
    assert seconds["sort"] > 0 and seconds["(the call)"] < 0.03

"""The shipped arithmetic studies: planted faults through real runs, and summaries from known numbers."""

import runpy
from types import SimpleNamespace

import pytest

from tests.support import REPO, needs

pytestmark = needs("jax")


def shipped(name):
    return runpy.run_path(str(REPO / "studies" / f"{name}.py"))


def cell(variant, seconds=None, speedup=None, figures=None, **case):
    rates = {"items": case.get("batch", 1) / seconds} if seconds else {}
    return SimpleNamespace(
        case=case, variant=variant, seconds=seconds, speedup=speedup, figures=figures or {}, rates=rates
    )


def test_watchd_names_faults_planted_in_the_shipped_code(project):
    project.watchd("init", "--example", "arithmetic", expect=0)
    project.edit("studies/arithmetic.py", '"model": "small"', '"model": "tiny"')
    project.edit("studies/arithmetic.py", 'model != "small"', 'model != "tiny"')
    project.write("watchd.toml", "measure.explain = 0")  # which would compile each operator by itself

    def run(expect):
        cells = ("--case", "dtype=fp16", "--variant", "jit_step", "--variant", "kv_cache")
        # Compiling is most of this test, and cuBLAS has no matmul for the planted sums.
        env = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "JAX_PLATFORMS": "cpu"}
        return project.trigger("arithmetic", *cells, env=env, expect=expect)

    first = run(0).cell("kv_cache")
    assert first["outputs"]["verdict"] == "new"
    assert {figure["name"]: figure["value"] for figure in first["figures"]}["token_agreement"] > 0.95

    # Both variants get the narrower sums, but only one has a cache.
    project.edit("kernels/arithmetic/model.py", "ACCUMULATE = jnp.float32", "ACCUMULATE = jnp.float16")
    project.edit(
        "kernels/arithmetic/model.py", "[1], v, start, axis=2)", "[1], v, start - (tokens.shape[1] == 1), axis=2)"
    )
    second = run(1)
    uncached, cached = (second.cell(name)["outputs"] for name in ("jit_step", "kv_cache"))
    assert (uncached["verdict"], uncached["cause"]) == ("changed", "code")
    assert cached["verdict"] == "wrong"
    assert "over the same tokens its logits are off" in cached["reason"]


def test_the_check_refuses_small_faults_and_other_tokens():
    import jax
    import numpy as np

    from kernels.arithmetic.decoding import kv_cache
    from studies._arithmetic import host_inputs, placed, verify

    weights, prompts = placed(host_inputs("small", 1))
    right = jax.device_get(kv_cache(weights, prompts, 19))
    verify(right, "small", "fp32")
    # TF32 keeps 10 bits of each operand, as fp16 does.
    rounded = placed(jax.tree.map(lambda weight: np.asarray(weight).astype(np.float16).astype(np.float32), weights))
    with pytest.raises(AssertionError, match="logits are off"):
        verify(kv_cache(rounded, prompts, 19), "small", "fp32")
    for fault in (np.nan, 0.3):
        logits = right["logits"].copy()
        logits[0, 7, 3] -= fault
        with pytest.raises(AssertionError, match="most at step 7"):
            verify(right | {"logits": logits}, "small", "bf16", "int8")
    tokens = right["tokens"].copy()
    tokens[0, -1] ^= 1
    with pytest.raises(AssertionError, match="not those of its largest logits"):
        verify(right | {"tokens": tokens}, "small", "fp32")


def test_scaling_and_waste_are_worked_out_from_the_cells():
    from studies import _arithmetic_tables as tables

    times = {("jit_step", 1): 0.008, ("jit_step", 8): 0.032, ("jit_full", 8): 0.016, ("kv_cache", 1): 0.001}
    times |= {("kv_cache", 8): 0.002, ("kv_cache", 32): 0.004}
    speedups = {("jit_full", 8): 2.0, ("kv_cache", 8): 16.0}
    cells = [
        cell(variant, seconds, speedups.get((variant, batch)), model="10m", dtype="fp32", batch=batch)
        for (variant, batch), seconds in times.items()
    ] + [cell("kv_cache", model="10m", dtype="bf16", batch=8)]
    assert [row["efficiency"] for row in tables.scaling(cells)] == [None, None, "25%", None, "50%", "25%"]
    assert [(row["variant"], row["batch"], row["reaches"]) for row in tables.best(cells)] == [
        ("kv_cache", 1, "1 ms"),
        ("kv_cache", 32, "8,000 examples/s"),
        ("kv_cache", 8, "50%"),
    ]
    (row,) = tables.waste(cells)
    assert (row["over jit_step, measured"], row["over jit_full, measured"]) == (16, 8)
    assert row["gain, estimated"] == pytest.approx(19, rel=1e-3)
    assert list(tables.best(cells[-1:])) == []


@pytest.mark.parametrize(
    ("gains", "expected"),
    [((0.5, 1.2, 0.9, 3), 128), ((2, 3, 4, 5), 1), ((1.02, 2, 3, 4), 8), ((0.1, 0.2, 1.2, 0.9), "none of them")],
)
def test_the_crossover_is_where_the_gpu_stays_ahead(gains, expected):
    cells = [cell("gpu", 1, gain, batch=batch) for batch, gain in zip((1, 8, 32, 128), gains, strict=True)]
    for one in cells:
        one.speedup_low = 0.9 * one.speedup
    (row,) = shipped("arithmetic_crossover")["crossover"](cells)
    assert row["GPU ahead from"] == expected


def test_a_growing_prefix_compiles_at_every_step_and_a_padded_one_once():
    import jax

    study = shipped("arithmetic_compilation")
    try:
        inputs = study["inputs"]("tiny", 2, 2)
        for name in ("jit_step", "growing", "growing"):
            study[name](*inputs)
    finally:
        jax.monitoring.unregister_event_duration_listener(study["count"])
    assert (study["compiles"]("jit_step"), study["compiles"]("growing")) == (1, 2)


def test_one_cached_query_gives_the_last_row_of_attention():
    import numpy as np

    study = shipped("arithmetic_attention")
    q, k, v = inputs = study["inputs"]("small", 1, 19)
    shares = np.exp(np.asarray(k[0, 0], np.float64) @ np.asarray(q)[0, 0, -1] / np.sqrt(q.shape[-1]))
    for name in ("whole_prefix", "cached_query"):
        row = np.asarray(study[name](*inputs))[0, 0, 0]
        np.testing.assert_allclose(row, shares @ np.asarray(v)[0, 0] / shares.sum(), rtol=0, atol=1e-6)


def test_the_host_study_profiles_the_loop_and_prices_its_dispatches():
    study = shipped("arithmetic_host")
    weights, prompts = study["inputs"]("small")
    assert "(dispatch)" in study["profile"](lambda: study["dispatch"](weights, prompts))
    (row,) = study["overhead"]([cell("jit_step", 2e-3), cell("jit_full", 1.6e-3, 1.25), cell("dispatch", 1e-5, 200)])
    assert list(row.values()) == [pytest.approx(10), 20, "10.0%", "20.0%"]


def test_simulations_are_labelled_so(project):
    project.watchd("init", "--example", "arithmetic", expect=0)
    run = project.trigger("arithmetic_serving", expect=0)
    assert {figure["kind"] for result in run.json["results"] for figure in result["figures"]} == {"simulated"}
    assert "Simulated, not measured" in run.out

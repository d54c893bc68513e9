"""Lazy and asynchronous work of JAX and MLX falls inside the timing, whole and stage by stage."""

from types import SimpleNamespace

import pytest

from tests.support import needs, run_here

STUDY = """
    {imports}
    from watchd import Study
    from watchd.worker.timing import warmup

    warmup.PROBE_CALLS = 16  # there is no slow start to outlast
    study = Study()
    study.setup(lambda: xp.ones(({size}, {size})) * 0.5)

    @study.reference
    def forced(x):
        out = x @ x
        out[0, 0].item()
        return out

    study.variant(lambda x: x @ x, name="lazy")
    study.variant(lambda x: {{"deep": [1, (x @ x,)]}}, name="nested", check=False)
    study.variant(lambda product: product, name="prepared", prepare=lambda x: x @ x)

    class Held:  # as a library's KV cache holds its arrays
        def __init__(self, x):
            self.layers = [{{"keys": x @ x}}]

    study.variant(lambda held: held.layers[0]["keys"], name="held", prepare=Held)

    @study.variant
    def staged(x):
        yield "before", x
        yield "object", Held(x)
        yield "product", (out := x @ x)
        yield "after", out

    @study.metric(unit="s", better=None)
    def preparing(prepare_seconds):
        return prepare_seconds

    @study.summary
    def interval(cells):
        return [{{"low": c.speedup_low, "speed-up": c.speedup, "high": c.speedup_high}} for c in cells[1:2]]
"""


@pytest.mark.parametrize(
    ("imports", "size"),
    [
        pytest.param("import jax.numpy as xp", 400, marks=needs("jax"), id="jax"),
        pytest.param("import mlx.core as xp", 200, marks=needs("mlx"), id="mlx"),
    ],
)
def test_lazy_work_is_charged_to_the_call_the_stage_or_the_prepare_that_asked_for_it(project, imports, size):
    project.write("studies/lazy.py", STUDY.format(imports=imports, size=size))
    report = run_here(project, budget=10)  # with less, a round has two trials, and one preemption moves their median
    results = {result.cell.variant: result for result in report.results}
    figures = {name: {figure.name: figure.value for figure in result.figures} for name, result in results.items()}
    # Dispatch alone would be a hundred times as fast as the work.
    work = results["forced"].latency.seconds / 5
    for name in ("lazy", "nested", "staged"):
        assert results[name].latency.seconds > work
    assert min(figures["staged"]["stage:product"], figures["staged"]["stage:object"]) > work
    assert max(figures["staged"]["stage:before"], figures["staged"]["stage:after"]) < work
    for name in ("prepared", "held"):
        assert figures[name]["preparing"] > work > results[name].latency.seconds
    (row,) = report.studies[0].summaries[0].rows
    assert row["low"] < row["speed-up"] < row["high"]
    assert "preparing" not in figures["lazy"]


@needs("jax")
def test_a_donated_input_is_named_and_an_object_may_keep_one():
    import jax

    from watchd.worker.faults import Refusal
    from watchd.worker.timing.waiting import settle
    from watchd.worker.values.inputs import state_of

    old = jax.numpy.ones(64)
    holder = SimpleNamespace(old=old, new=jax.jit(lambda x: x + 1, donate_argnums=0)(old))
    assert settle(holder).new.is_ready()
    with pytest.raises(Refusal, match="declare mutates=True"):
        state_of((old,))


@needs("mlx")
def test_a_host_variant_s_memory_is_seen_though_its_study_imports_mlx(project):
    variant = "study.variant(lambda: len(b'1' * (size << 20)), name='host')"
    project.write("studies/s.py", f"import mlx.core, watchd\nstudy = watchd.Study()\nsize = 16\n{variant}")
    (result,) = run_here(project, budget=0.01).results
    assert {figure.name: figure.value for figure in result.figures}["peak_memory"] > 15 << 20

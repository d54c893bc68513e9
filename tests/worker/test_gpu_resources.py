"""A real GPU's memory, its faults, and workers that share it."""

import pytest

from tests.support import figures_of, opened

pytestmark = pytest.mark.gpu


def test_a_bad_kernel_fails_only_its_own_cell(project):
    project.edit("watchd.toml", "[measure]\n", "[measure]\ngpu_memory_mb = 1024\n")
    project.write(
        "studies/faults.py",
        """
        import torch, triton, triton.language as tl
        from watchd import Study

        study = Study(needs="cuda", timed=False)

        @triton.jit
        def stray(x):
            tl.store(x + (1 << 40), 1.0)

        @study.setup
        def inputs():
            return torch.rand(1 << 16, device="cuda")

        @study.reference
        def good(x):
            return x * 2

        @study.variant
        def uninitialised(x):
            return torch.empty_like(x)

        @study.variant
        def scribbles(x):
            out = x * 2
            x[5] = 0
            return out

        @study.variant
        def illegal(x):
            stray[(1,)](x)
            return x * 2

        @study.variant
        def greedy(x):
            return torch.zeros(1 << 30, device="cuda")[: len(x)]

        @study.variant
        def after(x):
            return x + x
        """,
    )
    run = project.trigger(expect=1)
    assert "illegal memory access" in run.cell("illegal")["reason"]
    assert "out of memory" in run.cell("greedy")["reason"]
    assert [run.cell(name)["outputs"]["verdict"] for name in ("uninitialised", "scribbles", "after")] == [
        "wrong",
        "wrong",
        "new",
    ]


def test_compilers_share_the_card(project):
    project.write(
        "studies/shared.py",
        """
        import torch, triton, triton.language as tl
        from watchd import Study

        study = Study({"n": [16, 32, 64, 128]}, needs="cuda", timed=False, compilers=4)

        @triton.jit
        def double(x, out, N: tl.constexpr):
            tl.store(out + tl.arange(0, N), 2 * tl.load(x + tl.arange(0, N)))

        study.setup(lambda n: torch.rand(n, device="cuda"))
        study.reference(lambda x: x * 2, name="eager")

        @study.variant
        def kernel(x, n):
            double[(1,)](x, out := torch.empty_like(x), n)
            return out
        """,
    )
    results = project.trigger(expect=0).json["results"]
    assert [result["outputs"]["verdict"] for result in results] == ["new"] * 8
    assert {(one["name"], one["value"]) for result in results for one in result["figures"]} == {("launches", 1)}
    assert len(list(opened(project).cache.rglob("caches/triton/*/double.cubin"))) == 4


@pytest.mark.parametrize("allocator", ["backend:native", "backend:cudaMallocAsync"])
def test_a_leak_and_the_peak_are_seen_on_the_device(project, allocator):
    project.write(
        "studies/keeps.py",
        """
        import torch
        from watchd import Study

        study, KEPT = Study(needs="cuda"), []

        @study.variant
        def keeps():
            KEPT.append(torch.zeros(1 << 12, device="cuda"))
            return torch.ones(1 << 24, device="cuda").sum()
        """,
    )
    run = project.trigger("--budget", 0.1, expect=0, env={"PYTORCH_CUDA_ALLOC_CONF": allocator})
    figures = figures_of(run.cell("keeps"))
    assert figures["device_leak"] == pytest.approx(1 << 14, rel=0.05)
    assert figures["peak_memory"] == pytest.approx(1 << 26, rel=0.05)


def test_jax_gets_its_device_memory_and_a_cold_cache(project):
    project.write(
        "studies/reads.py",
        """
        import jax, jax.numpy as jnp
        from watchd import Study
        from watchd.worker.adapters import for_jax

        study = Study({"cold": [False, True, "rotate"]}, needs="cuda", cold=lambda cold: cold)

        @study.setup
        def inputs():
            jnp.ones(1 << 26).block_until_ready()  # an earlier and higher peak
            return jnp.ones(1 << 22)

        study.variant(jax.jit(lambda x: x * 2), name="double")

        @study.metric(better=None)
        def flushed():
            return for_jax._ballast.cache_info().hits
        """,
    )
    run = project.trigger("--budget", 0.1, expect=0)
    for cold in (False, True, "rotate"):
        assert figures_of(run.cell("double", cold=cold))["peak_memory"] == pytest.approx(1 << 24, rel=0.1)
    assert figures_of(run.cell("double", cold=True))["flushed"] > 0


def test_counting_launches_is_no_leak_of_the_next_cell(project):
    project.write(
        "studies/many.py",
        """
        import torch
        from watchd import Study

        study = Study({"steps": [100, 200]}, needs="cuda")
        study.setup(lambda: torch.ones(8, device="cuda"))

        @study.variant
        def adds(x, steps):
            for _ in range(steps):
                x = x + 1
            return x
        """,
    )
    figures = [figures_of(result) for result in project.trigger("--budget", 0.1, expect=0).json["results"]]
    assert [(one["launches"], one.get("host_leak")) for one in figures] == [(100, None), (200, None)]

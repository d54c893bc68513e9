"""Verdicts on outputs, with the ways in which a wrong one slips past a simpler check."""

import shutil

import pytest

from tests.support import Workspace, needs, opened, outputs, run_here, sql
from watchd import Study
from watchd.report.headline import headline
from watchd.worker.bound import Bound
from watchd.worker.placement import Placement
from watchd.worker.timing.work import Trial
from watchd.worker.trials import Trials

HEAD = "import itertools, os, pathlib, random\nimport numpy as np\nfrom watchd import Study\n"
TRAPS = """
study = Study(timed=False)
study.setup(lambda: np.random.rand(1000) * 4e-6)
buffer, calls = np.empty(1000), itertools.count()

def into_buffer(x, by=2):
    return np.multiply(x, by, out=buffer)

study.reference(into_buffer)
study.variant(lambda x: into_buffer(x, 3), name="same_buffer", rtol=1e-9)
study.variant(lambda x: into_buffer(x, 3), name="same_buffer_checked", check=lambda a, b: np.allclose(a, b, 1e-9, 0))
study.variant(lambda x: x + x, name="loose", atol=1e-2)
study.variant(lambda x: x + x, name="tight", atol=1e-12)
study.variant(lambda x: np.empty_like(x), name="uninitialised", rtol=1e-9)
study.variant(lambda x: x * np.nan, name="nans", atol=1)
study.variant(lambda x: x[:3] * np.inf, name="infinite", check=False)
study.variant(lambda x: (x + x)[None], name="broadcasts", atol=1)
study.variant(lambda x: None, name="nothing")
study.variant(lambda x: next(calls), name="by_call", check=False)
study.variant(lambda x: os.getpid(), name="by_process", check=False)
study.variant(lambda x: hash("a"), name="by_hash_seed", check=False)
study.variant(lambda x: next(calls), name="too_noisy", check=False, deterministic=False, atol=0.5)

@study.variant(check=False)
def autotuned(x):
    choice = pathlib.Path(os.environ["TRITON_CACHE_DIR"], "choice")
    if not choice.exists():
        choice.parent.mkdir(parents=True, exist_ok=True)
        choice.write_text(str(os.getpid()))
    return choice.read_text()
"""
UNSEEDED = """
study = Study(timed=False)
study.setup(lambda: np.random.default_rng().random())
study.variant(lambda x: x, name="unseeded")
"""


@pytest.fixture(scope="module")
def traps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traps")
    project = Workspace(folder / "project")
    project.write("studies/traps.py", HEAD + TRAPS)
    project.write("studies/unseeded.py", HEAD + UNSEEDED)
    return project.trigger(env={"WATCHD_LOCK": str(folder / "lock")}, expect=1)


@pytest.mark.parametrize(
    ("variant", "verdict"),
    [
        *((name, "wrong") for name in ("same_buffer", "same_buffer_checked", "uninitialised")),
        *((name, "wrong") for name in ("nans", "broadcasts", "nothing")),
        *((name, "unstable") for name in ("by_call", "by_process", "by_hash_seed", "too_noisy")),
        *((name, "unstable") for name in ("autotuned", "unseeded")),
    ],
)
def test_caught_before_a_golden_is_recorded(traps, variant, verdict):
    assert (traps.cell(variant)["outputs"]["verdict"], traps.cell(variant)["became_golden"]) == (verdict, False)


def test_a_tolerance_that_zeros_would_pass_is_warned_of(traps):
    assert "zeros would pass" in traps.cell("loose")["notes"][0]
    assert traps.cell("tight")["notes"] == []


def test_a_new_golden_that_is_not_finite_is_warned_of(traps):
    assert traps.cell("infinite")["notes"] == ["the output is NaN or infinite in 3 of its elements"]


@pytest.mark.parametrize("framework", ["numpy", pytest.param("torch", marks=needs("torch"))])
def test_uninitialised_memory_that_held_the_right_answer_is_wrong(project, framework):
    project.write(
        "studies/s.py",
        f"""
        import {framework} as xp
        from watchd import Study

        study = Study(grid={{"n": [8, 100, 5000]}}, timed=False)
        study.setup(lambda n: xp.ones(n))
        study.reference(lambda x: x + x, name="right")
        study.variant(lambda x: xp.empty_like(x), name="lazy")
        """,
    )
    results = run_here(project).results
    assert [result.outputs.verdict for result in results] == ["new", "wrong"] * 3


def test_a_variant_that_is_right_at_first_and_wrong_later(project):
    project.write(
        "studies/s.py",
        HEAD
        + """
study, calls = Study(), itertools.count()
study.reference(lambda: 1, name="right")
study.variant(lambda: 1 if next(calls) < 100 else 2, name="later")
""",
    )
    found = outputs(run_here(project, budget=0.1))["later"]
    assert (found.verdict, found.reason) == ("wrong", "not bit-equal to the reference in a later call")


def test_a_variant_that_got_faster_by_doing_nothing_is_neither_praised_nor_promoted(project):
    project.write("watchd.toml", "[measure]\nratchet = true")
    project.write("studies/s.py", "import kernel, watchd\nstudy = watchd.Study()\nstudy.variant(kernel.total)")
    project.write("kernel.py", "def total(): return sum(range(5000))")
    run_here(project, budget=0.1)
    project.write("kernel.py", "def total(): return 0")
    report = run_here(project, threshold=0.3, budget=120)
    (result,) = report.results
    assert (result.latency.verdict, result.outputs.verdict) == ("faster", "changed")
    assert "changed" in headline(report)[0] and "faster" not in " ".join(headline(report))
    assert sql(project, "SELECT action FROM goldens") == [("new",)]


def test_against_the_golden(project):
    project.write(
        "studies/s.py",
        HEAD
        + """
import kernel
study = Study(timed=False)
study.setup(lambda: np.random.rand(4, 3).astype("f4"))
for name in kernel.OUTPUTS:
    study.variant(kernel.OUTPUTS[name], name=name, atol=1e-3, deterministic="noisy" not in name)
""",
    )
    kernel = """
        import os
        import numpy as np
        NEW = {}
        def ulp(x):
            x = x.copy()
            x.view("u4")[2, 1] += NEW
            return {{"logits": x, "count": 1}}
        OUTPUTS = dict(
            ulp=ulp,
            layout=lambda x: {{"b": 1, "a": np.asfortranarray(x)}} if NEW else {{"a": x, "b": 1}},
            dtype=lambda x: x.astype("f8") if NEW else x,
            shape=lambda x: x.ravel() if NEW else x,
            structure=lambda x: [x] if NEW else (x,),
            none=lambda x: None if NEW else x,
            noisy=lambda x: 1 + NEW * 1e-4 + os.getpid() * 1e-12,
            noisy_far=lambda x: 1 + NEW * 1e-2 + os.getpid() * 1e-12,
            variable=lambda x: os.environ.get("FLAVOUR", ""),
        )
    """
    project.write("kernel.py", kernel.format(0))
    assert {found.verdict for found in outputs(run_here(project)).values()} == {"new"}
    project.write("kernel.py", kernel.format(1))
    outcome = project.trigger(env={"FLAVOUR": "other"}, expect=1)
    found = {result["variant"]: result["outputs"] for result in outcome.json["results"]}
    assert {name: (one["verdict"], one["cause"]) for name, one in found.items()} == {
        **dict.fromkeys(("ulp", "dtype", "shape", "structure", "none", "noisy_far"), ("changed", "code")),
        "layout": ("exact", None),
        "noisy": ("close", None),
        "variable": ("changed", "environment"),
    }
    (difference,) = found["ulp"]["differences"]
    assert (found["ulp"]["differing"], found["ulp"]["max_ulp"]) == (1, 1)
    assert (difference["output"], difference["first"][0]["index"]) == ("logits", [2, 1])


def test_a_package_or_data_that_changes_the_bits_is_named(project, tmp_path, monkeypatch):
    packages = Workspace(tmp_path / "packages")
    packages.write("blas.py", "VALUE = 1")
    packages.write("blas-1.0.dist-info/METADATA", "")
    monkeypatch.syspath_prepend(packages.root)
    monkeypatch.setenv("PYTHONPATH", str(packages.root))
    project.write("watchd.toml", '[source]\ndata = ["weights"]')
    project.write("weights", "1")
    project.write("studies/s.py", "import blas, watchd\nstudy = watchd.Study(timed=False)\n")
    with (project.root / "studies/s.py").open("a") as study:
        study.write("study.variant(lambda: (blas.VALUE, open('weights').read()), name='v')")
    run_here(project)

    project.write("weights", "2")
    found = outputs(run_here(project))["v"]
    assert found.cause == "environment" and "data weights changed" in found.reason

    project.write("weights", "1")
    packages.write("blas.py", "VALUE = 22")
    (packages.root / "blas-1.0.dist-info").rename(packages.root / "blas-2.0.dist-info")
    found = outputs(run_here(project))["v"]
    assert found.cause == "environment" and "blas 1.0 → 2.0" in found.reason


def test_past_the_stated_size_only_digests_are_stored_and_a_change_is_still_located(project):
    project.write("watchd.toml", "[measure]\nstore_output_mb = 1")
    project.write(
        "studies/s.py",
        HEAD
        + "import kernel\nstudy = Study(grid={'n': [1 << 20, (1 << 20) + 1]}, timed=False)\n"
        + "for name in 'ab': study.variant(lambda n: np.arange(n) < kernel.ONES, name=name)",
    )
    project.write("kernel.py", "ONES = 1")
    run_here(project)
    assert sql(project, "SELECT octet_length(data) FROM blobs WHERE octet_length(data) > 9999") == [(1 << 20,)]
    assert max(path.stat().st_size for path in (opened(project).cache / "blobs").iterdir()) == 1 << 20
    shutil.rmtree(opened(project).cache)
    project.write("kernel.py", "ONES = 3")
    found = [(result.outputs.verdict, result.outputs.differing) for result in run_here(project).results]
    assert found == [("changed", 2)] * 4


def test_a_noisy_output_of_which_only_a_digest_is_stored_is_close_and_not_exact(project):
    project.write("watchd.toml", "[measure]\nstore_output_mb = 0")
    project.write(
        "studies/s.py",
        HEAD
        + "study = Study(timed=False)\n"
        + "noisy = lambda: 1 + np.random.default_rng().random(8) / 1e6\n"
        + "for name, call in {'noisy': noisy, 'steady': lambda: np.ones(8)}.items():\n"
        + "    study.variant(call, name=name, deterministic=False, atol=1e-5)",
    )
    run_here(project)
    assert {name: found.verdict for name, found in outputs(run_here(project)).items()} == {
        "noisy": "close",
        "steady": "exact",
    }


@pytest.mark.parametrize(("size", "kept"), [(8, list(range(40))), (3 << 20, [0, 39])], ids=["small", "large"])
def test_a_noisy_variant_s_first_outputs_leave_room_for_its_later_ones(tmp_path, size, kept):
    study, made = Study(), (bytes([number]) * size for number in range(40))
    study.variant(lambda: 0, name="noisy", deterministic=False, atol=1)
    placement, trials = Placement(study, {}, {}, 0), Trials("another digest", True, tmp_path)
    trials.bound = Bound(placement, study.variants["noisy"], placement.cleanup)
    trials.clock = lambda _: Trial(1.0, [], {}, next(made))
    for number in range(40):
        trials.run(1, 0, True, number == 39)
    digests = [sample.output.arrays[0].digest for sample in trials.report().unexpected_outputs]
    assert [(tmp_path / digest).read_bytes()[0] for digest in digests] == kept


def test_a_noisy_output_keeps_its_structure_and_a_check_keeps_its_default(project):
    project.write(
        "studies/s.py",
        HEAD
        + "import kernel\nstudy = Study(timed=False)\nstudy.reference(lambda: 1.0, name='one')\n"
        + "study.variant(lambda: kernel.OUT, name='noisy', deterministic=False, atol=0.1, check=False)\n"
        + "study.variant(lambda: 1.9, name='far', check=lambda out, tol=1e-3: abs(out - 1) < tol)",
    )
    project.write("kernel.py", "OUT = (1.0, 2.0)")
    assert outputs(run_here(project))["far"].verdict == "wrong"
    project.write("kernel.py", "OUT = {'0': 1.0, '1': 2.0, 'z': None}")
    assert outputs(run_here(project))["noisy"].verdict == "changed"


def test_a_misspelt_threshold_fails_its_cell(project):
    study = "study = Study(timed=False, thresholds={'stage:a': 0.1, 'abs': 0.1})\nstudy.metric(lambda: 1, name='abs')\n"
    variants = "study.variant(int, name='right')\nstudy.variant(int, name='typo', thresholds={'peak_mem': 0.1})"
    project.write("studies/s.py", HEAD + study + variants)
    right, typo = run_here(project).results
    assert (right.status, typo.status) == ("ok", "failed") and "'peak_mem'" in typo.reason

"""Verdicts on outputs, with the ways in which a wrong one slips past a simpler check."""

import shutil
import subprocess
import sys
from dataclasses import replace

import msgspec
import pytest

from tests.support import REPO, Workspace, needs, opened, run_here, sql
from watchd import Study
from watchd.goldens.moves import promote
from watchd.judge.findings.symptoms import exit_status
from watchd.judge.outputs.inputs import folded, naming_inputs
from watchd.judge.outputs.verdicts import compare
from watchd.records.builds import Capture, Input, Output, Selection
from watchd.report.documents import markdown
from watchd.report.headline import findings_in, headline
from watchd.worker.placement import Bound, Placement
from watchd.worker.timing.work import Trial
from watchd.worker.trials import Trials
from watchd.worker.values.outputs import capture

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


def outputs(report):
    assert {result.status for result in report.results} == {"ok"}, [result.reason for result in report.results]
    return {result.cell.variant: result.outputs for result in report.results}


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


@pytest.mark.slow
def test_large_outputs_take_at_most_three_times_their_size():
    argv = [sys.executable, "-m", "benchmarks.large_outputs", "--mib", "160", "--untimed"]
    done = subprocess.run(argv, cwd=REPO, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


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


def test_differences_keep_their_order_and_name_keys_and_inputs(project):
    project.write(
        "studies/s.py",
        HEAD
        + "import kernel\nstudy = Study(timed=False)\nstudy.setup(kernel.inputs)\n"
        + "study.variant(lambda x, weights, flag: kernel.OUT, name='v')\n"
        + "study.variant(lambda x, weights, flag: weights['w3'].fill(7), name='writes')",
    )
    kernel = """
        import numpy as np
        NEW = {}
        def inputs():
            return np.ones(3 + NEW, "f4"), {{f"w{{n}}": np.full(2, NEW * (n == 5)) for n in range(20)}}, NEW or None
        OUT = {{f"layer{{n}}": 1.0 + NEW * n * (n > 1) for n in range(30)}}
        OUT |= {{"kv": [np.ones(2), np.ones(2)], "layer20": np.nan}} if NEW else {{"scale": 1}}
    """
    project.write("kernel.py", kernel.format(0))
    assert "it changed its inputs (weights.w3)" in outputs(run_here(project))["writes"].reason
    project.write("kernel.py", kernel.format(1))
    report = run_here(project)
    found = outputs(report)["v"]
    structure, *arrays = found.differences
    assert (structure.added, structure.removed) == (("kv",), ("scale",))
    assert [one.output for one in arrays] == [f"layer{n}" for n in range(2, 11)]
    assert (found.count, found.max_abs, found.relative, found.nonfinite) == (28, 29.0, 29.0, 1)
    named = "x was float32[3] and is float32[4], weights.w5 has other values, flag was None and is int64"
    assert found.reason.endswith(named)
    assert all(words in markdown(report) for words in ("added kv; removed scale; output layer2:", "27 more outputs"))
    assert any("and 20 more outputs" in page.read_text() for page in opened(project).site.rglob("*.html"))
    assert [one.name for one in report.results[0].capture.given] == ["x", "weights", "flag"]


def test_the_order_of_keys_is_no_part_of_a_digest(tmp_path):
    one, other = ({"b": 1.0, "a": {1: 2, "1": 3}}, {"a": {"1": 3, 1: 2}, "b": 1.0})
    one, other = (msgspec.convert(capture(value, tmp_path), Output, from_attributes=True) for value in (one, other))
    assert [array.name for array in one.arrays] == ["b", "a.1", "a.1"]
    assert one == other and not compare(one, other, lambda *_: None)
    # As stored goldens have it.
    assert one.digest == "cb3afa315aba3ddf2c718e80b5766351967057c7f72ddfaecf9c30d99b553b6a"


def test_inputs_that_the_environment_changed_are_named_from_the_stored_golden():
    def given(mark):
        leaves = [Input(f"0.w{n}", f"model.w{n}", "float32[2]", mark * (n == 3)) for n in range(20)]
        return Capture("", mark, {}, None, (*leaves, Input("1", "x", "float32[2]", "")))

    stored, ours = folded(given("a")), given("b")
    assert naming_inputs("they differ", stored, ours, ours) == "they differ: model has other values"
    nameless = replace(stored, given=())
    assert naming_inputs("they differ", nameless, given("a"), ours) == "they differ: model.w3 has other values"
    assert naming_inputs("they differ", nameless, None, ours) == "they differ"


DEGENERATE = """
study = Study(timed=False)
study.reference(lambda: {"out": np.full(4, 1e-6), "bias": np.zeros(2)}, name="right")
study.variant(lambda: {"bias": -np.zeros(2), "out": np.arange(4) * 1e-6}, name="near", atol=1e-3)
study.variant(lambda: {"out": np.zeros(4), "bias": np.zeros(2)}, name="zeros", atol=1e-3)
study.variant(lambda: {"out": np.zeros(4)}, name="zeros_checked", check=lambda out, right: True)
for name, value in dict(
    unrelated={"out": np.zeros(4)}, some=[1.0, np.nan], masked=np.array([0, -np.inf]), empty=np.ones(0),
    scalars=[np.nan] * 3, long=[np.nan] * 30, infinite=np.array([np.inf, np.nan], "f2"),
    one_of_two=(np.ones(2), np.nan),
).items():
    study.variant((lambda value: lambda: value)(value), name=name, check=False)
"""


def test_nans_and_idle_zeros_are_no_golden_until_they_are_promoted(project):
    project.write("studies/s.py", HEAD + DEGENERATE)
    project.write(
        "studies/t.py",
        HEAD + "study = Study(timed=False)\nstudy.reference(lambda: np.nan, name='lost')\n"
        "study.variant(lambda: np.nan, name='alike')",
    )
    report = run_here(project)
    refused = {one.cell.variant: one.reason for one in report.results if one.cell.id not in report.accepted}
    assert set(refused) == {"zeros", "zeros_checked", "scalars", "long", "infinite", "one_of_two", "lost", "alike"}
    assert refused["zeros"].startswith("output out is all zeros") and "output 1 is all NaN" in refused["one_of_two"]
    assert exit_status(report) == 3 and len(findings_in(report)) == len(refused)
    assert not promote(opened(project), Selection(), None, "test", "intended").refused
    report = run_here(project)
    assert exit_status(report) == 0 and {one.verdict for one in outputs(report).values()} == {"exact"}


def test_the_ratchet_keeps_no_gain_of_an_output_that_is_all_nan(project):
    project.write("watchd.toml", "[measure]\nratchet = true")
    project.write("studies/s.py", "import kernel, watchd\nstudy = watchd.Study()\nstudy.variant(kernel.total)")
    project.write("kernel.py", "def total(): return sum(range(5000)) * float('nan')")
    run_here(project, budget=0.1)
    promote(opened(project), Selection(), None, "test", "intended")
    project.write("kernel.py", "def total(): return float('nan')")
    (result,) = run_here(project, threshold=0.3, budget=120).results
    assert (result.status, result.latency.verdict, result.outputs.verdict) == ("ok", "faster", "exact")
    assert sql(project, "SELECT action FROM goldens") == [("promote",)]


def test_an_output_that_fails_its_own_check_has_its_nans_counted(project):
    project.write(
        "studies/a.py",
        "import numpy as np\nfrom watchd import Study\nstudy = Study(timed=False)\n"
        "study.variant(lambda: np.array([1.0, np.nan, np.inf]), name='v', check=lambda output: False)",
    )
    outputs = run_here(project).results[0].outputs
    assert (outputs.verdict, outputs.nonfinite) == ("wrong", 2)

"""What a study does to its inputs, checks and context must not let a wrong output pass."""

import contextlib
import os
from functools import partial

import pytest

from tests.support import Workspace
from watchd import Study
from watchd.worker.loading import timing_of
from watchd.worker.values.inputs import changed, copier, state_of
from watchd.worker.values.outputs import fingerprint

np = pytest.importorskip("numpy")

HEAD = "import os\nimport numpy as np\nfrom watchd import Study\nstudy = Study({'n': [3]}, timed=False)\n"
STUDIES = {
    "arrays": """
study.setup(lambda: np.random.rand(8, 16)[:, ::2])
study.reference(lambda x: x * 2, name="double")
study.variant(lambda x: x * 3, name="both", check=lambda a, b: True, atol=1e-9)
study.variant(lambda x: x * 3, name="number", check=lambda a, b: np.abs(a - b).max())
study.variant(lambda x: x + x, name="boolean", check=lambda a, b: (a == b).all(), atol=1e-9)
study.variant(lambda x: x * 2, name="rounds", prepare=lambda x: np.round(x, out=x))
study.variant(lambda x: x * 2, name="innocent", mutates=True)
study.variant(lambda x: np.negative(x, out=x).size, name="cancels", check=False)
study.variant(lambda x, n=2: x * n, name="clash")
study.variant(lambda x: x * 2, name="prepare_clash", prepare=lambda x, n=2: x)
dense = lambda x: np.lib.stride_tricks.as_strided(x, strides=(64, 8)) * 2
study.variant(dense, name="ignores_strides", mutates=True)
""",
    "silent": """
study.setup(lambda: np.zeros(4))
study.reference(lambda x: None, name="idle", mutates=True)
study.variant(lambda x: x + 2, name="compared")
study.variant(lambda x: x + 2, name="checked", check=lambda a, b: True)
study.variant(lambda x: x + 2, name="alone", check=lambda a: a[0] == 2)
""",
    "garbage": "study.setup(os.getpid)\nstudy.variant(lambda x: x, name='garbage')",
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    project = Workspace(folder / "project")
    for name, text in STUDIES.items():
        project.write(f"studies/{name}.py", HEAD + text)
    return project.trigger(env={"WATCHD_LOCK": str(folder / "lock")})


@pytest.mark.parametrize(
    ("variant", "reason"),
    [
        ("number", "its check returned a value of type float64"),
        ("rounds", "its prepare changed set-up's inputs; copy them first"),
        ("clash", "has a default for 'n'"),
        ("prepare_clash", "has a default for 'n'"),
        ("compared", "the reference returned None and changed no input"),
        ("checked", "the reference returned None and changed no input"),
    ],
)
def test_a_cell_that_cannot_be_judged_fails(outcome, variant, reason):
    assert outcome.cell(variant)["status"] == "failed"
    assert reason in outcome.cell(variant)["reason"]


@pytest.mark.parametrize(
    ("variant", "verdict", "reason"),
    [
        ("both", "wrong", "outside its tolerance"),
        ("cancels", "wrong", "it changed its inputs"),
        ("ignores_strides", "wrong", "not bit-equal"),
        ("garbage", "unstable", "or use zeros in place of uninitialised memory"),
        ("boolean", "new", ""),
        ("innocent", "new", ""),
        ("alone", "new", ""),
    ],
)
def test_verdicts(outcome, variant, verdict, reason):
    outputs = outcome.cell(variant)["outputs"]
    assert outputs["verdict"] == verdict
    assert reason in (outputs["reason"] or "")


def test_writing_nothing_and_returning_nothing_is_noted(outcome):
    assert "nothing of its work is checked" in outcome.cell("idle")["notes"][0]


def test_copies_keep_strides_and_shared_memory():
    base = np.arange(24.0).reshape(4, 6)
    whole, view = copier((base, base[::-1, 1::2]))()
    assert view.strides == (-48, 16)
    view[0, 0] = -1
    assert (whole[3, 1], base[3, 1], view[1, 1]) == (-1, 19, 15)


class Cache:
    __slots__ = ("__dict__", "keys")


def test_only_the_arrays_that_an_object_held_can_be_changed():
    cache = Cache()
    cache.keys, cache.layers, cache.calls, cache.module = np.zeros(3), [{"v": np.zeros(3)}], np.int64(0), np
    cache.itself = cache
    before = state_of((cache,))
    cache.calls, cache.table = cache.calls + 1, np.ones(3)
    assert not changed((cache,), before)
    for array in (cache.keys, cache.layers[0]["v"]):
        array[0] = 1
        assert changed((cache,), before)
        array[0] = 0


def test_layout_is_part_of_the_inputs():
    x = np.ones((3, 4))
    assert fingerprint(x) == fingerprint(x.copy()) != fingerprint(np.asfortranarray(x))


def test_a_context_is_known_by_what_it_does():
    def known(context):
        study = Study(context=context)
        study.variant(print)
        return timing_of(study, study.variants["print"], {})["context"]

    first = known(lambda: np.errstate(all="raise"))
    assert first == known(lambda: np.errstate(all="raise")) != known(lambda: np.errstate(all="ignore"))
    assert known(partial(contextlib.nullcontext, object(), mode=1)) == "nullcontext(object, mode=1)"


def test_a_module_that_the_build_cannot_import_is_explained(project, tmp_path):
    installed = tmp_path / "site-packages" / "kernels"
    installed.mkdir(parents=True)
    (installed / "__init__.py").touch()
    project.write("kernels/norm.py", "")
    project.write("tuned.py", "")
    project.write(".gitignore", "tuned.py\n")
    project.write("studies/hidden.py", "import kernels.norm")
    project.write("studies/ignored.py", "import tuned")
    project.commit()
    paths = filter(None, (str(installed.parent), os.environ.get("PYTHONPATH")))  # watchd itself may come from there
    out = project.trigger(env={"PYTHONPATH": os.pathsep.join(paths)}).out
    assert "add kernels/__init__.py" in out
    assert "tuned.py is in the checkout but not in the build" in out

"""A build that does something before it imports a framework runs in a fork as it would in a fresh process."""

from tests.support import run_here

STUDY = """
from watchd import Study
study = Study()

@study.variant
def seen():
    assert {claim}
    return 1
"""
CASES = {
    "a patch that a later import binds": (
        "import numpy\nnumpy.sum = mine = lambda x: 0\nimport einops",
        "einops.bound is mine",
    ),
    "a patch that a late import binds": (
        "import numpy\nnumpy.sum = mine = numpy.add",
        "__import__('einops').bound is mine",
    ),
    "a copy that is on the path only for its import": (
        "import sys\nsys.path.insert(0, 'third_party/own')\ntry:\n    import einops\nfinally:\n    sys.path.pop(0)",
        "einops.bound == 'vendored'",
    ),
    "a stand-in for what a framework imports": (
        "import sys, types\nsys.modules['numpy'] = fake = types.ModuleType('numpy')\nfake.sum = 7\nimport einops\n"
        "del sys.modules['numpy']",
        "einops.bound == 7",
    ),
    "a second import": ("import sys, einops\ndel sys.modules['einops']\nimport einops", "einops.bound"),
    "a guard": ("import sys\nassert 'einops' not in sys.modules\nimport einops", "einops.bound"),
    "a variable that is set only in time": (
        "import os, sys\nif 'einops' not in sys.modules:\n    os.environ['FLAGS'] = 'on'\nimport einops",
        "os.environ['FLAGS'] == 'on'",
    ),
}


def test_every_worker_sees_what_a_fresh_one_would(project, tmp_path, monkeypatch):
    (installed := tmp_path / "site-packages").mkdir()
    (installed / "einops.py").write_text("from numpy import sum as bound\n")
    monkeypatch.setenv("PYTHONPATH", str(installed), prepend=":")
    project.write("third_party/own/einops.py", "bound = 'vendored'\n")
    for case, (opening, claim) in CASES.items():
        project.write(f"studies/{case.replace(' ', '_')}.py", opening + STUDY.format(claim=claim))
    found = {one.cell.study: one.reason or one.latency.rounds for one in run_here(project, budget=0.01).results}
    assert found == {case.replace(" ", "_"): 2 for case in CASES}

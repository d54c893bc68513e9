"""Finding benchmarks, and the commands that need no goldens."""

import os

from tests.support import Workspace
from tests.support.bisection import STUDY, commit
from watchd.admin.adopting import adopt
from watchd.files import try_lock

BENCH = "from triton.testing import do_bench as measure\n"
MAIN = "if __name__ == '__main__':\n    main()\n"
FILES = {
    "benchmarks/utils.py": BENCH + "def micros(f):\n    return measure(f)\ndef build(f):\n    return lambda: micros(f)",
    "benchmarks/norm.py": "from utils import build\ndef main():\n    build(print)()\n" + MAIN,
    "hopper/norm.py": "import torch.utils.benchmark as b\nb.Timer('1').timeit(1)",
    "benchmarks/time_utils.py": "import time\ndef time_fn(fn):\n    for _ in range(9):\n        fn()\n    time.time()",
    "benchmarks/_ops.py": "from time_utils import time_fn\ntime_fn(print)",
    "benchmarks/taken.py": BENCH + "measure(print)",
    "benchmarks/own_loop.py": "def main():\n    pass\n" + MAIN,
    "benchmarks/ranks.py": BENCH + "dist.init_process_group()\nmeasure(print)",
    "benchmarks/options.py": BENCH + "parser.add_argument('--size', required=True)\nmeasure(print)",
    "benchmarks/broken.py": "def (",
    "library/tuner.py": BENCH + "def tune(f):\n    return measure(f)",
    "third_party/bench.py": BENCH + "measure(print)",
    "tests/conftest.py": "import pytest\n@pytest.fixture\ndef timed(benchmark):\n    return benchmark",
    "tests/test_speed.py": "# a benchmark\ndef test_a(timed):\n    timed(print)",
    "pytest.ini": "[pytest]\naddopts = -p no:benchmark",
    "tests/test_plain.py": "def test_benchmark_flag():\n    pass",
    "asv/asv.conf.json": '{"benchmark_dir": "suite",\n// "results_dir": "no",\n"results_dir": "past"}',
    "asv/suite/__init__.py": "def time_a():\n    pass",
    "asv/past/machine.json": "{}",
    "studies/taken.py": "# mine",
}


def test_init_adopts_what_it_can_says_why_not_and_overwrites_nothing(tmp_path):
    project = Workspace(tmp_path)
    for name, text in FILES.items():
        project.write(name, text)
    done = adopt(tmp_path)
    assert {
        one.study: (tmp_path / "studies" / f"{one.study}.py").read_text().splitlines()[-1] for one in done.adopted
    } == {
        "suite": 'study.asv("asv/suite")',
        "ops": 'study.script("benchmarks/_ops.py", timers=["time_utils.time_fn"])',
        "benchmarks_norm": 'study.script("benchmarks/norm.py")',
        "benchmarks_taken": 'study.script("benchmarks/taken.py")',
        "hopper_norm": 'study.script("hopper/norm.py")',
        "test_speed": 'study.pytest("tests/test_speed.py", args=["-o", "addopts="])',
    }
    reasons = {"broken": "not parse", "options": "needs --size", "own_loop": "no timer", "ranks": "several ranks"}
    assert [one.path for one in done.left_out] == [f"benchmarks/{name}.py" for name in reasons]
    assert all(words in one.reason for one, words in zip(done.left_out, reasons.values(), strict=True))
    assert 'exclude = ["/asv/past"]' in (tmp_path / "watchd.toml").read_text()
    assert "watchd import" in done.notes[0]
    assert (tmp_path / "studies/taken.py").read_text() == "# mine"
    assert adopt(tmp_path).written == []


def test_init_with_nothing_to_adopt_is_an_error_and_writes_nothing(project):
    project.write("bench.py", "print(1)")
    error = project.watchd("init", "--adopt", expect=2).err
    assert "bench.py: it calls no timer" in error
    assert "has no benchmark that watchd can take" in error
    assert [path.name for path in project.root.iterdir()] == ["bench.py"]


def test_one_file_runs_with_no_project_and_leaves_nothing(project, tmp_path):
    project.write("sizes.py", "N = 3")
    project.write("unrelated/huge.bin", "")
    os.truncate(project.root / "unrelated/huge.bin", 1 << 30)
    project.write(
        "try.py",
        """
        from sizes import N
        from watchd import Study
        study = Study({"n": [N]})
        study.reference(lambda n: n * 2, name="double")
        study.variant(lambda n: n + n, name="add")
        study.variant(lambda n: n, name="mistake")
        """,
    )
    before, homes = (
        set(project.root.rglob("*")),
        {f"XDG_{kind}_HOME": str(tmp_path / "home") for kind in ("CACHE", "STATE")},
    )
    done = project.watchd("run", "try.py", "--json", expect=1, env=homes)
    assert done.cell("add", n=3)["reference"]["speedup"] > 0
    assert done.cell("mistake")["outputs"]["verdict"] == "wrong"
    assert (set(project.root.rglob("*")), list((tmp_path / "home").rglob("*"))) == (before, [])
    assert "does not exist" in project.watchd("run", "absent.py", expect=2).err


def test_a_new_study_looks_back_over_commits_that_had_others_and_list_waits_for_no_one(project):
    good, bad = commit(project, 1), commit(project, 2)
    commit(project, 2, "later")
    project.write("studies/new.py", STUDY)
    compare = ("compare", good, bad, "--study", "new", "--json", "--studies-from")
    assert project.watchd(*compare, ".", expect=1).cell("run")["outputs"]["verdict"] == "changed"
    assert "unknown ref 'nowhere'" in project.watchd(*compare, "nowhere", expect=2).err
    project.commit()
    found = project.watchd("bisect", "new", "--good", good, "--studies-from", "HEAD", "--variant", "r*", expect=1)
    assert found.out.startswith(bad[:8])
    with (
        try_lock(project.root.parent / "machine.lock", "a run"),
        try_lock(project.root / ".watchd/measure.lock", "a run"),
    ):
        assert [one["study"] for one in project.watchd("list", "--json", expect=0).json["studies"]] == ["new", "s"]

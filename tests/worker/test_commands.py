"""Commands that a study wraps, as real processes."""

import json
import venv

import numpy as np
import pytest

from tests.support import Workspace, run_here
from watchd import Field, File, Study

HEAD = "from watchd import Field, File, Study\n"
SHOW = """
    import json, os, sys
    seen = [sys.argv[1:], os.environ["MODE"], os.path.basename(os.getcwd()), os.path.basename(sys.prefix)]
    print("log", json.dumps({"seen": json.dumps(seen)}), "more log")
"""
ARGUMENTS = ["a b; touch x $(id) `id` *", "-n=3", "true", '{"k":3}', "{n}", "4", ""]
CALLS = f"""
    study = Study(grid=[{{"n": 3, "flag": True, "text": {ARGUMENTS[0]!r}}}], timed=False)
    study.reference(lambda: {json.dumps([ARGUMENTS, "m3", "sub", "bare"])!r}, name="expected")
    options = dict(outputs=Field("seen"), env={{"MODE": "m{{n}}"}}, cwd="sub")
    filled = ["{{text}}", "-n={{n}}", "{{flag}}", '{{"k":{{n}}}}', "{{{{n}}}}", 4, ""]
    study.command(["python", "../show.py", *filled], name="filled", **options)
    study.command(lambda text: ["python3", "../show.py", text, *{ARGUMENTS[1:]!r}], name="computed", **options)
"""
FAULTS = {
    "status": ("sh('echo Error: no GPU >&2; echo bye >&2; exit 3')", "exited with status 3: Error: no GPU"),
    "signal": ("sh('kill -SEGV $$')", "was killed by SIGSEGV"),
    "absent": ("['no-such-program']", "'no-such-program' is not on PATH"),
    "bare": ("['show.py']", "write ./show.py"),
    "unbuilt": ("['./bench']", "make it with [build] commands"),
    "plain": ("['./show.py']", "./show.py is not executable"),
    "axis": ("['echo', '{m}']", "names {m}, but the case has no axis"),
    "folder": ("['true'], cwd='nowhere'", "no folder nowhere"),
    "stale": ("['true'], outputs=Field('a', file='report.json')", "did not write the file report.json"),
    "data": ("['true'], outputs=File('data/weights')", "lies outside the build"),
    "checkout": ("['python', ROOT + '/show.py']", "both sides would run the same code; write show.py"),
    "option": ("['true', f'--script={ROOT}/show.py']", "both sides would run the same code; write show.py"),
    "variable": ("['true'], env={'PYTHONPATH': f'/opt:{ROOT}/sub'}", "both sides would run the same code; write sub"),
    "flood": ("sh('head -c 70000000 /dev/zero; exec sleep 60')", "printed more than 64 MiB"),
}
ARRAYS = """
    study = Study(timed=False)
    for name, options in {
        "saved": {"reference": True},
        "near": {"atol": 0.5},
        "far": {"atol": 0.1},
        "checked": {"check": lambda output, reference: output.shape == reference.shape == [2, 2]},
    }.items():
        source = "a.npy" if name == "saved" else "b.npy"
        study.command(["cp", source, "out/y.npy"], name=name, outputs=File("out/y.npy"), **options)
"""


def write(project, name, body):
    path = project.write(f"studies/{name}.py", body)
    path.write_text(HEAD + "def sh(line):\n    return ['sh', '-c', line]\n" + path.read_text())


def results_of(project, **options):
    return {result.cell.variant: result for result in run_here(project, **options).results}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = Workspace(tmp_path_factory.mktemp("scripts") / "project")
    venv.create(bare := project.root.parent / "bare", symlinks=True)  # with neither watchd nor NumPy
    settings = f'[measure]\nlock = "../lock"\n[source]\ndata = ["data"]\n[environment]\npython = "{bare}/bin/python"'
    project.write("watchd.toml", settings)
    for name, text in {"show.py": SHOW, "sub/keep": "", "report.json": '{"a": 1}', "data/weights": "w"}.items():
        project.write(name, text)
    np.save(project.root / "a.npy", np.float32([[1, 2], [3, 4]]))
    np.save(project.root / "b.npy", np.asfortranarray(np.float32([[1, 2], [3.25, 4]])))
    write(project, "calls", CALLS)
    write(project, "arrays", ARRAYS)
    faults = "".join(f"study.command({spelled}, name={name!r})\n" for name, (spelled, _) in FAULTS.items())
    write(project, "faults", f"study, ROOT = Study(), {str(project.root)!r}\n{faults}")
    return project, results_of(project)


@pytest.mark.parametrize("variant", ["filled", "computed"])
def test_arguments_arrive_as_written_and_python_is_the_builds(ran, variant):
    result = ran[1][variant]
    assert (result.status, result.outputs.verdict, result.reference.bit_equal) == ("ok", "new", True)


@pytest.mark.parametrize("variant", FAULTS)
def test_a_command_that_goes_wrong_fails_with_the_cause(ran, variant):
    assert ran[1][variant].status == "failed" and FAULTS[variant][1] in ran[1][variant].reason


def test_the_users_own_files_are_never_deleted(ran):
    assert (ran[0].root / "data/weights").read_text() == "w" and (ran[0].root / "report.json").exists()


def test_npy_files_are_arrays_with_tolerances(ran):
    results = ran[1]
    assert [results[name].outputs.verdict for name in ("near", "far", "checked")] == ["new", "wrong", "new"]
    (difference,) = results["far"].outputs.differences
    assert (difference.max_abs, difference.first[0].index, difference.first[0].actual) == (0.25, (1, 0), "3.25")


REPORTING = """
    echo "starting"
    echo '{"ms": [4, 5, 90], "parts": {"load": 1}, "rate": RATE, "sum": 7}' >> report.jsonl
"""
REPORTED = """
    study, file = Study(), "report.jsonl"
    study.command(
        ["sh", "bench.sh"],
        name="bench",
        time=Field("ms", unit="ms", file=file),
        stages={"load": Field("parts.load", unit="ms", file=file)},
        metrics={"rate": Field("rate", unit="tokens/s", better="higher", file=file)},
        outputs=Field("sum", file=file),
    )
"""


def own_figures(result):
    """Without those of importing the study."""
    return [figure for figure in result.figures if not figure.name.startswith("import_")]


def test_reported_times_and_metrics_are_judged_and_another_way_of_timing_is_incomparable(project):
    project.write("bench.sh", REPORTING.replace("RATE", "100"))
    write(project, "reported", REPORTED)
    result = results_of(project, budget=0.01)["bench"]
    assert (result.latency.seconds, result.latency.spread.max) == (0.005, 0.09)
    assert {figure.name: figure.value for figure in own_figures(result)} == {"rate": 100, "stage:load": 0.001}

    project.write("bench.sh", REPORTING.replace("RATE", "50"))
    result = results_of(project, budget=120)["bench"]
    assert (result.latency.verdict, result.outputs.verdict, result.notes) == ("same", "exact", ())
    verdicts = {figure.name: figure.verdict for figure in own_figures(result)}
    assert verdicts.pop("p99", "same") in ("same", "inconclusive")  # it appears once the rounds have 100 calls
    assert verdicts == {"rate": "worse", "stage:load": "same"}

    edited = REPORTED.replace('"ms", unit="ms"', '"ms", unit="us"').replace('"bench.sh"', '"bench.sh", "--fast"')
    write(project, "reported", edited)
    result = results_of(project)["bench"]
    assert result.status == "incomparable"
    assert "command was 'sh bench.sh', is 'sh bench.sh --fast'" in result.reason
    assert "time was 'ms of report.jsonl in ms', is 'ms of report.jsonl in us'" in result.reason


def test_a_slow_command_is_timed_whole_and_run_no_more_than_needed(project, tmp_path):
    runs = tmp_path / "runs"
    write(project, "slow", "study = Study()\nstudy.command(['sh', 'slow.sh'], name='slow', outputs=File('-'))")
    project.write("slow.sh", f"printf g >> {runs}; sleep 0.51; sleep 60 &\necho 1")
    latency = results_of(project)["slow"].latency
    assert runs.read_text() == "g" * 4  # the check, its repeat, and two rounds
    assert 0.51 <= latency.seconds < 60  # the child that it left behind is not waited for
    runs.unlink()
    project.write("slow.sh", f"printf c >> {runs}; echo 1")
    assert results_of(project, budget=0.01)["slow"].latency.rounds == 2
    checks, rounds = runs.read_text()[:3], runs.read_text()[3:]
    assert (checks, sorted(rounds[:2]), sorted(rounds[2:])) == ("ccg", ["c", "g"], ["c", "g"])


def test_timed_runs_give_outputs_and_peak_memory_too(project, tmp_path):
    count = tmp_path / "count"
    line = f"echo >> {count}; test $(wc -l < {count}) -eq 5 && echo 2 || echo 1"
    write(project, "late", f"study = Study()\nstudy.command(sh({line!r}), name='late', outputs=File('-'))")
    write(project, "hungry", "study = Study()\nstudy.command(['python', '-c', 'b\"1\" * (64 << 20)'], name='hungry')")
    results = results_of(project, budget=0.01)
    assert (results["late"].outputs.verdict, own_figures(results["late"])) == ("unstable", [])
    (peak,) = own_figures(results["hungry"])
    assert peak.name == "peak_memory" and 64 << 20 < peak.value < 128 << 20


def test_memory_that_rises_from_below_the_worker_s_own_is_judged(project):
    write(project, "s", "study = Study()\nstudy.command(['python', '-S', 'eat.py'], name='eat')")
    for size in (1, 200):
        project.write("eat.py", f"b'1' * ({size} << 20)")
        results = results_of(project, budget=0.01)
    (peak,) = own_figures(results["eat"])
    assert 1 << 20 < peak.golden < 100 << 20 and peak.change > 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda study: study.command("python bench.py", name="a"), "no shell splits it"),
        (lambda study: study.command([], name="a"), "list of arguments"),
        (lambda study: study.command(["a"]), "no name"),
        (lambda study: study.command(["a"], name="a", time="ms"), "time is a Field"),
        (lambda study: study.command(["a"], name="a", time=Field("t")), "needs unit="),
        (lambda study: study.command(["a"], name="a", stages={"s": Field("t", unit="Hz")}), "needs unit="),
        (lambda study: study.command(["a"], name="a", outputs=["y.npy"]), r"Field\(…\) or File\(…\)"),
        (lambda study: study.command(["a"], name="a", metrics={"m": File("y")}), "metrics is a dict"),
        (lambda study: study.command(["a"], name="a", metrics={"mean": Field("m")}), "is taken"),
        (lambda study: study.command(["a"], name="a", metrics={"m": Field("m", better="up")}), "'lower', 'higher'"),
        (lambda study: [study.command(["a"], name="a", metrics={"abs": Field("m")}), study.metric(abs)], "is taken"),
        (lambda study: study.command(["a"], name="a", mutates=True), "unknown option 'mutates'"),
        (lambda study: File("y.bin", dtype="float"), "dtype is one of"),
        (lambda study: Field("t", where="name=a"), "where is a dict"),
    ],
)
def test_mistakes_in_declarations(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake(Study())

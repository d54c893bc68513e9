"""Every spelling that a study may use, in real workers."""

import pytest

from tests.support import Workspace
from watchd import Study

STUDIES = {
    "profiles": """
        study = Study(grid={"n": [1, 2], "kind": ["a"]}, full=[{"n": 3, "kind": "b"}], timed=False)
        study.setup(lambda n, kind: (kind, n))
        for times in (1, 2):
            study.variant(lambda kind, n, times=times: kind * n * times, name=f"times{times}")
    """,
    "lifetimes": """
        study = Study(grid={"n": [1, 2]}, timed=False)

        def note(event):
            with open(os.environ["EVENTS"], "a") as file:
                file.write(f"{os.getpid()} {event}\\n")

        @study.shared
        def model():
            note("+model")
            yield [random.random()]
            note("-model")

        @study.shared
        def unused():
            raise RuntimeError

        @study.setup
        def inputs(n, model):
            note("+setup")
            yield model[0], n
            note("-setup")

        def quantise(weight, n):
            note("+prepare")
            yield weight * n
            note("-prepare")

        study.reference(lambda weight, n: weight * n, name="plain")
        study.variant(lambda product: product, name="prepared", prepare=quantise)
    """,
    "skips": """
        study = Study(grid={"n": [1, 2]}, timed=False)

        @study.setup
        def inputs(n):
            if n == 2:
                raise Skip("too large here")

        @study.variant
        def shy():
            raise Skip("no such instruction")

        study.variant(lambda: 1, name="needy", needs=["json", "no_such_package"])
        study.variant(lambda: 1, name="content", needs="json")
        study.variant(lambda: None, name="silent")
    """,
    "needs": "study = Study(needs='no_such_package'); study.variant(print)",
    "surroundings": """
        inside, at_import = [], os.environ["MODE"]

        @contextlib.contextmanager
        def mode():
            inside.append(True)
            yield

        study = Study(env={"MODE": 7}, context=mode, timed=False)
        study.setup(lambda: bool(inside))
        study.reference(lambda _: ("7", True, True, "1"), name="expected")
        study.variant(lambda early: (at_import, early, bool(inside), os.environ["OMP_NUM_THREADS"]), name="seen")
    """,
    "computed_env": """
        at_import = os.environ.get("MODE")
        study = Study(env=dict(MODE=3 + 4), timed=False)
        study.reference(lambda: "7", name="seven")
        study.variant(lambda: at_import, name="computed")
    """,
    "made_context": """
        study = Study(context=contextlib.chdir("/"), timed=False)
        study.reference(lambda: "/", name="root")
        study.variant(lambda: os.getcwd(), name="moved")
    """,
    "tolerances": """
        study = Study(grid={"slack": [0.5]}, timed=False)
        study.reference(lambda: {"big": 100.0, "small": [1.0]}, name="exact")

        def off():
            return {"small": [1.25], "big": 101.0}

        def near(output, reference):
            assert abs(output["big"] - reference["big"]) < 0.5, "big is far off"

        for name, options in {
            "bare": {},
            "atol": {"atol": 1},
            "atol_tight": {"atol": 0.99},
            "rtol": {"rtol": 0.25},
            "rtol_tight": {"rtol": 0.24},
            "both": {"atol": 0.245, "rtol": 0.008},
            "by_name": {"atol": {"big": 1}, "rtol": {"small": 0.25}},
            "by_name_partial": {"atol": {"big": 1}},
            "by_name_typo": {"atol": {"bigg": 1}},
            "of_axis": {"atol": lambda slack: 2 * slack},
            "of_case": {"atol": lambda c: c["slack"]},
            "check": {"check": lambda output, reference: output["big"] == reference["big"] + 1},
            "check_alone": {"check": lambda output: output["big"] < 0},
            "check_of_axis": {"check": lambda output, slack: slack == 0.5},
            "check_of_inputs": {"check": lambda output, inputs: inputs == ()},
            "check_asserts": {"check": near},
            "check_off": {"check": False},
        }.items():
            study.variant(off, name=name, **options)
    """,
    "habits": """
        study = Study(timed=False)
        study.setup(lambda: [3, 1, 2])
        study.reference(lambda items: sorted(items), name="copying")
        study.variant(lambda items: items.sort() or items, name="undeclared")
        study.variant(lambda items: [items.pop(1), items.pop(), items.pop()], name="declared", mutates=True)
        study.variant(lambda items: [], name="experiment", advisory=True)

        @study.variant
        def staged(items):
            yield "copy", (copy := list(items))
            yield "sort", sorted(copy)

        @study.variant
        async def awaited(items):
            return sorted(items)
    """,
    "figures": """
        study = Study(grid={"n": [2, 4], "case": ["upper"]}, timed=False)
        study.setup(lambda **axes: axes["case"][0] * axes["n"])
        study.variant(lambda text: text * 2, name="double")

        @study.metric(unit="B", better="lower", kind="estimated")
        def size(output, inputs, n):
            return len(output) + len(inputs[0]) + n

        @study.metric
        def bare():
            return 1

        @study.summary
        def sizes(cells):
            "Sizes by case."
            return [{"n": cell.case["n"], "size": cell.figures["size"]} for cell in cells]
    """,
}
HEAD = "import contextlib, os, random\nfrom watchd import Skip, Study\n"


def write(project, name, body):
    path = project.write(f"studies/{name}.py", body)
    path.write_text(HEAD + path.read_text())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    project = Workspace(folder / "project")
    for name, body in STUDIES.items():
        write(project, name, body)
    project.write("studies/_helper.py", "raise SystemExit")
    outcome = project.trigger(env={"WATCHD_LOCK": str(folder / "lock"), "EVENTS": str(folder / "events")}, expect=1)
    outcome.events = (folder / "events").read_text().splitlines()
    return outcome


def verdict(result):
    return result["outputs"]["verdict"] if result["status"] == "ok" else result["status"]


def test_profiles_and_selection(run, project):
    def cells(outcome):
        return [(r["case"]["n"], r["variant"]) for r in outcome.json["results"] if r["study"] == "profiles"]

    assert cells(run) == [(1, "times1"), (1, "times2"), (2, "times1"), (2, "times2")]
    assert {result["study"] for result in run.json["results"]} == STUDIES.keys()
    write(project, "profiles", STUDIES["profiles"])
    assert cells(project.trigger("--profile", "full", expect=0)) == [(3, "times1"), (3, "times2")]
    assert cells(project.trigger("--case", "n=2", "--variant", "times2", expect=0)) == [(2, "times2")]
    assert "did you mean 'times2'" in project.trigger("--variant", "timez2", expect=2).err
    assert "n is one of: 1, 2" in project.trigger("--case", "n=9", expect=2).err
    assert "did you mean 'profiles'" in project.trigger("profile", expect=2).err


def test_shared_values_are_made_once_and_everything_is_cleaned_up_in_order(run):
    by_worker = {}
    for line in run.events:
        by_worker.setdefault(line.split()[0], []).append(line.split()[1])
    case = ["+setup", "+prepare", "-prepare", "-setup"]
    assert list(by_worker.values()) == [["+model", *case, *case, "-model"]] * 2
    assert verdict(run.cell("prepared", n=2)) == "new"


def test_skips_and_needs_give_their_reasons(run):
    assert run.cell("shy", n=1)["reason"] == "no such instruction"
    assert run.cell("needy", n=1)["reason"] == run.cell(None)["reason"] == "no_such_package is not installed"
    assert run.cell("content", n=2)["reason"] == "too large here"
    verdicts = [verdict(run.cell(name, n=1)) for name in ("shy", "needy", "content", "silent")]
    assert verdicts == ["skipped", "skipped", "new", "unchecked"]


@pytest.mark.parametrize("variant", ["seen", "computed", "moved", "declared", "staged", "awaited"])
def test_these_give_their_references_bits(run, variant):
    cell = run.cell(variant)
    assert (verdict(cell), cell["reference"]["bit_equal"], cell["latency"]) == ("new", True, None)


@pytest.mark.parametrize(
    "variant", ["atol", "rtol", "both", "by_name", "of_axis", "check", "check_of_axis", "check_of_inputs", "check_off"]
)
def test_tolerances_that_hold(run, variant):
    cell = run.cell(variant)
    assert (verdict(cell), cell["became_golden"]) == ("new", True)
    assert (cell["reference"]["bit_equal"], cell["reference"]["max_abs"]) == (False, 1.0)


@pytest.mark.parametrize(
    ("variant", "reason", "outputs"),
    [
        ("bare", "not bit-equal to the reference", ["small.0", "big"]),
        ("atol_tight", "outside its tolerance", ["big"]),
        ("rtol_tight", "outside its tolerance", ["small.0"]),
        ("by_name_partial", "outside its tolerance", ["small.0"]),
        ("of_case", "outside its tolerance", ["big"]),
        ("check_alone", "its check returned False", []),
        ("check_asserts", "big is far off", []),
        ("undeclared", "mutates=True", []),
    ],
)
def test_what_is_wrong_says_why_and_makes_no_golden(run, variant, reason, outputs):
    cell = run.cell(variant)
    assert (verdict(cell), cell["became_golden"]) == ("wrong", False)
    assert reason in cell["outputs"]["reason"]
    assert [difference["output"] for difference in cell["outputs"]["differences"]] == outputs


def test_a_tolerance_for_no_output_is_a_failure(run):
    assert "studies/tolerances.py: a tolerance names the output 'bigg'" in run.cell("by_name_typo")["reason"]


def test_metrics_and_summaries(run):
    figures = {figure["name"]: figure for figure in run.cell("double", n=2)["figures"]}
    assert [figures["size"][key] for key in ("value", "unit", "kind")] == [8, "B", "estimated"]
    assert figures["bare"]["value"] == 1
    (study,) = [study for study in run.json["studies"] if study["study"] == "figures"]
    assert study["summaries"] == [{"title": "Sizes by case", "rows": [{"n": 2, "size": 8}, {"n": 4, "size": 16}]}]


def test_an_advisory_variant_is_shown_and_fails_nothing(project):
    write(project, "habits", STUDIES["habits"])
    cell = project.trigger("--variant", "experiment", "--variant", "copying", expect=0).cell("experiment")
    assert (verdict(cell), cell["advisory"]) == ("wrong", True)


def test_stages_and_work_are_timed(project):
    write(
        project,
        "s",
        """
        study = Study(grid={"n": [500]}, work=lambda n: {"items": n})

        @study.variant
        def staged(n):
            yield "make", (items := list(range(n)))
            yield "sum", sum(items)
        """,
    )
    cell = project.trigger("--budget", 0.5, expect=0).cell("staged")
    assert {"stage:make", "stage:sum"} <= {figure["name"] for figure in cell["figures"]}
    assert cell["rates"]["items"] == pytest.approx(500 / cell["latency"]["seconds"])


def test_edits_to_a_study_make_cells_incomparable_changed_or_vanished(project):
    body = "import kernel\nstudy = Study(timed=False)\nstudy.setup(lambda: {})\nstudy.variant(abs, name={!r})\n"
    write(project, "inputs", body.format(1, "inputs"))
    write(project, "timing", body.format(1, "timing"))
    write(project, "code", body.format("kernel.SIZE", "code"))
    write(project, "renamed", body.format(1, "before"))
    write(project, "deleted", body.format(1, "deleted"))
    write(project, "helped", "import _sizes\n" + body.format("_sizes.SIZE", "helped"))
    project.write("studies/_sizes.py", "SIZE = 1")
    project.write("kernel.py", "SIZE = 1")
    project.trigger(expect=0)

    project.edit("studies/inputs.py", "lambda: 1", "lambda: 2")
    project.edit("studies/timing.py", "timed=False", "timed=False, cold=True")
    project.edit("studies/renamed.py", "before", "after")
    (project.root / "studies/deleted.py").unlink()
    project.write("studies/_sizes.py", "SIZE = 2")
    project.write("kernel.py", "SIZE = -1")
    outcome = project.trigger(expect=1)
    verdicts = [verdict(outcome.cell(name)) for name in ("inputs", "helped", "timing", "code", "after")]
    assert verdicts == ["incomparable", "incomparable", "incomparable", "changed", "new"]
    assert "cold was False, is True" in outcome.cell("timing")["reason"]
    assert "though the study is the same" in outcome.cell("code")["outputs"]["reason"]
    assert outcome.cell("before")["vanished"] and outcome.cell("deleted")["vanished"]

    assert "watchd baseline promote" in project.watchd("trigger", "inputs", expect=3).out
    project.watchd("baseline", "promote", "inputs", expect=0)
    later = project.trigger("inputs", "renamed", "deleted", expect=0).json["results"]
    assert [(result["variant"], verdict(result)) for result in later] == [("inputs", "exact"), ("after", "exact")]


def test_odd_case_names_work_and_never_collide(project):
    names = ["a/b c%20é", "a/b c é", "x" * 300 + "1", "x" * 300 + "2", "<b>", "..", "1", 1, 1.0, True, None, ""]
    write(project, "odd é", f"study = Study({{'k': {names!r}}}, timed=False)\nstudy.variant(lambda k: [k], name='a/b')")
    project.trigger(expect=0)
    results = project.trigger(expect=0).json["results"]
    assert [repr(result["case"]["k"]) for result in results] == list(map(repr, names))
    assert {verdict(result) for result in results} == {"exact"}
    assert len({result["golden"] for result in results}) == len(names)
    assert len(project.trigger("--case", "k=a/b c%20é", expect=0).json["results"]) == 1


@pytest.mark.parametrize("value", [object(), print, (1, 2), float("nan"), b"a"])
def test_a_case_value_that_is_no_json_scalar_is_refused(value):
    with pytest.raises(TypeError, match="case values are plain"):
        Study(grid={"axis": [value]})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda study: Study(grid={"n": 5}), r"as in \[5\]"),
        (lambda study: Study(grid={"dtype": "bf16"}), "must list its values"),
        (lambda study: Study(grid=[1]), "list of dicts"),
        (lambda study: Study(grid={"a": range(10**9), "b": range(10**9)}), "more than 10,000"),
        (lambda study: study.variant(abs, rtoll=1), "unknown option 'rtoll'"),
        (lambda study: study.variant("name"), "name="),
        (lambda study: study.variant(lambda: 1), "no name"),
        (lambda study: [study.variant(abs), study.variant(abs)], "two variants"),
        (lambda study: [study.reference(abs), study.reference(len)], "one reference"),
        (lambda study: [study.setup(abs), study.setup(len)], "one set-up"),
        (lambda study: study.variant(abs, deterministic=False), "needs atol= or rtol="),
        (lambda study: study.metric(better="up"), "'lower', 'higher'"),
        (lambda study: study.metric("ms"), "unit="),
        (lambda study: study.metric(name="median")(abs), "is taken"),
    ],
)
def test_mistakes_in_declarations(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake(Study())

"""`watchd bisect` on real repositories, with real builds and workers."""

import json
import signal

import pytest

from tests.support import Workspace, git, opened, run_here, sql, wait_for
from tests.support.bisection import STUDY, bisect_here, commit
from watchd.bisection import pairings
from watchd.errors import BadInput, Failure
from watchd.report.bisections import bisection_json, headline
from watchd.scheduling import queue


def count_builds(project):
    tally = project.root.parent / "builds"
    project.write("watchd.toml", f'build.commands = ["echo >> {tally}", "test ! -e broken"]')
    return lambda: len(tally.read_text())


def test_a_changed_bit_among_64_takes_at_most_eight_builds_and_leaves_the_checkout_alone(project):
    builds = count_builds(project)
    commits = [commit(project, 1.0 + 2.0**-52 * (number >= 41), f"edit {number}") for number in range(65)]
    project.write("work.py", "unsaved work")
    before = git(project.root, "status", "--porcelain"), git(project.root, "reflog"), git(project.root, "for-each-ref")
    found = project.watchd("bisect", "s", "--good", "HEAD~64", "--bad", "main", "--json", expect=1).json
    assert (found["commit"], found["suspects"], found["outcome"]) == (commits[41], [commits[41]], "found")
    assert (found["author"], found["subject"]) == ("test", "edit 41")
    assert "max 1 ULP" in found["answers"][0]["parts"][0]["text"]
    assert builds() - 2 <= 8
    after = git(project.root, "status", "--porcelain"), git(project.root, "reflog"), git(project.root, "for-each-ref")
    assert (after, (project.root / "work.py").read_text()) == (before, "unsaved work")


def test_a_slower_commit_is_found_on_the_affected_cell_alone(project):
    study = (
        "import time, work\nfrom watchd import Study\nstudy = Study(grid={'n': [1, 2]})\n"
        "@study.variant\ndef nap(n):\n    time.sleep(0.001 * (work.run() if n == 2 else 1))\n"
    )
    project.write("studies/s.py", study)
    commits = [commit(project, 6 if number >= 2 else 1, f"edit {number}") for number in range(4)]
    done = project.watchd("bisect", "s", "--good", commits[0], "--threshold", 0.5, "--budget", 60, expect=1)
    assert done.out.startswith(f"{commits[2][:8]} is the first commit that is slower\n  {commits[2][:8]} edit 2 (test)")
    assert "slower s/nap n=2" in done.out and "n=1" not in done.out
    ends, *others = [line for line in done.err.splitlines() if " against " in line]
    assert "1 slower, 1 same" in ends and all(" rounds" in line for line in others)


def test_commits_that_do_not_build_fail_or_are_incomparable_are_stepped_round(project):
    count_builds(project)
    study = STUDY.replace(
        "study.variant(work.run)", "study.setup(lambda: (%d,))\nstudy.variant(lambda x: work.run(), name='v')"
    )
    project.write("studies/s.py", study % 0)
    good = commit(project, 1)
    project.write("broken", "")
    unbuilt = commit(project, 1, "does not build")
    (project.root / "broken").unlink()
    failing = commit(project, "1 / 0")
    project.write("studies/s.py", study % 1)
    unlike = commit(project, 2)
    project.write("studies/s.py", study % 0)
    bad = commit(project, 2)
    found = bisect_here(project, good)
    assert (found.outcome, found.answers[0].commit) == ("range", None)
    assert found.answers[0].suspects == (unbuilt, failing, unlike, bad)
    for name, words in ((unbuilt, "the build of"), (failing, "ZeroDivisionError"), (unlike, "incomparable")):
        assert words in found.skipped[name]


@pytest.mark.parametrize("guilty", ["branch", "merge"])
def test_merges(project, guilty):
    project.write("other.py", "ON = False")
    good = commit(project, 1)
    git(project.root, "switch", "--quiet", "-c", "side")
    commit(project, 1, "harmless")
    inside = commit(project, 2 if guilty == "branch" else "1 + __import__('other').ON")
    git(project.root, "switch", "--quiet", "main")
    project.write("other.py", "ON = True")
    beside = project.commit()
    git(project.root, "merge", "--quiet", "--no-edit", "side")
    (answer,) = bisect_here(project, good).answers
    expected = (inside, "commit") if guilty == "branch" else (git(project.root, "rev-parse", "HEAD"), "merge")
    assert (answer.commit, answer.parts[0].state) == expected
    if guilty == "branch":
        assert bisect_here(project, beside, "side").answers[0].commit == inside, "good is no ancestor of bad"


def test_cells_with_two_causes_get_an_answer_each_and_wrong_outputs_come_first(project):
    variants = "".join(f"study.variant(lambda: work.run()[{i}], name='v{i}', atol=0.5)\n" for i in range(3))
    project.write(
        "studies/s.py", STUDY.replace("study.variant(work.run)", "study.reference(lambda: 1.0, name='one')") + variants
    )
    values = [(1.0, 1.0, 1.0), (1.1, 1.1, 1.1), (1.1, 1.1, 9.0)]
    good, changed, wrong = (commit(project, value) for value in values)
    answers = bisect_here(project, good).answers
    assert [(one.commit, [(target.kind, target.cell.variant) for target in one.targets]) for one in answers] == [
        (wrong, [("wrong", "v2")]),
        (changed, [("changed", "v0"), ("changed", "v1")]),
    ]


def test_bisection_goes_on_past_a_last_bit_and_a_new_key(project):
    values = ({"a": 1.0}, {"a": 1.0 + 2.0**-52}, {"a": 1.01}, {"a": 1.01, "b": 2})
    good, *guilty = (commit(project, value) for value in values)
    found = bisect_here(project, good)
    parts = bisection_json(found)["answers"][0]["parts"]
    assert [part["commit"] for part in parts] == guilty and "added b" in parts[2]["text"]
    assert [part["share"] for part in parts] == [
        pytest.approx(2.0**-52 / 0.01, rel=1e-6, abs=0),
        pytest.approx(1),
        None,
    ]
    assert f"{guilty[1][:8]} changes them most, by 100.0%" in headline(found)


def test_a_project_in_a_subfolder_builds_equal_sources_once(project):
    inner = Workspace(project.root / "perf")
    builds = count_builds(inner)
    project.write(".gitignore", "builds")
    commits = []
    for number in range(12):
        project.write("elsewhere.txt", str(number))
        commits.append(commit(project, int(number >= 7), folder="perf/"))
    assert bisect_here(inner, commits[0]).answers[0].commit == commits[7]
    assert builds() == 2


def test_with_no_refs_it_takes_the_finding_or_the_golden_of_a_source_repo(project, tmp_path):
    origin = Workspace(tmp_path / "origin")
    good = commit(origin, 1)
    project.write("watchd.toml", f'source.repo = "{origin.root}"')
    with pytest.raises(BadInput, match="no open finding and no golden here; name a commit with --good"):
        bisect_here(project)
    run_here(project)
    guilty, seen = commit(origin, 2), commit(origin, 2, "later")
    assert bisect_here(project).answers[0].commit == guilty
    run_here(project)
    commit(origin, 1, "not yet run")
    found = bisect_here(project)
    assert (found.good, found.bad, found.answers[0].commit) == (good, seen, guilty)


def test_ends_that_do_not_differ_or_cannot_be_compared(project):
    first, second = commit(project, 1), commit(project, 1, "harmless")
    found = project.watchd("bisect", "s", "--good", first, "--json", expect=0).json
    assert (found["commit"], found["suspects"], found["outcome"]) == (None, [], "same")
    commit(project, "1 / 0")
    found = bisect_here(project, second)
    assert found.outcome == "failed" and "ZeroDivisionError" in found.reason
    restless = commit(project, "__import__('os').getpid()")
    assert "is unstable" in bisect_here(project, first).reason
    commit(project, 1, "steady again")
    found = bisect_here(project, restless)
    assert (found.outcome, found.answers) == ("failed", ()), "every commit differs from one that differs from itself"


def test_bad_input_is_refused_and_leaves_nothing_in_the_queue(project):
    project.write("studies/s.py", STUDY)
    with pytest.raises(BadInput, match="not in a git repository"):
        bisect_here(project, "main")
    first, second = commit(project, 1), commit(project, 2)
    git(project.root, "switch", "--quiet", "--orphan", "apart")
    commit(project, 3)
    for good, bad, words in (
        (second, first, "are they swapped"),
        (first, first, "are both"),
        ("--all", second, "unknown ref"),
        (first, "apart", "share no history"),
    ):
        with pytest.raises(BadInput, match=words):
            bisect_here(project, good, bad)
    for what, typo in (("study", {"study": "z"}), ("variant", {"variants": ("z",)}), ("machine", {"machine": "z"})):
        with pytest.raises(BadInput, match=f"unknown {what} 'z'"):
            bisect_here(project, first, second, **typo)
    assert queue.places(opened(project)) == []


def test_an_interrupted_bisection_resumes(project, tmp_path):
    gate, reached = tmp_path / "gate", tmp_path / "reached"
    waiting = f"if test -e slow; then touch {reached}; until test -e {gate}; do sleep 0.05; done; fi"
    project.write("watchd.toml", f'build.commands = ["{waiting}"]')
    commits = [commit(project, 1, f"edit {n}") for n in range(3)]
    project.write("slow", "")
    commits.append(commit(project, 2))
    (project.root / "slow").unlink()
    commits.append(commit(project, 2))
    said = []
    for number in (signal.SIGKILL, signal.SIGINT):
        process = project.start("bisect", "s", "--good", commits[0], "--json")
        wait_for(reached.exists)
        process.send_signal(number)
        out, err = process.communicate(timeout=90)
        reached.unlink()
        said.append(err)
    stopped = json.loads(out)
    assert (process.returncode, stopped["commit"], stopped["suspects"]) == (3, None, commits[3:])
    gate.touch()
    assert bisect_here(project, commits[0], say=said.append).answers[0].commit == commits[3]
    middle = f"{commits[2][:8]} against {commits[0][:8]}"
    assert [middle in text for text in said] == [True] + [False] * (len(said) - 1)
    assert " resumed " in said[1] and " resumed " in said[2]
    assert sql(project, "SELECT record ->> 'outcome', json_array_length(record -> 'looks') FROM bisections") == [
        ("found", 0)
    ]


def test_a_lost_machine_is_no_broken_commit_and_what_it_measured_holds_until_it_changes(project, monkeypatch):
    good, guilty, bad = commit(project, 1), commit(project, 2), commit(project, 2, "later")
    answers_to, said = pairings.answers_to, []

    def lost_at_the_middle(context, task):
        if task.workload.candidate.commit == guilty:
            raise Failure("machine far could not be used")
        return answers_to(context, task)

    monkeypatch.setattr(pairings, "answers_to", lost_at_the_middle)
    found = bisect_here(project, good)
    assert (found.outcome, found.reason, found.skipped) == ("stopped", "machine far could not be used", {})
    assert found.answers[0].suspects == (guilty, bad)
    bisect_here(project, good, say=said.append)
    assert len(said) == 1 and " resumed " in said[0]
    project.write("watchd.toml", "measure.threads = 3")
    bisect_here(project, good, say=said.append)
    assert "starts again" in said[1] and " against " in said[3]

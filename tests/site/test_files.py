"""What the site's files hold."""

import json
import re
from dataclasses import replace
from datetime import timedelta
from xml.etree import ElementTree

import duckdb
import numpy as np
import pytest

from tests.support import git, opened, sql
from tests.support.daemon import fire_due
from tests.support.scripted import CELL, MACHINE, History, new, report_of, timed, troubled
from tests.support.site import HOSTILE, OTHER, on_two_machines, sheet
from watchd.daemon.status import status
from watchd.files import put_blob
from watchd.goldens import moves
from watchd.host.control import now
from watchd.judge.findings.culprits import culprit_of
from watchd.records.bisections import Answer, Bisection, Commit, Target
from watchd.records.builds import Artefact, Cell, Selection
from watchd.records.evidence import GpuReading
from watchd.records.results import Figure, Reference, StudyReport
from watchd.records.site import Ledger
from watchd.report import headline
from watchd.report.page_paths import cell_page, run_page, study_page
from watchd.report.sheets import as_text
from watchd.run.recording import record_study
from watchd.site import attachments, commit_links
from watchd.site.commit_log import commit_log
from watchd.site.overdue_warning import dues
from watchd.site.pages.columns import WORDS
from watchd.site.pages.commits import between
from watchd.site.pages.onsets import onsets
from watchd.site.pages.tables import run_table
from watchd.site.publishing import publish
from watchd.store.bisections import add_bisection
from watchd.store.database import open_store
from watchd.store.ledger import load_ledger
from watchd.store.schema import MIGRATIONS, migrate
from watchd.store.spool import Entry, to_json

ATOM = "{http://www.w3.org/2005/Atom}"
KINDS_OF_RESULT = [
    timed(),
    timed("faster", -0.1),
    timed("inconclusive", 0.05),
    timed("slower", 0.1, "changed"),
    timed(outputs="wrong", advisory=True),
    timed(figures=(Figure("peak_memory", "B", "measured", 2, 1, "worse"),), interpreted=True),
    timed(figures=(Figure("stage:a", "s", "measured", 2, 1, "slower"), Figure("b", "", "measured", 2, 1, "worse"))),
    timed(figures=(Figure("stage:a", "s", "measured", 2, 1, "inconclusive", leaning=True),)),
    timed(figures=(Figure("launches", "", "measured", 1, 2, "better"),)),
    troubled("timeout"),
    troubled("skipped"),
    troubled("skipped", vanished=True),
]


def numbered(results, study="norm"):
    return [replace(result, cell=Cell(study, {"n": n}, "v")) for n, result in enumerate(results)]


def read(history, name):
    return (history.project.site / name).read_text()


def test_the_ledger_gives_each_result_the_word_that_reports_give_it(project):
    history, results = History(project), numbered(KINDS_OF_RESULT)
    history.run(*results)
    with open_store(history.project) as store:
        ledger = load_ledger(store, WORDS)
    pairs = zip(ledger.columns["cell"], ledger.columns["word"], strict=True)
    assert {ledger.cells[c].id: WORDS[w] for c, w in pairs} == {r.cell.id: headline.word_for(r) for r in results}
    columns = "SELECT interpreted, advisory, vanished, artefacts, figures FROM results ORDER BY position"
    with duckdb.connect() as old:
        old.execute(f"{MIGRATIONS[0]}; CREATE TABLE schema_version AS SELECT 1 AS version")
        insert = "INSERT INTO results (run, cell, position, status, record) VALUES ('', '', ?, '', ?)"
        old.executemany(insert, list(enumerate(map(to_json, results))))
        migrate(old)
        assert old.execute(columns).fetchall() == sql(project, columns), "an upgrade fills the columns alike"
        figures = "SELECT name, value, golden, verdict FROM figure_values ORDER BY ALL"
        assert old.execute(figures).fetchall() == sql(project, figures)
        assert len(sql(project, figures)) == sum(len(result.figures) for result in results)


@pytest.mark.parametrize(
    "odd", [[], [timed("inconclusive", 0.05)], [troubled("timeout")], [timed("slower", 0.1)] * 210]
)
def test_a_large_runs_page_opens_as_its_report_does(project, odd):
    history = History(project)
    results = [*numbered([timed()] * 70 + odd), *numbered([timed(), *odd[:1]], "zeta")]
    if len(odd) > 1:
        history.run(new(results[-1].cell))
    history.run(*results, publish=True)
    page = read(history, run_page(history.last.id))
    assert f"<h1>{headline.headline(report_of(*results))[0]}</h1>" in page
    assert len(json.loads(read(history, run_table(history.last.id)).partition("] = ")[2][:-2])["word"]) == len(results)
    if len(odd) > 1:
        assert f"watchd baseline promote zeta --run {history.last.id} --variant v --case n=1<" in page
        overview = read(history, "index.html")
        assert overview.count("<article") == 100
        assert "And 111 more" in overview
        assert "zeta/v n=1" in overview, "a flood in one study hides no other"


def test_the_feed_the_badge_and_the_tables_keep_names_as_text(project):
    history = History(project, 'site.url = "https://ada:s3cr3t@perf.example.com/k/"')
    cells = [Cell("norm", {"n": name}, name) for name in HOSTILE]
    history.run(*map(new, cells), publish=True)
    assert ElementTree.fromstring(read(history, "badge.svg")).get("aria-label").startswith("watchd: no open finding")
    history.run(timed("faster", -0.25, cell=cells[0]), *(timed("slower", 0.5, cell=c) for c in cells[1:]), publish=True)
    assert f"6 open findings · {history.last.started:%Y-%m-%d}" in read(history, "badge.svg")
    (entry,) = ElementTree.fromstring(read(history, "feed.xml")).iter(f"{ATOM}entry")
    assert entry.findtext(f"{ATOM}title").startswith("6 slower on local")
    assert entry.find(f"{ATOM}link").get("href") == f"https://perf.example.com/k/{run_page(history.last.id)}"
    assert HOSTILE[1] in "".join(entry.itertext())
    for name in ("latest.csv", study_page("norm", "csv")):
        rows = sheet((history.project.site / name).read_bytes())
        assert [row["variant"] for row in rows] == [HOSTILE[0], f"'{HOSTILE[1]}", *HOSTILE[2:]]
        assert rows[0]["change"] == "-0.25"
    latest = json.loads(read(history, "latest.json"))
    assert [row["variant"] for row in latest["results"]] == HOSTILE
    assert len(latest["findings"]) == 6


@pytest.mark.parametrize("text", ["=1+1", "+1", "-x", "@SUM(A1)", "\tx", "\rx", "  =1", "＝1", "'=1"])
def test_what_a_spreadsheet_would_run_is_marked_as_text(text):
    assert as_text(text) == f"'{text}"
    assert as_text(f"a{text}") == f"a{text}"


def test_a_lead_within_the_intervals_or_of_a_wrong_or_advisory_variant_is_not_called_fastest(project):
    def variant(case, name, change, speedup=None, **more):
        reference = speedup and Reference(speedup, speedup - 0.1, speedup + 0.1)
        return timed(change=change, cell=Cell("norm", {"n": case}, name), reference=reference, **more)

    history = History(project)
    rivals = [variant(0, "b", -0.5, 2), variant(1, "b", -0.05, 1.05), variant(2, "b", -0.5, 2, outputs="wrong")]
    rivals.append(variant(3, "b", -0.5, 2, advisory=True))
    history.run(*(variant(case, "a", 0) for case in range(4)), *rivals, publish=True)
    rows = read(history, study_page("norm")).partition('class="variants"')[2].partition("</table>")[0].split("<tr ")
    assert ["fastest" in row for row in rows[1:]] == [True, False, False, False]


def test_a_finding_names_the_commit_that_a_bisection_found(project):
    history, entry = History(project), Entry()
    history.run(new())
    history.run(timed("slower", 0.1), publish=True)
    answer = Answer((Target(CELL, "slower", ""),), "found", "c" * 40, ("c" * 40,))
    commits = {"c" * 40: Commit("test", "Unroll less")}
    add_bisection(entry, Bisection("b", "norm", "quick", "a", "d", now(), "found", answers=(answer,), commits=commits))
    with open_store(history.project) as store:
        store.commit(entry)
    publish(history.project)
    for page in ("index.html", study_page("norm"), cell_page(CELL.id), run_page(history.last.id)):
        assert 'Bisected to <span class="hash">cccccccc</span> Unroll less (test)' in read(history, page)
    assert json.loads(read(history, "latest.json"))["findings"][0]["culprit"]["commit"] == "c" * 40
    assert "Bisected to cccccccc Unroll less (test)" in project.watchd("alerts", "list", expect=0).out
    (finding,), found = history.findings(), entry.rows["bisections"][0]["record"]
    assert culprit_of(finding, [replace(found, machine="h200"), replace(found, time=now() - timedelta(1))]) is None


@pytest.mark.parametrize(
    ("kind", "nights", "first", "clear"),
    [
        ("slower", "same same slower slower", 2, 1),
        ("slower", "same slower same slower", 3, 2),
        ("slower", "same inconclusive failed slower inconclusive slower", 3, 0),
        ("slower", "same slower slower* slower*", 2, None),
        ("changed", "exact wrong changed", 2, 0),
        ("failed", "failed failed", 0, None),
    ],
)
def test_a_trouble_began_after_the_last_run_that_could_have_shown_it(kind, nights, first, clear):
    """A star marks a later golden."""
    words = np.array([WORDS.index(word.rstrip("*")) for word in nights.split()])
    status = np.where(words == WORDS.index("failed"), words, WORDS.index("ok"))
    runs, rows = [report_of(id=str(night)).run for night in range(len(words))], np.arange(len(words))
    columns = dict.fromkeys(("latency", "outputs", "word"), words)
    columns |= {"status": status, "run": rows, "golden": np.array(["*" in word for word in nights.split()])}
    onset = onsets(Ledger(runs, [CELL], [], columns), rows, kind)[runs[-1].id]
    assert (onset.first, onset.clear) == (runs[first], None if clear is None else runs[clear])


def test_the_overview_counts_neither_what_was_accepted_nor_a_machine_that_left(project):
    history = on_two_machines(project)
    for machine in (MACHINE, OTHER):
        history.run(new(), machine=machine)
        history.run(timed("slower", 0.1), machine=machine)
    moves.promote(history.project, Selection(), None, "ada", "worth it", machine="h200")
    overview = read(history, "index.html")
    assert "<h1>project: 1 open finding</h1>" in overview
    assert "2 cells on 2 machines: 1 slower, 1 accepted." in overview
    assert overview.count('href="runs/') == 4 + 4 + 1, "in the grid, in the list and in the finding"
    project.write("watchd.toml", "")
    history.run(state="failed", reason="no compiler", publish=True)
    overview = read(history, "index.html")
    assert "<h1>project: the last run failed; 2 open findings</h1>" in overview
    assert "1 cell: 1 old." in overview
    assert re.search(rf'href="{run_page(history.last.id)}" title="\S+ the run failed">✕', overview)


@pytest.mark.parametrize(
    ("schedule", "h200", "machines"),
    [
        ("", "", ["local", "h200"]),
        ('machines = ["h200"]', "", ["h200"]),
        ('studies = ["norm"]', 'studies = ["moe"]', ["local"]),
    ],
)
def test_a_run_is_due_on_each_machine_that_its_schedule_goes_to(project, schedule, h200, machines):
    history = on_two_machines(project, f'[[schedule]]\nname = "nightly"\ncron = "0 2 * * *"\n{schedule}', h200)
    assert [one.machine for one in dues(history.project, [])] == machines, "though it has never run"
    night = now().replace(hour=2, minute=0, second=0, microsecond=0) - timedelta(3)
    for time in (night - timedelta(hours=1), night):  # a daemon starts; it queues that night's run, and dies
        fire_due(history.project, time)
        assert status(history.project).schedules[0].overdue_since == night
        assert [(one.machine, one.due) for one in dues(history.project, [])] == [(name, night) for name in machines]


def test_a_runs_page_says_what_the_gpu_did(project):
    history = History(project)
    history.run(new())
    readings = GpuReading(1980, 3201, 40, None, 0), GpuReading(1410, 3201, None, "power", 1)
    record_study(history.project, history.last, StudyReport("moe", (new(Cell("moe", {}, "v")),), gpu=readings))
    publish(history.project)
    assert re.findall(r"<dt>GPU [^<]*</dt><dd>([^<]*)", read(history, run_page(history.last.id))) == [
        "1,410 to 1,980 MHz",
        "3,201 MHz",
        "40 °C",
        "in 1 of 2 readings: power",
        "with 1 other process",
    ]


def test_artefacts_get_names_that_nothing_runs_and_secrets_and_giants_stay_out(project, monkeypatch):
    monkeypatch.setattr(attachments, "MOST_ARTEFACT_BYTES", 200)
    history = History(project, '[[webhook]]\nurl = "http://127.0.0.1:9/never-sent"\n')
    contents = {
        "flame.svg": b"<svg onload='alert(1)'/>",
        "../x.php.json": b"{}",
        "env.txt": history.project.secrets.values[0].encode(),
        "giant.gz": bytes(200),
    }
    blobs = history.project.blobs
    artefacts = tuple(Artefact(name, put_blob(blobs, data), len(data)) for name, data in contents.items())
    history.run(replace(new(), artefacts=artefacts))
    for artefact in artefacts:
        (blobs / artefact.digest).unlink()
    publish(history.project)
    published = {path.name: path.read_bytes() for path in history.project.site.glob("files/*/*")}
    assert published == {"flame_svg.bin": contents["flame.svg"], "x_php.json": b"{}"}
    reasons = re.findall(r"left out: (\w+ \w+)", read(history, run_page(history.last.id)))
    assert reasons == ["it holds", "past the"]


@pytest.mark.parametrize(
    ("remote", "link"),
    [
        ("git@github.com:team/kernels.git", "https://github.com/team/kernels/commit/{commit}"),
        ("https://ada:p@ss/w@github.com/team/k.js/", "https://github.com/team/k.js/commit/{commit}"),
        ("ssh://git@ssh.github.com:443/team/k", "https://github.com/team/k/commit/{commit}"),
        ("ssh://git@gitlab.example.com:2222/a/b/c.git", "https://gitlab.example.com/a/b/c/-/commit/{commit}"),
        ("http://t0ken@gitlab.example.com:8080/a/b", "http://gitlab.example.com:8080/a/b/-/commit/{commit}"),
        ("git@example.com:github/kernels.git", None),
        ("/srv/github.com/team/kernels", None),
        ("git@github:team/kernels", None),
        ("", None),
    ],
)
def test_commit_links_are_derived_without_credentials(remote, link):
    assert commit_links.commit_url_at(remote) == link


def test_commit_links_come_from_the_settings_then_the_source_then_the_origin(project):
    project.write("watchd.toml", "")
    project.commit()
    git(project.root, "remote", "add", "origin", "git@github.com:team/origin.git")
    for line, link in (
        ("", "https://github.com/team/origin/commit/{commit}"),
        ('source.repo = "git@github.com:team/source"', "https://github.com/team/source/commit/{commit}"),
        ('site.commit_url = "https://ada:pw@example.com/?id={commit}"', "https://example.com/?id={commit}"),
    ):
        project.write("watchd.toml", f"{(project.root / 'watchd.toml').read_text()}\n{line}")
        assert commit_links.commit_url(opened(project)) == link


def test_a_kept_page_follows_its_findings_and_offers_no_build_that_is_out_of_date(project):
    history = History(project)
    history.run(new())
    history.run(timed("slower", 0.1), publish=True)
    page = run_page(history.last.id)

    def fates():
        return re.findall(r'class="fate"><b>([^<]*)', read(history, page)), "baseline promote" in read(history, page)

    assert fates() == (["Still open"], True)
    moves.promote(history.project, Selection(), None, "ada", "")
    assert fates() == (["Accepted"], False)
    moves.roll_back(history.project, Selection(), "ada", "")
    assert fates() == (["Still open"], True)
    for result in (timed("slower", 0.1), timed(), timed()):  # announced again, and then clear twice
        history.run(result)
    told = run_page(history.last.id)
    history.run(timed("slower", 0.2), publish=True)
    assert fates() == (["Recovered"], False), "a later finding of the same cell is another"
    assert "It was: +10.0%" in read(history, told), "the message of a recovery links here"


def test_commits_that_a_reset_took_out_are_told_from_those_that_came(project):
    project.write("watchd.toml", "")
    fork, lost = project.commit("fork"), project.commit("lost")
    git(project.root, "reset", "--quiet", "--hard", fork)
    came = project.commit("came")
    run = report_of().run
    tips = (replace(run.build, source=replace(run.build.source, commit=one)) for one in (lost, came, "0" * 40))
    log = commit_log(opened(project), [replace(run, build=build) for build in tips])
    assert sorted(between(log, lost, came)) == sorted([(lost, True), (came, False)])
    assert (log.commits[came], between(log, "0" * 40, came)) == (Commit("test", "came"), [])

"""What the overview says, and what its search finds."""

import re
from datetime import timedelta

from tests.support import opened
from tests.support.browsing import LINE_PIXELS, download, search
from tests.support.daemon import fire_due
from tests.support.scripted import CELL, History, new, timed, troubled
from tests.support.site import WIDE, follow, sheet, texts, visit
from watchd.host.control import now
from watchd.records.builds import Cell
from watchd.report.page_paths import cell_page, run_page, study_page


def test_the_overview_says_what_is_wrong_and_keeps_its_filter_in_the_address(browser, nights):
    with visit(browser, nights) as page:
        page.goto(nights + "index.html")
        assert page.inner_text("h1") == "kernels: 1 open finding"
        assert texts(page, "#overdue p") == []
        for machine, squares in (("local", "+✓✓✓✓✓✓✓ ▲▲▲"), ("h200", "       + ✓✓ ")):
            row = page.locator(f"tr[data-machine={machine}][data-text=norm] td:not(.now, .mean)")
            assert "".join(text or " " for text in row.all_inner_texts()) == squares
        assert page.get_attribute(".finding .meta a", "href") == run_page("night-09.local")
        page.fill("[name=q]", "s=1")
        assert texts(page, "#hits tbody a") == [], "no axis is named s"
        page.fill("[name=q]", "")
        page.click("h1")
        page.keyboard.press("/")
        page.keyboard.type("fused rows=1")
        assert texts(page, "#hits tbody a") == [CELL.label] * 2, "on both machines, and not rows=16"
        page.select_option("[name=show]", "attention")
        page.reload()
        assert page.url.endswith("?q=fused+rows%3D1&show=attention")
        assert (texts(page, "#hits .tag"), len(texts(page, ".finding"))) == (["local"], 1)
        page.select_option("[name=machine]", "h200")
        assert texts(page, ".finding") == texts(page, "#hits tr") == []
        page.click("#nothing button")
        assert page.url == nights + "index.html"
        follow(page, ".nights a.bad")
        assert page.inner_text("h1") == "Regression: 1 slower, 2 same, 1 skipped"
        assert len(texts(page, "#results tbody tr")) == 3, "only the square's study"
        assert "driver 550 → 560" in page.inner_text("tr:has-text('the golden of 3 cells')")
        assert re.search(r"/k/compare/\w{40}\.\.\.\w{40}$", page.get_attribute(".finding a.hash", "href"))
        page.select_option("[name=study]", "moe")
        assert texts(page, "#results tbody tr")[1] == "needs cuda"
        assert page.inner_text(".onset").startswith("New in this run")
        follow(page, "#neighbours a:has-text('Later')")
        follow(page, ".onset [data-run]")
        follow(page, "#siblings a")
        assert page.url == nights + run_page("night-09.h200")


def test_the_readers_clock_finds_a_run_overdue(browser, project):
    history = History(project, '[[schedule]]\nname = "nightly"\ncron = "0 2 * * *"\ndeadline = "07:00"')
    night = now().replace(hour=2, minute=0, second=1)
    fire_due(history.project, night)
    history.run(new(), publish=True, origin="nightly", started=night)
    history.run(timed(), publish=True, started=night + timedelta(hours=20))  # one by hand is no nightly run
    base = history.project.site.as_uri()
    with visit(browser, base) as page:
        page.clock.install(time=night + timedelta(hours=29))
        page.goto(f"{base}/index.html")
        assert texts(page, "#overdue p") == []
        page.clock.fast_forward("02:00:00")
        assert "“nightly” on local was due 7 hours ago" in page.inner_text("#overdue")


def test_after_a_commit_that_breaks_every_study_the_failure_comes_first_and_results_are_old(browser, project):
    history, other = History(project), Cell("moe", {}, "v")
    history.run(new(), new(WIDE), new(other))
    history.run(timed(outputs="changed"), timed(cell=WIDE), publish=True)
    assert "1 cell was last measured on an earlier source." in (history.project.site / "index.html").read_text()
    history.run(*(troubled("failed", Cell(study), "SyntaxError") for study in ("norm", "moe")), publish=True)
    site = history.project.site
    with visit(browser, site.as_uri()) as page:
        page.goto(f"{site.as_uri()}/index.html")
        assert page.inner_text("h1") == "project: 2 studies failed; 3 open findings"
        assert page.inner_text(".hero p").startswith("3 cells: 3 old.")
        assert [text.split()[-1] for text in texts(page, ".finding h3")] == ["moe", "norm", "since"]
        assert texts(page, "td.now") == ["1 study failed, 1 old", "1 study failed, 2 old"]
        for name in (study_page("norm"), cell_page(WIDE.id)):
            page.goto(f"{site.as_uri()}/{name}")
            assert page.get_attribute(".banner a", "href").endswith(run_page(history.last.id))
        page.goto(f"{site.as_uri()}/compare.html")
        page.wait_for_selector("#summary .meta")
        assert page.inner_text("#summary .meta") == (
            "2 studies have no cells on a side. 2 cells: 2 without a time on both sides."
        )
        assert ["not run" in row for row in texts(page, "#cells tbody tr")] == [False, False, True, True]
    assert [row["old"] for row in sheet((site / "latest.csv").read_bytes()) if row["variant"]] == ["true"] * 3
    history.run(timed(), timed(cell=WIDE), publish=True)
    assert "3 cells: 2 same, 1 old." in (site / "index.html").read_text()


def test_a_project_with_only_imports_has_a_site(browser, project):
    project.write("watchd.toml", "")
    rows = [
        f'"{name}",2026-01-{day:02},{(10 if day < 15 or machine == "b" else 13) + day % 3 / 20},ms,c{day:07},{machine}'
        for name in ("<i>parse</i>", "=load")
        for machine in "ab"
        for day in range(1, 29)
    ]
    project.watchd(
        "import", project.write("old.csv", "\n".join(["name,time,value,unit,commit,machine", *rows])), expect=0
    )
    base = opened(project).site.as_uri()
    with visit(browser, base) as page:
        page.goto(f"{base}/index.html")
        assert page.inner_text("h1") == "project: 4 imported series"
        assert len(texts(page, "tr[data-word=step]")) == 2
        assert search(page, "parse", "Imported series") == [
            f"<i>parse</i> {one}" for one in ("a 13.1 ms 28 points", "b 10 ms 28 points")
        ]
        assert len(search(page, "c0000015", "Steps")) == 2
        assert search(page, "c0000003", "Commits")[0].endswith("2026-01-03 00:00 UTC")
        follow(page, "[data-found=Commits] a")
        assert "2026-01-03" in page.inner_text("#picked")
        assert page.is_hidden("#short")
        follow(page, "a.home")
        follow(page, "#imported")
        assert sum("no step" in row for row in texts(page, "tbody tr")) == 2
        page.fill("[name=q]", "parse")
        assert texts(page, "tbody a") == ["<i>parse</i>"] * 2
        follow(page, "tbody a >> visible=true")
        assert min(page.locator("canvas").evaluate(LINE_PIXELS)) > 100
        assert re.search(r"2026-01-15 .*step \+\d\d\.\d% \(worse\)", texts(page, "#events tbody tr")[0])
        project.write("again.csv", download(page, "csv").decode())
    assert "56" in project.watchd("import", "again.csv", expect=0).out
    assert [row["points"] for row in sheet((opened(project).site / "imported.csv").read_bytes())] == ["28"] * 4

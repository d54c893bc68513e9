"""The site in a real browser."""

import json
import re
import threading
from datetime import timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import Workspace, opened
from tests.support.daemon import fire_due
from tests.support.scripted import CELL, History, new, timed, troubled
from tests.support.site import HOSTILE, WIDE, browser, follow, nightly_history, sheet, texts, visit  # noqa: F401
from watchd.host.control import now
from watchd.records.builds import Cell, Machine
from watchd.report.page_paths import cell_page, run_page, study_page

# ruff: noqa: F811
# Solid pixels of the first and the second machine's colour. Axes, bands and grid have none.
LINE_PIXELS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return [[31, 102, 193], [194, 97, 10]].map((rgb) => {
    let found = 0;
    for (let i = 0; i < data.length; i += 4) {
      found += data[i + 3] > 150 && rgb.every((c, k) => Math.abs(data[i + k] - c) < 9);
    }
    return found;
  });
}"""
STUDY = """
import time
from watchd import Study
study = Study()

@study.variant
def nap():
    time.sleep(0.0005)

@study.variant
def halves():
    return [0.5, 1.5, 2.5]

@study.artefact
def report():
    print("said by the study")
    return "made by the study"
"""


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    return nightly_history(Workspace(tmp_path_factory.mktemp("site") / "kernels")).project.site.as_uri() + "/"


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/favicon.ico":  # the browser's own request, when it shows a plain text file
            return super().do_GET()
        self.send_response(204)
        return self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def served(project):
    """The project's folder on loopback, which puts its site under a prefix."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=project.root)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/.watchd/site/"
        server.shutdown()


def download(page, kind):
    with page.expect_download() as started:
        page.click(f"[data-download={kind}]")
    return started.value.path().read_bytes()


def test_a_real_alert_leads_to_the_guilty_run(browser, project, receiver, served):
    project.write("watchd.toml", f'site.url = "{served}"\nwebhook = [{{ kind = "json", url = "{receiver.url()}" }}]')
    project.write("studies/k.py", STUDY)
    good = project.commit("first")
    project.watchd("trigger", "--budget", "0.1", expect=0)
    project.edit("studies/k.py", "1.5, 2.5", "1.5, 2.75")
    bad = project.commit("Round <b>otherwise</b>")
    run = project.trigger("--budget", "0.1", expect=1).json["run"]
    link = receiver.requests[-1].json["data"]["url"]
    for base in (served, opened(project).site.as_uri() + "/"):
        with visit(browser, base) as page:
            page.goto(link.replace(served, base))
            assert page.inner_text("h1").startswith("Regression: 1 changed")
            assert f"{bad[:8]} Round <b>otherwise</b>" in page.inner_text(".hero")
            assert texts(page, ".finding h3 a") == ["k/halves"]
            assert texts(page, ".finding tbody tr") == ["value 2.5 2.75"]
            assert f"{good[:8]}..{bad[:8]}" in page.inner_text(".finding")
            page.locator("#results tr", has_text="k/nap").get_by_text("Trials").click()
            assert min(page.locator("#results canvas").first.evaluate(LINE_PIXELS)) > 5, "both sides are plotted"
            for name, said in (("k.log", "said by the study"), ("report.txt", "made by the study")):
                follow(page, f"a:text-is('{name}')")
                assert said in page.inner_text("body")
                page.go_back()
            follow(page, "#neighbours a")
            assert page.inner_text("h1").startswith("Goldens recorded")
            follow(page, "a.home")
            follow(page, ".finding h3 a")
            assert page.inner_text("h1") == "k/halves"
            follow(page, "#picked a")
            assert page.url == base + run_page(run)


def test_the_overview_says_what_is_wrong_and_keeps_its_filter_in_the_address(browser, nights):
    with visit(browser, nights) as page:
        page.goto(nights + "index.html")
        assert page.inner_text("h1") == "kernels: 1 open finding"
        assert texts(page, "#overdue p") == []
        for machine, squares in (("local", "+✓✓✓✓✓✓✓ ▲▲▲"), ("h200", "       + ✓✓ ")):
            row = page.locator(f"tr[data-machine={machine}][data-text=norm] td:not(.now)")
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


def test_a_cells_charts_zoom_by_mouse_button_and_key(browser, nights):
    with visit(browser, nights) as page:

        def runs():
            return int(page.inner_text("#points h2 span").split()[0])

        page.goto(nights + cell_page(CELL.id))
        assert runs() == 14
        whole = page.locator("canvas").nth(1).evaluate("canvas => canvas.toDataURL()")
        assert min(page.locator("canvas").nth(1).evaluate(LINE_PIXELS)) > 100, "each machine has its line"
        assert "driver 550 → 560" in page.inner_text("#events")
        over = page.locator(".u-over").first
        over.scroll_into_view_if_needed()
        box = over.bounding_box()
        page.mouse.move(box["x"] + 0.06 * box["width"], box["y"] + 60)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.33 * box["width"], box["y"] + 60, steps=3)
        page.mouse.up()
        assert runs() == 3
        assert page.locator("canvas").nth(1).evaluate("canvas => canvas.toDataURL()") != whole
        assert page.is_checked("[name=log]"), "since the machines lie far apart"
        page.uncheck("[name=log]")
        page.reload()
        assert (runs(), page.is_checked("[name=log]")) == (3, False)
        assert "commit 4" in page.inner_text("#picked")
        page.press("#charts", "ArrowLeft")
        assert "commit 3" in page.inner_text("#picked")
        assert page.get_attribute("#picked a.hash", "href").startswith("https://git.example.com/k/commit/")
        page.press("#charts", "0")
        assert runs() == 14
        page.click("text=Week")
        assert runs() == 10
        page.uncheck("#machines input[value=h200]")
        assert runs() == 7
        rows = sheet(download(page, "csv"))
        assert [(row["change"], row["latency"]) for row in rows if row["machine"] == "local"][-1] == ("0.05", "slower")
        assert len(json.loads(download(page, "json"))["points"]) == len(rows) == 14


def test_a_study_shows_variants_scaling_stages_and_metrics(browser, nights):
    with visit(browser, nights) as page:
        page.goto(nights + study_page("norm") + "?machine=local")
        fused, eager = texts(page, ".variants tbody tr:first-child td")
        assert re.fullmatch(r"1.05 ms fastest ▲ ?slower 2× \[1.9, 2.1\], bit-equal", fused)
        assert eager == "2 ms"
        assert texts(page, ".variants thead th") == ["case", "fused", "eager reference"]
        assert texts(page, "section:has(.stack) tbody tr")[0] == "rows=1 fused 300 µs 600 µs"
        assert "2.5 J simulated" in page.inner_text("section:has(h2:has-text('Metrics'))")
        assert len(texts(page, "td:has(.spark)")) == 3
        page.select_option(".scaling [name=y]", "stage scale")
        assert page.inner_text(".scaling figcaption").strip() == "stage scale by rows"
        assert max(page.locator(".scaling canvas").evaluate(LINE_PIXELS)) > 5
        page.fill("[name=q]", "rows=16")
        assert texts(page, ".variants tbody th") == ["rows=16"]


def test_an_interpreted_time_says_so_everywhere(browser, nights):
    with visit(browser, nights) as page:
        page.goto(nights + cell_page(WIDE.id))
        for place in (".tiles", "#picked", "#points tbody tr", "figcaption:has-text('Time')"):
            assert "interpreted" in page.locator(place).first.inner_text()
        follow(page, "#picked a")
        assert ["interpreted" in row for row in texts(page, "#results tr:has(a)")] == [False, False, True]
        page.goto(nights + study_page("norm"))
        assert "interpreted" in texts(page, ".variants tr:has-text('rows=16')")[0]
        assert "fused (interpreted)" in page.inner_text(".scaling .legend")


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


def test_hostile_names_stay_text_and_every_page_fits_a_phone(browser, project):
    history, machine = History(project), Machine(HOSTILE[0], {HOSTILE[3]: HOSTILE[5]})
    cells = [Cell(HOSTILE[i % 2], {HOSTILE[2]: name}, name) for i, name in enumerate(HOSTILE)]
    history.run(*map(new, cells))
    project.write(".watchd/machine", machine.name)
    history.run(*map(new, cells), machine=machine)
    slower = (timed("slower", 0.5, cell=cell, notes=(cell.variant,)) for cell in cells[1:])
    history.run(troubled("failed", cells[0], HOSTILE[0]), *slower, machine=machine, publish=True)
    site = history.project.site
    with visit(browser, site.as_uri(), width=360, color_scheme="dark") as page:
        names = ["index.html?q=x", *map(study_page, HOSTILE[:2]), *(cell_page(cells[i].id) for i in (0, 3, 5))]
        for name in (*names, run_page(history.last.id)):
            page.goto(f"{site.as_uri()}/{name}")
            assert page.locator("main img").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") == 360, name
            shown = page.inner_text("main")
            assert HOSTILE[0] in shown
            assert "\u202e" not in shown
        rows = sheet(download(page, "csv"))
        assert {row["study"] for row in rows} == {HOSTILE[0], f"'{HOSTILE[1]}"}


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
        follow(page, "#imported")
        page.fill("[name=q]", "parse")
        assert texts(page, "tbody a") == ["<i>parse</i>"] * 2
        follow(page, "tbody a >> visible=true")
        assert min(page.locator("canvas").evaluate(LINE_PIXELS)) > 100
        assert re.search(r"2026-01-15 .*step \+\d\d\.\d% \(worse\)", texts(page, "#events tbody tr")[0])
        project.write("again.csv", download(page, "csv").decode())
    assert "56" in project.watchd("import", "again.csv", expect=0).out
    assert [row["points"] for row in sheet((opened(project).site / "imported.csv").read_bytes())] == ["28"] * 4

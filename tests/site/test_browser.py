"""The site in a real browser."""

import json
import re
import shlex
import threading
from datetime import timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from tests.support import Workspace, opened
from tests.support.daemon import fire_due
from tests.support.scripted import CELL, History, new, timed, troubled
from tests.support.site import BROWSER, HOSTILE, WIDE, browser, follow, nightly_history, sheet, texts, visit  # noqa: F401
from watchd.alerts import triage
from watchd.host.control import now
from watchd.records.builds import Cell, Machine
from watchd.report.page_paths import cell_page, run_page, study_page
from watchd.site.pages.columns import shortened
from watchd.text import phrases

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
AXIS_FONTS = """{
  const fillText = CanvasRenderingContext2D.prototype.fillText;
  window.labels = new Set();
  CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
    if (/\\d/.test(text)) labels.add(parseFloat(this.font));
    fillText.call(this, text, ...rest);
  };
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
    if BROWSER != "chromium":  # its driver reports no download, so the file is read as the page hands it over
        page.evaluate("() => { URL.createObjectURL = (blob) => ((window.saved = blob), 'blob:') }")
        page.evaluate("() => { HTMLAnchorElement.prototype.click = () => {} }")
        page.click(f"[data-download={kind}]")
        return page.evaluate("saved.text()").encode()
    with page.expect_download() as started:
        page.click(f"[data-download={kind}]")
    return started.value.path().read_bytes()


def search(page, words, section):
    page.fill("[name=q]", words)
    page.wait_for_selector(f"[data-found='{section}'] tbody tr")
    assert page.is_hidden("#nothing")
    return texts(page, f"[data-found='{section}'] tbody tr")


def copied(page, action):
    """Presses a command's button, and pastes into a field what that copied."""
    button = action.get_by_role("button")
    button.click()
    action.get_by_text("Copied").wait_for()
    page.evaluate("document.body.append(Object.assign(document.createElement('input'), { id: 'pasted' }))")
    page.press("#pasted", "ControlOrMeta+v")
    return shlex.split(page.input_value("#pasted"))[1:]


def test_a_real_alert_leads_to_the_guilty_run(browser, project, receiver, served):
    project.write("watchd.toml", f'site.url = "{served}"\nwebhook = [{{ kind = "json", url = "{receiver.url()}" }}]')
    project.write("studies/k.py", STUDY)
    good = project.commit("first")
    project.watchd("trigger", "--budget", "0.1", expect=0)
    between = project.commit("Never <i>measured</i>")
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
            listed = [f"{bad[:8]} Round <b>otherwise</b> test", f"{between[:8]} Never <i>measured</i> test"]
            assert texts(page, ".commits li") == listed * 2, "since the run before, and since the golden"
            follow(page, "#results a:text-is('k/nap')")
            follow(page, "a:text-is('Its trials')")
            assert min(page.locator("#results canvas").first.evaluate(LINE_PIXELS)) > 5, "both sides are plotted"
            for name, said in (("k.log", "said by the study"), ("report.txt", "made by the study")):
                follow(page, f"a:text-is('{name}')")
                assert said in page.inner_text("body")
                page.goto(link.replace(served, base))
            if base != served:  # the other tests go from page to page in files
                continue
            follow(page, "#neighbours a")
            assert page.inner_text("h1").startswith("Goldens recorded")
            follow(page, "a.home")
            assert search(page, between[:10], "Commits")[0].startswith(listed[1])
            assert page.get_attribute("[data-found=Commits] a", "href") == run_page(run)
            page.fill("[name=q]", "")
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


def test_a_cells_charts_zoom_by_mouse_button_and_key(browser, nights):
    with visit(browser, nights, device_scale_factor=2) as page:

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
        names = [
            "index.html?q=x",
            "runs.html",
            "compare.html",
            *map(study_page, HOSTILE[:2]),
            *(cell_page(cells[i].id) for i in (0, 3, 5)),
        ]
        for name in (*names, run_page(history.last.id)):
            page.goto(f"{site.as_uri()}/{name}")
            page.wait_for_selector("main tbody tr >> visible=true")
            assert page.locator("main img").count() == 0
            assert page.locator("html").evaluate("page => page.scrollWidth - page.clientWidth") == 0, name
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


def test_one_finding_is_accepted_from_its_page_and_the_run_tells_what_became_of_each(browser, project):
    history, softmax = History(project), Cell("softmax", {}, "shifted")
    history.run(new(), new(WIDE), new(softmax))
    history.run(
        timed("slower", 4.96), timed("slower", 2.67, cell=WIDE), timed(outputs="changed", cell=softmax), publish=True
    )
    base, reason = history.project.site.as_uri() + "/", "it's only $(rounding) <b>"
    with visit(browser, base, device_scale_factor=2) as page:
        page.goto(base + cell_page(softmax.id))
        offered = texts(page, ".action code")
        assert "Too short to judge for steps: 2 runs." in page.inner_text("#short")
        follow(page, ".finding .meta a")
        card = page.locator(".finding", has_text="softmax/shifted")
        assert card.locator("[data-reason]").all_inner_texts() == offered
        assert "--reason" not in page.inner_text("main")
        card.get_by_label("Your reason").fill(reason)
        project.watchd(*copied(page, card.locator(".action", has_text="Accept")), "--who", "ada", expect=0)
        assert history.goldens() == {CELL.label: 1, WIDE.label: 1, softmax.label: 2}
        first, second = sorted(history.findings(), key=lambda finding: -finding.symptom.size)
        triage.acknowledge(history.project, [first.id], "bob", "fix in review", None)
        triage.mute(history.project, second.id, "bob", "rewriting", None)
        page.reload()
        page.click(".alike > summary")
        assert [re.sub(" on .* UTC", "", fate) for fate in texts(page, ".fate")] == [
            f"Accepted by ada: {reason}",
            "Acknowledged by bob: fix in review",
            "Muted by bob: rewriting",
        ]
        assert card.locator("[data-reason]").count() == 0
        page.evaluate("delete Navigator.prototype.clipboard")  # as on a site without https
        group = copied(page, page.locator(".action", has_text="Accept 2 slower cells").first)
        assert group == ["baseline", "promote", "norm", "--run", history.last.id, "--variant", "fused"]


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


def test_any_two_runs_or_machines_are_compared_and_only_pairs_get_a_verdict(browser, nights):
    with visit(browser, nights) as page:

        def compared(said):
            page.wait_for_selector(f"#summary:has-text('{said}')")
            return next(row for row in texts(page, "#cells tbody tr") if row.startswith(f"{CELL.label} "))[18:]

        page.goto(nights + "runs.html")
        assert len(texts(page, "#runs tbody tr")) == 14
        page.check("[value='night-09.local']")
        page.check("[value='night-00.local']")
        follow(page, "#chosen a")
        assert page.url == nights + "compare.html?a=night-00.local&b=night-09.local"
        assert re.fullmatch(r"1 ms 1.05 ms \+5.0% \[\+4.6%, \+5.4%] paired ▲ ?slower ✓ ?exact", compared("3 paired"))
        page.click("#swap")
        page.reload()
        assert re.match(r"1.05 ms 1 ms -4.8% \[-5.1%, -4.4%] paired ▼ ?faster", compared("3 paired"))
        page.select_option("[name=b]", "night-02.local")
        assert re.fullmatch(r"1.05 ms 1 ms -4.6% \[-5.1%, -4.0%] via the golden ✓ ?exact", compared("3 via the golden"))
        page.select_option("[name=a]", "machine:h200")
        page.select_option("[name=b]", "machine:local")
        assert compared("latest on local") == "100 µs 1.05 ms +950% not paired"
        assert {row["measured"] for row in sheet(download(page, "csv"))} == {"not paired", ""}
        page.goto(nights + "compare.html?a=../index&b=night-09.local")
        assert page.inner_text("#summary") == "This site has no ../index."


def test_a_stage_has_a_history_and_steps_and_a_study_has_its_mean(browser, nights):
    with visit(browser, nights) as page:
        page.goto(nights + "index.html")
        assert len(search(page, "night-00", "Runs")) == 1
        assert re.search(r"\+200% ▲ ?worse 100 µs → 300 µs", search(page, "reduce", "Steps")[0])
        follow(page, "[data-found=Steps] a")
        assert texts(page, "[aria-current]") == ["stage reduce"]
        assert max(page.locator("canvas").evaluate(LINE_PIXELS)) > 100
        assert "+200% (worse)" in page.inner_text("#events")
        assert [row["value"] for row in sheet(download(page, "csv"))] == ["0.0001"] * 5 + ["0.0003"] * 6
        assert "too little to count: a change must pass 25% and 50 ms" in page.inner_text("main")
        follow(page, "nav a:text-is('norm')")
        assert min(page.locator("#mean canvas").evaluate(LINE_PIXELS)) > 20
        # Of 1.05 ms and 2 ms. An interpreted time says nothing of the others.
        assert page.inner_text("#picked").startswith("1.45 ms of 2 cells")


@pytest.mark.parametrize("ratio", [1, 2])
def test_axis_labels_keep_their_size_and_a_finger_zooms(browser, nights, ratio):
    with visit(browser, nights, width=390, device_scale_factor=ratio, has_touch=True) as page:
        page.add_init_script(AXIS_FONTS)
        page.goto(nights + cell_page(CELL.id))
        over = page.locator(".u-over").first
        over.scroll_into_view_if_needed()
        assert page.evaluate("[...labels]") == [12 * ratio]
        box = over.bounding_box()
        swipe(page, [(box["x"] + share * box["width"], box["y"] + 60) for share in (0.06, 0.15, 0.25, 0.33)])
        page.wait_for_selector("#points h2:has-text('3 runs in this range')")


def swipe(page, places):
    if BROWSER != "chromium":  # only its protocol can move a finger; elsewhere the page is sent the events
        kinds = ["pointerdown", *["pointermove"] * (len(places) - 2), "pointerup"]
        for kind, (x, y) in zip(kinds, places, strict=True):
            finger = {"pointerType": "touch", "isPrimary": True, "clientX": x, "clientY": y}
            page.locator(".u-over").first.dispatch_event(kind, finger)
        return
    session = page.context.new_cdp_session(page)
    for i, (x, y) in enumerate(places):
        finger = {"type": "touchMove" if i else "touchStart", "touchPoints": [{"x": x, "y": y}]}
        session.send("Input.dispatchTouchEvent", finger)
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_scripts_round_every_number_as_python_does(browser, nights):
    random = np.random.default_rng(0)
    changes = [0.012451, 0.0125, -0.0005, -0.00049, 0.99996, 1.00496, 50.73, 0, *random.normal(0, 0.7, 1500)]
    values = [1.234996e-3, 1.125, 999.5, 0.99949e-3, 1048576, 2.5e-5, 0, *10 ** random.uniform(-9, 10, 1500)]
    with visit(browser, nights) as page:
        page.goto(nights + "runs.html")
        sent = json.dumps(shortened(np.array(changes), fraction=True).tolist())
        assert page.evaluate(f"{sent}.map(percent).join('|')").split("|") == [*map(phrases.percent, changes)]
        for unit in ("s", "B", "J"):
            own = [*map(round, values)] if unit == "B" else values
            sent = json.dumps(shortened(np.array(own, float)).tolist())
            shown = page.evaluate(f"{sent}.map((value) => amount(value, '{unit}')).join('|')")
            assert shown.split("|") == [phrases.amount(value, unit) for value in own]

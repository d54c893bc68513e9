"""From an alert to the guilty run, and on to accepting it."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import opened
from tests.support.browsing import LINE_PIXELS, copied, search
from tests.support.scripted import CELL, History, new, timed
from tests.support.site import WIDE, follow, texts, visit
from watchd.alerts import triage
from watchd.records.builds import Cell
from watchd.report.page_paths import cell_page, run_page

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

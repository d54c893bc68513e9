"""A browser that reaches nothing but the site, and histories for it to look at."""

import csv
import io
import os
import shutil
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.support.scripted import CELL, MACHINE, History, new, timed, troubled
from watchd.host.control import now
from watchd.records.builds import Cell, Machine
from watchd.records.results import Figure, Reference
from watchd.site.publishing import publish

BROWSER = os.environ.get("WATCHD_TEST_BROWSER", "chromium")
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
HOSTILE = [
    "</script><img src=x onerror=alert(1)>\"'",
    '=HYPERLINK("x"),1',
    "a/b c%20é&q=1#top",
    "<!--<script>{{ 7 * 7 }}\u202e\x07",
    "__proto__",
    "x" * 300 + "1",
    "x" * 300 + "2",
]
OTHER = Machine("h200", {"cpu": "Grace"})
WIDE, EAGER = replace(CELL, case={"rows": 16}), replace(CELL, variant="eager")
NIGHTS = 12


@pytest.fixture(scope="module")
def browser():
    if not os.environ.get("WATCHD_TEST_ALL"):
        pytest.importorskip("playwright")
        if not shutil.which(BROWSER):
            pytest.skip(f"needs {BROWSER}")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if BROWSER == "chromium":
            launched = playwright.chromium.launch(executable_path=shutil.which(BROWSER), args=OFFLINE)
        else:  # a stock build, through WebDriver BiDi
            offline = {"network.dns.disabled": True}
            launched = playwright.firefox.launch(
                channel="moz-firefox", executable_path=shutil.which(BROWSER), firefox_user_prefs=offline
            )
        yield launched
        launched.close()


@contextmanager
def visit(browser, base, width=1200, **options):
    """A page that fails the test on any error, dialog, dead link or request outside `base`."""
    page, faults = browser.new_page(viewport={"width": width, "height": 900}, **options), []
    page.set_default_timeout(60_000)
    page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith((base, "blob:")) or faults.append(request.url))
    page.on("response", lambda response: response.status < 400 or faults.append(response.url))
    try:
        yield page
    finally:
        page.close()
        assert not faults, faults


def follow(page, selector):
    with page.expect_navigation():
        page.locator(selector).first.click()


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(f"{selector} >> visible=true").all_inner_texts()]


def sheet(data):
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def on_two_machines(workspace, settings="", h200=""):
    local = '[[machine]]\nname = "local"\nkind = "local"'
    remote = '[[machine]]\nname = "h200"\nkind = "ssh"\nhost = "never.invalid"'
    return History(workspace, "\n".join((settings, local, remote, h200)))


def staged(result, speedup=None, reduce=3e-4):
    figures = (Figure("stage:reduce", "s", "measured", reduce), Figure("stage:scale", "s", "measured", 6e-4))
    figures += (Figure("energy", "J", "simulated", 2.5),)
    figures += (Figure("first_call", "s", "measured", 0.0154, 0.01, "same", 0.54, 0.3, 0.7, 0.25),)
    reference = speedup and Reference(speedup, speedup - 0.1, speedup + 0.1, True)
    return replace(result, figures=figures, reference=reference)


def nightly_history(workspace):
    """Twelve nights less the ninth. CELL is slower from the tenth; a faster machine joins on the eighth.

    One of CELL's stages triples on the sixth.
    """
    history = on_two_machines(workspace, 'site.commit_url = "https://git.example.com/k/commit/{commit}"')
    today = now().replace(hour=2, minute=0, second=0, microsecond=0)
    for night in (night for night in range(NIGHTS) if night != 8):
        started = today - timedelta(days=NIGHTS - night)
        fused = timed("slower", 0.05) if night >= 9 else timed(change=0.001 * (night % 3))
        eager = timed(cell=EAGER, change=0.001)
        results = [fused, replace(eager, latency=replace(eager.latency, seconds=2e-3)), timed(cell=WIDE)]
        results = results if night else [new(), new(EAGER), new(WIDE)]
        history.run(
            staged(results[0], 2.0, 3e-4 if night >= 5 else 1e-4),
            staged(results[1]),
            replace(results[2], interpreted=True),
            troubled("skipped", Cell("moe"), "needs cuda"),
            id=f"night-{night:02}.local",
            started=started,
            machine=replace(MACHINE, system={"driver": "560" if night >= 5 else "550"}),
        )
        if night in (7, 9, 10):
            result = new() if night == 7 else timed()
            result = replace(result, latency=replace(result.latency, seconds=1e-4))
            history.run(result, id=f"night-{night:02}.h200", started=started + timedelta(minutes=5), machine=OTHER)
    publish(history.project)
    return history

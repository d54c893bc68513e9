"""The charts and tables of cells and studies."""

import json
import re

import pytest

from tests.support.browsing import AXIS_FONTS, LINE_PIXELS, download, search, swipe
from tests.support.scripted import CELL
from tests.support.site import follow, sheet, texts, visit
from watchd.report.page_paths import cell_page, study_page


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

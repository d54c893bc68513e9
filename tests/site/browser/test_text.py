"""Names and numbers, as every page shows them."""

import json

import numpy as np

from tests.support.browsing import download
from tests.support.scripted import History, new, timed, troubled
from tests.support.site import HOSTILE, WIDE, follow, sheet, texts, visit
from watchd.records.builds import Cell, Machine
from watchd.report.page_paths import cell_page, run_page, study_page
from watchd.site.pages.columns import shortened
from watchd.text import phrases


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

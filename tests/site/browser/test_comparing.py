"""The comparison of any two runs or machines."""

import re

from tests.support.browsing import download
from tests.support.scripted import CELL
from tests.support.site import follow, sheet, texts, visit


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

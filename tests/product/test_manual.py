"""Every relative link in the manual leads to a file, every anchor to a heading, and its query works."""

import re
from pathlib import Path

from tests.support.scripted import History, timed

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield link, (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [link for link, file, anchor in links(page) if not file.exists() or (anchor and anchor not in anchors(file))]


def test_every_link_resolves():
    assert [f"{page.relative_to(ROOT)}: {link}" for page in PAGES for link in broken_links(page)] == []


def test_every_page_is_linked_from_the_readme():
    linked = {file for _, file, _ in links(PAGES[0])}
    assert [page for page in PAGES[1:] if page.resolve() not in linked] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The `run`, twice\n```\n# code\n```\n[a](#the-run-twice) [b](a.md#code) [c](b.md)\n")
    assert broken_links(page) == ["a.md#code", "b.md"]


def test_the_architecture_page_names_real_paths_and_every_folder():
    named = set(re.findall(r"`([\w./]+(?:/|\.py))`", prose(ROOT / "docs/architecture.md")))
    assert [path for path in named if not (ROOT / "watchd" / path).exists() and not (ROOT / path).exists()] == []
    assert {f"{file.parent.name}/" for file in ROOT.glob("watchd/*/__init__.py")} <= named


def test_the_three_lines_give_a_row_for_each_result(project, monkeypatch):
    """pandas is no dependency, so the same columns are fetched as NumPy arrays."""
    history, names = History(project), {}
    history.run(timed("slower", 0.25))
    history.run(timed(), side=True)
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/reference/sql.md").read_text(), re.DOTALL)[1]
    monkeypatch.chdir(project.root)
    exec(code.replace(".df()", ".fetchnumpy()"), names)
    columns = [names["results"][name].tolist() for name in ("variant", "latency", "seconds")]
    assert columns == [["fused"], ["slower"], [1.25e-3]]

"""Where the site's pages lie. They are named by ids, so any study or case name is safe and none collide."""

from watchd.records.builds import Cell, digest_of


def run_page(run: str) -> str:
    return f"runs/{run}.html"


def cell_page(cell: str) -> str:
    return f"cells/{cell}.html"


def study_page(study: str, suffix: str = "html") -> str:
    return f"studies/{Cell(study).id}.{suffix}"


def series_page(series: str) -> str:
    return f"series/{digest_of(series)[:16]}.html"

"""Which cells are still in the studies, but are watched less than at the last run."""

from collections.abc import Collection, Mapping

from watchd.records.alerts import Symptom
from watchd.records.builds import Cell
from watchd.records.results import Coverage
from watchd.text import phrases

# A cell that leaves in several ways at once is reported under the first.
_LEFT = {
    "default": "turned on demand",
    "quick": "left the profile quick",
    "full": "left the profile full",
    "binding": "turned advisory",
    "bitwise": "turned from exact bits to a tolerance",
    "schedule": "left every schedule",
}


def with_schedules(coverage: Coverage, profiles: Collection[str]) -> Coverage:
    """`profiles` are those in which a schedule runs the study. Which cells one has is known once it has run."""
    if not all(profile in coverage for profile in profiles):
        return coverage
    return coverage | {"schedule": frozenset().union(*(coverage[profile] for profile in profiles))}


def departures(before: Coverage, after: Coverage, cells: Mapping[str, Cell], machine: str, since: str) -> list[Symptom]:
    """`cells` are those of one study that are still there and have a golden. `since` is the run that saw `before`."""
    found, unexplained = [], set(cells)
    for way, words in _LEFT.items():
        if left := sorted(unexplained & (before.get(way, frozenset()) - after.get(way, frozenset()))):
            unexplained.difference_update(left)
            first = min((cells[name] for name in left), key=lambda cell: cell.label)
            others = f" and {phrases.count(len(left) - 1, 'other cell')}" if len(left) > 1 else ""
            text = f"{first.label}{others} {words} on {machine}"
            found.append(Symptom(Cell(first.study), "unwatched", text, mark=since, cells=tuple(left), coverage=way))
    return found


def is_back(symptom: Symptom, coverage: Coverage) -> bool:
    return coverage.get(symptom.coverage, frozenset()).issuperset(symptom.cells)

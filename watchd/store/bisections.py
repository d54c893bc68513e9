"""Bisections, finished or to be resumed."""

from watchd.records.bisections import Bisection
from watchd.store.database import Store
from watchd.store.spool import Entry


def add_bisection(entry: Entry, bisection: Bisection) -> None:
    entry.add("bisections", id=bisection.id, record=bisection, sequence=None)  # to be numbered anew, as the last


def bisection_with_id(store: Store, name: str) -> Bisection | None:
    return next(iter(store.records(Bisection, "SELECT record FROM bisections WHERE id = ?", name)), None)


def last_bisection(store: Store) -> Bisection | None:
    return next(iter(store.records(Bisection, "SELECT record FROM bisections ORDER BY sequence DESC LIMIT 1")), None)


def answered_bisections(store: Store) -> list[Bisection]:
    """Without the pairings of those that were stopped, which are large."""
    query = (
        "SELECT json_merge_patch(record, {looks: []}) FROM bisections WHERE json_array_length(record, '$.answers') > 0"
    )
    return store.records(Bisection, query)


def announced_as_new(store: Store, run: str) -> set[str]:
    """The ids of the findings that this run was the first to tell of."""
    query = "SELECT record ->> 'finding' FROM notices WHERE run = ? AND (record ->> 'event') = 'new'"
    return set(store.column(query, run))

"""When each study was last measured, and each schedule's last run."""

from watchd.store.database import Store


def last_measured(store: Store, machine: str) -> dict[str, int]:
    """By study: the place of its last run among all runs."""
    query = (
        "SELECT study, max(sequence) FROM study_runs JOIN runs ON runs.id = study_runs.run"
        " WHERE machine = ? AND NOT side GROUP BY study"
    )
    return dict(store.rows(query, machine))


def last_ended(store: Store, machine: str, schedule: str) -> str | None:
    """The id of a schedule's last run that is no longer under way."""
    query = "SELECT id FROM runs WHERE machine = ? AND origin = ? AND state <> 'running' ORDER BY sequence DESC LIMIT 1"
    return next(iter(store.column(query, machine, schedule)), None)

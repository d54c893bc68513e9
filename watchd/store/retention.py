"""Drops the trials, outputs and sources that retention no longer covers."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from watchd.files import children
from watchd.records.builds import Source
from watchd.store.database import AMONG, Store


def expired_runs(store: Store, before: datetime, keep: int | None) -> list[str]:
    """Never the newest run of a study, which `promote` may still take."""
    return store.column(
        "SELECT id FROM (SELECT *, row_number() OVER (ORDER BY sequence DESC) AS age FROM runs) "
        "WHERE NOT pruned AND state <> 'running' AND (started < ?::TIMESTAMP OR age > ?) AND id NOT IN ("
        " SELECT arg_max(run, sequence) FROM study_runs JOIN runs ON runs.id = run"
        " WHERE NOT side GROUP BY machine, study)",
        before.astimezone(UTC).isoformat(),
        keep,
    )


def needed_sources(store: Store, expired: Sequence[str]) -> list[Source]:
    """Of every golden, past ones too, since a rollback may bring them back; and of the runs that stay."""
    query = (
        "SELECT source FROM builds WHERE key IN (SELECT build FROM goldens "
        f"UNION SELECT build FROM runs WHERE NOT pruned AND id NOT IN ({AMONG}))"
    )
    return store.records(Source, query, expired)


def drop_expired(store: Store, expired: Sequence[str], source_blobs: Collection[str]) -> None:
    store.connection.begin()
    store.execute(f"DELETE FROM rounds WHERE run IN ({AMONG})", expired)
    store.execute(f"UPDATE runs SET pruned = true WHERE id IN ({AMONG})", expired)
    store.execute(f"DELETE FROM deliveries WHERE state <> 'waiting' AND (record ->> 'run') IN ({AMONG})", expired)
    store.execute(
        f"DELETE FROM blobs WHERE digest NOT IN ({AMONG}"
        " UNION SELECT unnest(capture ->> '$.output.arrays[*].digest') FROM goldens"
        " UNION SELECT unnest((record ->> '$.capture.output.arrays[*].digest') || (record ->> '$.artefacts[*].digest'))"
        "  FROM results"
        "  WHERE run IN (SELECT id FROM runs WHERE NOT pruned))",
        sorted(source_blobs),
    )
    if not children(store.project.state / "spool"):
        store.execute("DELETE FROM applied")
    store.connection.commit()

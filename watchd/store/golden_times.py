"""The times that golden builds had before anything around them changed."""

from collections.abc import Collection

from watchd.store.database import AMONG, Store

NIGHTS = 20
# The run that made a golden timed that build as its candidate.
_PAST = f"""
    WITH nights AS (
        SELECT goldens.id, runs.sequence, if(results.run = goldens.run, seconds, golden_seconds) AS took, record
        FROM goldens JOIN results USING (cell) JOIN runs ON runs.id = results.run
        WHERE goldens.id IN ({AMONG}) AND (results.run = goldens.run OR results.golden = goldens.id) AND took > 0
        QUALIFY row_number() OVER (PARTITION BY goldens.id ORDER BY runs.sequence) <= {NIGHTS}
    )
    SELECT nights.id, list(took) FROM nights
    WHERE coalesce(json_array_length(record, '$.drift'), 0) = 0 OR (record ->> 'golden') IS DISTINCT FROM nights.id
    GROUP BY ALL
"""


def first_times(store: Store, goldens: Collection[str]) -> dict[str, list[float]]:
    return dict(store.rows(_PAST, goldens)) if goldens else {}

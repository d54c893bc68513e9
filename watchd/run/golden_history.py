"""Holds the golden builds whose surroundings have changed to their own stored times."""

from collections.abc import Mapping
from dataclasses import replace

from watchd.judge.latency.history import against_history
from watchd.records.builds import Golden
from watchd.records.results import Run, StudyReport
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


def with_history(store: Store, run: Run, report: StudyReport, goldens: Mapping[str, Golden]) -> StudyReport:
    """Other hardware is a finding of its own, and its times say nothing of this machine's."""
    here = {golden.id for golden in goldens.values() if golden.machine.hardware == run.machine.hardware}
    drifted = {one.golden for one in report.results if one.drift and one.latency and one.golden in here}
    past = dict(store.rows(_PAST, drifted)) if drifted else {}
    results = (
        against_history(one, report.rounds.get(one.cell.id, ()), past[one.golden]) if one.golden in past else one
        for one in report.results
    )
    return replace(report, results=tuple(results))

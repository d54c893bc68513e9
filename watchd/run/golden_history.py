"""Holds the golden builds whose surroundings have changed to their own stored times."""

from collections.abc import Mapping
from dataclasses import replace

from watchd.judge.latency.history import against_history
from watchd.records.builds import Golden
from watchd.records.results import Run, StudyReport
from watchd.store.database import Store
from watchd.store.golden_times import first_times


def with_history(store: Store, run: Run, report: StudyReport, goldens: Mapping[str, Golden]) -> StudyReport:
    """Other hardware is a finding of its own, and its times say nothing of this machine's."""
    here = {golden.id for golden in goldens.values() if golden.machine.hardware == run.machine.hardware}
    drifted = here.intersection(one.golden for one in report.results if one.drift and one.latency)
    past = first_times(store, drifted)
    results = (
        against_history(one, report.rounds.get(one.cell.id, ()), past[one.golden]) if one.golden in past else one
        for one in report.results
    )
    return replace(report, results=tuple(results))

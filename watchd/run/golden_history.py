"""Holds the golden builds whose surroundings have changed to their own stored times."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from watchd.judge.latency.history import against_history, is_calm
from watchd.records.builds import Golden, grouped
from watchd.records.results import Result, Run, StudyReport
from watchd.store.database import Store
from watchd.store.golden_times import first_times
from watchd.store.runs import results_of
from watchd.store.steps import main_runs

RECENT = 200  # runs


def with_history(store: Store, run: Run, report: StudyReport, goldens: Mapping[str, Golden]) -> StudyReport:
    """Other hardware is a finding of its own, and its times say nothing of this machine's."""
    here = {golden.id for golden in goldens.values() if golden.machine.hardware == run.machine.hardware}
    drifted = here.intersection(one.golden for one in report.results if one.drift and one.latency)
    past = first_times(store, drifted)
    results = {one.cell.id: one for one in report.results}
    slow = {
        key: one
        for key, one in results.items()
        if one.golden in past and against_history(one, report.rounds.get(key, ()), past[one.golden]) is not one
    }
    calm = _calm_nights(store, run, slow, past) if slow else {}
    for key, one in slow.items():
        nights = calm.get(key, [])
        # If it was as quick as ever in today's very surroundings, they are not the cause: the machine is busy.
        if not any(_surroundings(then) == _surroundings(run) for then, _ in nights):
            harmless = nights[-1][1].drift if nights else ()
            results[key] = against_history(one, report.rounds[key], past[one.golden or ""], harmless)
    return replace(report, results=tuple(results.values()))


def _calm_nights(
    store: Store, run: Run, slow: Mapping[str, Result], past: Mapping[str, Sequence[float]]
) -> dict[str, list[tuple[Run, Result]]]:
    """By cell id, oldest first: the runs in which its golden build took its usual time."""
    runs = main_runs(store, run.machine.name)[-RECENT:]
    stored = grouped(results_of(store, {one.id: slow for one in runs}), lambda pair: pair[0])
    nights = ((then, one) for then in runs for _, one in stored.get(then.id, ()))
    calm = (
        (then, one)
        for then, one in nights
        if one.golden and one.golden == slow[one.cell.id].golden and is_calm(one, past[one.golden])
    )
    return grouped(calm, lambda night: night[1].cell.id)


def _surroundings(run: Run) -> object:
    return run.machine, run.build and (run.build.environment, run.build.source.data)

"""Searches for steps in stored history: after a run, after an import, and for `watchd changes`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from watchd.errors import BadInput, unknown
from watchd.host.control import now
from watchd.judge.findings.following import mutes
from watchd.judge.steps.cell_steps import step_of, trace_steps
from watchd.judge.steps.detection import find_shifts
from watchd.judge.steps.figure_steps import figure_steps
from watchd.judge.steps.step_alerts import Review, Watched, review
from watchd.records.builds import Cell
from watchd.records.history import Examined, Series, SeriesSteps, Step
from watchd.records.results import Run
from watchd.store import alerts
from watchd.store.database import Store
from watchd.store.figures import cells_with_figures, figure_tracks
from watchd.store.series import imported_series
from watchd.store.spool import Entry
from watchd.store.steps import add_steps, main_runs, measuring_machines, steps_on, stored_steps, timed_cells, tracks
from watchd.text.patterns import series_chooser
from watchd.text.phrases import figure_label


def steps_in(series: Series, threshold: float) -> tuple[Step, ...]:
    return tuple(
        Step(
            shift.index,
            series.times[shift.index],
            shift.change,
            shift.before,
            shift.after,
            series.commits[shift.index],
            worse=(shift.after > shift.before) == (series.better == "lower"),
            previous_commit=series.commits[shift.index - 1],
        )
        for shift in find_shifts(series.values, threshold)
    )


def settle_imported(store: Store) -> None:
    """Stores the steps of every imported series. They are history, so none is announced."""
    threshold, stored, entry = store.project.settings.measure.threshold, stored_steps(store), Entry()
    found = (SeriesSteps(one.machine, one.id, steps_in(one, threshold)) for one in imported_series(store))
    add_steps(entry, (one for one in found if stored.get((one.machine, one.series)) != one))
    store.commit(entry)


def review_steps(store: Store, entry: Entry, run: Run) -> Review:
    """Adds the steps of the cells that a run timed to the entry, and says which of them are findings."""
    machine, timed = run.machine.name, timed_cells(store, [run.id])
    with_figures = cells_with_figures(store, [run.id])
    if not timed and not with_figures:
        return Review()
    runs = main_runs(store, machine)
    stored = steps_on(store, machine)
    for track in figure_tracks(store, [one.id for one in runs], with_figures):  # these are shown, but never announced
        if (steps := figure_steps(track, runs)) != (stored[track.id].steps if track.id in stored else ()):
            add_steps(entry, [SeriesSteps(machine, track.id, steps)])
    if not timed:
        return Review()
    cells = [
        replace(one, marks=stored[one.cell.id].marks) if one.cell.id in stored else one
        for one in _watch(store, runs, [(cell, threshold) for cell, threshold, _ in timed])
    ]
    advisory = {cell.id for cell, _, only_advises in timed if only_advises}
    silences = [one for one in alerts.silences(store) if one.in_force(now())]
    found = review(
        [one for one in cells if one.cell.id not in advisory],
        runs,
        [mark for one in stored.values() for mark in one.marks],
        [finding.symptom for finding in alerts.findings(store, machine) if finding.symptom.kind == "step"],
        lambda cell: any(mutes(one, cell) for one in silences),
    )
    rows = (SeriesSteps(machine, c.cell.id, tuple(c.steps), tuple(found.marks.get(c.cell.id, ()))) for c in cells)
    add_steps(entry, (row for row in rows if stored.get(row.series) != row))
    return found


def _watch(store: Store, runs: Sequence[Run], cells: Sequence[tuple[Cell, float]]) -> Iterator[Watched]:
    for (cell, threshold), track in zip(cells, tracks(store, runs, [cell for cell, _ in cells]), strict=True):
        traced = trace_steps(track, threshold)
        yield Watched(cell, track, traced, [step_of(one, track, runs) for one in traced], None)


def examine(store: Store, patterns: Sequence[str], machine: str | None, threshold: float | None) -> list[Examined]:
    """Every series that fits, imported or measured, with the steps that it has now."""
    imported, measuring = imported_series(store), measuring_machines(store)
    known = {*measuring, *store.project.machine_names, *(one.machine for one in imported if one.machine)}
    if machine is not None and machine not in known:
        raise BadInput(unknown("machine", machine, known))
    imported = [one for one in imported if machine in (None, one.machine)]
    runs = {name: main_runs(store, name) for name in measuring if machine in (None, name)}
    timed = {name: timed_cells(store, [run.id for run in own]) for name, own in runs.items()}
    cells = [cell for own in timed.values() for cell, _, _ in own]
    ids = {name: [run.id for run in own] for name, own in runs.items()}
    figures = [
        (name, figure_label(track.cell.label, track.name), track)
        for name, own in ids.items()
        for track in figure_tracks(store, own, cells_with_figures(store, own))
    ]
    names = [*(one.name for one in imported), *(cell.label for cell in cells), *(label for _, label, _ in figures)]
    wanted = series_chooser(patterns, names)
    least = threshold or store.project.settings.measure.threshold
    found = [
        Examined(one.id, one.name, one.machine, one.unit, len(one.values), steps_in(one, least))
        for one in imported
        if wanted(one.name)
    ]
    for name, own in timed.items():
        chosen = [(cell, threshold or usual) for cell, usual, _ in own if wanted(cell.label)]
        found += [
            Examined(one.cell.id, one.cell.label, name, "s", len(one.track.run), tuple(one.steps), one.cell)
            for one in _watch(store, runs[name], chosen)
        ]
    for name, label, track in figures:
        if wanted(label):
            steps = figure_steps(track, runs[name], threshold)
            found.append(Examined(track.id, label, name, track.unit, len(track.run), steps, track.cell, track.name))
    return found

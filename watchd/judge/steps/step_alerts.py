"""Which steps are news. Each becomes a finding once, and those that strike many cells at once become one."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from statistics import median, mode

import numpy as np

from watchd.judge.causes import listed
from watchd.judge.findings.following import Outlook
from watchd.judge.steps.cell_steps import NEAR, Traced, Track, changed_about
from watchd.judge.steps.detection import WOBBLE
from watchd.records.alerts import WHOLE_RUN, Symptom
from watchd.records.builds import Cell
from watchd.records.history import Mark, Step
from watchd.records.results import Run
from watchd.text import phrases

RECENT = 30  # points after which a step is the cell's usual level, and no news
Key = tuple[str, str]  # a step's finding: the id of its cell, study or the whole run, and its symptom's `step`


@dataclass(frozen=True)
class Watched:
    """A cell that the run timed. `steps` are `traced`, described."""

    cell: Cell
    track: Track
    traced: Sequence[Traced]
    steps: Sequence[Step]
    marks: Sequence[Mark] | None  # None: its history was never searched, so nothing in it is new


@dataclass
class Review:
    symptoms: list[Symptom] = field(default_factory=list)
    outlooks: dict[Key, Outlook] = field(default_factory=dict)  # for the findings that have no symptom
    marks: dict[str, list[Mark]] = field(default_factory=dict)  # by cell id


Sighting = tuple[Watched, Step]


def review(
    cells: Sequence[Watched],
    runs: Sequence[Run],
    earlier: Sequence[Mark],
    standing: Sequence[Symptom],
    muted: Callable[[Cell], bool],
) -> Review:
    """`earlier` are the marks of all the machine's cells, and `standing` the symptoms of its open step findings."""
    found, starts = Review(), [run.started for run in runs]
    members: dict[Key, list[Sighting]] = defaultdict(list)
    news: list[Sighting] = []
    for watched in cells:
        news += _sort_out(watched, len(cells), starts, found, members)
    scopes = {(one.cell.id, one.step): one.cell for one in standing}
    events = [mark for mark in earlier if mark.scope and mark.basis == "golden"]
    shared: list[Sighting] = []
    for watched, step in news:
        if step.basis == "paired" or muted(watched.cell):
            scope, name = watched.cell, f"{step.basis} {step.run}"
        elif event := next((one for one in _near(events, watched, step, starts) if _covers(one, watched, step)), None):
            assert event.scope
            scope, name = event.scope, event.figure
        else:
            shared.append((watched, step))
            continue
        if scope == watched.cell:
            scopes[scope.id, name] = scope
        members[scope.id, name].append((watched, step))
        found.marks[watched.cell.id].append(_mark(watched, step, starts, scope, name))
    if shared:
        # Noisier cells show the same step on later nights. A scope that takes in the first ones covers those too.
        before = [one.scope for sighting in shared for one in _near(events, *sighting, starts) if one.scope]
        scope = _common([*(watched.cell for watched, _ in shared), *before])
        name = f"golden {mode(step.run for _, step in shared)} seen {runs[-1].id}"
        scopes[scope.id, name], members[scope.id, name] = scope, shared
        for watched, step in shared:
            found.marks[watched.cell.id].append(_mark(watched, step, starts, scope, name))
    found.symptoms += [_symptom(scopes[key], key[1], seen, runs) for key, seen in members.items() if key in scopes]
    return found


def _sort_out(
    watched: Watched, family: int, starts: Sequence[datetime], found: Review, members: dict[Key, list[Sighting]]
) -> list[Sighting]:
    """Gives each mark the nearest step that can be its own, and returns the news among the rest."""
    track, points = watched.track, len(watched.track.run)
    left = {
        step: traced
        for step, traced in zip(watched.steps, watched.traced, strict=True)
        if step.worse and step.basis != "values"
    }
    kept = found.marks[watched.cell.id] = []
    for mark in watched.marks or ():
        at, seen = (int(np.searchsorted(track.run, bisect_left(starts, time))) for time in (mark.time, mark.seen))
        if points - seen > 2 * RECENT:
            continue
        kept.append(mark)
        fitting = [one for one in left if at - RECENT <= one.index <= seen + WOBBLE]
        step = min(fitting, key=lambda one: abs(one.index - at), default=None)
        traced = left.pop(step) if step else None
        if mark.scope is None:
            continue
        key = mark.scope.id, mark.figure
        if points - seen > RECENT or (traced and traced.until < points):
            found.outlooks[key] = "gone"
        elif step and traced and _lasts(traced, watched.traced):
            members[key].append((watched, step))
        else:
            found.outlooks.setdefault(key, "clear")
    if watched.marks is None:
        kept += [_mark(watched, step, starts) for step in left if points - step.index <= RECENT]
        return []
    return [(watched, step) for step, traced in left.items() if traced.shift.sure(family) and _is_news(traced, watched)]


def _is_news(traced: Traced, watched: Watched) -> bool:
    index, points = traced.shift.index, len(watched.track.run)
    # A promotion ends the span of a paired step, and accepts it.
    current = traced.until == points and points - index <= RECENT and _lasts(traced, watched.traced)
    has_verdict = traced.basis == "paired" and bool(watched.track.slower[max(index - 1, 0) :].any())
    return current and not has_verdict


def _lasts(traced: Traced, others: Sequence[Traced]) -> bool:
    """Later steps have taken back less than half of it."""
    since = [one.shift for one in others if one.basis == traced.basis and one.shift.index >= traced.shift.index]
    logs = [math.log(shift.after / shift.before) for shift in since]
    return sum(logs) > logs[0] / 2


def _mark(watched: Watched, step: Step, starts: Sequence[datetime], scope: Cell | None = None, name: str = "") -> Mark:
    return Mark(step.time, starts[watched.track.run[-1]], step.change or 0, scope, name, step.basis)


def _near(events: Sequence[Mark], watched: Watched, step: Step, starts: Sequence[datetime]) -> list[Mark]:
    about = watched.track.run[max(step.index - NEAR, 0) : step.index + NEAR + 1]
    return [mark for mark in events if starts[about[0]] <= mark.time <= starts[about[-1]] and step.time <= mark.seen]


def _covers(event: Mark, watched: Watched, step: Step) -> bool:
    """A far larger step is worth a word of its own."""
    return event.scope in (WHOLE_RUN, Cell(watched.cell.study)) and (step.change or 0) <= 2 * event.change


def _common(cells: Sequence[Cell]) -> Cell:
    if len({cell.id for cell in cells}) == 1:
        return cells[0]
    return Cell(cells[0].study) if len({cell.study for cell in cells}) == 1 else WHOLE_RUN


def _symptom(scope: Cell, name: str, seen: Sequence[Sighting], runs: Sequence[Run]) -> Symptom:
    usual = mode(step.run for _, step in seen)
    watched, step = next(one for one in seen if one[1].run == usual)
    changes = sorted(one.change or 0 for _, one in seen)
    if scope.variant is None:
        worst, most = max(seen, key=lambda one: one[1].change or 0)
        text = f"{phrases.count(len(seen), 'cell')} by a median of {phrases.percent(median(changes))}"
        detail = f"most of all {worst.cell.label}, {phrases.percent(most.change or 0)}"
    else:
        text = f"{phrases.percent(changes[0])}, {phrases.amount(step.before, 's')} → {phrases.amount(step.after, 's')},"
        detail = ""
    before, after = (runs[watched.track.run[at]].build for at in (step.index - 1, step.index))
    assert before and after
    machine, packages = changed_about(step.index, watched.track, runs)
    if step.basis == "golden":
        cause, why = "dependencies" if packages and not machine else "environment", "the golden slowed alike"
    else:
        cause = "dependencies" if packages else "code" if before.source.digest != after.source.digest else "environment"
        hidden = np.median(watched.track.ratio[step.index :]) < 1
        why = "hidden under an earlier speed-up" if hidden else "too small for one night's verdict"
    parts = (f"{text} since {phrases.moment(step.time)}", why, detail, also_changed(step), f"cause: {cause}")
    symptom = Symptom(scope, "step", "; ".join(filter(None, parts)), change=median(changes), cause=cause)
    return replace(symptom, step=name, between=(before.source, after.source))


def also_changed(step: Step) -> str:
    return f"changed then: {listed(step.alongside)}" if step.alongside else ""

"""Finds the first step whose result differs.

The two sides may run other operators in another order, so they are aligned by values and not by position. From the
outputs that differ, the search goes back along the values that the other side never had. A detour that ends in the
same bits is not on that path, and is not blamed.
"""

from typing import NamedTuple

from watchd.records.explanations import Divergence
from watchd.records.worker_protocol import Flow, Step
from watchd.text.explaining import VANISHES

VANISHED = f"{VANISHES}: it lies in compiled or fused code, in a race, or in uninitialised memory"
UNSEEN = "the bits first differ in code that watchd can't watch"
ALREADY = "an input of the first step that differs was made or changed by code that watchd can't watch"
UNFAITHFUL = "a watched call gives other bits than a plain one, as when compiled code runs operator by operator"
MOVED = "the first step that differs is given other inputs, so a view, a constant or a branch has changed before it"
SEVERAL = "later steps were edited too, and this difference may be harmless, as padding is"
TOO_LONG = "the call has too many steps to watch them all"


class Trail(NamedTuple):
    steps: list[Step]  # that made the values which the other side lacks, in the order that they ran
    unseen: set[str]  # such values that no step made


def first_difference(golden: Flow, candidate: Flow, *, repeat: bool = False) -> tuple[Divergence | None, str | None]:
    """And why it is missing or in doubt. With `repeat`, both flows are of one build."""
    whole = golden.whole and candidate.whole
    if whole and golden.outputs == candidate.outputs:
        return None, VANISHED
    theirs, ours = _trail(golden, candidate), _trail(candidate, golden)
    was, now = _first(theirs, ours), _first(ours, theirs)
    dropped, added = _edited(theirs, candidate), _edited(ours, golden)
    step, twin = now or was, bool(now and _has_twin(now, golden))
    # An old line on new inputs only shows the difference. An edit is the better lead.
    downstream = bool(now and not repeat and not twin and now not in added)
    moved = downstream and was not in dropped
    if moved:
        step = min((*added, *dropped), key=lambda one: one.passive, default=now if whole else None)
    elif downstream:
        step = was
    if step is None:
        return None, UNSEEN if whole else TOO_LONG
    removed, edited = step not in ours.steps, step in (*added, *dropped)
    doubts = {
        ALREADY: not _sound(theirs if removed else ours, step) or (removed and bool(ours.unseen)),
        UNFAITHFUL: not repeat and not edited and not (golden.faithful and candidate.faithful),
        TOO_LONG: not whole,
        MOVED: moved,
        SEVERAL: not twin and any(one.code != step.code for one in added),
    }
    doubt = next((text for text, holds in doubts.items() if holds), None)
    # A statement may depend on more than its variables, so one that both sides have is only where it shows.
    hidden = step.kind == "function" and not edited
    other = step is now and was and (was.name, was.code) != (step.name, step.code) and _described(was)
    instead = other if other and other != _described(step) else None
    certain = doubt is None and not hidden
    return Divergence(step.name, step.module, step.where, step.kind, step.code, instead, removed, certain), doubt


def _edited(trail: Trail, other: Flow) -> list[Step]:
    """Its steps whose line the other side never runs."""
    lines = {step.code for step in other.steps}
    return [step for step in trail.steps if step.name and step.code not in lines]


def _has_twin(step: Step, other: Flow) -> bool:
    """Whether the other side gives that operator, or that very statement, the same inputs."""
    alike = (one for one in other.steps if (one.name, one.inputs) == (step.name, step.inputs))
    return any(step.kind != "function" or one.code == step.code for one in alike)


def _described(step: Step) -> str:
    what = step.code if step.kind == "function" else step.name
    return f"{what} ({step.where})" if step.where else str(what)


def _trail(flow: Flow, other: Flow) -> Trail:
    known = {*other.outputs, *(mark for step in other.steps for mark in (*step.inputs, *step.outputs))}
    makers: dict[str, int] = {}
    takers: dict[str, int] = {}
    for number, step in enumerate(flow.steps):
        for mark in step.inputs:
            takers.setdefault(mark, number)
        for mark in step.outputs:
            if mark not in takers:
                makers.setdefault(mark, number)
    waiting = list(flow.outputs)
    if not flow.whole:
        waiting = [mark for mark in makers if mark not in takers]
    elif not set(other.read) <= set(flow.read):  # or they are only new checks, which lead nowhere
        waiting += flow.read
    found, unseen = set[int](), set[str]()
    while waiting:
        if (mark := waiting.pop()) in known:
            continue
        known.add(mark)
        maker = makers.get(mark)
        if maker is None:
            unseen.add(mark)
            # A kernel that writes what the call before has left there seems to write nothing.
            maker = takers[mark] if mark in takers and flow.steps[takers[mark]].kind == "kernel" else None
        if maker is not None:
            found.add(maker)
            waiting += flow.steps[maker].inputs
    steps = [flow.steps[number] for number in sorted(found)]
    traced = {mark for step in steps for mark in step.outputs} | unseen
    for step in steps:
        if not step.name and step.inputs and not traced.intersection(step.inputs):
            unseen.update(step.outputs)  # equal parts gave another whole
    return Trail(steps, unseen)


def _first(trail: Trail, other: Trail) -> Step | None:
    """A view or a constant counts if the other side has another in its place. If not, it only serves what follows."""
    rivals = set()
    for step in other.steps:
        if not step.passive:
            break
        rivals.add((step.name, step.module))
    named = [step for step in trail.steps if step.name]
    counting = (step for step in named if not step.passive or (step.name, step.module) in rivals)
    return next(counting, named[0] if named else None)


def _sound(trail: Trail, first: Step) -> bool:
    early = trail.steps[: trail.steps.index(first) + 1]
    return not any(trail.unseen.intersection((*step.inputs, *step.outputs)) for step in early)

"""The steps of a measured cell, each traced to the code or to what lies under both sides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from watchd.judge.causes import changes_between, package_changes
from watchd.judge.steps.detection import SHORTEST, WOBBLE, Shift, find_shifts
from watchd.judge.steps.partition import Floats
from watchd.records.history import Basis, Step
from watchd.records.results import Run

NO_GOLDEN = -1
NEAR = 10  # points by which two views of one step may disagree


@dataclass(frozen=True)
class Track:
    """A cell's timed points on one machine, oldest first."""

    run: NDArray[np.int64]  # positions in the machine's list of runs
    seconds: Floats
    ratio: Floats  # to the golden, from pairing
    golden_seconds: Floats
    golden: NDArray[np.int64]  # the run that the golden came from; under NO_GOLDEN for a side run or an import
    slower: NDArray[np.bool_]  # the paired verdict


@dataclass(frozen=True)
class Traced:
    """A step whose levels are in seconds."""

    shift: Shift
    basis: Basis
    since: int  # where the comparable points that hold it begin
    until: int


def trace_steps(track: Track, threshold: float) -> list[Traced]:
    """In order of time."""
    levels, breaks = _golden_levels(track)
    found = [one for start, end in pairwise(breaks) for one in _in_stretch(track, levels, start, end, threshold)]
    return sorted(found, key=lambda one: one.shift.index)


def _eras(track: Track, start: int, end: int) -> list[tuple[int, int]]:
    """The spans with one golden each. A cell's first point is its golden, so it belongs to the span that follows."""
    golden = np.where(track.golden[start:end] == NO_GOLDEN, track.run[start:end], track.golden[start:end])
    return list(pairwise([start, *(np.flatnonzero(np.diff(golden)) + start + 1).tolist(), end]))


def _golden_levels(track: Track) -> tuple[Floats, list[int]]:
    """How slow each point's golden is against the first of its stretch, and where stretches begin and end.

    A golden that was never timed against the one before it starts a new stretch. That is so after every edit to a
    study's inputs or timing, since such a run is `incomparable` and has no time.
    """
    levels, breaks = np.ones(len(track.run)), [0]
    seen: dict[int, float] = {}
    for start, end in _eras(track, 0, len(levels)) if len(levels) else ():
        origin = int(track.run[start] if track.golden[start] == NO_GOLDEN else track.golden[start])
        at = int(np.searchsorted(track.run, origin))
        if origin not in seen and breaks[-1] <= at < start and track.run[at] == origin:
            seen[origin] = float(levels[at] * track.ratio[at])
        if origin not in seen:
            breaks, seen = sorted({*breaks, start}), {origin: 1.0}
        levels[start:end] = seen[origin]
    return levels, [*breaks, len(levels)]


def _in_stretch(track: Track, levels: Floats, start: int, end: int, threshold: float) -> list[Traced]:
    def shifts(values: Floats, since: int, until: int, basis: Basis) -> list[Traced]:
        found = find_shifts(part := values[since:until], threshold, _pairing_noise(part) if basis == "paired" else 0.0)
        return [Traced(replace(one, index=one.index + since), basis, since, until) for one in found]

    paired = [one for era in _eras(track, start, end) for one in shifts(track.ratio, *era, "paired")]
    plain = shifts(track.seconds, start, end, "values")
    # The golden's own time counts only where the candidate's went along: then both sides changed.
    golden = shifts(track.golden_seconds / levels, start, end, "golden") if plain else []
    traced = paired + [one for one in golden if any(_alike(one, other) for other in plain)]
    rest = [one for one in plain if not any(_alike(one, other) for other in traced)]
    return [*(_in_seconds(one, track) for one in traced), *rest]


def _pairing_noise(ratios: Floats) -> float:
    """The golden's own build is not paired, and its ratio of exactly 1 would make the others' noise look like steps."""
    paired = np.log(ratios[ratios != 1])
    return float(np.median(np.abs(np.diff(paired)))) if SHORTEST <= len(paired) < len(ratios) - 1 else 0.0


def _alike(one: Traced, other: Traced) -> bool:
    a, b = one.shift, other.shift
    return abs(a.index - b.index) <= NEAR and (a.after > a.before) == (b.after > b.before)


def _in_seconds(one: Traced, track: Track) -> Traced:
    """Keeps the size that the sharper series gave, from the time that the cell took just before."""
    shift = one.shift
    before = float(np.median(track.seconds[max(one.since, shift.index - NEAR) : shift.index]))
    return replace(one, shift=replace(shift, before=before, after=before * shift.after / shift.before))


def step_of(traced: Traced, track: Track, runs: Sequence[Run]) -> Step:
    shift = traced.shift
    before, after = (runs[track.run[at]] for at in (shift.index - 1, shift.index))
    return Step(
        shift.index,
        after.started,
        shift.change,
        shift.before,
        shift.after,
        after.build and after.build.source.commit,
        worse=shift.after > shift.before,
        basis=traced.basis,
        previous_commit=before.build and before.build.source.commit,
        run=after.id,
        alongside=tuple(line for part in changed_about(shift.index, track, runs) for line in part),
    )


def changed_about(index: int, track: Track, runs: Sequence[Run]) -> tuple[list[str], list[str]]:
    """What changed in the machine, and in the packages, at this point; failing that, within a step's usual error."""
    for reach in (0, WOBBLE):
        first, last = runs[track.run[max(index - 1 - reach, 0)]], runs[track.run[: index + reach + 1][-1]]
        assert first.build and last.build
        then, now = first.build.environment, last.build.environment
        machine = changes_between(
            first.machine.hardware | first.machine.system | then.compiler,
            last.machine.hardware | last.machine.system | (now.compiler or then.compiler),
        )
        packages = package_changes(first.build, last.build)
        if machine or packages:
            break
    return machine, packages

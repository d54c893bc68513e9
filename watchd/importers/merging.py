"""Sets files against the history that is there: which of their points are new, and which are not."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from watchd.errors import BadInput
from watchd.importers.measurements import Better, Contents, Measurement, quoted, tidy
from watchd.importers.units import Unit, parse_unit
from watchd.records.builds import digest_of
from watchd.records.history import Series

Key = tuple[str, str | None]  # name and machine
NEIGHBOURS = 50  # how far to look for a rounded copy among the points of one minute


class _Point(NamedTuple):
    time: datetime
    value: float
    commit: str | None
    position: int | None = None  # in its imported series; None for one that was measured, or is being added


_Numbered = tuple[int, _Point]  # with its place in the file


@dataclass
class _History:
    unit: str
    better: Better | None
    origin: str
    minutes: dict[datetime, list[_Point]] = field(default_factory=lambda: defaultdict(list))
    added: list[_Point] = field(default_factory=list)

    def value_of(self, measurement: Measurement) -> float | None:
        """In this series' unit, which may be `ops` for Mops, or `M IOPS` as written. None if it does not fit."""
        if measurement.unit == self.unit:
            return measurement.value
        if (unit := parse_unit(self.unit)).dimension == parse_unit(measurement.unit).dimension:
            return Unit(self.unit, 1 / unit.scale).convert(measurement.value)
        return measurement.count if self.unit == "ops" else None

    def remember(self, series: Series, *, imported: bool) -> None:
        for position, (time, value, commit) in enumerate(zip(series.times, series.values, series.commits, strict=True)):
            self.minutes[_minute(time)].append(_Point(time, value, commit, position if imported else None))


@dataclass(frozen=True)
class Merge:
    changed: list[Series]  # each with only its new points, in the files' order
    found: dict[str, set[int]]  # by series id, the stored points that the files hold too
    added: list[int]  # for each file
    series: int
    new_series: int
    undated: int  # files that were given their modification time
    rounded: int  # points taken for a stored one that has more or fewer digits
    rivals: int  # new points with the time and commit of a stored one
    undirected: list[str]  # new series for which neither a unit nor anyone said which way is better


def series_id(key: Key) -> str:
    return digest_of("imported", *key)[:16]


def merge(files: Sequence[Contents], imported: Iterable[Series] = (), measured: Iterable[Series] = ()) -> Merge:
    """Measured cells count as history too, so that a project's own export adds nothing to it."""
    stored = {(series.name, series.machine): series for series in imported}
    histories = _histories(files, stored, measured)
    found: dict[Key, set[int]] = defaultdict(set)
    added, undated, rounded, rivals = [], 0, 0, 0
    for file in files:
        fitted = [replace(one, value=histories[one.name, one.machine].value_of(one)) for one in file.measurements]
        earlier = _imported_at(fitted, histories)
        groups: dict[tuple[Key, datetime], list[_Numbered]] = defaultdict(list)
        for order, measurement in enumerate(fitted):
            point = _Point(measurement.time or earlier or file.modified, measurement.value, measurement.commit)
            groups[(measurement.name, measurement.machine), _minute(point.time)].append((order, point))
        new: list[tuple[int, Key, _Point]] = []
        for (key, minute), incoming in groups.items():
            known = histories[key].minutes[minute]
            if known:
                incoming, twins, inexact = _match(incoming, known)
                rounded += inexact
                found[key].update(twin.position for twin in twins if twin.position is not None)
                taken = {(point.time, point.commit) for point in known if point.position is not None}
                rivals += sum((point.time, point.commit) in taken for _, point in incoming)
            known += (point for _, point in incoming)
            new += ((order, key, point) for order, point in incoming)
        for _, key, point in sorted(new):
            histories[key].added.append(point)
        added.append(len(new))
        undated += any(file.measurements[order].time is None for order, _, _ in new)
    changed = [
        _series(key, history)
        for key, history in histories.items()
        if history.added or (key in stored and history.better != stored[key].better)
    ]
    fresh = {key: history for key, history in histories.items() if history.added and key not in stored}
    undirected = [
        name
        for (name, _), history in fresh.items()
        if not history.better and not parse_unit(history.unit).better and history.unit != "B"
    ]
    indices = {stored[key].id: positions for key, positions in found.items() if positions}
    return Merge(changed, indices, added, len(histories), len(fresh), undated, rounded, rivals, undirected)


def _series(key: Key, history: _History) -> Series:
    times, values, commits = (tuple(getattr(point, name) for point in history.added) for name in _Point._fields[:3])
    better = history.better or parse_unit(history.unit).better or "lower"
    return Series(series_id(key), *key, history.unit, better, times, values, commits)


def check_units(files: Sequence[Contents]) -> None:
    """What `merge` would refuse in any project."""
    _histories(files, {}, ())


def _histories(files: Sequence[Contents], stored: dict[Key, Series], measured: Iterable[Series]) -> dict[Key, _History]:
    histories: dict[Key, _History] = {}
    for file in files:
        for measurement in file.measurements:
            if (key := (measurement.name, measurement.machine)) not in histories:
                if old := stored.get(key):
                    histories[key] = _History(old.unit, old.better, "an earlier import")
                    histories[key].remember(old, imported=True)
                else:
                    histories[key] = _History(measurement.unit, None, _place(file, measurement))
            history = histories[key]
            if history.value_of(measurement) is None:
                raise BadInput(
                    f"{_place(file, measurement)}: {quoted(measurement.name)} {_has(measurement.unit)} here, but "
                    f"{_has(history.unit)} in {history.origin}, and one series can't hold both. Correct the unit, "
                    "set these files apart with --prefix, or leave the series out with --exclude"
                )
            history.better = measurement.better or history.better
    for series in measured:
        if (key := (tidy(series.name), series.machine)) in histories:
            histories[key].remember(series, imported=False)
    return histories


def _place(file: Contents, measurement: Measurement) -> str:
    return f"{file.path}, {measurement.place}" if measurement.place else file.path


def _has(unit: str) -> str:
    return {"s": "is a time", "B": "is a size", "": "has no unit"}.get(unit, f"is in {quoted(unit)}")


def _minute(time: datetime) -> datetime:
    return time.replace(second=0, microsecond=0)


def _imported_at(file: list[Measurement], histories: dict[Key, _History]) -> datetime | None:
    """A file with no time of its own is known by its values: it was imported if they all stand at one time."""
    undated = [(histories[one.name, one.machine].minutes, one) for one in file if one.time is None]
    if not undated:
        return None

    def times_of(measurement: Measurement, points: Iterable[_Point]) -> set[datetime]:
        # No rounding is allowed for: with no time to go by, 150 and 150.4 are two runs.
        equal = (point for point in points if math.isclose(point.value, measurement.value, rel_tol=1e-14))
        return {point.time for point in equal if _same_commit(point.commit, measurement.commit)}

    minutes, first = undated[0]
    for time in sorted(times_of(first, (point for points in minutes.values() for point in points)), reverse=True):
        if all(time in times_of(measurement, minutes.get(_minute(time), ())) for minutes, measurement in undated):
            return time
    return None


def _match(incoming: list[_Numbered], known: list[_Point]) -> tuple[list[_Numbered], list[_Point], int]:
    """The new points; the known ones that the others are, each used once; how many of those differ in value."""
    exact: dict[tuple[object, ...], list[_Point]] = defaultdict(list)
    for point in known:
        exact[point[:3]].append(point)
    twins, unmatched, new, inexact = [], [], [], 0
    for order, point in incoming:
        if same := exact.get(point[:3]):
            twins.append(same.pop())
        else:
            unmatched.append((order, point))
    spare = deque(point for points in exact.values() for point in points)
    for order, point in unmatched:
        if twin := next((other for other in islice(spare, NEIGHBOURS) if _resaved(point, other)), None):
            spare.remove(twin)
            twins.append(twin)
            inexact += twin.value != point.value
        else:
            new.append((order, point))
    return new, twins, inexact


def _resaved(one: _Point, other: _Point) -> bool:
    """A spreadsheet saves what it shows: fewer digits, and times without their seconds."""
    early, late = sorted((one.time, other.time))
    rounded = late - early < timedelta(seconds=1) and not (early.microsecond and late.microsecond)
    same_time = early == late or rounded or early == _minute(late)
    return same_time and _same_commit(one.commit, other.commit) and _same_value(one.value, other.value)


def _same_commit(one: str | None, other: str | None) -> bool:
    short, long = sorted(((one or "").lower(), (other or "").lower()), key=len)
    return short in ("", long) or (len(short) >= 7 and long.startswith(short))


def _same_value(one: float, other: float) -> bool:
    """Equal, or one is the other rounded to three or more digits."""
    if one == other or not math.isclose(one, other, rel_tol=0.005):
        return one == other
    for rounded, full in ((one, other), (other, one)):
        mantissa, _, exponent = f"{abs(rounded):.14e}".partition("e")
        digits = max(len(mantissa.rstrip("0")) - 1, 3)
        if abs(rounded - full) <= 0.501 * 10.0 ** (int(exponent) - digits + 1):
            return True
    return False

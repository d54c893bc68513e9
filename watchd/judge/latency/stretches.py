"""What a long stretch of calls shows: a steady leak, and signs that calls get ever slower."""

from collections.abc import Sequence
from itertools import pairwise

from watchd.judge.latency.standards import Standard
from watchd.records.evidence import Check, Reading
from watchd.records.results import Figure

LEAKS = {"host_leak": "host", "device_leak": "device"}
LATE_CALL = "late_call"
LAST_WINDOWS = 4  # earlier ones may still be filling caches
LEAST_GROWTH = 1 << 20  # over those
# A stretch that has had no time to outlast a cache has fewer readings.
FULL_READINGS = 10
# Unpaired times only raise a suspicion: each quarter of the stretch slower than the last, and this much in all.
SLOWING, FEWEST_CALLS = 1.1, 64


def judge_leaks(ours: Sequence[Reading], theirs: Sequence[Reading] | None, standard: Standard) -> list[Figure]:
    """A figure for each memory that grew steadily to the end. `theirs` is None if there is no golden."""
    figures = []
    for name, part in LEAKS.items():
        if name in standard.metrics or not (rate := leak(ours, part)):
            continue
        threshold = standard.spec(name).threshold or 0
        if theirs is None:
            figures.append(Figure(name, "B", "measured", rate, threshold=threshold))
            continue
        golden = _rate(theirs, part) if theirs and not theirs[-1].bounded else 0.0
        if golden < rate / 10 and _growth(theirs, part) < LEAST_GROWTH / 2:
            golden = 0.0  # noise
        excess = (1 - golden / rate) * _growth(ours, part)
        more, sure = rate > golden * (1 + threshold) and excess >= LEAST_GROWTH, outlasted(ours)
        figures.append(
            Figure(
                name,
                "B",
                "measured",
                rate,
                golden,
                "same" if not more else "worse" if sure else "inconclusive",
                rate / golden - 1 if golden else None,
                threshold=threshold,
                reason=f"in each of {ours[-1].calls:,} calls" if more else None,
                leaning=more and not sure,
            )
        )
    return figures


def outlasted(readings: Sequence[Reading]) -> bool:
    return len(readings) >= FULL_READINGS or max(_growth(readings, part) for part in LEAKS.values()) > 256 << 20


def leak(readings: Sequence[Reading], part: str) -> float:
    """Bytes a call, or 0 unless every one of the last windows added about its share."""
    return _steady_rate(readings, part) if _growth(readings, part) >= LEAST_GROWTH and not readings[-1].bounded else 0.0


def accumulates(readings: Sequence[Reading]) -> bool:
    """Whether each call leaves something behind, such as a hook, which later calls may have to go through."""
    objects = bool(readings) and readings[-1].calls >= FEWEST_CALLS and _steady_rate(readings, "objects") >= 0.5
    return objects or any(leak(readings, part) for part in LEAKS.values())


def to_repeat(readings: Sequence[Reading]) -> Sequence[Reading]:
    """As much of the candidate's stretch as the golden must repeat, to show whether it does the same."""
    if any(leak(readings, part) for part in LEAKS.values()):
        return readings
    return readings[: FULL_READINGS - 1] if accumulates(readings) else ()


def may_be_slowing(ours: Check, theirs: Check) -> bool:
    if accumulates(ours.stretch) and not accumulates(theirs.stretch):
        return True
    if len(times := [reading.quickest for reading in ours.stretch[1:]]) < 8 or ours.stretch[-1].calls < FEWEST_CALLS:
        return False
    quarters = [min(times[len(times) * i // 4 : len(times) * (i + 1) // 4]) for i in range(4)]
    step = SLOWING ** (1 / 6)
    return quarters[-1] > SLOWING * quarters[0] and all(later > step * one for one, later in pairwise(quarters))


def _steady_rate(readings: Sequence[Reading], part: str) -> float:
    rate, last = _rate(readings, part), readings[-LAST_WINDOWS - 1 :]
    return rate if rate > 0 and all(_rate(window, part) >= rate / 2 for window in pairwise(last)) else 0.0


def _growth(readings: Sequence[Reading], part: str) -> int:
    last = readings[-LAST_WINDOWS - 1 :]
    return int(getattr(last[-1], part) - getattr(last[0], part)) if last else 0


def _rate(readings: Sequence[Reading], part: str) -> float:
    last = readings[-LAST_WINDOWS - 1 :]
    return _growth(last, part) / (last[-1].calls - last[0].calls) if last else 0.0

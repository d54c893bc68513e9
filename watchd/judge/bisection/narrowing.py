"""Halves a line until a good commit stands beside a bad one. It is quick, and may err: a verdict follows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from watchd.judge.bisection.effects import SURE, Effect
from watchd.judge.bisection.history import Line

FEWEST_ROUNDS, MOST_ROUNDS = 2, 12  # of a commit's first probe
PROBES = 3
PRIOR_ROUNDS = 4  # what the noise at the ends counts for, beside a commit's own
# Inside a stretch whose first and last commits are broken, so many are tried before all are taken to be.
MOST_BROKEN = 16
AHEAD = 3


def is_bad(probe: Callable[[int], Effect], whole: Effect) -> bool | None:
    """Whether a commit has more than half of the `whole` change; None if it is broken. `probe` takes so many rounds."""
    half = whole.size / 2
    rounds = max(FEWEST_ROUNDS, min(MOST_ROUNDS, math.ceil(1.5 * (SURE * whole.noise / half) ** 2)))
    seen = Effect("unsure")
    for _ in range(PROBES):
        more = probe(rounds)
        if more.state == "broken":
            return None
        if more.exact is not None:
            return more.state == "bad" and (bool(whole.ratios) or more.size > half)
        seen = replace(seen, ratios=seen.ratios + more.ratios)
        if count := len(seen.ratios):
            variance = (PRIOR_ROUNDS * whole.noise**2 + (count - 1) * seen.noise**2) / (PRIOR_ROUNDS + count - 1)
            if abs(seen.size - half) > SURE * math.sqrt(variance / count):
                break
        rounds *= 2
    return seen.size > half if seen.ratios else None


def narrow(line: Line, bad_at: Callable[[int], bool | None], *, lasting: bool) -> Iterator[tuple[int, int]]:
    """Yields the places of the last good commit and the first bad one after it, each time that they may have moved.

    With `lasting`, their outer neighbours must agree with them, since one build can be odd by its layout alone.
    """
    marks: dict[int, bool | None] = {0: False, len(line) - 1: True}
    weights = list(accumulate(len(stop.brings) for stop in line))

    def neighbour(places: range) -> int | None:
        return next((place for place in places[:AHEAD] if marks.get(place, True) is not None), None)

    while True:
        low = max(place for place, bad in marks.items() if bad is False)
        high = min(place for place, bad in marks.items() if bad and place > low)
        yield low, high
        place = _middle(weights, [low, *sorted(place for place in marks if low < place < high), high])
        if place is None and lasting:
            before, after = neighbour(range(low - 1, -1, -1)), neighbour(range(high + 1, len(line)))
            place = next((one for one in (after, before) if one is not None and one not in marks), None)
            if place is None and before is not None and marks[before]:
                marks[low] = True
                continue
        if place is None:
            return
        marks[place] = bad_at(place)


def _middle(weights: Sequence[int], tried: Sequence[int]) -> int | None:
    """`tried` are the two ends and the broken commits between. Those come in stretches, so their edges go first."""
    gaps = [(start, end) for start, end in pairwise(tried) if end - start > 1]
    edges = [(start, end) for start, end in gaps if start == tried[0] or end == tried[-1]]
    if not edges and (not gaps or len(tried) - 2 >= MOST_BROKEN):
        return None
    start, end = max(edges or gaps, key=lambda gap: weights[gap[1]] - weights[gap[0]])
    return min(range(start + 1, end), key=lambda place: abs(2 * weights[place] - weights[start] - weights[end]))

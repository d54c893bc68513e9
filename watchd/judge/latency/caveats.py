"""What a cell's verdict does not cover, in words."""

from collections.abc import Sequence
from typing import Literal

from watchd.judge.latency.series import Series
from watchd.judge.latency.stretches import LEAKS
from watchd.records.evidence import Round
from watchd.records.results import Result
from watchd.text import phrases

RARE = 20
HIT = 5  # so many times cheaper than the other side's calls, and than its own first


def cache_hits(series: Series) -> Literal["candidate", "golden"] | None:
    """The side whose repeats are far cheaper than the other's, although its first call has not gained as much."""
    times = {
        side: [min(getattr(one, side) for one in series[name]) for name in ("median", "first_call")]
        for side in ("candidate", "golden")
        if "first_call" in series and all(one.golden and one.candidate for one in series["first_call"])
    }
    for side, other in (("candidate", "golden"), ("golden", "candidate")) if times else ():
        (repeat, first), (dear, its_first) = times[side], times[other]
        if HIT * repeat < min(dear, first) and its_first - first < (dear - repeat) / 2:
            if side == "candidate":  # even in doubt, since the ratchet would make a cache the golden
                return "candidate"
            # A first call that mostly compiles or loads hides the gain, and the note would excuse a real slowdown.
            return "golden" if first < HIT * dear else None
    return None


def caveats(result: Result, rounds: Sequence[Round]) -> list[str]:
    notes = [
        f"not confirmed within the budget: {phrases.figure(figure)}" for figure in result.figures if figure.leaning
    ]
    notes += [
        f"each call keeps {phrases.amount(one.value, 'B')} of {LEAKS[one.name]} memory"
        for one in result.figures
        if one.name in LEAKS and one.unit == "B" and one.verdict == "new"
    ]
    if side := result.latency and result.latency.cache_hits:
        advice = "; if it compiles in that call instead, promote it yourself" if side == "candidate" else ""
        notes.append(f"it timed cache hits of the {side}, whose first call is no cheaper than the other side's{advice}")
    paired = [(round_.golden, round_.candidate) for round_ in rounds if round_.golden]
    if not paired or result.latency is None:
        return notes
    lost = set.intersection(*(theirs.figures.keys() - ours.figures.keys() for theirs, ours in paired))
    notes += [
        f"the golden has the figure {phrases.figure_name(name)}, and the candidate has not" for name in sorted(lost)
    ]
    if "import_time" in paired[0][1].figures.keys() - paired[0][0].figures.keys():
        notes.append("imports are not compared with this golden, whose study has fewer variants, until you promote")
    calls = max(len(round_.candidate.trials) * round_.calls for round_ in rounds)
    command = result.capture and "command" in result.capture.timing  # each of its calls is a process's first
    if result.latency.verdict == "same" and calls < RARE and not rounds[0].device and not command:
        notes.append(f"no process timed {RARE} calls, so a slowdown of one call in {RARE} may be unseen")
    return notes

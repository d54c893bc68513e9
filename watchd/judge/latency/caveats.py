"""What a cell's verdict does not cover, in words."""

from collections.abc import Sequence

from watchd.records.evidence import Round
from watchd.records.results import Result
from watchd.text import phrases

RARE = 20


def caveats(result: Result, rounds: Sequence[Round]) -> list[str]:
    notes = [
        f"not confirmed within the budget: {phrases.figure(figure)}" for figure in result.figures if figure.leaning
    ]
    paired = [(round_.golden, round_.candidate) for round_ in rounds if round_.golden]
    if not paired or result.latency is None:
        return notes
    lost = set.intersection(*(theirs.figures.keys() - ours.figures.keys() for theirs, ours in paired))
    notes += [
        f"the golden has the figure {phrases.figure_name(name)}, and the candidate has not" for name in sorted(lost)
    ]
    calls = max(len(round_.candidate.trials) * round_.calls for round_ in rounds)
    command = result.capture and "command" in result.capture.timing  # each of its calls is a process's first
    if result.latency.verdict == "same" and calls < RARE and not rounds[0].device and not command:
        notes.append(f"no process timed {RARE} calls, so a slowdown of one call in {RARE} may be unseen")
    return notes

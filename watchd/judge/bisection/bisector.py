"""A whole bisection: the verdict on its two ends, then one search for each cause of their difference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from watchd.judge.bisection.effects import Effect, read, targets_in
from watchd.judge.bisection.history import History
from watchd.judge.bisection.search import MOST_OF, Search
from watchd.judge.findings.symptoms import TROUBLES, verdicts_of
from watchd.records.bisections import Answer, Bisection, BisectRequest, Outcome, Pairing, Target
from watchd.records.builds import Cell
from watchd.records.results import Result

MOST_SEARCHES = 3
TIMED = ("slower", "worse")


@dataclass
class Bisector:
    history: History
    record: Bisection
    build: Callable[[str], str]  # the same for commits with equal sources
    # Two commits, the cells, the most rounds (None: until there is a verdict), and a threshold unless it is 0.
    compare: Callable[[str, str, Sequence[Cell], int | None, float], Pairing]
    search: Search | None = None

    def run(self, asked: BisectRequest) -> Bisection:
        good, bad = self.record.good, self.record.bad
        if self.build(good) == self.build(bad):
            return replace(self.record, outcome="same", reason="the two commits have the same source")
        ends = self.compare(good, bad, asked.cells, None if set(asked.kinds) & set(TIMED) else 0, 0.0)
        wholes = self._differences(ends, asked.kinds)
        if not any(whole.state == "bad" for whole in wholes.values()):
            outcome, reason = _without_search(ends, list(wholes.values()))
            return replace(self.record, outcome=outcome, reason=reason)
        left = [target for target in targets_in(ends.results, asked.kinds) if wholes[repr(target)].state == "bad"]
        for _ in range(MOST_SEARCHES):
            if not left:
                break
            lead, *others = left
            whole = wholes[repr(lead)]
            self.record = replace(self.record, left=tuple(others))
            self.search = Search(self.history, lead, self.build, partial(self._pair, lead, bool(whole.ratios)))
            answer = self.search.run(good, bad, whole)
            self._add(answer)
            alike = self._explained(answer, others, wholes)
            self._add(replace(answer, targets=tuple(alike)))
            left = [target for target in others if target not in alike]
        return replace(self.record, outcome=self.record.answers[0].outcome, left=tuple(left))

    def so_far(self) -> Bisection:
        """After `run` was cut short."""
        if self.search:
            self._add(Answer((self.search.target,), "stopped", None, self.search.suspects))
        return self.record

    def _add(self, answer: Answer) -> None:
        answers = list(self.record.answers)
        for place, other in enumerate(answers):
            if (other.outcome, other.suspects) == (answer.outcome, answer.suspects):
                answers[place] = replace(other, targets=other.targets + answer.targets)
                break
        else:
            answers.append(answer)
        skipped = self.record.skipped | (self.search.skipped if self.search else {})
        self.record, self.search = replace(self.record, answers=tuple(answers), skipped=skipped), None

    def _differences(self, ends: Pairing, kinds: Sequence[str]) -> dict[str, Effect]:
        targets = targets_in(ends.results, kinds)
        cells = [target.cell for target in targets if target.series is None]
        back = self.compare(self.record.bad, self.record.good, cells, 0, 0.0) if cells else ends
        return {repr(target): _both_ways(target, read(ends, target), back) for target in targets}

    def _pair(
        self, target: Target, sized: bool, base: str, commit: str, rounds: int | None, threshold: float
    ) -> Effect:
        most = 0 if target.series is None else rounds if sized else None
        effect = read(self.compare(base, commit, [target.cell], most, threshold), target)
        if target.series is None and rounds is None and effect.state == "bad":
            return _both_ways(target, effect, self.compare(commit, base, [target.cell], 0, 0.0))
        return effect

    def _explained(self, answer: Answer, others: Sequence[Target], wholes: dict[str, Effect]) -> list[Target]:
        """One commit often strikes many cells, and one pairing across it spares them a search each."""
        if not others or len(answer.parts) != 1 or answer.parts[0].state not in ("commit", "hidden"):
            return []
        part, timed = answer.parts[0], any(target.series for target in others)
        if part.commit is None and any(len(self.history[commit]) > 1 for commit in part.suspects):
            return []  # what was ruled out inside a merge was ruled out for the first target alone
        across = self.compare(part.before, part.after, [target.cell for target in others], None if timed else 0, 0.0)
        steps = [(target, read(across, target)) for target in others]
        alike = [
            target for target, step in steps if step.state == "bad" and step.size >= MOST_OF * wholes[repr(target)].size
        ]
        # Outputs must hold still before the step, and bits after it too.
        for base, commit, kinds in (
            (self.record.good, part.before, ("wrong", "changed")),
            (part.after, self.record.bad, ("changed",)),
        ):
            cells = [target.cell for target in alike if target.kind in kinds]
            if cells and self.build(base) != self.build(commit):
                beside = self.compare(base, commit, cells, 0, 0.0)
                alike = [one for one in alike if one.kind not in kinds or read(beside, one).state == "good"]
        return alike


def _both_ways(target: Target, forward: Effect, back: Pairing) -> Effect:
    """Only a candidate's outputs are held to the reference and repeated, so the older commit gets that turn too."""
    if target.series is not None or forward.state != "bad":
        return forward
    older = read(back, target)
    if target.kind == "wrong" and older.state == "bad":
        return Effect("broken", f"{target.cell.label} is wrong at both commits")
    if target.kind == "changed" and older.state == "broken":
        return Effect("broken", f"{target.cell.label} at the older commit: {older.text}")
    return forward


def _without_search(ends: Pairing, wholes: Sequence[Effect]) -> tuple[Outcome, str]:
    if trouble := ends.trouble or next((whole.text for whole in wholes if whole.state == "broken"), None):
        return "failed", trouble
    results = [result for result in ends.results if not result.advisory] or list(ends.results)
    for result in results:
        if result.status in TROUBLES:
            return "failed", f"{result.cell.label}: {result.status}: {result.reason}"
    if unstable := _first(results, "unstable"):
        return "failed", f"{unstable.cell.label} is unstable, and no single run can clear a commit of that"
    paired = [result for result in results if result.status == "ok" and "new" not in verdicts_of(result)]
    if not paired:
        skip = next((result.reason for result in results if result.status == "skipped"), None)
        return "failed", "no cell runs at both commits" + (f": {skip}" if skip else "")
    if undecided := _first(paired, "inconclusive"):
        return "inconclusive", f"{undecided.cell.label} was undecided when the budget ran out; give a larger --budget"
    if faster := _first(paired, "faster"):
        return "same", f"{faster.cell.label} is faster at the bad commit"
    return "same", "no cell is worse at the bad commit"


def _first(results: Sequence[Result], verdict: str) -> Result | None:
    return next((result for result in results if verdict in verdicts_of(result)), None)

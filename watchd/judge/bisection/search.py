"""The search for one target. Quick probes find a step, a verdict confirms it, and the rest is sought on either side."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

from watchd.judge.bisection.effects import EQUAL, SURE, Effect
from watchd.judge.bisection.history import History, Line, Stop, ancestors, line_between, suspects_of
from watchd.judge.bisection.narrowing import is_bad, narrow
from watchd.records.bisections import Answer, Part, PartState, Target

MOST_OF = 0.7  # the share of a change that explains it
SMALLEST_PART = 1 / 8
MARGINAL = 3  # thresholds: a part below this could be the bias of one build
MOST_SEARCHES = 4
MOST_CHANGES = 16  # of bits, that are each narrowed to a commit
MOST_NAMED = 3
VERDICT_TRIES = 2
TIP_TRIES = 4


@dataclass
class Search:
    history: History
    target: Target
    build: Callable[[str], str]  # the same for commits with equal sources
    # Two commits, then so many rounds, or else None and the threshold for a verdict.
    pair: Callable[[str, str, int | None, float], Effect]
    suspects: tuple[str, ...] = ()  # as far as it has come
    skipped: dict[str, str] = field(default_factory=dict)
    threshold: float = 0.0
    searches: int = 0  # beside the first step
    direct: bool = True  # while nothing has cast doubt on the quick probes
    verdicts: dict[tuple[str, str], Effect] = field(default_factory=dict)
    sides: dict[tuple[str, str, float], bool | None] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)  # by build

    def run(self, good: str, bad: str, whole: Effect) -> Answer:
        """`whole` is the verdict on `bad` against `good`."""
        self.threshold = max(self.target.threshold, SMALLEST_PART * whole.size) if whole.ratios else 0.0
        self.verdicts[self.build(good), self.build(bad)] = whole
        self.suspects = suspects_of(line_between(self.history, good, bad))
        parts = self._branch(good, bad, whole)
        if self.target.kind == "changed":
            parts = [self._with_share(part, whole) for part in self._lasting(parts)]
        suspects = tuple(dict.fromkeys(commit for part in parts for commit in part.suspects))
        answer = Answer((self.target,), "range" if parts else "diverged", None, suspects, tuple(parts))
        if len(parts) == 1 and parts[0].commit:
            return replace(answer, outcome="found", commit=parts[0].commit)
        if sum(part.state != "unsure" for part in parts) < 2 and all(part.state != "creep" for part in parts):
            return answer
        if self.target.kind == "changed":
            return replace(answer, outcome="spread", commit=max(parts, key=lambda part: part.size).commit)
        named = len(parts) <= MOST_NAMED and all(part.commit for part in parts) and not self._marginal(parts[0])
        return replace(answer, outcome="spread", commit=parts[0].commit if named else None)

    def _verdict(self, base: str, commit: str) -> Effect:
        key = self.build(base), self.build(commit)
        if key[0] == key[1]:
            return EQUAL
        if key not in self.verdicts:
            for _ in range(VERDICT_TRIES):
                self.verdicts[key] = self.pair(base, commit, None, self.threshold)
                if self.verdicts[key].state != "unsure":
                    break
        return self.verdicts[key]

    def _is_bad(self, base: str, commit: str, whole: Effect) -> bool | None:
        def probe(rounds: int) -> Effect:
            effect = self.pair(base, commit, rounds, 0.0)
            if effect.state == "broken":
                self.faults[key[1]] = effect.text
            elif effect.state == "good" and self.target.series is None:
                self.verdicts[key[:2]] = effect
            return effect

        key = self.build(base), self.build(commit), whole.size
        if key[0] == key[1] or self.verdicts.get(key[:2]) is whole:
            return key[0] != key[1]
        if key not in self.sides:
            self.sides[key] = is_bad(probe, whole)
        if self.sides[key] is None:
            self.skipped[commit] = self.faults.get(key[1], "all its rounds were discarded")
        return self.sides[key]

    def _branch(self, good: str, bad: str, whole: Effect) -> list[Part]:
        """What `bad` has gained since it parted from `good`.

        It is paired with that fork and not with `good`, whose own gains since then would count against it.
        """
        line = line_between(self.history, good, bad)
        if len(line) < 2:
            return []
        sound, own = line, self._verdict(line[0].commit, bad)
        if own.state == "broken":
            bad_at = partial(self._is_bad, good, whole=whole)
            tips = range(len(line) - 1, 0, -1)[:TIP_TRIES]
            tip = next((place for place in tips if bad_at(line[place].commit) is not None), None)
            if tip is None:
                return [_part(line, whole, "unsure")]
            sound = [Stop(good) if bad_at(line[0].commit) is None else line[0], *line[1 : tip + 1]]
            own = self._verdict(sound[0].commit, sound[-1].commit)
        if own.state == "bad":
            return self._unravel(sound, own) if self.target.kind == "changed" else self._explain(sound, own)
        if own.state != "good" or not own.rules_out(whole.size / 2):
            return [_part(line, own, "unsure")]
        return [_part(line[len(sound) - 1 :], whole, "unsure")] if len(sound) < len(line) else []

    def _split(self, line: Line, whole: Effect) -> tuple[Line, Line, Line]:
        """Before, across and after the step at which half of the change is reached."""
        base, low, high = line[0].commit, 0, len(line) - 1
        places = narrow(line, lambda place: self._is_bad(base, line[place].commit, whole), lasting=bool(whole.ratios))
        for low, high in places:
            if self.direct:
                self.suspects = suspects_of(line[low : high + 1])
        return line[: low + 1], line[low : high + 1], line[high:]

    def _widen(self, line: Line) -> None:
        self.suspects, self.direct = tuple(dict.fromkeys((*suspects_of(line), *self.suspects))), False

    def _unravel(self, whole_line: Line, whole: Effect) -> list[Part]:
        """Every change of bits on a line, the largest first, until the stretches between them change nothing."""
        waiting, parts = [(whole_line, whole)], []
        while waiting:
            waiting.sort(key=lambda stretch: stretch[1].size)
            line, own = waiting.pop()
            if self.searches >= MOST_CHANGES and len(line) > 2:
                parts.append(_part(line, own, "stretch"))
                continue
            self.searches += 1
            before, middle, after = self._split(line, own)
            steps = [(one, self._verdict(one[0].commit, one[-1].commit)) for one in (before, after, middle)]
            if all(step.state == "good" for _, step in steps):  # each is within a nondeterministic variant's tolerance
                parts.append(_part(line, own, "creep"))
            for stretch, step in steps:
                if step.state == "bad" and stretch is middle:
                    parts += self._locate(middle, step)
                elif step.state == "bad":
                    self._widen(whole_line)
                    waiting.append((stretch, step))
                elif step.state != "good":
                    parts.append(_part(stretch, step, "unsure"))
        return parts

    def _lasting(self, parts: list[Part]) -> list[Part]:
        """Oldest first, and without those that the next one undid."""
        kept: list[Part] = []
        for part in sorted(parts, key=lambda part: -list(self.history).index(part.after)):
            if kept and len(parts) > 2 and self._verdict(kept[-1].before, part.after).state == "good":
                kept.pop()
            else:
                kept.append(part)
        return kept or parts

    def _with_share(self, part: Part, whole: Effect) -> Part:
        own = self.verdicts.get((self.build(part.before), self.build(part.after)))
        return replace(part, share=part.size / whole.size) if own and own.numeric and whole.numeric else part

    def _explain(self, line: Line, whole: Effect) -> list[Part]:
        """`whole` is the verdict on the line's last commit against its first, and it is bad."""
        before, middle, after = self._split(line, whole)
        step = self._verdict(middle[0].commit, middle[-1].commit)
        found = self._locate(middle, step) if step.state == "bad" else []
        if found and self._accounts(step.size, step.error, whole):
            return found
        # Either a quick probe erred, or there is more than one step.
        self._widen(line)
        early, late = (self._verdict(side[0].commit, side[-1].commit) for side in (before, after))
        if self.searches and not found and early.state == late.state == "bad":
            self.searches = MOST_SEARCHES  # twice no step where half the change is reached: it creeps
        parts = [self._side(before, early), found, self._side(after, late)]
        return self._weigh([(before, early), (middle, step), (after, late)], parts, whole)

    def _side(self, line: Line, own: Effect) -> list[Part]:
        if own.state != "bad":
            return []
        parts = []
        if self.searches < MOST_SEARCHES or len(line) == 2:
            self.searches += 1
            parts = self._explain(line, own)
        return parts if any(part.commit or part.state == "hidden" for part in parts) else [_part(line, own, "stretch")]

    def _weigh(self, stretches: list[tuple[Line, Effect]], found: list[list[Part]], whole: Effect) -> list[Part]:
        """The parts of three stretches that make up a line, and those stretches themselves where too much is left."""
        parts = [part for some in found for part in some]
        for part in parts:
            others = (other for other in parts if other is not part)
            main = part.size >= MOST_OF * whole.size and all(map(self._marginal, others))
            if main or self._accounts(part.size, 0.0, whole):
                return [part]
        explained = math.fsum(own.size for _, own in stretches if own.state == "bad")
        total = math.fsum(max(0.0, own.size) for _, own in stretches)
        doubtful = [own for _, own in stretches if own.state != "bad" and not own.rules_out(whole.size / 2)]
        creeps = sum(part.state == "stretch" for part in parts) > 1
        if parts and not creeps and explained >= MOST_OF * (whole.size if doubtful else min(whole.size, total)):
            return parts
        parts = []
        for (line, own), some in zip(stretches, found, strict=True):
            if some or len(line) < 2:
                parts += some
            elif own in doubtful or not doubtful:
                parts.append(_part(line, own, "unsure" if doubtful else "creep"))
        return parts

    def _locate(self, line: Line, step: Effect) -> list[Part]:
        """A confirmed step, across one commit or across broken ones too."""
        before, commit = line[0].commit, line[-1].commit
        if len(line) > 2 or before not in self.history[commit]:
            return [self._hidden(line, step)]
        part = replace(_part(line, step, "commit"), suspects=(commit,))
        if len(self.history[commit]) == 1:
            return [part]
        inside: dict[tuple[str, ...], Part] = {}  # two branches of one merge may share a culprit
        for parent in self.history[commit]:
            inside |= {found.suspects: found for found in self._branch(before, parent, step)}
        known = set(ancestors(self.history, before))  # branches that merged each other bring old commits again
        inside = {suspects: found for suspects, found in inside.items() if not known.issuperset(suspects)}
        confirmed = [found for found in inside.values() if found.state != "unsure"]
        unsure = len(confirmed) < len(inside)
        if self.target.kind == "changed" and confirmed and not unsure and (own := self._own_bits(before, commit)):
            return [*confirmed, own]
        slack = max((1 - MOST_OF) * step.size, MARGINAL * self.target.threshold, 2 * SURE * step.error)
        if step.size - math.fsum(found.size for found in confirmed) <= min(slack, step.size / 2):
            return confirmed
        if unsure:
            suspects = dict.fromkeys(suspect for found in inside for suspect in found)
            return [replace(part, suspects=(*suspects, commit), state="hidden")]
        confirmed = [found for found in confirmed if not self._marginal(found)]
        rest = step.size - math.fsum(found.size for found in confirmed)
        return [*confirmed, replace(part, size=rest, state="merge")]

    def _own_bits(self, before: str, merge: str) -> Part | None:
        """Where only the merged branch changed the bits, the merge should have that branch's."""
        tip, *more = [parent for parent in self.history[merge] if parent != before] or [before]
        line = line_between(self.history, before, tip)
        if more or not line or self._verdict(line[0].commit, before).state != "good":
            return None
        own = self._verdict(tip, merge)
        return Part((merge,), tip, merge, own.size, own.text, "merge") if own.state == "bad" else None

    def _hidden(self, line: Line, step: Effect) -> Part:
        """Broken commits stand between. One that is known to have its parent's source is no suspect."""
        tried = {*self.skipped, line[0].commit, line[-1].commit}
        changing = [
            stop
            for before, stop in pairwise(line)
            if not {before.commit, stop.commit} <= tried or self.build(before.commit) != self.build(stop.commit)
        ]
        return replace(_part(line, step, "hidden"), suspects=suspects_of([line[0], *changing]))

    def _accounts(self, size: float, error: float, whole: Effect) -> bool:
        """Whether what is left of the whole is too small to look for."""
        least = max(SMALLEST_PART * whole.size, 2 * self.target.threshold, 2 * math.hypot(error, whole.error))
        return size >= MOST_OF * whole.size and whole.size - size <= least

    def _marginal(self, part: Part) -> bool:
        return part.size < MARGINAL * self.target.threshold


def _part(line: Line, own: Effect, state: PartState) -> Part:
    return Part(suspects_of(line), line[0].commit, line[-1].commit, own.size, own.text, state)

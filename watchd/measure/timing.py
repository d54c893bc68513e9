"""Spends a study's budget on rounds: screens the undecided cells, confirms the suspects, stops each when decided."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median

from watchd.builds.building import Built
from watchd.judge.latency import round_plan as plan
from watchd.judge.latency.rule import CONFIRMING_ROUNDS, SAME_ROUNDS
from watchd.judge.latency.series import extend
from watchd.judge.latency.stopping import (
    has_met_few_processes,
    is_sampling,
    next_step,
    only_first_calls_are_open,
)
from watchd.measure.checks import located
from watchd.measure.pool import MOST_PAIRS, WorkerPool
from watchd.measure.rounds import CANDIDATE, GOLDEN, CaseRound, Played, Players, play_round
from watchd.measure.starting import Turn
from watchd.measure.timed_cells import (
    TimedCell,
    by_case,
    first_call_seconds,
    opening_seconds,
    plan_case,
)
from watchd.records.builds import grouped
from watchd.records.evidence import GpuReading, Round

FEWEST_ROUNDS = 2  # that give an interval; they run whatever the budget
MOST_ROUNDS = 1000
CONFIRMING_IMPORTS = 10  # that the default budget has room for
# Under a device's clock, workers are new only while that has taken a few seconds, or this share of the rounds' time.
FEW_SECONDS, STARTING_SHARE = 5.0, 1 / 4
COMPILING = 2.0  # seconds; less delay than this in a round is not put down to a compiler


@dataclass
class Timing:
    """The rounds of one study."""

    pool: WorkerPool
    candidate: Built
    cells: Sequence[TimedCell]
    budget: float
    apart: bool
    exhaust: bool = False
    most_rounds: int | None = None  # for each cell, even if that is fewer than FEWEST_ROUNDS
    sweep: int = 0
    spent: float = 0.0
    starting: float = 0.0  # of that, on new workers and their first calls
    overrun: float = 1.0  # how much longer than planned the last round's trials took
    changeovers: list[float] = field(default_factory=list)  # seconds to start and end each round's workers
    readings: list[GpuReading] = field(default_factory=list)

    @property
    def changeover(self) -> float:
        return fmean(self.changeovers[-MOST_PAIRS:] or [self.pool.startup])

    def run(self) -> None:
        while True:
            groups = self._groups()
            played = [group for group in groups if self._round(group, sum(map(len, groups)), len(groups))]
            if not played and not self._meet_more_processes():
                return
            self.sweep += 1

    def _meet_more_processes(self) -> bool:
        """While rounds are cheap, decided cells get further lean ones, which may meet a slow mode or a stall."""
        if self.spent + self.changeover > plan.search_seconds(self.budget):
            return False
        decided = (t for t in self._playable() if t.step is None and t.rounds)
        cells = [t for t in decided if has_met_few_processes(t.series, t.standard)]
        groups = list(grouped(cells, lambda timed: timed.golden and timed.golden.build.id).values())
        return bool([group for group in groups if self._round(group, len(cells), len(groups))])

    def _playable(self) -> list[TimedCell]:
        most = MOST_ROUNDS if self.most_rounds is None else self.most_rounds
        return [t for t in self.cells if not t.trouble and len(t.rounds) < most]

    def _groups(self) -> list[list[TimedCell]]:
        """Cells that share a pair of workers. Suspects go first, each alone as far as the budget allows."""
        waiting = [t for t in self._playable() if t.step is not None]
        groups: list[list[TimedCell]] = []
        # Suspects of two variants never share, since one could be slowing the other.
        for cells in grouped(waiting, lambda t: (t.golden and t.golden.build.id, t.step and t.cell.variant)).values():
            affordable = int((self.budget - self.spent) / 16 / (CONFIRMING_ROUNDS * self.changeover))
            count = max(1, min(len(cells), affordable)) if cells[0].step else 1
            groups += [cells[i::count] for i in range(count)]
        return sorted(groups, key=lambda group: not group[0].step)

    def _round(self, group: list[TimedCell], undecided: int, pairs: int) -> bool:
        rounds, confirming = min(len(timed.rounds) for timed in group), bool(group[0].step)
        cases = by_case(group)
        opening = sum(map(opening_seconds, cases))
        fixed = pairs * self.changeover + opening * undecided / len(group)
        allowance = plan.round_allowance(self.budget, self.spent, fixed, self.pool.device) / self.overrun / undecided
        case_rounds = [plan_case(cells, self.changeover / len(group), allowance, self.budget) for cells in cases]
        planned = sum(seconds for _, seconds in case_rounds)
        expected = self.changeover + opening + planned * self.overrun
        if rounds >= FEWEST_ROUNDS and self.spent + expected > self.budget:
            overtime = [timed for timed in group if timed.deserves_overtime]
            if len(overtime) < len(group):
                return bool(overtime) and self._round(overtime, undecided, pairs)
        doing = "confirming" if confirming else "undecided"
        self.pool.context.show(
            f"{self.pool.study}: round {rounds + 1}, {undecided} {doing}, "
            + (f"{self.spent:.0f} of {self.budget:.0f} s" if self.spent <= self.budget else "past its budget")
        )
        builds = [self.candidate, *([group[0].golden] if group[0].golden else [])]
        steady, idle = all(timed.device_clock for timed in group), not any(one.alive for one in self.pool.workers)
        start = time.monotonic()
        descent = self.pool.starter.descent_of_round(builds, Turn((id(self), self.sweep), confirming, steady, idle))
        self.spent += time.monotonic() - start if rounds >= FEWEST_ROUNDS else 0.0
        if confirming:
            renew = self.pool.pairs_at_once() == 1
            builds = [self.pool.copies.of(built, side, renew=renew) for side, built in enumerate(builds)]
        if not self._spares_a_start(group, builds):
            self.pool.drop_resting(builds)
        again = tuple(built.folder for built in builds) in self.pool.resting
        stay = not confirming and not self.apart and steady and not group[0].adopted
        ahead = CONFIRMING_ROUNDS if confirming else max(2, SAME_ROUNDS - rounds)
        ahead = ahead if steady or not self.pool.starter.forks(self.candidate) else 1  # or they would share a seed
        start = time.monotonic()  # copying is not charged to the budget
        players = Players(builds, descent, self.apart, ahead, stay)
        played = play_round(self.pool, players, [case_round for case_round, _ in case_rounds])
        self.overrun = max(1.0, min(4.0, (played.seconds - played.opening) / planned))
        if self._crowded(played):
            self._make_room()
        else:
            played.forget_first_calls() if again else played.charge_first_calls(group[0].cell)
            for cells, (case_round, _) in zip(cases, case_rounds, strict=True):
                self._record(cells, case_round, played)
        self.readings += played.readings
        took = time.monotonic() - start
        if confirming and took > 2 * expected + COMPILING and self.pool.copies.keep(builds):
            # The copies compiled again, as an extension does whose files hold their own paths. That is not charged.
            for timed in group:
                timed.opening = None
            self.spent += expected
            return True
        self.spent += took
        if not again:
            self.changeovers.append(took - played.seconds)
            self.starting += self.changeovers[-1] + first_call_seconds(group)
        if stay and not self._spares_a_start(group, builds):
            self.pool.drop_resting(builds)
        return True

    def _spares_a_start(self, group: list[TimedCell], builds: Sequence[Built]) -> bool:
        """Whether to screen on in the same workers. Under a device's clock, new placements make a round new."""
        cost = first_call_seconds(group) + (0.0 if self.pool.has_spares(builds) else self.pool.startup)
        dear = self.starting + cost > max(FEW_SECONDS, self.spent * STARTING_SHARE)
        if any(is_sampling(timed.series, timed.standard) for timed in group if timed.series):
            return False
        return dear and not all(only_first_calls_are_open(timed.series, timed.standard) for timed in group)

    def _crowded(self, played: Played) -> bool:
        """Each side passed its check alone, so if memory runs out now, the two do not fit together."""
        return not self.apart and any(trouble.out_of_memory for trouble, _ in played.troubles.values())

    def _make_room(self) -> None:
        if self.pool.crowded or not self.pool.workers:  # or those that wait for later rounds may have held the memory
            self.pool.context.say(
                f"{self.pool.study}: memory ran out, so the two sides now take turns as whole processes"
            )
            self.apart = True
        self.pool.drop_spares()

    def _record(self, cells: list[TimedCell], case_round: CaseRound, played: Played) -> None:
        for timed, entry in zip(cells, case_round.entries, strict=False):
            key = timed.cell.id
            if key in played.troubles:
                trouble, side = played.troubles[key]
                timed.trouble = located(trouble, timed.cell), side
                continue
            reference = played.sides.get((timed.reference.cell.id, CANDIDATE)) if timed.reference else None
            played_round = Round(
                played.sides[key, CANDIDATE],
                played.sides.get((key, GOLDEN)),
                entry.effort.calls,
                case_round.placements,
                median(reference.trials) if reference else None,
                timed.step or (),
                played.discarded.get(key),
                timed.checks[0].device,
            )
            timed.rounds.append(played_round)
            extend(timed.series, timed.rounds)
            timed.unexpected_outputs += played.unexpected_outputs[key]
            timed.checks = tuple(
                # A slow start shows in every process. This one had none, so the probe met a slow spell.
                replace(check, call_cost=replace(check.call_cost, warm_calls=0))
                if check.call_cost and (key, side) in played.prompt
                else check
                for side, check in enumerate(timed.checks)
            )
            timed.opening, *further = played.placing[key]
            timed.placing = fmean(further) if further else min(timed.opening, timed.placing or timed.opening)
            timed.step = () if self.exhaust else next_step(timed.series, timed.standard)
            if timed.slow_command and not timed.golden and len(timed.rounds) >= FEWEST_ROUNDS and not self.exhaust:
                timed.step = None  # a new cell has nothing to be compared with
        for timed in cells:
            helper = timed.reference
            if helper and helper not in cells and not helper.trouble and helper.cell.id in played.troubles:
                helper.trouble = played.troubles[helper.cell.id]


def default_budget(pool: WorkerPool, cells: Sequence[TimedCell]) -> float:
    opening = sum(map(opening_seconds, by_case(cells)))
    return plan.default_budget([timed.cost for timed in cells], pool.startup + opening) + round(
        CONFIRMING_IMPORTS * pool.starter.import_seconds
    )

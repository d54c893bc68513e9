"""A cell on its way through the rounds, and its part in the next one."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from watchd.builds.building import Built
from watchd.judge.latency import round_plan as plan
from watchd.judge.latency.rule import SAME_ROUNDS
from watchd.judge.latency.series import Series
from watchd.judge.latency.standards import Standard
from watchd.judge.latency.stopping import (
    OVERTIME_ROUNDS,
    deserves_overtime,
    is_sampling,
    may_be_a_slow_start,
)
from watchd.measure.rounds import CaseRound, CellRound
from watchd.records.builds import Cell, digest_of, grouped
from watchd.records.evidence import CallCost, Check, Round, Sample, Trouble

# Outputs with other bits than the check's are kept for judging: this many, and more while they are small.
FEWEST_UNEXPECTED, MOST_UNEXPECTED, UNEXPECTED_BYTES = 6, 1000, 64 << 20
NEW_SECONDS = 0.5


@dataclass(eq=False)
class TimedCell:
    """A cell on its way through the rounds."""

    cell: Cell
    checks: tuple[Check, ...]  # the candidate's, and the golden's if it has one
    golden: Built | None
    standard: Standard
    reference: "TimedCell | None" = None
    step: tuple[str, ...] | None = ()  # see `next_step`
    rounds: list[Round] = field(default_factory=list)
    series: Series = field(default_factory=dict)
    unexpected_outputs: list[Sample] = field(default_factory=list)
    trouble: tuple[Trouble, int] | None = None
    seconds: float | None = None  # of trials in its last round
    opening: float | None = None  # seconds for its case's first placement in a round
    placing: float | None = None  # and for each further one
    age: int = 0  # calls that each side makes before its trials, all on the round's one placement

    @property
    def call_costs(self) -> list[CallCost]:
        return [check.call_cost for check in self.checks if check.call_cost]

    @property
    def watched(self) -> bool:
        size = sum(unexpected.output.size for unexpected in self.unexpected_outputs if unexpected.output)
        return len(self.unexpected_outputs) < (MOST_UNEXPECTED if size < UNEXPECTED_BYTES else FEWEST_UNEXPECTED)

    @property
    def deserves_overtime(self) -> bool:
        discarded = sum(bool(played.discarded) for played in self.rounds)
        return discarded < OVERTIME_ROUNDS and deserves_overtime(self.series, self.standard)

    @property
    def device_clock(self) -> bool:
        return self.checks[0].capture.timing["clock"] != "wall" and not self.command

    @property
    def adopted(self) -> bool:
        return self.checks[0].rules.adopted

    @property
    def command(self) -> bool:
        return any(call_cost.command for call_cost in self.call_costs)

    @property
    def slow_command(self) -> bool:
        return self.command and max(call_cost.cost for call_cost in self.call_costs) > plan.SLOW_COMMAND

    @property
    def cost(self) -> float:
        """Seconds for a call, as the plan counts them: it takes four for a block, where a slow command makes two."""
        return max(call_cost.cost for call_cost in self.call_costs) / (2 if self.slow_command else 1)


def first_call_seconds(group: list[TimedCell]) -> float:
    firsts = (seen[-1] for timed in group if (seen := timed.series.get("first_call")))
    return sum((first.golden or 0) + (first.candidate or 0) for first in firsts)


def plan_case(cells: list[TimedCell], overhead: float, allowance: float, budget: float) -> tuple[CaseRound, float]:
    """A case's part in the next round, and the seconds that it should take after its first placement."""
    placeable = any(call_cost.placeable for timed in cells for call_cost in timed.call_costs) and not cells[0].age
    placing = (cells[0].placing or opening_seconds(cells)) if placeable else None
    device, seconds = any(timed.checks[0].device for timed in cells), []
    for timed in cells:
        seen, fixed = timed.series.get("median", []), overhead + opening_seconds(cells) / len(cells)
        threshold = timed.standard.threshold
        best = plan.best_seconds(seen, timed.seconds, fixed, threshold)
        # Most cells are decided by the fewest rounds of one placement each, and only the others are worth more.
        least = plan.least_seconds(timed.cost, placing if device and len(seen) >= SAME_ROUNDS else None, len(cells))
        if not device and not timed.command:
            best = max(best, plan.least_if_noisy(seen, timed.cost, fixed, threshold))
        least = plan.least_for_command(timed.cost) if timed.command else least
        if timed.step is None or is_sampling(timed.series, timed.standard):
            best = 0.0
        # A new cell has nothing to be compared with.
        timed.seconds = min(allowance, max(best, least) if timed.golden else min(least, NEW_SECONDS))
        seconds.append(timed.seconds)
    # A decided reference still takes turns, on the candidate side, for the others' speed-ups.
    reference = next((timed.reference for timed in cells if timed.reference), None)
    helps = reference and reference not in cells and not reference.trouble and not cells[0].step
    if reference and reference.slow_command and min(len(timed.rounds) for timed in cells) >= SAME_ROUNDS:
        helps = False
    everyone = [*cells, reference] if reference and helps else cells
    seconds += [min(seconds) / 4] * (len(everyone) - len(cells))
    costs = [plan.alike(timed.cost, timed.reference.cost) if timed.reference else timed.cost for timed in everyone]
    placements, efforts = plan.share_out(seconds, costs, placing, device)
    entries, planned = [], (placements - 1) * (placing or 0.0)
    for timed, effort in zip(everyone, efforts, strict=True):
        checks = timed.checks if timed in cells else timed.checks[:1]
        warm_up = (
            plan.long_warm_up(timed.cost, budget) if timed.step and may_be_a_slow_start(timed.series, timed.step) else 0
        )
        entries.append(
            CellRound(timed.cell, checks, effort, timed.watched, timed.age or warm_up, not timed.slow_command)
        )
        planned += placements * effort.blocks * plan.block_seconds(timed.cost, device) * len(checks) / 2
    return CaseRound(tuple(entries), placements), planned


def opening_seconds(cells: Sequence[TimedCell]) -> float:
    """Seconds to place a case on both sides: as last seen, or else from its checks."""
    setup = min(call_cost.setup for timed in cells for call_cost in timed.call_costs)
    return cells[0].opening or 2 * (setup + sum((0 if timed.command else 2 * timed.cost) + 2e-3 for timed in cells))


def by_case(cells: Sequence[TimedCell]) -> list[list[TimedCell]]:
    return list(grouped(cells, lambda t: t.cell.id if t.adopted else digest_of(t.cell.case)).values())

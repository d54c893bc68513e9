"""Plays one round: fresh workers, cases in shuffled order, trials in balanced random turns.

This is synchronous, in one thread, on purpose. Any other work of ours would compete with a timed call for cores, caches
and memory, and would not strike both sides alike. While one worker runs a trial, the others are stopped.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from watchd.builds.building import Built
from watchd.judge.latency.round_plan import Effort
from watchd.measure.pool import WorkerPool
from watchd.measure.replies import without_secrets
from watchd.measure.starting import Descent
from watchd.measure.worker_process import Worker, WorkerError
from watchd.records.builds import Cell
from watchd.records.evidence import Check, GpuReading, Sample, Side, Trouble
from watchd.records.worker_protocol import WorkerCalls

CANDIDATE, GOLDEN = 0, 1
# Larger outputs are sampled in the first and last call of a round; smaller ones after a share of the trials too.
SMALL_OUTPUT = 1 << 20
SAMPLE_SHARE = 0.25
THROTTLE_POLL = 0.1


@dataclass(frozen=True)
class CellRound:
    """A cell in a round."""

    cell: Cell
    checks: tuple[Check, ...]  # by side; the candidate's alone if it has no turn on the golden side
    effort: Effort
    watch: bool  # whether its outputs are still wanted
    warm_up: int  # calls to make first, however settled they seem
    mirrored: bool  # whether its blocks are ABBA, or only AB

    @property
    def variant(self) -> str:
        return self.cell.variant or ""


@dataclass(frozen=True)
class CaseRound:
    """The cells of one case, which share their placements."""

    entries: tuple[CellRound, ...]
    placements: int


@dataclass
class Played:
    sides: dict[tuple[str, int], Side] = field(default_factory=dict)  # by cell id and side
    unexpected_outputs: dict[str, tuple[Sample, ...]] = field(default_factory=dict)
    troubles: dict[str, tuple[Trouble, int]] = field(default_factory=dict)  # and the side that it struck
    discarded: dict[str, str] = field(default_factory=dict)
    placing: dict[str, list[float]] = field(default_factory=dict)  # seconds for each placement of the cell's case
    readings: list[GpuReading] = field(default_factory=list)
    seconds: float = 0.0  # spent on cases, without starting workers
    opening: float = 0.0  # of those, on first placements, which also pay for what a process does once
    prompt: set[tuple[str, int]] = field(default_factory=set)  # cells and sides that were at full speed at once
    loading: dict[int, dict[str, float | None]] = field(default_factory=dict)  # by side: what its imports cost
    first: str | None = None  # the id of the cell that was called first
    at: Sequence[CellRound] = ()  # the cells that a failure now would be blamed on

    def forget_first_calls(self) -> None:
        """Its workers had made these calls before."""
        for key, side in self.sides.items():
            self.sides[key] = replace(side, figures={k: v for k, v in side.figures.items() if k != "first_call"})

    def charge_first_calls(self, cell: Cell) -> None:
        """What a process does once falls on another cell in each shuffled round, so one cell keeps account of it."""
        for side, figures in self.loading.items():
            if ours := self.sides.get((cell.id, side)):
                self.sides[cell.id, side] = replace(ours, figures=figures | ours.figures)
        if (cell.id, GOLDEN) in self.sides and (self.first, GOLDEN) not in self.sides:
            return  # a decided reference came first, on the candidate's side alone
        for side in (CANDIDATE, GOLDEN):
            ours, first = self.sides.get((cell.id, side)), self.sides.get((self.first or "", side))
            if ours and first and "first_call" in ours.figures.keys() & first.figures.keys():  # a command has none
                figures = ours.figures | {"first_in_process": first.figures["first_call"]}
                self.sides[cell.id, side] = replace(ours, figures=figures)


@dataclass(frozen=True)
class Players:
    """Who plays a round."""

    builds: Sequence[Built]  # the candidate and, if there is one, the golden
    descent: Descent
    apart: bool  # they take turns as whole processes
    ahead: int  # rounds that are sure to come, with this one
    stay: bool  # its workers rest afterwards, and are not dismissed


def play_round(pool: WorkerPool, players: Players, case_rounds: Sequence[CaseRound]) -> Played:
    played, builds, sides, apart = Played(), players.builds, range(len(players.builds)), players.apart
    # A script would have to start over to go back.
    order = list(case_rounds) if case_rounds[0].entries[0].checks[0].rules.adopted else pool.shuffled(case_rounds)
    for running in [[side] for side in pool.shuffled(sides)] if apart else [list(sides)]:
        workers: dict[int, Worker] = {}
        for case_round in order:
            while entries := [
                e for e in case_round.entries if e.cell.id not in played.troubles and running[0] < len(e.checks)
            ]:
                played.at = entries
                try:
                    if not workers:
                        pair = pool.pair([builds[side] for side in running], players.descent, players.ahead)
                        workers = dict(zip(running, pair, strict=True))
                        played.loading |= {side: worker.loading for side, worker in workers.items()}
                        if _has_more_variants(pool, builds):
                            played.loading.pop(GOLDEN, None)
                    _play_case(pool, workers, entries, case_round.placements, played)
                    break
                except WorkerError as error:
                    side = next((side for side, worker in workers.items() if worker is error.worker), None)
                    if side is None:  # it did not even load
                        played.at = [entry for case_round in order for entry in case_round.entries]
                        side = next(side for side in running if builds[side] is error.worker.built)
                    played.troubles |= {entry.cell.id: (error.trouble, side) for entry in played.at}
                    pool.dismiss(list(workers.values()))
                    workers = {}
        if players.stay and not played.troubles:
            pool.rest(list(workers.values()))
        else:
            pool.dismiss(list(workers.values()))
    return played


def _has_more_variants(pool: WorkerPool, builds: Sequence[Built]) -> bool:
    """What a study imports for a variant that its golden lacks is no regression."""
    names = [{variant.name for variant in pool.descriptions[built.build.id].variants} for built in builds]
    return bool(names[CANDIDATE] - names[-1])


def _play_case(
    pool: WorkerPool, workers: dict[int, Worker], entries: list[CellRound], placements: int, played: Played
) -> None:
    placing, core, began = [], None, time.monotonic()
    gpu, throttled, asked = pool.context.gpu if pool.device else None, None, began
    for placement in range(placements):
        start = time.monotonic()
        order = pool.shuffled(entries)
        played.first = played.first or order[0].cell.id
        _place(pool, workers, order, played, placement == 0)
        placing.append(time.monotonic() - start)
        for block in range(max(entry.effort.blocks for entry in entries)):
            for entry in pool.shuffled([entry for entry in entries if block < entry.effort.blocks]):
                played.at = [entry]
                last = placement == placements - 1 and block == entry.effort.blocks - 1
                core = _block(pool, workers, entry, last, core)
                if gpu and time.monotonic() > asked + THROTTLE_POLL:  # a card may have cooled by the case's end
                    throttled, asked = throttled or gpu.throttled(), time.monotonic()
    if gpu:
        reading = gpu.reading(sum(worker.alive for worker in pool.workers))
        played.readings.append(reading := replace(reading, throttled=reading.throttled or throttled))
        if reading.throttled:
            on_device = [entry.cell.id for entry in entries if entry.checks[0].device]
            played.discarded |= dict.fromkeys(on_device, f"the GPU reported {reading.throttled}")
    ids = {entry.variant: entry.cell.id for entry in entries}
    for side, worker in workers.items():
        played.at = entries
        for variant, report in worker.ask(WorkerCalls.collect).items():
            played.at = [entry for entry in entries if entry.variant == variant]
            odd = report.unexpected_outputs and without_secrets(
                worker, report.unexpected_outputs, report.unexpected_outputs
            )
            played.sides[ids[variant], side] = report.side
            if report.prompt:
                played.prompt.add((ids[variant], side))
            if side == CANDIDATE:
                played.unexpected_outputs[ids[variant]] = odd
    played.seconds += time.monotonic() - began
    played.opening += placing[0]
    played.placing |= dict.fromkeys(ids.values(), placing)


def _place(pool: WorkerPool, workers: dict[int, Worker], entries: list[CellRound], played: Played, first: bool) -> None:
    """A study that lets workers compile side by side has its sides placed so too."""
    layout, sides = pool.draw.getrandbits(32), pool.shuffled(list(workers))
    together = len({worker.built.folder for worker in workers.values() if pool.shares_well(worker.built)}) > 1
    for turn in [sides] if together else [[side] for side in sides]:
        played.at = entries
        for side in turn:
            workers[side].send(WorkerCalls.place, case=entries[0].cell.case or {}, layout=layout)
        for side in turn:
            workers[side].receive(WorkerCalls.place)
        for entry in entries:
            played.at = [entry]
            playing = [side for side in turn if side < len(entry.checks)]
            for side in playing:
                _begin(workers[side], entry, entry.checks[side], first)
            for side in playing:
                workers[side].receive(WorkerCalls.begin)


def _begin(worker: Worker, entry: CellRound, check: Check, first: bool) -> None:
    assert check.call_cost
    warm_calls, level = check.call_cost.warm_calls, check.call_cost.seconds
    if first and entry.warm_up:  # no trial reaches a level of zero, so all of twice these calls are made
        warm_calls, level = max(warm_calls, entry.warm_up // 2), 0.0
    worker.send(
        WorkerCalls.begin,
        variant=entry.variant,
        expect=check.capture.output.digest if check.capture.output else None,
        watch=entry.watch,
        calls=entry.effort.calls,
        warm=warm_calls,
        level=level,
        marks={mark: vars(array) for mark, array in check.marks.items()},
    )


def _block(pool: WorkerPool, workers: dict[int, Worker], entry: CellRound, last: bool, core: int | None) -> int | None:
    """ABBA or BAAB, which cancels a steady drift. Unmirrored, the random order leaves a drift as noise."""
    sides = pool.shuffled([side for side in workers if side < len(entry.checks)])
    output = entry.checks[CANDIDATE].capture.output
    sample = (output is None or output.size <= SMALL_OUTPUT) and pool.draw.random() < SAMPLE_SHARE
    # One lead call or two, or a call that is slow at a fixed period could fall on the untimed one every time.
    lead = pool.draw.randint(1, 2) if entry.effort.lead else 0
    for second, turn in ((False, sides), (True, sides[::-1])) if entry.mirrored else ((True, sides),):
        for side in turn:
            core = workers[side].ask(
                WorkerCalls.trial,
                variant=entry.variant,
                calls=entry.effort.calls,
                lead=lead,
                sample=sample,
                last=last and second,
                core=core,
            )
    return core

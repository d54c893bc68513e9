"""Measures one study: checks both sides, repeats what could become a golden, times, and judges."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from watchd.builds.building import Built
from watchd.builds.tuning import restore_choices
from watchd.errors import Stopped, StopReason
from watchd.host.context import RunContext
from watchd.host.environment import usable_cores
from watchd.host.gpu import wait_until_idle
from watchd.judge.adopted import judge_any_cell
from watchd.judge.causes import drift_since, sharing_note
from watchd.judge.cells import Evidence, incomparable
from watchd.judge.findings.symptoms import FAILING
from watchd.judge.latency.caveats import caveats
from watchd.judge.latency.standards import Standard, standard_for
from watchd.judge.selection import all_cells, cells_of, coverage_of, refuse_unknown, vanished
from watchd.measure.attribution import StudyState, name_causes, with_upgrades
from watchd.measure.checks import located
from watchd.measure.evidence import Builder, check_candidate, check_goldens, dropped, hand_on_choices, repeat_new_bits
from watchd.measure.explaining.findings import explain
from watchd.measure.fork_servers import ForkServers
from watchd.measure.late_calls import with_late_calls
from watchd.measure.pool import WorkerPool
from watchd.measure.rounds import GOLDEN
from watchd.measure.summaries import summarise
from watchd.measure.timed_cells import TimedCell
from watchd.measure.timing import Timing, default_budget
from watchd.measure.worker_process import WorkerError
from watchd.records.builds import Build, Cell, Machine
from watchd.records.evidence import Check
from watchd.records.requests import Workload
from watchd.records.results import ON_DEMAND, Result, StudyReport
from watchd.text import phrases

MOST_JUDGES = 6
MOST_TOLD = 5


class StoppedInRounds(Stopped):
    """A stop that comes with what the study's checks had found."""

    def __init__(self, reason: StopReason, report: StudyReport) -> None:
        super().__init__(reason)
        self.report = report


@contextmanager
def _keeping(study: str, known: Sequence[Result]) -> Iterator[None]:
    try:
        yield
    except Stopped as stop:
        if not known:
            raise
        raise StoppedInRounds(stop.reason, StudyReport(study, tuple(known), partial=True)) from None


def measure_study(
    servers: ForkServers, workload: Workload, study: str, candidate: Built, build: Builder, machine: Machine
) -> StudyReport:
    """Its results are empty if the selection matches none of its cells, or if it is on demand and not named."""
    context, start = servers.context, time.monotonic()
    known: list[Result] = []
    with _keeping(study, known), WorkerPool(servers, study) as pool:
        context.show(f"{study}: loading")
        sources = (
            [workload.rival] if workload.rival else [g.build.source for g in workload.goldens if g.cell.study == study]
        )
        edited = any(source.digest != candidate.build.source.digest for source in sources)
        pool.starter.paired = edited and not workload.options.outputs_only
        # An adopted script launches its kernels as it loads, before `hand_on_choices` can know its cells.
        alike = (g for g in workload.goldens if g.build.environment == candidate.build.environment)
        restore_choices(candidate, [g.capture for g in alike if g.cell.study == study])
        try:
            worker = pool.start(candidate)
        except WorkerError as error:
            if error.trouble.on_demand and study in workload.unnamed:
                return StudyReport(study, (), coverage=ON_DEMAND)
            trouble = located(error.trouble, Cell(study))
            result = Result(Cell(study), trouble.status, trouble.reason)
            golden = next((golden for golden in workload.goldens if golden.cell.study == study), None)
            if golden:
                result = replace(result, drift=tuple(drift_since(golden, candidate.build, machine)))
            return StudyReport(study, (with_upgrades(context.project, result, golden, candidate.build),))
        description = pool.descriptions[candidate.build.id]
        if description.on_demand and study in workload.unnamed:
            pool.dismiss([worker])
            return StudyReport(study, (), coverage=ON_DEMAND)
        cells = cells_of(study, description, [workload.options.profile])
        if len(workload.studies) == 1:
            refuse_unknown(replace(workload.options.selection, studies=()), cells)
        cells = [cell for cell in cells if workload.options.selection.allows(cell)]
        asked, family = {cell.id for cell in cells}, len(cells) * len(workload.studies)

        hand_on_choices(workload, cells, candidate, build)
        evidence = check_candidate(pool, worker, cells, workload)
        builds = check_goldens(pool, workload, evidence, asked, candidate, build)
        checked = {key: seen.check for key, seen in evidence.items() if isinstance(seen.check, Check)}
        standards = {key: _standard(pool, workload, check, family) for key, check in checked.items()}
        try:
            repeat_new_bits(pool, evidence, asked, candidate)
        except Stopped:
            found = _changed_bits(context, [evidence[cell.id] for cell in cells], standards, candidate.build, machine)
            known += [replace(result, capture=None) for result in found]  # no golden, since they may not repeat
            raise

        timed = _timed_cells(evidence, asked, builds, standards, description.reference, workload)
        pool.device = any(one.checks[0].device for one in timed)
        budget = workload.options.budget or context.project.settings.measure.budget
        budget = budget or description.budgets.get(workload.options.profile) or default_budget(pool, timed)
        most_rounds = 0 if workload.options.outputs_only else workload.rounds
        timing = Timing(pool, candidate, timed, budget, description.apart, workload.exhaust, most_rounds)
        notes: list[str] = []
        if timed and most_rounds != 0:
            known += _changed_bits(context, [evidence[cell.id] for cell in cells], standards, candidate.build, machine)
            notes += _await_gpu(context) if pool.device else []
            timing.run()
        evidence |= {one.cell.id: _with_rounds(evidence[one.cell.id], one) for one in timed}
        if others := max((reading.others for reading in timing.readings), default=0):
            notes.append(f"{others} other process(es) held the GPU during the rounds")

        context.show(f"{study}: comparing outputs")
        results = _judge(context, [evidence[cell.id] for cell in cells], standards, candidate.build, machine)
        results = with_late_calls(timing, results)
        state = StudyState(pool, build, candidate, evidence, standards, budget)
        results = name_causes(state, results, builds)
        if workload.options.outputs_only:
            untimed = {one.cell.id for one in timed}
            results = [replace(result, untimed=result.cell.id in untimed) for result in results]
        # A build that is timed alone, as its own golden, can't show an upgrade either.
        compared = (seen for one in timed if (seen := evidence[one.cell.id]).rerun is seen.check or one.golden)
        goldens = [seen.golden for seen in compared if seen.golden]
        notes += filter(None, [sharing := sharing_note(goldens, candidate.build)])
        summaries = summarise(pool, candidate, results, notes) if description.summaries else ()
        present = all_cells(study, description)
        gone = vanished(workload, study, present) + dropped(pool, workload, build, present)
        judged = time.monotonic()
        results = explain(state, results, builds, workload.options.explain, judged - start)
        explaining = time.monotonic() - judged if any(result.explanation for result in results) else 0.0
    return StudyReport(
        study,
        (*results, *gone),
        summaries,
        tuple(notes),
        gpu=tuple(timing.readings),
        budget=budget,
        seconds=timing.spent,
        family=family,
        rounds={key: tuple(evidence[key].rounds) for key in asked if evidence[key].rounds},
        cells=present,
        coverage=coverage_of(study, description, workload.options.profile),
        sharing_note=sharing,
        explaining=explaining,
    )


def _changed_bits(
    context: RunContext, cells: list[Evidence], standards: dict[str, Standard], build: Build, machine: Machine
) -> tuple[Result, ...]:
    """Says what the checks have found, before the rounds. Only other bits are judged: comparing large ones is slow."""
    other = [
        seen
        for seen in cells
        if isinstance(check := seen.check, Check) and check.rules.deterministic and not seen.advisory
        if seen.stored and seen.stored.output != check.capture.output
    ]
    known = []
    for result in _judge(context, other, standards, build, machine):
        if (outputs := result.outputs) and outputs.verdict in FAILING:
            # Where the packages differ too, only a crossed build could tell the cause.
            outputs = replace(outputs, cause=None) if result.drift and outputs.cause == "code" else outputs
            known.append(replace(result, outputs=outputs, untimed=True))
    for result in known[:MOST_TOLD]:
        assert result.outputs
        context.say(f"{result.outputs.verdict} {result.cell.label}: {phrases.outputs(result.outputs)}")
    if len(known) > MOST_TOLD:
        context.say(f"and {phrases.count(len(known) - MOST_TOLD, 'more cell')} with other bits")
    return tuple(known)


def _judge(
    context: RunContext, cells: list[Evidence], standards: dict[str, Standard], build: Build, machine: Machine
) -> list[Result]:
    """In threads: comparing large outputs takes seconds for each cell, most of it in NumPy."""

    def judge(seen: Evidence) -> Result:
        result = judge_any_cell(seen, standards.get(seen.cell.id), build, machine, context.read)
        more = (*caveats(result, seen.rounds), *_past_bandwidth(context, result, seen))
        return replace(result, notes=(*result.notes, *more))

    with ThreadPoolExecutor(min(MOST_JUDGES, usable_cores())) as pool:
        return list(pool.map(judge, cells))


def _standard(pool: WorkerPool, workload: Workload, check: Check, family: int) -> Standard:
    measure = pool.context.project.settings.measure
    threshold = workload.options.threshold or check.rules.threshold or measure.threshold
    shared = check.device or pool.starter.shares_servers
    return replace(standard_for(check.rules, threshold, measure.thresholds, family), shared=shared)


def _timed_cells(
    evidence: dict[str, Evidence],
    asked: set[str],
    builds: dict[str, Built],
    standards: dict[str, Standard],
    reference: str | None,
    workload: Workload,
) -> list[TimedCell]:
    timed: dict[str, TimedCell] = {}
    for key, seen in evidence.items():
        check, rerun = seen.check, seen.rerun
        if not isinstance(check, Check) or check.call_cost is None or check.mutated or seen.trouble:
            continue
        if rerun is check and not workload.exhaust and workload.rounds is None:
            rerun = None  # one build on both sides needs a time for its trend, and no pairing
        paired = isinstance(rerun, Check) and not incomparable(check.capture, rerun.capture)
        checks = (check, rerun) if paired and isinstance(rerun, Check) else (check,)
        # A cell that gets no verdict on its time may still be the reference that others are timed against.
        step = () if key in asked and (paired or rerun is None) else None
        others = timed.get(replace(seen.cell, variant=reference).id)
        timed[key] = TimedCell(seen.cell, checks, builds[key] if paired else None, standards[key], others, step)
    return list(timed.values())


def _with_rounds(seen: Evidence, timed: TimedCell) -> Evidence:
    seen = replace(seen, later=[*seen.later, *timed.unexpected_outputs], rounds=timed.rounds)
    if timed.trouble is None:
        return seen
    trouble, side = timed.trouble
    other_build = seen.rerun is not seen.check
    return replace(seen, rerun=trouble) if side == GOLDEN and other_build else replace(seen, trouble=trouble)


def _await_gpu(context: RunContext) -> list[str]:
    wait = context.project.settings.measure.gpu_wait
    if context.gpu is None or wait_until_idle(context.gpu, wait, context.show, context.tick):
        return []
    return [f"another process still kept the GPU busy after {wait:g} s (measure.gpu_wait); times are noisier for it"]


def _past_bandwidth(context: RunContext, result: Result, seen: Evidence) -> list[str]:
    on_device = isinstance(seen.check, Check) and seen.check.device
    limit = context.gpu.bandwidth() if context.gpu and on_device and "bytes" in result.rates else None
    if limit is None or result.rates["bytes"] <= limit:
        return []
    return [f"it implies more than the card's {limit / 1e12:.2f} TB/s, so it reads a cache; cold=True times the memory"]

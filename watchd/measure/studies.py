"""Measures one study: checks both sides, repeats what could become a golden, times, and judges."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from watchd.judge.causes import drift_since, sharing_note
from watchd.judge.caveats import caveats
from watchd.judge.cells import Evidence, incomparable, judge_cell
from watchd.judge.latency import Standard, standard_for
from watchd.judge.selection import all_cells, cells_of, coverage_of, refuse_unknown, vanished
from watchd.measure.bench import Bench
from watchd.measure.builds import Built
from watchd.measure.checks import located
from watchd.measure.crew import Crew
from watchd.measure.crossing import Inquiry, name_causes, with_upgrades
from watchd.measure.environment import usable_cores
from watchd.measure.evidence import Builder, check_candidate, check_goldens, dropped, repeat_new_bits
from watchd.measure.gpu import wait_until_idle
from watchd.measure.rounds import GOLDEN
from watchd.measure.summaries import summarise
from watchd.measure.timing import Timing, Track, default_budget
from watchd.measure.worker import Troubled
from watchd.records.builds import Build, Cell, Machine
from watchd.records.evidence import Check, Sample
from watchd.records.jobs import Job
from watchd.records.results import ON_DEMAND, Result, StudyReport

MOST_JUDGES = 6


def measure_study(
    bench: Bench, job: Job, study: str, candidate: Built, build: Builder, machine: Machine
) -> StudyReport:
    """Its results are empty if the job's selection matches none of its cells, or if it is on demand and not named."""
    with Crew(bench, study) as crew:
        bench.show(f"{study}: loading")
        try:
            worker = crew.first(candidate)
        except Troubled as error:
            if error.trouble.on_demand and study in job.unnamed:
                return StudyReport(study, (), coverage=ON_DEMAND)
            trouble = located(error.trouble, Cell(study))
            result = Result(Cell(study), trouble.status, trouble.reason)
            golden = next((golden for golden in job.goldens if golden.cell.study == study), None)
            if golden:
                result = replace(result, drift=tuple(drift_since(golden, candidate.build, machine)))
            return StudyReport(study, (with_upgrades(bench.project, result, golden, candidate.build),))
        description = crew.descriptions[candidate.build.id]
        if description.on_demand and study in job.unnamed:
            crew.dismiss([worker])
            return StudyReport(study, (), coverage=ON_DEMAND)
        cells = cells_of(study, description, [job.options.profile])
        if len(job.studies) == 1:
            refuse_unknown(replace(job.options.selection, studies=()), cells)
        cells = [cell for cell in cells if job.options.selection.allows(cell)]
        asked, family = {cell.id for cell in cells}, len(cells) * len(job.studies)

        evidence = check_candidate(crew, worker, cells, artefacts=job.rival is None)
        builds = check_goldens(crew, job, evidence, asked, candidate, build)
        repeat_new_bits(crew, evidence, asked, candidate)

        checked = {key: seen.check for key, seen in evidence.items() if isinstance(seen.check, Check)}
        standards = {key: _standard(bench, job, check, family) for key, check in checked.items()}
        tracks = _tracks(evidence, asked, builds, standards, description.reference)
        crew.device = any(track.checks[0].device for track in tracks)
        notes = _await_gpu(bench) if crew.device else []
        budget = job.options.budget or bench.project.settings.measure.budget
        budget = budget or description.budgets.get(job.options.profile) or default_budget(crew, tracks)
        timing = Timing(crew, candidate, tracks, budget, description.apart, job.exhaust, job.rounds)
        timing.run()
        evidence |= {track.cell.id: _with_rounds(evidence[track.cell.id], track) for track in tracks}
        if others := max((reading.others for reading in timing.readings), default=0):
            notes.append(f"{others} other process(es) held the GPU during the rounds")

        bench.show(f"{study}: comparing outputs")
        results = _judge(bench, [evidence[cell.id] for cell in cells], standards, candidate.build, machine)
        results = name_causes(Inquiry(crew, build, candidate, evidence, standards, budget), results, builds)
        timed = [golden for track in tracks if track.golden and (golden := evidence[track.cell.id].golden)]
        notes += filter(None, [sharing_note(timed, candidate.build)])
        summaries = summarise(crew, candidate, results, notes) if description.summaries else ()
        present = all_cells(study, description)
        gone = vanished(job, study, present) + dropped(crew, job, build, present)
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
        coverage=coverage_of(study, description, job.options.profile),
    )


def _judge(
    bench: Bench, cells: list[Evidence], standards: dict[str, Standard], build: Build, machine: Machine
) -> list[Result]:
    """In threads: comparing large outputs takes seconds for each cell, most of it in NumPy."""

    def judge(seen: Evidence) -> Result:
        result = judge_cell(seen, standards.get(seen.cell.id), build, machine, bench.read)
        more = (*caveats(result, seen.rounds), *_past_bandwidth(bench, result, seen))
        return replace(result, notes=(*result.notes, *more))

    with ThreadPoolExecutor(min(MOST_JUDGES, usable_cores())) as pool:
        return list(pool.map(judge, cells))


def _standard(bench: Bench, job: Job, check: Check, family: int) -> Standard:
    measure = bench.project.settings.measure
    return standard_for(
        check.rules, job.options.threshold or check.rules.threshold or measure.threshold, measure.thresholds, family
    )


def _tracks(
    evidence: dict[str, Evidence],
    asked: set[str],
    builds: dict[str, Built],
    standards: dict[str, Standard],
    reference: str | None,
) -> list[Track]:
    tracks: dict[str, Track] = {}
    for key, seen in evidence.items():
        check, rerun = seen.check, seen.rerun
        if not isinstance(check, Check) or check.tempo is None or check.mutated or seen.trouble:
            continue
        paired = isinstance(rerun, Check) and not incomparable(check.capture, rerun.capture)
        checks = (check, rerun) if paired and isinstance(rerun, Check) else (check,)
        # A cell that gets no verdict on its time may still be the reference that others are timed against.
        step = () if key in asked and (paired or rerun is None) else None
        others = tracks.get(replace(seen.cell, variant=reference).id)
        tracks[key] = Track(seen.cell, checks, builds[key] if paired else None, standards[key], others, step)
    return list(tracks.values())


def _with_rounds(seen: Evidence, track: Track) -> Evidence:
    later: list[Sample] = [*seen.later, *track.strays]
    seen = replace(seen, later=later, rounds=track.rounds)
    if track.trouble is None:
        return seen
    trouble, side = track.trouble
    other_build = seen.rerun is not seen.check
    return replace(seen, rerun=trouble) if side == GOLDEN and other_build else replace(seen, trouble=trouble)


def _await_gpu(bench: Bench) -> list[str]:
    wait = bench.project.settings.measure.gpu_wait
    if bench.gpu is None or wait_until_idle(bench.gpu, wait, bench.show, bench.tick):
        return []
    return [f"another process still kept the GPU busy after {wait:g} s (measure.gpu_wait); times are noisier for it"]


def _past_bandwidth(bench: Bench, result: Result, seen: Evidence) -> list[str]:
    on_device = isinstance(seen.check, Check) and seen.check.device
    limit = bench.gpu.bandwidth() if bench.gpu and on_device and "bytes" in result.rates else None
    if limit is None or result.rates["bytes"] <= limit:
        return []
    return [f"it implies more than the card's {limit / 1e12:.2f} TB/s, so it reads a cache; cold=True times the memory"]

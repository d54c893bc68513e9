"""Tells whether code or packages caused a change, by a crossed build: one side's source in the other's environment."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from watchd.builds.building import Built
from watchd.builds.frozen import files_of
from watchd.config.project import Project
from watchd.errors import Failure
from watchd.judge import causes
from watchd.judge.causes import Factor, bits_moved, blame_latency, blame_outputs
from watchd.judge.cells import Evidence, incomparable
from watchd.judge.latency.standards import Standard
from watchd.judge.latency.verdicts import judge_latency
from watchd.judge.outputs.verdicts import against_golden
from watchd.measure.checks import check_cells
from watchd.measure.evidence import Builder
from watchd.measure.pool import WorkerPool
from watchd.measure.timed_cells import TimedCell
from watchd.measure.timing import Timing
from watchd.records.builds import Build, Golden, Source, grouped
from watchd.records.evidence import Check
from watchd.records.results import Result


@dataclass(frozen=True)
class StudyState:
    """What a study's rounds left behind."""

    pool: WorkerPool
    build: Builder
    candidate: Built
    evidence: Mapping[str, Evidence]
    standards: Mapping[str, Standard]
    budget: float


def name_causes(state: StudyState, results: Sequence[Result], goldens: Mapping[str, Built]) -> list[Result]:
    project, ours = state.pool.context.project, state.candidate.build
    named = {one.cell.id: with_upgrades(project, one, state.evidence[one.cell.id].golden, ours) for one in results}
    moved = [one for key, one in named.items() if key in goldens and (bits_moved(one) or _time_moved(one))]
    for group in grouped(moved, lambda one: goldens[one.cell.id].build.id).values():
        named |= {result.cell.id: result for result in _against(state, goldens[group[0].cell.id], group)}
    return list(named.values())


def _time_moved(result: Result) -> bool:
    return bool(result.latency and result.latency.verdict in ("slower", "faster"))


def with_upgrades(project: Project, result: Result, golden: Golden | None, ours: Build) -> Result:
    """Blames packages or the environment for a cell that breaks although its code is the golden's."""
    wrong = result.outputs and result.outputs.verdict in ("wrong", "unstable")
    if not golden or not result.drift or (result.status == "ok" and not wrong):
        return result
    if not _same_code(project, golden.build.source, ours.source):
        return result
    why = f"its code is the golden's, but {causes.listed(result.drift)}"
    if wrong:
        own = not causes.share_environment(golden.build, ours)
        return blame_outputs(result, "dependencies" if own else "environment", why)
    return replace(result, reason=f"{result.reason}; {why}")


def _against(state: StudyState, golden: Built, results: list[Result]) -> list[Result]:
    theirs, ours = golden.build, state.candidate.build
    if causes.share_environment(theirs, ours):
        return [_blamed(result, "code", None) for result in results] if theirs.id != ours.id else results
    upgrades = causes.listed(causes.package_changes(theirs, ours)) or "another environment with the same versions"
    if _same_code(state.pool.context.project, theirs.source, ours.source):
        return [_blamed(result, "dependencies", upgrades) for result in results]
    # A gain is no finding, and not worth the machine's time.
    waiting = [one for one in results if bits_moved(one) or (one.latency and one.latency.verdict == "slower")]
    named: list[Result] = []
    # Old code may not run with new packages, nor new code with old ones: either crossed build will do.
    crossed_sources: dict[Factor, Source] = {
        "dependencies": _in_environment_of(ours.source, theirs.source),
        "code": _in_environment_of(theirs.source, ours.source),
    }
    for alone, source in crossed_sources.items():
        if waiting:
            named += _cross(state, golden, source, alone, waiting, upgrades)
            waiting = [one for one in waiting if all(one.cell.id != done.cell.id for done in named)]
    why = f"code and packages ({upgrades}) both differ, and neither side's code runs with the other's packages"
    return named + [_blamed(result, None, why) for result in waiting]


def _blamed(result: Result, cause: Factor | None, why: str | None) -> Result:
    result = blame_outputs(result, cause, why) if bits_moved(result) else result
    return blame_latency(result, cause, why) if _time_moved(result) else result


def _in_environment_of(other: Source, source: Source) -> Source:
    return replace(source, python=other.python, requirements=other.requirements, lock=other.lock)


def _same_code(project: Project, one: Source, other: Source) -> bool:
    """A new pin in the requirements, or a new wheel beside them, is no change of code."""
    if (one.commands, one.import_paths) != (other.commands, other.import_paths):
        return False
    if one.digest == other.digest:
        return True
    try:
        edited = {file.path for file in {*files_of(project.blobs, one)} ^ {*files_of(project.blobs, other)}}
    except Failure:
        return False
    named = {os.path.normpath(source.requirements or "") for source in (one, other)}
    return all(path.endswith(".whl") or (path in named and not path.endswith(".toml")) for path in edited)


def _cross(
    state: StudyState, golden: Built, source: Source, alone: Factor, results: Sequence[Result], upgrades: str
) -> list[Result]:
    """The results whose cells run in the crossed build, each with its cause named."""
    pool = state.pool
    try:
        crossed = state.build(source)
    except Failure:
        return []
    cells = [result.cell for result in results]
    checks = check_cells(pool, crossed, cells, "checking the crossed build", artefacts=False)
    named, timed_cells = {}, []
    for result in results:
        seen, check = state.evidence[result.cell.id], checks[result.cell.id]
        if not (isinstance(check, Check) and isinstance(seen.check, Check) and isinstance(seen.rerun, Check)):
            continue
        if bits_moved(result):
            alike = [
                against_golden(check, side.capture, side.capture, pool.context.read).verdict != "changed"
                for side in (seen.rerun, seen.check)
            ]
            cause, why = causes.from_crossed_bits(alone, *alike)
            result = blame_outputs(result, cause, f"{upgrades}; {why}")
        slower = result.latency and result.latency.verdict == "slower"
        if result.latency and slower and check.call_cost and not incomparable(check.capture, seen.rerun.capture):
            threshold = causes.attribution_threshold(result.latency)
            standard = replace(state.standards[result.cell.id], threshold=threshold, family=1)
            timed_cells.append(TimedCell(result.cell, (check, seen.rerun), golden, standard))
        named[result.cell.id] = result
    if timed_cells:
        pool.context.say(f"{pool.study}: code and packages both changed, so a crossed build is timed to tell the cause")
        pool.drop_spares()
        Timing(pool, crossed, timed_cells, state.budget, pool.descriptions[crossed.build.id].apart).run()
    for timed in timed_cells:
        result = named[timed.cell.id]
        assert result.latency
        latency = judge_latency(timed.rounds, timed.series, timed.standard)
        factor, why = causes.from_crossed_time(alone, result.latency, latency)
        named[timed.cell.id] = blame_latency(result, factor, f"{upgrades}; {why}")
    return list(named.values())

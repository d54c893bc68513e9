"""Decides which findings are explained, and in what time. Whatever goes wrong here costs only an explanation."""

import time
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace

from watchd.builds.building import Built
from watchd.errors import Stopped
from watchd.judge.findings.symptoms import symptoms_of, worst_first
from watchd.measure.attribution import StudyState
from watchd.measure.explaining.bits import explain_bits, explain_unstable
from watchd.measure.explaining.packages import Search
from watchd.measure.explaining.profiles import explain_time
from watchd.measure.explaining.sides import OutOfTime, Sides
from watchd.measure.worker_process import WorkerError
from watchd.records.explanations import Explanation, Package
from watchd.records.results import Result

# Of the study's time so far. Past it only the worst finding of each kind is begun.
SHARE, FEW_SECONDS = 0.2, 2.0
WATCHING = 10.0  # seconds that a watched call gets at least
FULL_PROFILE = 10.0  # seconds
LARGE_OUTPUT = 64 << 20
Part = Callable[[Result], Result]


def explain(
    state: StudyState, results: Sequence[Result], goldens: Mapping[str, Built], how: str, spent: float
) -> list[Result]:
    """`spent` is what the study has taken, in seconds."""
    measure, now = state.pool.context.project.settings.measure, time.monotonic()
    limit = max(measure.explain, measure.timeout) if how == "full" else measure.explain
    bits = _in_order(results, ("wrong", "unstable", "changed"))
    slower = _in_order(results, ("slower",))
    if how == "no" or not limit or not (bits or slower):
        return list(results)
    enough = now + (limit if how == "full" else max(FEW_SECONDS, SHARE * spent))
    profile = FULL_PROFILE if how == "full" else (enough - now) / 2
    found = {result.cell.id: result for result in results}
    sides = Sides(state.pool, now + limit, min(limit / 4, max(WATCHING, enough - now)))
    explainer = Explainer(state, goldens, sides, found, enough, profile)
    with suppress(Stopped):  # the verdicts are kept, and the run stops at its next step
        explainer.each(bits, explainer.bits)
        explainer.each(slower, explainer.time)
        explainer.each(
            [one for one in bits if one.outputs and one.outputs.cause == "dependencies"], explainer.bits_package
        )
        explainer.each(
            [one for one in slower if one.latency and one.latency.cause == "dependencies"], explainer.time_package
        )
    return list(found.values())


def _in_order(results: Sequence[Result], kinds: Sequence[str]) -> list[Result]:
    """Worst first, but each variant once before any has a second turn: its cases tend to have one cause."""
    binding = (result for result in results if not result.advisory and result.status == "ok")
    pairs = [(s, result) for result in binding for s in symptoms_of(result) if s.kind in kinds and not s.figure]
    turns: Counter[str | None] = Counter()

    def turn(result: Result) -> int:
        turns[result.cell.variant] += 1
        return turns[result.cell.variant]

    return sorted((result for _, result in sorted(pairs, key=lambda pair: worst_first(pair[0]))), key=turn)


@dataclass
class Explainer:
    state: StudyState
    goldens: Mapping[str, Built]
    sides: Sides
    results: dict[str, Result]
    enough: float
    profile_seconds: float

    def each(self, cells: Sequence[Result], part: Part) -> None:
        """In new workers, since watching a call leaves its marks on a compiler."""
        pool = self.state.pool
        pool.drop_spares()
        self.sides.dismiss()
        for number, cell in enumerate(one.cell for one in cells):
            result = self.results[cell.id]
            if number and time.monotonic() > self.enough:
                self.results[cell.id] = _with(result, Explanation(reason="the time went to worse findings"))
                continue
            pool.context.show(f"{pool.study}: explaining, {number + 1} of {len(cells)}")
            output = result.capture and result.capture.output
            self.sides.in_turns = bool(output and output.size > LARGE_OUTPUT)
            try:
                self.results[cell.id] = part(result)
                continue
            except Stopped:
                raise
            except OutOfTime:
                reason = "the time for explaining ran out (measure.explain)"
            except WorkerError as error:
                reason = error.trouble.reason
            except Exception as error:
                pool.log.write(traceback.format_exc().encode(errors="replace"))
                reason = f"explaining failed with {type(error).__name__}; the log has more"
            self.results[cell.id] = _with(result, Explanation(reason=reason))
            self.sides.dismiss()

    def bits(self, result: Result) -> Result:
        assert result.outputs
        key, candidate = result.cell.id, self.state.candidate
        if result.outputs.verdict != "unstable":
            return _with(result, explain_bits(self.sides, self.state.evidence[key], self.goldens.get(key), candidate))
        if not result.outputs.differences:
            return _with(result, Explanation(reason="its inputs differ already"))
        return _with(result, explain_unstable(self.sides, result.cell, candidate))

    def time(self, result: Result) -> Result:
        assert result.latency
        seen, builds = self.state.evidence[result.cell.id], (self.goldens[result.cell.id], self.state.candidate)
        if builds[0].build.id == builds[1].build.id:
            return _with(result, Explanation(reason="both sides are one build"))
        found, traces = explain_time(self.sides, seen, result.latency, builds, self.profile_seconds)
        return replace(_with(result, found), artefacts=(*result.artefacts, *traces))

    def bits_package(self, result: Result) -> Result:
        package, reason = self._package(result, bits=True)
        return _with(result, Explanation(bits_package=package, reason=reason))

    def time_package(self, result: Result) -> Result:
        package, reason = self._package(result, bits=False)
        return _with(result, Explanation(time_package=package, reason=reason))

    def _package(self, result: Result, *, bits: bool) -> tuple[Package | None, str | None]:
        if (golden := self.goldens.get(result.cell.id)) is None:
            return None, None
        return Search(self.state, self.sides, result, golden, bits).run()


def _with(result: Result, more: Explanation) -> Result:
    old = result.explanation or Explanation()
    parts = {one.name: getattr(more, one.name) or getattr(old, one.name) for one in fields(Explanation)}
    reason = "; ".join(dict.fromkeys(filter(None, (old.reason, more.reason)))) or None
    return replace(result, explanation=replace(Explanation(**parts), reason=reason))

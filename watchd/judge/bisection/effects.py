"""What one pairing says of one target."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from watchd.judge.findings.symptoms import symptoms_of, worst_first
from watchd.judge.latency.series import series_of
from watchd.judge.latency.stats import estimate, tamed
from watchd.records.bisections import Pairing, Target
from watchd.records.results import Outputs, Result, StudyReport
from watchd.text import phrases

WILD = 0.04  # a round this close to the others is never taken for a wild one
SURE = 2.5  # standard errors
TRACE = 1e-100  # the size of a change that moves no number, such as a new key


@dataclass(frozen=True)
class Effect:
    state: Literal["bad", "good", "unsure", "broken"]
    text: str = ""
    ratios: tuple[float, ...] = ()  # a log ratio for each round; above zero is worse
    exact: float | None = None  # the size of what needs no rounds
    numeric: bool = False  # that size is the outputs' relative error

    @property
    def size(self) -> float:
        if self.exact is not None:
            return self.exact
        return math.fsum(tamed(self.ratios, WILD)) / len(self.ratios) if self.ratios else 0.0

    @property
    def noise(self) -> float:
        return estimate(tamed(self.ratios, WILD)).noise if len(self.ratios) > 1 else 0.0

    @property
    def error(self) -> float:
        if self.exact is not None:
            return 0.0
        return self.noise / math.sqrt(len(self.ratios)) if len(self.ratios) > 1 else math.inf

    def rules_out(self, size: float) -> bool:
        return self.state != "broken" and self.size + SURE * self.error < size


EQUAL = Effect("good", "the same source", exact=0.0)


def pairing_of(report: StudyReport) -> Pairing:
    """No more of a report than a search reads."""
    results = tuple(
        replace(result, capture=None, golden_source=None, reference=None, notes=(), artefacts=())
        for result in report.results
    )
    ratios = {
        cell: {
            name: tuple(
                math.log(one.candidate / one.golden) if one.ratio is None else one.ratio
                for one in seen
                if one.candidate and one.golden and one.candidate / one.golden > 0
            )
            for name, seen in series_of(rounds).items()
        }
        for cell, rounds in report.rounds.items()
    }
    return Pairing(results, ratios)


def targets_in(results: Sequence[Result], kinds: Collection[str]) -> list[Target]:
    """Worst first. Advisory cells count only where nothing else does."""
    found = [(symptom, result) for result in results for symptom in symptoms_of(result) if symptom.kind in kinds]
    found = [(symptom, result) for symptom, result in found if not result.advisory] or found
    targets = []
    for symptom, result in sorted(found, key=lambda pair: worst_first(pair[0])):
        target = Target(result.cell, symptom.kind, symptom.text, wrong=_verdict(result) == "wrong")
        if figure := next((figure for figure in result.figures if figure.name == symptom.figure), None):
            falls = figure.value is not None and abs(figure.value) < abs(figure.golden or 0)
            target = replace(target, series=figure.name, threshold=figure.threshold or 0.0, falls=falls)
        elif symptom.kind == "slower" and result.latency:
            target = replace(target, series=result.latency.statistic, threshold=result.latency.threshold)
        targets.append(target)
    return targets


def read(pairing: Pairing, target: Target) -> Effect:
    result = next((one for one in pairing.results if one.cell.variant is None or one.cell.id == target.cell.id), None)
    if result is None:
        return Effect("broken", pairing.trouble or f"it has no cell {target.cell.label}")
    if result.status != "ok":
        return Effect("broken", f"{result.status}: {result.reason}")
    verdict = _verdict(result)
    if verdict == "new":
        return Effect("broken", f"the other commit has no cell {target.cell.label}")
    # Code that stopped working is often fast, and its bits say nothing of where the lasting ones came from.
    if (verdict == "wrong" and not target.wrong) or (verdict == "unstable" and target.series is None):
        return Effect("broken", f"its outputs are {verdict}")
    if target.series is None:
        text = phrases.outputs(replace(result.outputs, cause=None)) if result.outputs else ""
        if result.outputs and verdict == target.kind == "changed":
            return _changed(result.outputs, text)
        return Effect("bad", text, exact=1.0) if verdict == target.kind else Effect("good", text, exact=0.0)
    return _sized(result, pairing.ratios.get(result.cell.id, {}).get(target.series, ()), target)


def _changed(found: Outputs, text: str) -> Effect:
    """What no error can measure, such as a NaN or another shape, counts as a change of everything."""
    arrays = [one for one in found.differences if not one.structural]
    if not arrays:
        return Effect("bad", text, exact=TRACE)
    if found.relative is None or any(one.nonfinite_expected != one.nonfinite_actual for one in arrays):
        return Effect("bad", text, exact=1.0)
    return Effect("bad", text, exact=max(found.relative, TRACE), numeric=True)


def _verdict(result: Result) -> str | None:
    return result.outputs.verdict if result.outputs else None


def _sized(result: Result, ratios: tuple[float, ...], target: Target) -> Effect:
    sign, exact = -1 if target.falls else 1, None
    figure = next((figure for figure in result.figures if figure.name == target.series), None)
    if figure and figure.golden is not None:
        verdict, text = str(figure.verdict), phrases.figure(figure)
        if not ratios:  # it is counted once, or it left zero or the numbers: its verdict is all there is
            exact = float(verdict == target.kind)
    elif target.series in ("median", "mean") and result.latency and result.latency.verdict != "new":
        verdict = result.latency.verdict
        text = phrases.latency(replace(result.latency, cause=None), result.interpreted)
    else:
        return Effect("broken", "one of the two commits does not measure it")
    effect = Effect("unsure", text, tuple(sign * ratio for ratio in ratios), exact)
    if verdict == target.kind and effect.size > 0:
        return replace(effect, state="bad")
    return effect if verdict == "inconclusive" else replace(effect, state="good")

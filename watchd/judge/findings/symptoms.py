"""What a run's results show to be wrong, and what that means for its exit status."""

import re
from collections.abc import Collection, Sequence
from functools import partial

from watchd.records.alerts import KINDS, Extent, Symptom
from watchd.records.builds import Cell
from watchd.records.results import Outputs, Result, RunReport, StudyReport
from watchd.text import explaining, phrases

FAILING = ("wrong", "unstable", "changed", "slower", "worse")
CAN_FAIL = (*FAILING, "faster", "better", "inconclusive", "new", "close", "unchecked", "skipped", "vanished")
TROUBLES = ("failed", "timeout", "incomparable")
NOISY_SHARE = 0.25
BLIND_GAIN = -0.5
_INCIDENTAL = re.compile(
    r"""(?<![\w.])/[^\s'"`]+ | (?<!\S)\S*?(?:\.watchd/\S+|\.log\b)  # paths, which hold builds' and runs' ids
    | \b(?:\d|[0-9a-f]{7,}\b|tmp\w{8}\b)[\w.:+-]*  # hashes, ids, times, sizes, addresses and temporary names""",
    re.VERBOSE,
)
_CODE = re.compile(r"\b(?:error|errno|status|code) (-?\d+)\b", re.IGNORECASE)  # a number that does tell the fault


def cause_mark(reason: str) -> str:
    """A reason without what differs each time that the same fault strikes."""
    return " ".join(_INCIDENTAL.sub("#", reason).split())


def verdicts_of(result: Result) -> set[str]:
    own: set[str] = {part.verdict for part in (result.latency, result.outputs) if part}
    if result.vanished or result.status == "skipped":
        own.add("vanished" if result.vanished else "skipped")
    own |= {"inconclusive" for figure in result.figures if figure.leaning}
    return own | {figure.verdict for figure in result.figures if figure.verdict in ("slower", "worse", "better")}


def exit_status(report: RunReport, fail_on: Collection[str] = FAILING) -> int:
    binding = [result for result in report.results if not result.advisory]
    if any(verdicts_of(result) & set(fail_on) for result in binding):
        return 1
    troubled = report.run.state != "finished" or any(result.status in TROUBLES for result in binding)
    return 3 if troubled or not any(result.status == "ok" for result in report.results) else 0


def may_have_stopped_working(result: Result) -> bool:
    """Code that does nothing is fast, and no output says otherwise, so the ratchet leaves this gain to a person."""
    change = result.latency.change if result.latency else None
    return "unchecked" in verdicts_of(result) and (change or 0) < BLIND_GAIN


def earns_promotion(result: Result) -> bool:
    """Faster, with no sign of other outputs, no worse in anything else, and with no figure still in doubt."""
    verdicts, sound = verdicts_of(result), result.capture is not None and not result.degenerate
    gain = result.latency is not None and result.latency.verdict == "faster" and not result.latency.cache_hits
    alike = bool(verdicts & {"exact", "close", "unchecked"})
    return sound and gain and alike and not verdicts & {*FAILING, "inconclusive"}


def symptoms_of(result: Result) -> list[Symptom]:
    symptom = partial(Symptom, result.cell, golden=result.golden_source)
    found = []
    if result.vanished:
        found.append(symptom("vanished", result.reason or ""))
    elif result.status in TROUBLES or (result.status == "skipped" and result.golden):
        reason = result.reason or ""
        mark = cause_mark(reason) if result.status == "failed" else ""
        # Where a time limit strikes is chance.
        extent = Extent(
            failure="" if result.status == "timeout" else " ".join([cause_mark(reason), *_CODE.findall(reason)])
        )
        found.append(symptom(result.status, reason, mark=mark, extent=extent))
    if result.outputs and result.outputs.verdict in FAILING:
        found.append(_output_symptom(result.outputs, result))
    figures = [figure for figure in result.figures if figure.verdict in FAILING]
    if (latency := result.latency) and latency.verdict == "slower":
        # A slower call makes its stages, its first call and its p99 slower: one finding, which names the stages.
        stages = [phrases.figure(figure) for figure in figures if figure.name.startswith("stage:")]
        text = "; ".join([phrases.latency(latency, result.interpreted), *stages])
        sizes, where = (latency.change, latency.low, latency.high), explaining.time_line(result.explanation)
        found.append(symptom("slower", text, "", *sizes, cause=latency.cause, explanation=where))
        follow = "first_call", "p99", "host_time"
        figures = [figure for figure in figures if not figure.name.startswith("stage:") and figure.name not in follow]
    for figure in figures:
        from_zero = abs(figure.value or 0) if figure.change is None else 0.0
        sizes, extent = (figure.change, figure.low, figure.high), Extent(from_zero, nonfinite=int(figure.value is None))
        found.append(symptom(figure.verdict, phrases.figure(figure), figure.name, *sizes, extent=extent))
    return found


def _output_symptom(outputs: Outputs, result: Result) -> Symptom:
    wrong, output = outputs.verdict == "wrong", result.capture and result.deterministic and result.capture.output
    # A variant's own check measures nothing, but its distance from the reference may be known.
    error = outputs.max_abs or (result.reference.max_abs if result.reference and wrong else None) or 0.0
    # The reason of `changed` lists packages, and which call goes wrong first is chance.
    reason = "" if outputs.verdict == "changed" else outputs.failure or outputs.reason or ""
    unsized = any(one.mismatch for one in outputs.differences)
    steady = result.deterministic and outputs.verdict != "unstable"  # or which outputs differ is chance
    each, count = (
        ({one.output: one.max_abs or 0.0 for one in outputs.differences}, outputs.count) if steady else ({}, 0)
    )
    return Symptom(
        result.cell,
        outputs.verdict,
        phrases.outputs(outputs),
        cause=outputs.cause,
        mark=output.digest if output else "",
        golden=result.golden_source,
        extent=Extent(error, outputs.relative or 0.0, outputs.nonfinite, unsized, cause_mark(reason), each, count),
        unlike_reference=wrong and bool(outputs.differences),  # a variant's own check gives no differences
        less_accurate=bool(outputs.accuracy and outputs.accuracy.verdict == "worse"),
        explanation=explaining.bits_line(result.explanation, unstable=outputs.verdict == "unstable"),
    )


def study_symptoms(report: StudyReport, has_goldens: bool) -> list[Symptom]:
    binding = [result for result in report.results if not result.advisory]
    found = [symptom for result in binding for symptom in symptoms_of(result)]
    whole = next((result for result in binding if result.cell.variant is None), None)
    if whole and whole.status == "skipped" and has_goldens:
        found.append(Symptom(whole.cell, "skipped", whole.reason or ""))
    if text := _too_noisy(binding):
        found.append(Symptom(Cell(report.study), "noisy", text))
    return found


def _too_noisy(results: Sequence[Result]) -> str | None:
    timed = [(one.cell, one.latency) for one in results if one.latency and one.latency.verdict != "new"]
    undecided = [(cell, latency) for cell, latency in timed if latency.verdict == "inconclusive"]
    leaning = any((latency.low or 0) > latency.threshold for _, latency in undecided)
    if not undecided or (len(undecided) < NOISY_SHARE * len(timed) and not leaning):
        return None
    cell, worst = max(undecided, key=lambda pair: (pair[1].low or 0) - pair[1].threshold)
    share = f"{len(undecided)} of {phrases.count(len(timed), 'cell')}"
    return f"{share} undecided when the budget ran out, such as {cell.label}: {phrases.latency(worst)}"


def worst_first(symptom: Symptom) -> tuple[int, float, str]:
    return 2 * list(KINDS).index(symptom.kind) - symptom.less_accurate, -symptom.size, symptom.cell.label

"""What a reader must know beside a verdict. The terminal and the pull-request comment both say it."""

from watchd.judge.causes import listed
from watchd.judge.findings.symptoms import FAILING
from watchd.judge.steps.figure_steps import own_spec
from watchd.records.results import Figure, Result, RunReport, StudyReport
from watchd.report.headline import budget_to_decide
from watchd.text import phrases


def of_result(result: Result) -> list[str]:
    notes = [*filter(None, [result.reason]), *result.notes]
    if result.latency and result.latency.verdict == "inconclusive":
        notes.append(result.latency.reason or "the budget ran out")
    moved = (figure for figure in result.figures if figure.verdict in (*FAILING, "better"))
    notes += [f"{figure.verdict}: {phrases.figure(figure)}" for figure in moved]
    if result.advisory and result.outputs and result.outputs.verdict in FAILING:
        notes.append(phrases.outputs(result.outputs))
    return notes


def outlook(study: StudyReport, result: Result) -> str:
    """What an undecided cell could have shown, and what would decide it."""
    latency, budget = result.latency, budget_to_decide(study, result)
    caught = latency.detectable if latency and latency.verdict == "inconclusive" else None
    parts = (f"could catch {caught:.1%}" if caught else "", f"needs --budget {budget}" if budget else "")
    return ", ".join(filter(None, parts))


def under_the_limit(result: Result, figure: Figure) -> str:
    """Why a figure that surely moved is `same` all the same."""
    sure = (figure.low or 0) * (figure.high or 0) > 0 if figure.low is not None else bool(figure.change)
    if figure.verdict != "same" or not sure:
        return ""
    floor, latency = spec.floor if (spec := own_spec(figure.name)) else 0, result.latency
    if figure.name.startswith("stage:") and latency:  # a stage counts once it can move the whole call
        floor = max(floor, latency.threshold / 2 * (latency.golden_seconds or 0))
    least = f" and {phrases.amount(floor, figure.unit)}" if floor else ""
    return f"too little to count: a change must pass {100 * (figure.threshold or 0):g}%{least}"


def of_run(report: RunReport, *, verbose: bool = False) -> list[str]:
    drift = max((result.drift for result in report.results), key=len, default=())
    notes = [f"since the golden: {', '.join(drift) if verbose else listed(drift)}"] if drift else []
    return [*notes, *dict.fromkeys(note for study in report.studies if (note := study.sharing_note))]

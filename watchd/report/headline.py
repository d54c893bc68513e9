"""How every report opens: the verdict, and what to do next."""

import math
import shlex
from collections import Counter
from collections.abc import Callable, Sequence

from watchd.judge.findings.symptoms import FAILING, TROUBLES, earns_promotion, symptoms_of, verdicts_of, worst_first
from watchd.records.alerts import WHOLE_RUN, Notice, Symptom
from watchd.records.builds import Cell, spell
from watchd.records.results import Result, Run, RunReport, StudyReport
from watchd.report.accepting import accept_command, offers
from watchd.text.phrases import count

ORDER = (
    *FAILING,
    *TROUBLES,
    "inconclusive",
    "faster",
    "new",
    "same",
    "exact",
    "close",
    "unchecked",
    "skipped",
    "vanished",
)
GAINS = {
    "exact": "with the same bits",
    "close": "and within its tolerance",
    "unchecked": "but no output shows that it still does its work",
}
MOST_NAMED = 8
MOST_OFFERS = 6


def word_for(result: Result) -> str:
    """The one word that matters most about a cell."""
    words = verdicts_of(result) | {"vanished" if result.vanished else result.status}
    return next((word for word in ORDER if word in words), result.status)


def tally(results: Sequence[Result]) -> str:
    counts = Counter(word_for(result) for result in results if not result.advisory)
    parts = [f"{counts[word]} {word}" for word in ORDER if counts[word]]
    advisory = sum(result.advisory for result in results)
    return ", ".join(parts + [f"{advisory} advisory"] * bool(advisory)) or "no cells"


def findings_in(report: RunReport) -> list[Symptom]:
    binding = (result for result in report.results if not result.advisory)
    return sorted((symptom for result in binding for symptom in symptoms_of(result)), key=worst_first)


def probably_slower(report: RunReport) -> list[Result]:
    """Undecided, though the whole interval lies above the threshold. Worst first."""
    found = [
        result
        for result in report.results
        if not result.advisory
        and (latency := result.latency)
        and latency.verdict == "inconclusive"
        and (latency.low or 0) > latency.threshold
    ]
    return sorted(found, key=lambda result: -((result.latency and result.latency.low) or 0))


def budget_to_decide(study: StudyReport, result: Result) -> int | None:
    """Seconds, going by what the study's rounds have cost, and a quarter more since rounds vary."""
    if not (latency := result.latency) or not latency.rounds_needed:
        return None
    return math.ceil(1.25 * max(study.seconds * latency.rounds_needed / latency.rounds, study.budget))


def _went_unmeasured(result: Result) -> bool:
    return result.vanished or (result.status == "skipped" and bool(result.golden or result.golden_source))


def headline(report: RunReport) -> tuple[str, str]:
    """The verdict, and its tone: "bad", "unsure" or "good"."""
    run, results = report.run, report.results
    words = {word_for(result) for result in results if not result.advisory}
    if words & set(FAILING):
        return f"Regression: {tally(results)}", "bad"
    if run.state == "failed":
        return "The run failed" + (f": {tally(results)}" if results else ""), "bad"
    if run.state != "finished":
        state = "Stopped early" if run.state == "stopped" else "Still running"
        return state + (f": {tally(results)}" if results else ""), "unsure"
    if words & set(TROUBLES):
        return f"Not everything could be judged: {tally(results)}", "bad"
    if not any(result.status == "ok" for result in results):
        return f"Nothing was measured: {tally(results)}", "bad"
    announced = {notice.symptom.kind for notice in report.beyond_results}
    if "step" in announced:
        return f"History shows a slowdown: {tally(results)}", "bad"
    if probably_slower(report):
        return f"Probably slower, but not confirmed: {tally(results)}", "unsure"
    if any(_went_unmeasured(result) for result in results if not result.advisory):
        return f"Not every cell with a golden was measured: {tally(results)}", "unsure"
    if "unwatched" in announced:
        return f"Some cells left the watch: {tally(results)}", "unsure"
    if "inconclusive" in words:
        return f"No finding, but not all decided: {tally(results)}", "unsure"
    if words <= {"new", "skipped", "unchecked"} and "new" in words:
        return ("Goldens recorded" if report.accepted else "Nothing to compare with") + f": {tally(results)}", "good"
    return f"Nothing is wrong: {tally(results)}", "good"


def announcement(notice: Notice) -> str:
    """Of a finding that no result shows."""
    symptom = notice.symptom
    where = "a step: " if symptom.cell == WHOLE_RUN else f"a step in {symptom.cell.label}: "
    text = where + symptom.text if symptom.kind == "step" else symptom.text
    return f"{text}. If that is meant: watchd alerts ack {notice.finding}"


def _stored(run: Run) -> bool:
    return run.origin not in ("compare", "calibrate", "run")


def accept_steps(report: RunReport) -> list[str]:
    if not _stored(report.run):
        return []
    found = offers(report.run, findings_in(report), [result.cell for result in report.results])
    steps = [f"If intended, accept {offer.what}: {offer.command}" for offer in found[:MOST_OFFERS]]
    if left := len(found[MOST_OFFERS:]):
        steps.append(f"The run's page has {count(left, 'more such command')}.")
    return [*steps, "Add --reason to record why."] if steps else []


def next_steps(report: RunReport, measured: Sequence[Cell] = (), quote: Callable[[str], str] = str) -> list[str]:
    """`measured` are the run's cells, where the report holds only some. Users' text goes through `quote`."""
    run, findings = report.run, findings_in(report)
    kinds, steps = {symptom.kind for symptom in findings}, []
    stored, measured = _stored(run), measured or [result.cell for result in report.results]
    if run.state != "finished" and run.reason:
        steps.append(quote(run.reason if "/" in run.reason.split()[0] else run.reason[0].upper() + run.reason[1:]))
    if kinds & {"wrong", "unstable"}:
        steps.append("Fix the wrong or unstable outputs first: they can't be accepted.")
    if kinds & {"failed", "timeout"} and run.origin != "run":
        steps.append(f"Read the log: watchd logs {run.id}")
    if stored and "vanished" in kinds:
        steps.append(f"If the vanished cells are gone for good: {retire_command(run)}")
    gains = [one for one in report.results if earns_promotion(one) and one.cell.id not in report.accepted]
    for verdict, how in GAINS.items() if stored and not kinds else ():
        if alike := [one.cell for one in gains if verdict in verdicts_of(one)]:
            steps.append(f"Faster, {how}. To keep the gain: {accept_command(run, alike, measured)}")
    budgets = [
        budget_to_decide(study, one) or 0 for study in report.studies for one in study.results if not one.advisory
    ]
    larger = f"about --budget {max(budgets)}" if any(budgets) else "a larger --budget"
    if leaning := probably_slower(report):
        names = [quote(result.cell.label) for result in leaning[:MOST_NAMED]]
        names += [f"and {len(leaning) - MOST_NAMED} more"] if len(leaning) > MOST_NAMED else []
        steps.append(f"Probably slower: {', '.join(names)}. To confirm it, give {larger}.")
    elif any(word_for(result) == "inconclusive" and not result.advisory for result in report.results):
        steps.append(f"To decide the rest, give {larger}; `watchd doctor` names the noise.")
    if any(result.untimed for result in report.results):
        steps.append("Only outputs were checked: nothing is known of these cells' times.")
    if run.side:
        steps.append("This is a side run (uncommitted edits or another ref): it makes no golden, alert or trend point.")
    elif report.accepted and not steps and not kinds:
        cells = count(len(report.accepted), "cell")
        steps.append(f"{cells} got a new golden. Change the code, then run `watchd trigger` again.")
    return steps


def retire_command(run: Run) -> str:
    return shlex.join(["watchd", "baseline", "retire", *_machine_option(run)])


def _machine_option(run: Run) -> list[str]:
    return ["--machine", run.machine.name] if run.remote else []


def _cell_options(cell: Cell) -> list[str]:
    words = ["--variant", cell.variant] if cell.variant else []
    return words + [word for key, value in (cell.case or {}).items() for word in ("--case", f"{key}={spell(value)}")]


def reproduce_command(run: Run, symptom: Symptom) -> str:
    """Pairs the two commits where there are two and the code is the cause; else runs against the golden."""
    cell, golden, candidate = symptom.cell, symptom.golden, run.build.source if run.build else None
    narrow = _cell_options(cell) + _machine_option(run)
    narrow += ["--profile", run.profile] if run.profile != "quick" else []
    commits = [source.commit[:12] for source in (golden, candidate) if source and source.commit and not source.dirty]
    if len(commits) == 2 and golden and candidate and golden.digest != candidate.digest:
        return shlex.join(["watchd", "compare", *commits, "--study", cell.study, *narrow])
    return shlex.join(["watchd", "trigger", *([cell.study] if cell.study else []), *narrow])


def commit_range(run: Run, symptom: Symptom) -> str | None:
    golden, candidate = symptom.golden, run.build.source if run.build else None
    if golden is None or candidate is None:
        return None
    if golden.commit and candidate.commit and golden.commit != candidate.commit:
        return f"{golden.commit[:8]}..{candidate.label}"
    if golden.digest == candidate.digest:
        return f"{candidate.label}, the golden's own source"
    return f"{golden.label} → {candidate.label}"

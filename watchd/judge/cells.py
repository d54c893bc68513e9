"""Puts all that was seen of a cell together into its result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from watchd.judge.causes import drift_since, listed, package_changes
from watchd.judge.latency import verdicts as latency
from watchd.judge.latency.caveats import cache_hits
from watchd.judge.latency.series import series_of
from watchd.judge.latency.speedups import with_speedup
from watchd.judge.latency.standards import Standard
from watchd.judge.latency.stretches import judge_leaks
from watchd.judge.outputs import verdicts as outputs
from watchd.judge.outputs.accuracy import accuracy
from watchd.judge.outputs.blind_spots import filled_in
from watchd.judge.outputs.differences import Read
from watchd.judge.outputs.inputs import folded, naming_inputs
from watchd.judge.outputs.written import in_place, named_like
from watchd.records.builds import Build, Capture, Cell, Golden, Machine, Source
from watchd.records.evidence import Check, Round, Sample, Trouble
from watchd.records.explanations import Accuracy
from watchd.records.results import Outputs, Result


@dataclass(frozen=True)
class Evidence:
    cell: Cell
    check: Check | Trouble
    advisory: bool = False
    reference: Check | Trouble | None = None  # the study's reference on this case, if that is another cell
    golden: Golden | None = None
    golden_source: Source | None = None
    golden_build: Build | None = None  # as it was made today
    rerun: Check | Trouble | None = None  # what that gave
    later: Sequence[Sample] = ()  # outputs of other calls and processes, where they differed
    rounds: Sequence[Round] = ()
    trouble: Trouble | None = None  # what ended its rounds
    golden_reference: Capture | None = None  # what the reference gave in its own golden

    @property
    def stored(self) -> Capture | None:
        if self.golden is None:
            return self.today
        return filled_in(self.golden.capture, self.rerun) if isinstance(self.rerun, Check) else self.golden.capture

    @property
    def today(self) -> Capture | None:
        return self.rerun.capture if isinstance(self.rerun, Check) else None


def incomparable(ours: Capture, theirs: Capture | None) -> str | None:
    if theirs is None:
        return None
    was, now = theirs.timing, ours.timing
    if changes := [f"{key} was {was[key]!r}, is {now[key]!r}" for key in now if key in was and was[key] != now[key]]:
        return f"it is timed in another way: {', '.join(changes)}"
    if ours.inputs != theirs.inputs and ours.study != theirs.study:
        return naming_inputs("an edit to the study changed its inputs", theirs, theirs, ours)
    return None


def judge_cell(seen: Evidence, standard: Standard | None, build: Build, machine: Machine, read: Read) -> Result:
    result = Result(
        seen.cell,
        advisory=seen.advisory,
        golden=seen.golden.id if seen.golden else None,
        golden_source=seen.golden_source,
        drift=tuple(_drift(seen, build, machine)),
    )
    check = seen.check
    if isinstance(check, Trouble):
        return replace(result, status=check.status, reason=check.reason)
    if typo := outputs.unknown_tolerance(check):
        return replace(result, status="failed", reason=f"studies/{seen.cell.study}.py: {typo}")
    assert standard is not None
    reference = seen.reference if isinstance(seen.reference, Check) else None
    reference = reference and replace(reference, capture=named_like(check.capture, reference.capture))
    needs_reference = check.capture.output and check.rules.against_reference == "tolerance"
    if needs_reference and reference and reference.capture.output is None:
        reason = f"studies/{seen.cell.study}.py: the reference returned None and changed no input"
        return replace(result, status="failed", reason=reason)
    unsound = outputs.unsound(check, seen.later, reference, read)
    versus, notes = outputs.against_reference(check, reference, read) if reference else (None, [])
    unlike = incomparable(check.capture, seen.today or seen.stored)
    verdict = unsound or _against_golden(seen, check, unlike is not None, build, machine, read)
    if verdict and verdict.verdict in ("changed", "wrong") and reference:
        verdict = replace(verdict, accuracy=_accuracy(seen, check, reference, read))
    # Before an output becomes golden: NaNs that repeat would be guarded as faithfully as numbers.
    if verdict and verdict.verdict in ("new", "changed") and (lost := outputs.nonfinite_in(check.capture.output, read)):
        notes.append(f"the output is NaN or infinite in {lost:,} of its elements")
    if seen.golden and seen.stored != seen.golden.capture:
        notes.append(
            "the watchd that recorded its golden was blind to some values; those are from the golden build today"
        )
    if check.capture.output is None and check.capture.timing.get("mutates"):
        notes.append("it returns None and changes no input, so nothing of its work is checked")
    unmatched = unsound and unsound.verdict == "wrong" and any(one.structural for one in unsound.differences)
    if unmatched and reference and (in_place(check.capture) or in_place(reference.capture)):
        notes.append("what is written in place stands for the output; to choose the buffers that count, return them")
    unverified = isinstance(seen.reference, Trouble) and check.rules.against_reference != "no"
    if unverified:
        notes.append("not compared with the reference, which did not run")
    blocked = unverified and isinstance(seen.reference, Trouble) and seen.reference.status != "skipped"
    capture = None if unsound or blocked or seen.trouble else folded(check.capture)
    result = replace(
        result,
        outputs=verdict,
        reference=versus,
        interpreted=check.interpreted,
        deterministic=check.rules.deterministic,
        notes=(*notes, *check.notes),
        artefacts=check.artefacts,
        capture=capture,
        unverified=unverified,
        threads=check.threads,
        devices=check.devices,
    )
    if seen.trouble:
        return replace(result, status=seen.trouble.status, reason=seen.trouble.reason)
    if isinstance(seen.rerun, Trouble):
        return replace(result, status="failed", reason=f"the golden side did not run: {seen.rerun.reason}")
    if unlike:
        return replace(result, status="incomparable", reason=unlike)
    result = _with_figures(result, seen, check, standard)
    first, gain = verdict and verdict.verdict == "new", result.latency and result.latency.verdict == "faster"
    unfit = outputs.degenerate(check, reference, read) if first or gain else None
    if unfit and first:
        reason = f"{unfit}, which may be a fault; if it is meant, promote it after a `watchd trigger`"
        result = replace(result, status="incomparable", reason=reason)
    return replace(result, degenerate=bool(unfit))


def _drift(seen: Evidence, build: Build, machine: Machine) -> list[str]:
    if seen.golden:
        return drift_since(seen.golden, build, machine)
    return package_changes(seen.golden_build, build) if seen.golden_build else []


def _against_golden(
    seen: Evidence, check: Check, unlike: bool, build: Build, machine: Machine, read: Read
) -> Outputs | None:
    stored = seen.stored
    if (unlike and stored and stored.inputs != check.capture.inputs) or (stored is None and seen.rerun):
        return None
    verdict = outputs.against_golden(check, stored, seen.today, read)
    # The golden build ran in its own environment, so the candidate's packages have no part in what that gave.
    differing = _drift(seen, (seen.golden_build or build) if verdict.cause else build, machine)
    if verdict.verdict == "changed" and verdict.cause != "code" and differing:
        since = f"since it was recorded: {listed(differing)}"
        return replace(verdict, reason="; ".join(filter(None, (verdict.reason, since))))
    return verdict


def _accuracy(seen: Evidence, check: Check, reference: Check, read: Read) -> Accuracy | None:
    """Where the reference has changed too, the old one and the new one must agree."""
    ours = check.capture
    # The stored bits are what `changed` is about, but a large output's were not kept.
    goldens = [one for one in (seen.stored, seen.today) if one and one.inputs == ours.inputs]
    if check.rules.against_reference == "no" or reference.capture.inputs != ours.inputs:
        return None

    def against(truth: Capture) -> Accuracy | None:
        return next(filter(None, (accuracy(one.output, ours.output, truth.output, read) for one in goldens)), None)

    found = against(reference.capture)
    former = seen.golden_reference and named_like(ours, seen.golden_reference)
    if found and former and former.inputs == ours.inputs and former.output != reference.capture.output:
        return found if (other := against(former)) and other.verdict == found.verdict else None
    return found


def _with_figures(result: Result, seen: Evidence, check: Check, standard: Standard) -> Result:
    counts = latency.judge_counts(check.figures, seen.rerun.figures if isinstance(seen.rerun, Check) else {}, standard)
    theirs = seen.rerun.stretch if isinstance(seen.rerun, Check) else None
    counts += judge_leaks(check.stretch, theirs, standard)
    if not seen.rounds:
        return replace(result, figures=tuple(counts))
    series = series_of(seen.rounds)
    timing = latency.judge_latency(seen.rounds, series, standard)
    figures = latency.judge_figures(series, standard)
    if seen.rerun is check and seen.rounds[0].golden is None:
        timing, figures = latency.of_the_golden_itself(timing, figures)
    timing = replace(timing, cache_hits=cache_hits(series))
    result = replace(result, reference=with_speedup(result.reference, seen.rounds, standard.threshold, standard.family))
    rates = {kind: amount / timing.seconds for kind, amount in check.rules.work.items() if timing.seconds}
    return replace(result, latency=timing, figures=(*figures, *counts), rates=rates)

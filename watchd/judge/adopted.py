"""Judges an adopted benchmark. Nobody has declared that its bits repeat, so they are watched only where they do."""

from collections.abc import Iterable
from dataclasses import replace

from watchd.judge.cells import Evidence, judge_cell
from watchd.judge.latency.standards import Standard
from watchd.judge.outputs.differences import Read
from watchd.records.builds import Build, Machine
from watchd.records.evidence import Check, Sample
from watchd.records.results import Outputs, Result

VARIES = "its bits are not watched: they differ from call to call, or from process to process"
NO_GOLDEN_BITS = "its bits are not watched, since its golden has none; promote it to watch them"
STOPPED_REPEATING = "its bits no longer repeat, and the golden's do; once promoted, they are not watched"


def judge_any_cell(seen: Evidence, standard: Standard | None, build: Build, machine: Machine, read: Read) -> Result:
    check, rerun, stored = seen.check, seen.rerun, seen.stored
    if not isinstance(check, Check) or not check.rules.adopted:
        return judge_cell(seen, standard, build, machine, read)
    varies = _distinct([*check.samples, *seen.later]) > 1 or (isinstance(rerun, Check) and _distinct(rerun.samples) > 1)
    no_bits = stored is not None and stored.output is None and check.capture.output is not None
    note = VARIES if varies else NO_GOLDEN_BITS if no_bits and seen.golden else check.unwatched
    result = judge_cell(_without_bits(seen, check) if varies or no_bits else seen, standard, build, machine, read)
    if result.capture and no_bits and not varies:
        result = replace(result, capture=replace(result.capture, output=check.capture.output))
    if varies and _stopped_repeating(seen, check) and result.outputs and result.outputs.verdict == "unchecked":
        return replace(result, outputs=Outputs("changed", cause="code", reason=STOPPED_REPEATING))
    return replace(result, notes=(*filter(None, [note]), *result.notes))


def _distinct(samples: Iterable[Sample]) -> int:
    return len({sample.output and sample.output.digest for sample in samples})


def _stopped_repeating(seen: Evidence, check: Check) -> bool:
    """Atomics may give the same bits by luck, so that takes a steady golden, and more than one odd call."""
    rerun, stored = seen.rerun, seen.stored
    if not isinstance(rerun, Check) or rerun is check or not stored or not stored.output:
        return False
    if _distinct(rerun.samples) > 1 or rerun.capture.output != stored.output:
        return False
    if seen.golden is None:  # a rival was seen in one process alone
        return _distinct(check.samples) == len(check.samples)
    return check.capture.output != stored.output or _distinct([*check.samples, *seen.later]) > 2


def _without_bits(seen: Evidence, check: Check) -> Evidence:
    def blank(one: Check) -> Check:
        samples = tuple(replace(sample, output=None) for sample in one.samples)
        return replace(one, capture=replace(one.capture, output=None), samples=samples)

    ours, rerun, golden = blank(check), seen.rerun, seen.golden
    return replace(
        seen,
        check=ours,
        rerun=ours if rerun is check else blank(rerun) if isinstance(rerun, Check) else rerun,
        golden=golden and replace(golden, capture=replace(golden.capture, output=None)),
        later=[replace(sample, output=None) for sample in seen.later],
    )

"""Verdicts on a cell's outputs: against the reference, against itself, and against the golden."""

from collections.abc import Sequence
from dataclasses import replace

from watchd.judge.differences import Read, Tolerance, count_nonfinite, difference
from watchd.records.builds import Capture, Output
from watchd.records.evidence import Check, Rules, Sample
from watchd.records.results import Difference, Outputs, OutputVerdict, Reference

MOST_DIFFERENCES = 10
UNLIKE_REFERENCE = ("not bit-equal to the reference", "outside its tolerance of the reference")


def compare(
    expected: Output | None, actual: Output | None, read: Read, rules: Rules | None = None, *, zeros: bool = False
) -> list[Difference]:
    """Array by array. With `rules` each is held to its tolerance, if it has one; else to its bits.

    Equal bits pass unread, unless `zeros` asks whether zeros would pass their tolerance too.
    """
    if expected is None or actual is None:
        gone = "an output became None" if actual is None else "None became an output"
        return [] if expected is actual else [Difference("", gone)]
    if [array.name for array in expected.arrays] != [array.name for array in actual.arrays]:
        return [_restructured(expected, actual)]
    found = []
    for theirs, ours in zip(expected.arrays, actual.arrays, strict=True):
        tolerance = tolerance_for(ours.name, rules) if rules else None
        if theirs != ours or (
            zeros and tolerance and (tolerance[0] > 0 or tolerance[1] >= 1) and read(ours.digest, 0, 0) is not None
        ):
            found.append(difference(theirs, ours, read, tolerance))
    return found


def tolerance_for(name: str, rules: Rules) -> Tolerance | None:
    terms = []
    for term in (rules.atol, rules.rtol):
        if isinstance(term, dict):
            keys = [key for key in term if _covers(key, name)]
            terms.append(term[max(keys, key=len)] if keys else None)
        else:
            terms.append(term)
    return None if terms == [None, None] else (terms[0] or 0.0, terms[1] or 0.0)


def unknown_tolerance(check: Check) -> str | None:
    """A tolerance for an output that does not exist is a typo, and would leave the real one unchecked or too strict."""
    names = [array.name for array in check.capture.output.arrays] if check.capture.output else []
    keys = [key for term in (check.rules.atol, check.rules.rtol) if isinstance(term, dict) for key in term]
    stray = next((key for key in keys if not any(_covers(key, name) for name in names)), None)
    listed = ", ".join(repr(name) for name in names[:8] if name) or "one, with no name"
    return stray and f"a tolerance names the output {stray!r}, but the outputs are: {listed}"


def _covers(key: str, name: str) -> bool:
    return name == key or name.startswith(f"{key}.")


def _restructured(expected: Output, actual: Output) -> Difference:
    return Difference("", f"structure {expected.structure[:80]} became {actual.structure[:80]}")


def _failures(found: Sequence[Difference]) -> list[Difference]:
    return [one for one in found if one.mismatch or one.outside]


def _verdict(verdict: OutputVerdict, reason: str | None, found: Sequence[Difference] = ()) -> Outputs:
    counts = [one.differing for one in found if one.differing is not None]
    return Outputs(
        verdict,
        differing=sum(counts) if counts else None,
        max_ulp=max((one.max_ulp for one in found if one.max_ulp is not None), default=None),
        reason=reason,
        differences=tuple(found[:MOST_DIFFERENCES]),
        count=len(found),
        max_abs=max((one.max_abs for one in found if one.max_abs is not None), default=None),
        relative=max((one.relative for one in found if one.relative is not None), default=None),
        nonfinite=sum(one.nonfinite_actual for one in found),
    )


def against_reference(check: Check, reference: Check, read: Read) -> tuple[Reference, list[str]]:
    """The figures of the first output against the reference's, and warnings about the tolerance."""
    ours, theirs = check.capture.output, reference.capture.output
    if ours is None or theirs is None or (check.rules.against_reference == "no" and ours.structure != theirs.structure):
        return Reference(), []
    found = compare(theirs, ours, read, check.rules, zeros=True)
    notes = [
        f"zeros would pass the tolerance of {'output ' + one.output if one.output else 'the output'}; tighten it"
        for one in found
        if one.zeros_pass and check.rules.against_reference == "tolerance"
    ]
    if ours.arrays == theirs.arrays:
        return Reference(bit_equal=True, max_abs=0.0, mean_abs=0.0, cosine=1.0), notes
    pairs = zip(ours.arrays, theirs.arrays, strict=False)
    if check.rules.against_reference == "check" and any(a != b and "int" in a.dtype for a, b in pairs):
        return Reference(bit_equal=False), notes  # after a flipped token, a distance means nothing
    sized = [one for one in found if one.max_abs is not None and one.mean_abs is not None]
    elements = sum(one.elements for one in sized)
    return Reference(
        bit_equal=False,
        max_abs=max((one.max_abs or 0.0 for one in sized), default=None),
        mean_abs=sum((one.mean_abs or 0.0) * (one.elements / elements) for one in sized) if elements else None,
        cosine=min((one.cosine for one in sized if one.cosine is not None), default=None),
    ), notes


def unsound(check: Check, later: Sequence[Sample], reference: Check | None, read: Read) -> Outputs | None:
    """`wrong` or `unstable`, from this run alone; None if the outputs are right and repeat."""
    if check.mutated:
        return _verdict("wrong", "it changed its inputs; if it should, declare mutates=True")
    first, rules = check.capture.output, check.rules
    samples = list(
        {
            (sample.output and sample.output.digest, sample.inputs): sample for sample in (*check.samples, *later)
        }.values()
    )
    comparable = [sample for sample in samples if sample.inputs == check.capture.inputs]
    for number, sample in enumerate(comparable):
        when = " in a later call" if number else ""
        if sample.complaint:
            return _verdict("wrong", sample.complaint + when)
        if reference and rules.against_reference == "tolerance" and reference.capture.inputs == sample.inputs:
            if reference.capture.output is None:
                continue
            if failures := _failures(compare(reference.capture.output, sample.output, read, rules)):
                tolerant = rules.atol is not None or rules.rtol is not None
                return _verdict("wrong", UNLIKE_REFERENCE[tolerant] + when, failures)
    if len(comparable) < len(samples) or (reference and reference.capture.inputs != check.capture.inputs):
        return _verdict(
            "unstable",
            "set-up gives other inputs each time; seed the generator that it draws from, "
            "or use zeros in place of uninitialised memory",
        )
    for sample in comparable[1:]:
        if rules.deterministic:
            return _verdict(
                "unstable", "it gave other bits in another call or process", _bitwise(first, sample.output, read)
            )
        if failures := _failures(compare(first, sample.output, read, rules)):
            return _verdict("unstable", "its calls differ by more than its tolerance", failures)
    return None


def _bitwise(expected: Output | None, actual: Output | None, read: Read) -> list[Difference]:
    found = compare(expected, actual, read)
    return [_restructured(expected, actual)] if not found and expected and actual and expected != actual else found


def against_golden(check: Check, stored: Capture | None, today: Capture | None, read: Read) -> Outputs:
    """`today` is the golden build run again, if it ran. Here `code` stands for the whole build, packages and all."""
    ours = check.capture
    if stored is None:
        return _verdict("new" if ours.output else "unchecked", None)

    def departures(expected: Capture, actual: Capture) -> list[Difference]:
        if check.rules.deterministic or not expected.output or not actual.output:
            return _bitwise(expected.output, actual.output, read)
        was, now = ((one.structure, [a.dtype for a in one.arrays]) for one in (expected.output, actual.output))
        if was != now:
            return _bitwise(expected.output, actual.output, read)
        return _failures(compare(expected.output, actual.output, read, check.rules))

    exact = stored.output == ours.output
    if (
        not check.rules.deterministic
        and today
        and stored.output
        and any(read(a.digest, 0, 0) is None for a in stored.output.arrays)
    ):
        stored = today  # a digest can't be held to a tolerance
    found = departures(stored, ours)
    if not found and stored.inputs == ours.inputs:
        if ours.output is None:
            return _verdict("unchecked", None)
        return Outputs("exact", differing=0, max_ulp=0) if exact else Outputs("close")
    reason = (
        "its inputs differ from the golden's, though the study is the same" if stored.inputs != ours.inputs else None
    )
    if today is None or (today.inputs == stored.inputs and not departures(stored, today)):
        return replace(_verdict("changed", reason, found), cause="code" if today else None)
    alike = today.inputs == ours.inputs and not departures(today, ours)
    reason = "the golden build no longer gives its own bits" + (
        "" if alike else ", and the candidate differs from it too"
    )
    return replace(_verdict("changed", reason, found), cause="environment", like_golden_today=alike)


def nonfinite_note(output: Output | None, read: Read) -> str | None:
    """Before an output becomes golden: NaNs that repeat would be guarded as faithfully as numbers."""
    floats = [array for array in output.arrays if "float" in array.dtype and array.size <= 16 << 20] if output else []
    count = sum(count_nonfinite(array, read) for array in floats[:64])
    return f"{count:,} elements of the output are NaN or infinite" if count else None

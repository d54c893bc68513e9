"""Verdicts on a cell's outputs: against the reference, against itself, and against the golden."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from watchd.judge.causes import listed
from watchd.judge.outputs.differences import (
    TEXT,
    Read,
    Tolerance,
    count_nonfinite,
    difference,
    holds_only,
    surely_within,
)
from watchd.judge.outputs.inputs import naming_inputs
from watchd.judge.outputs.streams import in_common, own_name, stage_of
from watchd.records.builds import Array, Capture, Output
from watchd.records.evidence import Check, Rules, Sample
from watchd.records.results import Difference, Outputs, OutputVerdict, Reference

MOST_DIFFERENCES = 10
BLIND_THEN = (
    "the watchd that recorded it was blind to leaked settings, to a fall back to eager, "
    "to generators and attributes that variants share, and to what its copy of a model lost, "
    "such as gradients, hooks and shared memory"
)


def compare(
    expected: Output | None,
    actual: Output | None,
    read: Read,
    rules: Rules | None = None,
    *,
    zeros: bool = False,
    passing: bool = True,
) -> list[Difference]:
    """Array by array, in `actual`'s order. With `rules` each is held to its tolerance, if any; else to its bits.

    Equal bits pass unread, unless `zeros` asks whether zeros would pass their tolerance too. Without `passing`,
    arrays within their tolerance may be left out.
    """
    if expected is None or actual is None:
        gone = "an output became None" if actual is None else "None became an output"
        return [] if expected is actual else [Difference("", gone, structural=True)]
    pairs = _pairs(expected, actual)
    found = [] if len(expected.arrays) == len(actual.arrays) == len(pairs) else [_restructured(expected, actual)]
    for theirs, ours in pairs:
        tolerance = tolerance_for(ours.name, rules) if rules else None
        if not passing and theirs != ours and tolerance and surely_within(theirs, ours, read, tolerance):
            continue
        if theirs != ours or (
            zeros and tolerance and (tolerance[0] > 0 or tolerance[1] >= 1) and read(ours.digest, 0, 0) is not None
        ):
            found.append(difference(theirs, ours, read, tolerance))
    return found


def _pairs(expected: Output, actual: Output) -> list[tuple[Array, Array]]:
    """The arrays that both have. Keys such as 1 and "1" give two arrays one name."""
    named = defaultdict(list)
    for array in expected.arrays:
        named[array.name].append(array)
    return [(named[array.name].pop(0), array) for array in actual.arrays if named[array.name]]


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
    known = ", ".join(repr(name) for name in names[:8] if name) or "one, with no name"
    return stray and f"a tolerance names the output {stray!r}, but the outputs are: {known}"


def _covers(key: str, name: str) -> bool:
    return any(one == key or one.startswith(f"{key}.") for one in (name, own_name(name)))


def _restructured(expected: Output, actual: Output) -> Difference:
    added, removed = _only_in(actual, expected), _only_in(expected, actual)
    changes = [f"{word} {listed(keys)}" for word, keys in (("added", added), ("removed", removed)) if keys]
    text = f"structure: {'; '.join(changes)}"
    if not changes or not (_keys(expected) and _keys(actual)):  # another container, or a key that holds no array
        letters = enumerate(zip(expected.structure, actual.structure, strict=False))
        start = max(0, next((at for at, (a, b) in letters if a != b), 0) - 30)
        was, now = ("…" * bool(start) + one.structure[start : start + 80] for one in (expected, actual))
        text = f"structure {was} became {now}"
    return Difference("", text, structural=True, added=added, removed=removed)


def _keys(output: Output) -> set[str]:
    return {key for array in output.arrays for key in _lineage(array.name)} - {""}


def _lineage(name: str) -> list[str]:
    return list(accumulate(name.split("."), "{}.{}".format))


def _only_in(ours: Output, theirs: Output) -> tuple[str, ...]:
    """A key that holds many arrays is named once."""
    keys, names = _keys(theirs), {"", *(array.name for array in theirs.arrays)}
    lone = (array.name for array in ours.arrays if array.name not in names)
    return tuple(dict.fromkeys(next((key for key in _lineage(name) if key not in keys), name) for name in lone))


def _failures(expected: Output | None, actual: Output | None, read: Read, rules: Rules) -> list[Difference]:
    return [one for one in compare(expected, actual, read, rules, passing=False) if one.mismatch or one.outside]


def _verdict(verdict: OutputVerdict, reason: str | None, found: Sequence[Difference] = ()) -> Outputs:
    counts = [one.differing for one in found if one.differing is not None]
    return Outputs(
        verdict,
        differing=sum(counts) if counts else None,
        max_ulp=max((one.max_ulp for one in found if one.max_ulp is not None), default=None),
        reason=reason,
        differences=tuple(found[:MOST_DIFFERENCES]),
        count=sum(not one.structural for one in found),
        max_abs=max((one.max_abs for one in found if one.max_abs is not None), default=None),
        relative=max((one.relative for one in found if one.relative is not None), default=None),
        nonfinite=sum(one.nonfinite_actual for one in found),
    )


def against_reference(check: Check, reference: Check, read: Read) -> tuple[Reference, list[str]]:
    """The figures of the first output against the reference's, and warnings about the tolerance."""
    ours, theirs = check.capture.output, reference.capture.output
    ours, theirs = in_common(ours, theirs), in_common(theirs, ours)
    if ours is None or theirs is None or (check.rules.against_reference == "no" and ours.structure != theirs.structure):
        return Reference(), []
    found = compare(theirs, ours, read, check.rules, zeros=True)
    notes = [
        f"zeros would pass the tolerance of {'output ' + one.output if one.output else 'the output'}; tighten it"
        for one in found
        if one.zeros_pass and check.rules.against_reference == "tolerance"
    ]
    pairs = _pairs(theirs, ours)
    if len(ours.arrays) == len(theirs.arrays) == sum(a == b for a, b in pairs):
        return Reference(bit_equal=True, max_abs=0.0, mean_abs=0.0, cosine=1.0), notes
    if check.rules.against_reference == "check" and any(a != b and "int" in b.dtype for a, b in pairs):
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
    if check.side_effect:
        return _verdict("wrong", check.side_effect)
    if check.mutated:
        which = f" ({listed(check.overwritten)})" if check.overwritten else ""
        return _verdict("wrong", f"it changed its inputs{which}; if it should, declare mutates=True")
    first, rules = check.capture.output, check.rules
    samples = {(one.output and one.output.digest, one.inputs): one for one in (*check.samples, *later)}.values()
    comparable = [sample for sample in samples if sample.inputs == check.capture.inputs]
    other_inputs = reference and reference.capture.inputs != check.capture.inputs
    held = reference if rules.against_reference == "tolerance" and not other_inputs else None
    expected = held.capture.output if held else None
    for number, sample in enumerate(comparable):
        when = " in a later call" if number else ""
        if sample.complaint:
            nonfinite = nonfinite_in(sample.output, read)
            return Outputs("wrong", reason=sample.complaint + when, nonfinite=nonfinite, failure=sample.complaint)
        pair = in_common(expected, sample.output), in_common(sample.output, expected)
        if expected and (failures := _failures(*pair, read, rules)):
            tolerant = rules.atol is not None or rules.rtol is not None
            failure = "outside its tolerance of the reference" if tolerant else "not bit-equal to the reference"
            return replace(_verdict("wrong", failure + when, failures), failure=failure)
    if len(comparable) < len(samples) or other_inputs:
        return _verdict(
            "unstable",
            "set-up gives other inputs each time; seed the generator that it draws from, "
            "or use zeros in place of uninitialised memory",
        )
    for sample in comparable[1:]:
        if rules.deterministic:
            found = _bitwise(first, sample.output, read)
            return _verdict("unstable", "it gave other bits in another call or process", found)
        if failures := _failures(first, sample.output, read, rules):
            return _verdict("unstable", "its calls differ by more than its tolerance", failures)
    return None


def _bitwise(expected: Output | None, actual: Output | None, read: Read) -> list[Difference]:
    found = compare(expected, actual, read)
    if expected and actual and expected != actual and not any(one.structural for one in found):
        return [_restructured(expected, actual)] * (expected.structure != actual.structure or not found) + found
    return found


def against_golden(check: Check, stored: Capture | None, today: Capture | None, read: Read) -> Outputs:
    """`today` is the golden build run again, if it ran. Here `code` stands for the whole build, packages and all."""
    ours = check.capture
    if stored is None:
        return _verdict("new" if ours.output else "unchecked", None)

    def departures(expected: Capture, actual: Capture) -> list[Difference]:
        was, now = expected.output, actual.output
        akin = was and now and was.structure == now.structure and all(a.dtype == b.dtype for a, b in _pairs(was, now))
        if akin and not check.rules.deterministic:
            return _failures(was, now, read, check.rules)
        return _bitwise(was, now, read)

    exact = stored.output == ours.output
    arrays = stored.output.arrays if stored.output else ()
    if not check.rules.deterministic and today and any(read(array.digest, 0, 0) is None for array in arrays):
        stored = today  # a digest can't be held to a tolerance
    found = departures(stored, ours)
    if not found and stored.inputs == ours.inputs:
        if ours.output is None:
            return _verdict("unchecked", None)
        return Outputs("exact", differing=0, max_ulp=0) if exact else Outputs("close")
    reason = None
    if stored.inputs != ours.inputs:
        reason = naming_inputs("its inputs differ from the golden's, though the study is the same", stored, today, ours)
    if today is None or (today.inputs == stored.inputs and not departures(stored, today)):
        return replace(_verdict("changed", reason, found), cause="code" if today else None)
    alike = today.inputs == ours.inputs and not departures(today, ours)
    too = "" if alike else ", and the candidate differs from it too"
    blind = BLIND_THEN if stored.reader < today.reader else None
    reason = "; ".join(filter(None, (f"the golden build no longer gives its own bits{too}", reason, blind)))
    return replace(_verdict("changed", reason, found), cause="environment", like_golden_today=alike)


def degenerate(check: Check, reference: Check | None, read: Read) -> str | None:
    """What makes an output unfit to become a golden unseen: a broken kernel would repeat it faithfully."""
    theirs = _wholes(reference.capture.output) if reference and check.rules.against_reference != "no" else {}

    def zeros(arrays: Sequence[Array]) -> bool:
        return all(holds_only(array, lambda values: values == 0, read) for array in arrays)

    for (name, kind), arrays in _wholes(check.capture.output).items():
        if stage_of(arrays[0]):  # a stream may carry a mask of infinities, say; the last value decides
            continue
        shown = name if len(arrays) > 1 else arrays[0].name
        which = f"output {shown}" if shown else "the output"
        floats = [array for array in arrays if "float" in array.dtype or "complex" in array.dtype]
        if floats and all(holds_only(array, lambda values: ~np.isfinite(values), read) for array in floats):
            return f"{which} is all NaN or infinite"
        if theirs.get((name, kind), arrays) != arrays and zeros(arrays) and not zeros(theirs[name, kind]):
            return f"{which} is all zeros, and the reference's is not"
    return None


def _wholes(output: Output | None) -> dict[tuple[str, bool], list[Array]]:
    """Each array by itself, but the scalars of a short list together, as a long list's are."""
    found = defaultdict(list)
    for array in output.arrays if output else ():
        parent, _, last = array.name.rpartition(".")
        item = last.isdigit() and not array.shape and array.dtype not in TEXT
        found[parent if item else array.name, item].append(array)
    return found


def nonfinite_in(output: Output | None, read: Read) -> int:
    floats = [array for array in output.arrays if "float" in array.dtype and array.size <= 16 << 20] if output else []
    return sum(count_nonfinite(array, read) for array in floats[:64])

"""Fills in what the watchd that recorded a golden could not see, from the golden's own build as it runs today."""

import hashlib
from dataclasses import replace

from watchd.judge.outputs.streams import last_structure, stage_of
from watchd.records.builds import Array, Capture, Output
from watchd.records.evidence import Check

_NOTHING = hashlib.sha256().hexdigest()


def filled_in(stored: Capture, rerun: Check) -> Capture:
    """All that was read then still counts as it was stored."""
    return _filled(stored, rerun.capture, rerun.opened)


def completed(stored: Capture, passed: Capture) -> Capture:
    """The same from a candidate that has `passed` against it, to be kept: a later upgrade would change both builds."""
    whole = _filled(stored, passed, passed.inputs != stored.inputs)
    return stored if whole == stored else replace(whole, reader=passed.reader)


def _filled(stored: Capture, today: Capture, opened: bool) -> Capture:
    if stored.reader >= today.reader:
        return stored
    if opened:
        stored = replace(stored, inputs=today.inputs, given=today.given)
    if stored.output is None and stored.timing.get("mutates"):  # what it wrote in place was not read
        return replace(stored, output=today.output)
    return replace(stored, output=_output(stored.output, today.output))


def _output(stored: Output | None, today: Output | None) -> Output | None:
    if today is None:
        return stored
    if stored is None:
        return today if last_structure(today) == "None" else None
    now = {array.name: array for array in today.arrays}
    read = {array.name: array for array in stored.arrays if not _misread(array, now.get(array.name))}
    whole = len(read) == len(stored.arrays)
    if whole and (stored.structure != last_structure(today) or not any(map(stage_of, today.arrays))):
        return stored
    if not read.keys() <= now.keys():
        return stored
    arrays = tuple(read.get(array.name, array) for array in today.arrays)
    return today if arrays == today.arrays else replace(today, digest=stored.digest, arrays=arrays)


def _misread(was: Array, now: Array | None) -> bool:
    """A wrapper tensor was hashed as no bytes, and an MLX array past 2 GiB as too few."""
    short = now and was.shape and (was.dtype, was.shape) == (now.dtype, now.shape) and was.size != now.size
    return bool(short or (was.size and was.digest == _NOTHING))

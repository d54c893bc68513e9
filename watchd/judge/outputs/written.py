"""Matches what a variant writes in place, which is named by argument, with an output that is named otherwise."""

from dataclasses import replace

from watchd.judge.outputs.streams import last_structure, stage_of
from watchd.records.builds import Array, Capture, Output

ARGUMENT, PREPARED = "argument ", "prepared "  # as in worker/values/written.py


def in_place(capture: Capture, kinds: tuple[str, ...] = (ARGUMENT, PREPARED)) -> bool:
    return bool(capture.timing.get("mutates")) and all(one.name.startswith(kinds) for one in _last(capture.output))


def named_like(ours: Capture, reference: Capture) -> Capture:
    """The reference, with our names in order. Where both write into set-up's own arguments, the places must agree."""
    sides, output = (ours, reference), reference.output
    if not any(map(in_place, sides)) or all(in_place(side, (ARGUMENT,)) for side in sides):
        return reference
    mine, theirs = _last(ours.output), _last(output)
    if not (ours.output and output) or len(mine) != len(theirs):
        return reference
    renamed = (replace(array, name=like.name) for array, like in zip(theirs, mine, strict=True))
    arrays = (*renamed, *filter(stage_of, output.arrays))
    structure = last_structure(ours.output) + output.structure.removeprefix(last_structure(output))
    return replace(reference, output=replace(output, structure=structure, arrays=arrays))


def _last(output: Output | None) -> list[Array]:
    return [array for array in output.arrays if not stage_of(array)] if output else []

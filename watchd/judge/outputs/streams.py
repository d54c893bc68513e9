"""The arrays that a variant streamed, which an output lists after those of its last value."""

from dataclasses import replace

from watchd.records.builds import Array, Output

STREAMED = "(streamed)"  # as in worker/values/streams.py


def stage_of(array: Array) -> str | None:
    """None for a part of the last value."""
    return array.name.split(".")[1] if array.name.startswith(f"{STREAMED}.") else None


def own_name(name: str) -> str:
    """A streamed part by the name that it has in the value that was yielded."""
    return ".".join(name.split(".")[2:]) if name.startswith(f"{STREAMED}.") else name


def last_structure(output: Output) -> str:
    return output.structure.partition(f" {STREAMED} ")[0]


def in_common(ours: Output | None, theirs: Output | None) -> Output | None:
    """What the reference can speak for: the last value, and the stages that both stream."""
    if ours is None or theirs is None or not any(map(stage_of, ours.arrays)):
        return ours
    stages = {None, *map(stage_of, theirs.arrays)}
    arrays = tuple(array for array in ours.arrays if stage_of(array) in stages)
    return replace(ours, structure=last_structure(ours), arrays=arrays)

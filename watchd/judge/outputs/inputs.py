"""Which of a cell's inputs differ from the golden's, and how."""

from dataclasses import replace
from itertools import groupby

from watchd.judge.causes import listed
from watchd.records.builds import Capture, Input, digest_of

MOST_KEPT = 16  # leaves of one argument


def folded(capture: Capture) -> Capture:
    """As it is stored: an argument with many leaves, such as a model, is one entry."""
    kept: list[Input] = []
    for place, group in groupby(capture.given, lambda one: one.path.partition(".")[0]):
        leaves = list(group)
        mark = digest_of(sorted((one.path, one.form, one.digest) for one in leaves))[:16]
        whole = Input(place, leaves[0].name.partition(".")[0], f"{len(leaves):,} arrays", mark)
        kept += leaves if len(leaves) <= MOST_KEPT else [whole]
    return replace(capture, given=tuple(kept))


def naming_inputs(reason: str, stored: Capture, today: Capture | None, ours: Capture) -> str:
    """`today` is the golden build run again. It has every leaf, but speaks for the golden only if it is unchanged."""
    if today and (today.inputs == stored.inputs or not stored.given):
        stored = today
    elif stored.given:
        stored, ours = folded(stored), folded(ours)
    else:
        return reason
    before, changes = {one.path: one for one in stored.given}, []
    for now in ours.given:
        if (was := before.pop(now.path, None)) is None:
            changes.append(f"{now.name} was added")
        elif was.form != now.form:
            changes.append(f"{now.name} was {was.form} and is {now.form}")
        elif was.digest != now.digest:
            changes.append(f"{now.name} has other values")
    changes += [f"{was.name} was removed" for was in before.values()]
    return f"{reason}: {listed(changes)}" if changes else reason

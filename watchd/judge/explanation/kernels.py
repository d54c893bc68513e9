"""What differs between the two sides' kernels, and between their autotuners' choices."""

import difflib
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from watchd.records.explanations import Choice, KernelChange
from watchd.records.worker_protocol import Launch

MOST_KERNELS = 12
MOST_DIFF_LINES = 120  # of the source, and of the machine code
MOST_COMPARED = 4000  # lines; difflib takes quadratic time
# Registers are dealt anew at the smallest edit, and the targets of all jumps move.
_NUMBERING = re.compile(r"(\bU?[RP](?=\d)|\b(?:BRA|BSSY|CALL)\b.*(?=0x))\w+|\.reuse")


def other_choices(golden: Mapping[str, str], candidate: Mapping[str, str]) -> tuple[Choice, ...]:
    """Triton's are matched by kernel and key, whatever the kernel's code. Other tuners' files hold timings too."""
    theirs, ours = (
        {name.rpartition(".")[0]: text for name, text in side.items() if name.startswith("choices/")}
        for side in (golden, candidate)
    )
    found = []
    for name in sorted(theirs.keys() & ours.keys()):
        if theirs[name] != ours[name]:
            was, now = (dict(re.findall(r"(\w+): (.*?)(?=, \w+: |$)", side[name])) for side in (theirs, ours))
            found.append(Choice(name.removeprefix("choices/").partition(".")[0], *_differing(was, now)))
    return tuple(found)


def kernel_changes(
    golden: Sequence[Launch], candidate: Sequence[Launch], choices: Sequence[Choice], calls: Mapping[str, list[float]]
) -> tuple[KernelChange, ...]:
    """`calls` has each side's launches of every kernel in a profile, Triton's or not."""
    theirs, ours = ({launch.name: launch for launch in side} for side in (golden, candidate))
    found = [_change(theirs[name], launch, choices) for name, launch in ours.items() if name in theirs]
    ran = {name: [name in theirs, name in ours] for name in theirs | ours} | dict(calls)
    found += [
        KernelChange(name, ("added" if now else "removed",)) for name, (was, now) in ran.items() if not (was and now)
    ]
    return tuple(change for change in found if change.changed)[:MOST_KERNELS]


def _change(was: Launch, now: Launch, choices: Sequence[Choice]) -> KernelChange:
    aspects: dict[Any, bool] = {
        "code": was.machine_code != now.machine_code if now.machine_code else was.source != now.source,
        "launch": was.settings != now.settings,
        "choice": any(choice.name == now.name for choice in choices),
    }
    diffs = (_diff("source", was.source, now.source), _diff("machine code", was.machine_code, now.machine_code))
    return KernelChange(
        now.name,
        tuple(aspect for aspect, differs in aspects.items() if differs),
        (was.registers, now.registers) if was.registers is not None and now.registers is not None else None,
        (was.spills, now.spills) if was.spills is not None and now.spills is not None else None,
        _differing(was.settings, now.settings) if aspects["launch"] else None,
        "\n".join(filter(None, diffs)) or None,
    )


def _differing(was: Mapping[str, str], now: Mapping[str, str]) -> tuple[str, str]:
    keys = [key for key in {**was, **now} if was.get(key) != now.get(key)]
    before, after = (" ".join(f"{key}={side.get(key, 'default')}" for key in keys) for side in (was, now))
    return before, after


def _diff(title: str, was: str, now: str) -> str:
    if title == "machine code":
        was, now = (_NUMBERING.sub(r"\1", text) for text in (was, now))
    before, after = was.splitlines(), now.splitlines()
    equal = sum(takewhile(bool, map(str.__eq__, before, after)))
    skipped = equal if max(len(before), len(after)) > MOST_COMPARED else 0
    title += f" from line {skipped + 1:,}" if skipped else ""
    before, after = (side[skipped : skipped + MOST_COMPARED] for side in (before, after))
    lines = list(difflib.unified_diff(before, after, f"golden {title}", f"candidate {title}", lineterm="", n=2))
    more = [f"@@ and {len(lines) - MOST_DIFF_LINES:,} more lines @@"] if len(lines) > MOST_DIFF_LINES else []
    return "\n".join([*(line[:200] for line in lines[:MOST_DIFF_LINES]), *more])

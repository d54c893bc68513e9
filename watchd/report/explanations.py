"""Explanations in full, for `watchd explain` and the run's page."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from watchd.judge.findings.symptoms import symptoms_of
from watchd.records.alerts import Symptom
from watchd.records.explanations import Explanation, Flame
from watchd.records.results import Result
from watchd.report.terminal import line, table, word
from watchd.text import explaining, phrases

BITS = ("wrong", "unstable", "changed")
HEADER = ("share", "what", "golden", "candidate", "calls", "where", "")


class Box(NamedTuple):
    """Left and width are shares of the whole. `heat` runs from -1, the largest fall, to 1, the largest rise."""

    flame: Flame
    left: float
    width: float
    heat: float


def explainable(symptom: Symptom) -> bool:
    return symptom.kind in BITS or (symptom.kind == "slower" and not symptom.figure)


def rows(found: Explanation) -> list[tuple[str, ...]]:
    return [
        (
            f"{rise.share:.0%}",
            f"{rise.kind} {rise.name}",
            *(phrases.amount(seconds, "s") if seconds else "0" for seconds in (rise.golden, rise.candidate)),
            explaining.pair(*rise.calls),
            rise.where or "",
            rise.code or "",
        )
        for rise in found.time or ()
    ]


def facts(found: Explanation, kind: str) -> list[str]:
    """What the one line and the table leave out, for a finding of this kind."""
    lines = [explaining.kernel(kernel) for kernel in found.kernels or ()]
    lines += [explaining.choice(choice) for choice in found.choices or ()]
    if kind == "slower":
        lines += map(explaining.count, found.counts or ())
    elif bits := found.bits:
        lines[:0] = [f"the golden runs {bits.golden}"] * bool(bits.golden and bits.kind == "function")
        quoted = bits.kind == "function" and len(bits.code or "") <= explaining.LONGEST_NAME
        lines[:0] = [f"{bits.where}: {bits.code}"] * bool(bits.where and not quoted)
    return lines + ([found.reason] if found.reason else [])


def boxes(flames: Sequence[Flame]) -> list[Box]:
    """A box is as wide as its slower side, so that what is gone shows too. Its colour is the change in its own time."""
    children: dict[int, list[int]] = {-1: []}
    above = [-1]
    for number, flame in enumerate(flames):
        del above[flame.depth + 1 :]
        children[above[-1]].append(number)
        children[number] = []
        above.append(number)
    sizes, rises = [0.0] * len(flames), [flame.candidate - flame.golden for flame in flames]
    for number in reversed(range(len(flames))):
        sizes[number] = max(flames[number].golden, flames[number].candidate, sum(sizes[c] for c in children[number]))
    own = [rise - sum(rises[child] for child in children[number]) for number, rise in enumerate(rises)]
    whole, hottest = sum(sizes[root] for root in children[-1]), max(map(abs, own), default=0.0)

    def below(parent: int, left: float) -> Iterator[Box]:
        for number in children[parent]:
            yield Box(flames[number], left, sizes[number] / whole, own[number] / (hottest or 1))
            yield from below(number, left)
            left += sizes[number] / whole

    return list(below(-1, 0.0)) if whole else []


def in_full(result: Result, kinds: Sequence[str]) -> list[Text]:
    """Its findings of these kinds."""
    lines, found = (
        list[Text](),
        result.explanation
        or Explanation(reason="it has no explanation: it is advisory, or explaining was off or was stopped"),
    )
    for symptom in (one for one in symptoms_of(result) if explainable(one) and one.kind in kinds):
        lines += [Text(), Text.assemble(word(symptom.kind), " ", line(symptom.cell.label, "bold"))]
        lines.append(line(f"    {symptom.text}"))
        lines += [line(f"    {symptom.explanation}", "cyan")] if symptom.explanation else []
        lines += table(HEADER, rows(found), "    ") if symptom.kind == "slower" else []
        lines += [line(f"    {fact}") for fact in facts(found, symptom.kind)]
    for text in (text for kernel in found.kernels or () for text in (kernel.diff or "").splitlines()):
        lines.append(line(f"    {text.expandtabs()}", {"+": "green", "-": "red", "@": "dim"}.get(text[:1], "")))
    return lines

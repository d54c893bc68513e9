"""The commands that accept findings. Each moves the goldens of the cells that it is offered for, and no others."""

import re
import shlex
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from watchd.records.alerts import Symptom
from watchd.records.builds import Cell, Selection, grouped, spell
from watchd.records.results import Run
from watchd.text.phrases import count, shorten

ACCEPTABLE = ("changed", "slower", "worse", "incomparable", "hardware")
BARRING = ("wrong", "unstable", "failed", "timeout")  # `promote` refuses such a cell, whatever else it shows
LONGEST_NARROWING = 120
_PLAIN = re.compile(r"\w[\w.+-]*")


@dataclass(frozen=True)
class Offer:
    """Findings that probably have one cause, and the command that accepts them."""

    cells: tuple[Cell, ...]
    kinds: tuple[str, ...]  # all that each cell shows, since a golden can't be moved in part
    command: str

    @property
    def what(self) -> str:
        first, kinds = self.cells[0], " and ".join(self.kinds)
        if not first.study:
            return "the new hardware, with every cell of this run as it stands"
        if len(self.cells) == 1:
            return f"{kinds} {shorten(first.label, 120)}"
        name = shorten(Cell(first.study, None, first.variant).label, 120)
        return f"{count(len(self.cells), f'{kinds} cell')} of {name}"


def offers(
    run: Run,
    symptoms: Sequence[Symptom],
    measured: Sequence[Cell] = (),
    onset: Callable[[Symptom], Hashable] = lambda _: None,
) -> list[Offer]:
    """One for the cells of a variant that went wrong alike, against one golden and, where that is known, in one run."""

    def cause(own: list[Symptom]) -> Hashable:
        ways = frozenset((one.kind, one.figure, one.cause, one.golden and one.golden.digest, onset(one)) for one in own)
        return own[0].cell.study, own[0].cell.variant, ways, any(one.less_accurate for one in own)

    barred = {one.cell.id for one in symptoms if one.kind in BARRING}
    acceptable = (one for one in symptoms if one.kind in ACCEPTABLE and one.cell.id not in barred)
    found = []
    for group in grouped(grouped(acceptable, lambda one: one.cell.id).values(), cause).values():
        cells, kinds = tuple(own[0].cell for own in group), tuple(dict.fromkeys(map(_word, group[0])))
        found.append(Offer(cells, kinds, accept_command(run, cells, measured)))
    return found


def _word(symptom: Symptom) -> str:
    return "less accurate" if symptom.less_accurate else symptom.kind


def accept_command(run: Run, cells: Sequence[Cell], measured: Sequence[Cell] = ()) -> str:
    """With all that the run `measured`, the cells may go by their names. Otherwise only ids are sure to be exact."""
    studies = sorted({cell.study for cell in cells})
    if not all(studies):  # what struck the whole run, such as new hardware, is accepted for every study
        return shlex.join(["watchd", "baseline", "promote", "--run", run.id])
    named = studies if len(studies) <= 5 and all(map(_PLAIN.fullmatch, studies)) else []
    narrowing = _by_name(cells, measured) if named and measured else None
    if narrowing is None:
        narrowing = ["--cell", ",".join(dict.fromkeys(cell.id[:8] for cell in cells))]
    return shlex.join(["watchd", "baseline", "promote", *named, "--run", run.id, *narrowing])


def _by_name(cells: Sequence[Cell], measured: Sequence[Cell]) -> list[str] | None:
    """Options that select exactly these cells, if there are short ones."""
    wanted, studies = {cell.id for cell in cells}, tuple({cell.study for cell in cells})
    variants = tuple(dict.fromkeys(cell.variant or "" for cell in cells))
    cases = [cell.case or {} for cell in cells]
    common = (key for key, value in cases[0].items() if all(case.get(key) == value for case in cases))
    shared: dict[str, tuple[str, ...]] = {key: (spell(cases[0][key]),) for key in common}
    for chosen in (Selection(studies, variants=variants), Selection(studies, shared, variants)):
        words = [word for variant in variants for word in ("--variant", variant)]
        words += [word for key, (text,) in chosen.cases.items() for word in ("--case", f"{key}={text}")]
        # Reports shorten long text and spell out control characters, after which it would match no cell.
        legible = (text := " ".join(words)).isprintable() and len(text) <= LONGEST_NARROWING
        exact = (chosen.allows(cell) == (cell.id in wanted) for cell in measured)
        if legible and all(map(_PLAIN.fullmatch, chosen.cases)) and all(exact):
            return words
    return None


def ack_command(finding: str) -> str:
    return shlex.join(["watchd", "alerts", "ack", finding])

"""Numbers as people and spreadsheets write them. A column is read whole: one cell can settle what another means."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from watchd.errors import BadInput
from watchd.importers.measurements import finite, quoted

_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | str.maketrans("−’\u202f\u2009\u00a0", "-'   ")
_WITH_UNIT = re.compile(r"([+-]?[\d.,][\d.,' ]*?(?:[eE][+-]?\d+)?) *([^\d .,'].*)?")
_GRAMMAR = r"[+-]?((\d+|[1-9]\d?\d?((G\d\d\d?)*G\d\d\d|([ ']\d\d\d)+))(D\d*)?|D\d+)([eE][+-]?\d+)?"
_STYLES = {
    style: (re.compile(_GRAMMAR.replace("D", f"[{mark}]").replace("G", f"[{group}]")), str.maketrans(mark, ".", drop))
    for style, mark, group, drop in (("point", ".", ",", ", '"), ("comma", ",", ".", ". '"))
}
_ONE_GROUP = re.compile(r"\D?\d{1,3}\D\d{3}(?![\d.,])")
LONGEST = 100


def read_numbers(
    cells: Mapping[str, str], decimal: str | None, semicolons: bool = False
) -> dict[str, tuple[float, str]]:
    """The number in each cell that has one, and what follows it. `cells` gives each text's first place."""
    found: dict[str, tuple[float, str]] = {}
    doubtful: dict[str, tuple[dict[str, float], str]] = {}
    seen: set[str] = set()
    for cell in cells:
        meanings, rest = _meanings(cell)
        if len(set(meanings.values())) > 1:
            doubtful[cell] = meanings, rest
        elif meanings:
            found[cell] = next(iter(meanings.values())), rest
            if len(meanings) == 1:
                seen.update(meanings)
    settled = decimal or (next(iter(seen)) if len(seen) == 1 else None)
    # Semicolons are the sign of a decimal comma. Without them, a lone point is a decimal point.
    if not settled and not seen and not semicolons and not any("," in cell for cell in doubtful):
        settled = "point"
    for cell, (meanings, rest) in doubtful.items():
        if not settled:
            raise _ambiguous(cell, cells[cell])
        found[cell] = meanings[settled], rest
    return found


def check_thousands(read: Sequence[tuple[str, str, float]], cells: Mapping[str, str]) -> None:
    """One 1,25 typed among 1.234 and 1.301 must not make thousands of those. `read` has series, cell and number."""
    thousands = [
        (series, cell, abs(number))
        for series, cell, number in read
        if abs(number) >= 1000 and _ONE_GROUP.match(cell) and len(_meanings(cell)[0]) > 1
    ]
    if not thousands:
        return
    doubtful = {cell for _, cell, _ in thousands}
    largest: dict[str, float] = defaultdict(float)
    for series, cell, number in read:
        if cell not in doubtful:
            largest[series] = max(largest[series], abs(number))
    for series, cell, number in thousands:
        if 0 < largest[series] < number / 1000**0.5:  # all the rest is nearer to its other meaning
            raise _ambiguous(cell, cells[cell])


def _ambiguous(cell: str, place: str) -> BadInput:
    meanings, _ = _meanings(cell)
    return BadInput(
        f"{place}: {quoted(cell)} is ambiguous: {meanings['point']:g} with --decimal point, "
        f"{meanings['comma']:g} with --decimal comma"
    )


def _meanings(cell: str) -> tuple[dict[str, float], str]:
    parts = _WITH_UNIT.fullmatch(cell if cell.isascii() else cell.translate(_ASCII)) if len(cell) <= LONGEST else None
    if not parts:
        return {}, ""
    meanings = {
        style: number
        for style, (grammar, plain) in _STYLES.items()
        if grammar.fullmatch(parts[1]) and (number := finite(parts[1].translate(plain))) is not None
    }
    return meanings, parts[2] or ""

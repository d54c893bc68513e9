"""Which cells a study has, which are gone, and which name in a selection matches none."""

from collections.abc import Sequence
from dataclasses import replace

from watchd.errors import BadInput, unknown
from watchd.records.builds import Cell, Selection, spell
from watchd.records.evidence import Description
from watchd.records.requests import Workload
from watchd.records.results import Coverage, Result
from watchd.text.patterns import expanded

NO_CELL = "no cell of any study matches --case and --variant; `watchd list` shows the cells"


def resolved(selection: Selection, cells: Sequence[Cell]) -> Selection:
    """With these cells' studies for its patterns. Refuses a name that matches none."""
    selection = replace(selection, studies=expanded(selection.studies, {cell.study for cell in cells}))
    refuse_unknown(selection, cells)
    return selection


def refuse_unknown(selection: Selection, cells: Sequence[Cell]) -> None:
    _refuse("study", selection.studies if cells else (), [cell.study for cell in cells])
    cells = [cell for cell in cells if not selection.studies or cell.study in selection.studies]
    variants = [cell.variant for cell in cells if cell.variant]
    _refuse("variant", expanded(selection.variants, set(variants)), variants)
    cases = [cell.case or {} for cell in cells]
    _refuse("case key", list(selection.cases), [key for case in cases for key in case])
    for key, texts in selection.cases.items():
        for text in texts:
            if not any(Selection(cases={key: (text,)}).allows_case(case) for case in cases):
                values = ", ".join(dict.fromkeys(spell(case[key]) for case in cases if key in case))
                raise BadInput(f"no case here has {key}={text}; {key} is one of: {values[:200]}")
    if (selection.cases or selection.variants) and not any(map(selection.allows, cells)):
        raise BadInput("no cell matches all of --case and --variant at once")


def _refuse(what: str, asked: Sequence[str], known: Sequence[str]) -> None:
    for name in asked:
        if name not in known:
            raise BadInput(unknown(what, name, known))


def cells_of(study: str, description: Description, profiles: Sequence[str]) -> list[Cell]:
    """Case by case, the reference first."""
    if description.cells:
        return [Cell(study, case, variant) for case, variant in description.cells]
    variants = sorted(description.variants, key=lambda variant: not variant.reference)
    return [
        Cell(study, case, v.name) for profile in profiles for case in description.profiles[profile] for v in variants
    ]


def all_cells(study: str, description: Description) -> frozenset[str]:
    """Ids of the cells of every profile."""
    return frozenset(cell.id for cell in cells_of(study, description, list(description.profiles)))


def coverage_of(study: str, description: Description, profile: str) -> Coverage:
    cells = cells_of(study, description, list(description.profiles))
    advisory = {variant.name for variant in description.variants if variant.advisory}
    loose = {variant.name for variant in description.variants if not variant.deterministic}
    return {
        "default": frozenset(cell.id for cell in cells if not description.on_demand),
        "binding": frozenset(cell.id for cell in cells if cell.variant not in advisory),
        "bitwise": frozenset(cell.id for cell in cells if cell.variant not in loose),
        profile: frozenset(cell.id for cell in cells_of(study, description, [profile])),
    }


def vanished(workload: Workload, study: str, present: frozenset[str], *, untaken: bool = False) -> list[Result]:
    """`untaken`: the study is still there, but does not go to this machine."""
    why = "its study is not among this machine's `studies`" if untaken else "is no longer in the studies"
    return [
        Result(golden.cell, "skipped", f"it has a golden, but {why}", vanished=True, golden=golden.id)
        for golden in workload.goldens
        if golden.cell.study == study
        and golden.cell.id not in present | workload.gone
        and workload.options.selection.allows(golden.cell)
    ]

"""watchd baseline: the goldens."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from watchd.cli.options import (
    AnyMachine,
    Cases,
    Json,
    OneMachine,
    ProjectOption,
    Reason,
    Studies,
    Variants,
    Who,
    argument,
    option,
    selection,
)
from watchd.cli.printing import answer, progress, tell
from watchd.config.project import Project, open_project
from watchd.host.control import user
from watchd.records.builds import Golden, Selection, grouped, spell_case
from watchd.report.documents import cell_json, golden_json
from watchd.report.headline import word_for
from watchd.report.terminal import line, table, word
from watchd.text import phrases
from watchd.text.phrases import count

if TYPE_CHECKING:
    from watchd.goldens.moves import Promotion

app = typer.Typer(no_args_is_help=True, help="List, accept, undo, export and import goldens.")
MOST_ARRAYS = 10
MOST_FILES = 50
NONE_YET = "There is no golden yet; `watchd trigger` records the first."
UNDO = "To undo: watchd baseline rollback"
Folder = Annotated[Path | None, option("--folder DIR", "By default baselines/ in the project.")]


@app.command()
def promote(
    studies: Studies = None,
    run: Annotated[str | None, option("--run ID", "By default the last run that was no side run.")] = None,
    cases: Cases = None,
    variants: Variants = None,
    cells: Annotated[
        list[str] | None, option("--cell ID,...", "Cells' ids, or their first 8 or more characters.")
    ] = None,
    reason: Reason = "",
    who: Who = None,
    machine: AnyMachine = None,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Accept a run's build and outputs as the goldens. Wrong and unstable outputs are refused."""
    from watchd.goldens import moves

    opened = open_project(project)
    ids = [one.strip() for text in cells or () for one in text.split(",")]
    done = moves.promote(opened, selection(studies, cases, variants), run, who or user(), reason, ids, machine)
    document = {
        "accepted": [golden_json(golden) for golden, _ in done.accepted],
        "refused": [cell_json(result.cell) | {"reason": why} for result, why in done.refused],
        "unchanged": done.unchanged,
        "muted": [cell_json(cell) | {"cell": cell.id} for cell in done.muted],
    }
    answer(as_json, document, _promotion_lines(opened, done))
    refused = {word_for(result) for result, _ in done.refused if not result.advisory}
    if refused & {"wrong", "unstable"}:
        raise typer.Exit(1)
    raise typer.Exit(3 if refused or not (done.accepted or done.unchanged) else 0)


def _promotion_lines(project: Project, done: "Promotion") -> Iterator[Text | str]:
    runs = ", ".join(sorted({f"{golden.build.source.label} (run {golden.run})" for golden, _ in done.accepted}))
    yield f"Accepted {count(len(done.accepted), 'cell')} from {runs}." if done.accepted else "Nothing was accepted."
    rows = []
    for golden, result in done.accepted:
        _, change = phrases.time_and_change(result)
        rows.append((_label(project, golden), word(word_for(result)), change))
    yield from table(("", "", ""), rows)
    if done.unchanged:
        yield f"{count(done.unchanged, 'cell')} had this golden already."
    yield from (f"Refused {result.cell.label}: {why}" for result, why in done.refused)
    for cell in done.muted:
        yield f"Left {cell.label} alone: it has a muted finding. To accept it, add --cell {cell.id[:8]}"
    if done.accepted:
        yield UNDO


@app.command("list")
def list_goldens(
    studies: Studies = None,
    cases: Cases = None,
    variants: Variants = None,
    machine: AnyMachine = None,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """List the current goldens."""
    opened = open_project(project)
    goldens = _goldens(opened, selection(studies, cases, variants), machine, history=False)
    rows = ((_label(opened, g), g.build.source.label, phrases.moment(g.time), g.who, g.reason) for g in goldens)
    lines = table(("cell", "source", "since", "by", "reason"), rows, "") or [line(NONE_YET)]
    answer(as_json, {"goldens": [golden_json(golden) for golden in goldens]}, lines)


@app.command()
def show(
    studies: Studies = None,
    cases: Cases = None,
    variants: Variants = None,
    machine: AnyMachine = None,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Show goldens in full: build, machine, outputs, and every earlier move."""
    opened = open_project(project)
    history = _goldens(opened, selection(studies, cases, variants), machine, history=True)
    lines: list[Text | str] = []
    listed = []
    for moves in grouped(history, lambda golden: golden.place).values():
        golden = next((move for move in reversed(moves) if not move.undone), moves[-1])
        lines += [line(golden.cell.label, "bold"), *table(("", ""), _facts(golden, moves))]
        more = {"environment": golden.build.environment, "hardware": golden.machine.hardware}
        listed.append(golden_json(golden) | more | {"history": [golden_json(move) for move in moves]})
    answer(as_json, {"goldens": listed}, lines or [NONE_YET])


def _facts(golden: Golden, moves: list[Golden]) -> Iterator[tuple[str, str]]:
    source, environment, machine = golden.build.source, golden.build.environment, golden.machine
    yield "source", f"{source.label} {source.subject or ''}"
    yield "build", f"{golden.build.id}, Python {environment.python}, {count(len(environment.packages), 'package')}"
    yield "machine", ", ".join([machine.name, *(f"{name} {fact}" for name, fact in machine.hardware.items())])
    for array in golden.capture.output.arrays[:MOST_ARRAYS] if golden.capture.output else ():
        yield f"output {array.name}", f"{array.dtype}{list(array.shape)} sha256 {array.digest[:16]}"
    for move in reversed(moves):
        text = f"{phrases.moment(move.time)}, {move.build.source.label}, by {move.who}"
        text += f": {move.reason}" if move.reason else ""
        yield move.action, text + (f" ({move.undone})" if move.undone else "")


def _goldens(project: Project, chosen: Selection, machine: str | None, *, history: bool) -> list[Golden]:
    from watchd.goldens.moves import chosen_goldens
    from watchd.store.database import open_store

    with open_store(project, machine) as store:
        return sorted(chosen_goldens(store, chosen, history=history), key=_natural_order)


def _label(project: Project, golden: Golden) -> str:
    return golden.cell.label + (f" on {golden.machine.name}" if len(project.machine_names) > 1 else "")


def _natural_order(golden: Golden) -> list[list[str | float]]:
    """By machine, study, case and variant, with rows=2 before rows=10."""
    texts = golden.machine.name, golden.cell.study, spell_case(golden.cell.case), golden.cell.variant or ""
    split = (re.split(r"([0-9]+(?:\.[0-9]+)?)", text) for text in texts)
    return [[float(part) if i % 2 else part for i, part in enumerate(parts)] for parts in split]


@app.command()
def rollback(
    studies: Studies = None,
    cases: Cases = None,
    variants: Variants = None,
    reason: Reason = "",
    who: Who = None,
    machine: AnyMachine = None,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Undo the last promotion, import or retirement. Again goes further back."""
    from watchd.goldens import moves

    opened = open_project(project)
    undone = moves.roll_back(opened, selection(studies, cases, variants), who or user(), reason, machine)
    rows = (
        (_label(opened, move), f"back to {back.build.source.label}" if back else "has no golden now")
        for move, back in undone
    )
    document = {"undone": [golden_json(move) | {"restored": back and golden_json(back)} for move, back in undone]}
    action = undone[0][0].action
    move = {"promote": "promotion", "retire": "retirement"}.get(action, action)
    answer(as_json, document, [f"Undid the {move} of {count(len(undone), 'cell')}.", *table(("", ""), rows)])


@app.command()
def retire(
    studies: Annotated[list[str] | None, argument("[STUDY]...", "By default, the cells that have vanished.")] = None,
    cases: Cases = None,
    variants: Variants = None,
    reason: Reason = "",
    who: Who = None,
    machine: AnyMachine = None,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """End the goldens of cells that are gone. Their history stays."""
    from watchd.goldens import moves

    opened = open_project(project)
    ended = moves.retire(opened, selection(studies, cases, variants), who or user(), reason, machine)
    lines = [f"Retired {count(len(ended), 'cell')}.", *(f"  {_label(opened, golden)}" for golden in ended), UNDO]
    answer(as_json, {"retired": [golden_json(golden) for golden in ended]}, lines)


@app.command()
def rename(
    old: Annotated[str, argument("OLD", "The name that the machine had.")],
    new: Annotated[str, argument("NEW", "The name that it has now.")],
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Give a renamed machine the goldens, history and findings of its former name."""
    from watchd.goldens import renaming

    with progress() as control:
        cells = renaming.rename(open_project(project), control, old, new)
    answer(as_json, {"old": old, "new": new, "cells": cells}, [f"{new} now has the {count(cells, 'golden')} of {old}."])


@app.command()
def export(
    studies: Studies = None,
    sources: Annotated[bool, option("--sources", "Also archive the sources, for commits that may vanish.")] = False,
    include: Annotated[
        list[str] | None, option("--include PATTERN", "Untracked files to archive too; implies --sources.")
    ] = None,
    folder: Folder = None,
    machine: AnyMachine = None,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Write the goldens as stable text, to review and commit."""
    from watchd.goldens import exporting

    opened = open_project(project)
    folder, sources = folder or opened.root / "baselines", sources or bool(include)
    written, exported = exporting.export(opened, selection(studies).studies, folder, sources, include or (), machine)
    archives = {exporting.archive_of(folder, one.source): one for one in exported}
    lines = [f"wrote {path}" for path in written]
    for path, one in archives.items() if sources else ():
        lines += [f"{path.name} holds {count(len(one.held), 'file')}", *(f"  {name}" for name in one.held[:MOST_FILES])]
        lines += [f"  and the others in {path.stem}.txt"] * (len(one.held) > MOST_FILES)
    listed = [{"archive": path, "files": one.held, "withheld": one.withheld} for path, one in archives.items()]
    answer(as_json, {"written": written, "archives": listed if sources else []}, lines)
    for path, one in archives.items():
        label, homeless = one.source.label, (one.source.commit is None or one.source.dirty) and not path.exists()
        if one.source.left_out:
            tell(f"Left out of {label}, as untracked and unused: {', '.join(one.source.left_out)}")
        if one.withheld and (sources or homeless):
            how = exporting.how_to_name(one.withheld)
            tell(f"{label} uses untracked files, which an import needs. Name those that may be shared: {how}")
        elif homeless:
            tell(f"No commit holds the source of {label}; add --sources so that it can be imported.")


@app.command("import")
def import_goldens(
    studies: Studies = None,
    origin: Annotated[str | None, option("--from MACHINE", "Whose goldens, where several were exported.")] = None,
    folder: Folder = None,
    machine: OneMachine = None,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Rebuild exported goldens from their commits or archives, and run them."""
    from watchd.goldens import importing

    opened = open_project(project)
    names, folder = selection(studies).studies, folder or opened.root / "baselines"
    with progress() as control:
        found = importing.import_goldens(opened, opened.machine(machine), control, names, folder, origin)
    counts = Counter(one.outcome for one in found)
    reasons = grouped(
        (one for one in found if one.reason), lambda one: (one.outcome, one.golden.cell.study, one.reason)
    )
    lines = [f"Goldens: {', '.join(f'{number} {outcome}' for outcome, number in counts.items()) or 'none'}."]
    for first, *others in reasons.values():
        more = f" and {count(len(others), 'other cell')}" if others else ""
        lines.append(f"  {first.outcome}: {first.golden.cell.label}{more}: {first.reason}")
    listed = [cell_json(one.golden.cell) | {"outcome": one.outcome, "reason": one.reason} for one in found]
    answer(as_json, {"goldens": listed}, lines)
    raise typer.Exit(1 if counts["differs"] else 3 if counts["failed"] or not found else 0)

"""watchd init and list."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from watchd.admin import scaffold
from watchd.cli.options import Json, OneMachine, Profile, ProfileOption, ProjectOption, Studies, option, selection
from watchd.cli.printing import answer, progress
from watchd.config.project import open_project
from watchd.errors import BadInput
from watchd.records.builds import spell_case
from watchd.records.evidence import Trouble
from watchd.report import terminal
from watchd.text.phrases import count


def init(
    example: Annotated[str | None, option("--example NAME", "A shipped study or example project to copy.")] = None,
    adopt: Annotated[bool, option("--adopt", "Write a study for each benchmark that is already here.")] = False,
    project: Annotated[Path | None, option("--project DIR", "Where; by default here.")] = None,
    as_json: Json = False,
) -> None:
    """Start a project with a small study, a copy of a shipped one, or the benchmarks that are here."""
    root = project or Path()
    where = f" --project {shlex.quote(str(project))}" if project else ""
    if adopt and example is not None:
        raise BadInput("--adopt and --example both say what to start with; choose one")
    if adopt:
        _adopt(root, where, as_json)
        return
    example = scaffold.STARTER if example is None else example
    written = scaffold.init(root, example)
    lines = [f"wrote {path}" for path in written] or ["This project has that study already."]
    named = f" {example}" if scaffold.must_be_named(example) else ""
    answer(as_json, {"written": written}, [*lines, f"Next: watchd trigger{named}{where}"])


def _adopt(root: Path, where: str, as_json: bool) -> None:
    from watchd.admin import adopting

    done = adopting.adopt(root)
    origins = {f"{one.study}.py": f" for {one.path}" for one in done.adopted}
    lines = [f"wrote {path}{origins.get(path.name, '')}" for path in done.written]
    lines += [f"left out {one.path}: {one.reason}" for one in done.left_out]
    answer(as_json, done, [*map(terminal.line, [*lines, *done.notes, f"Next: watchd trigger{where}"])])


def list_studies(
    studies: Studies = None,
    profile: ProfileOption = Profile.quick,
    machine: OneMachine = None,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Show studies, cases and variants, and what would be skipped here."""
    from watchd.run import comparing

    with progress() as control:
        found = comparing.list_studies(open_project(project), machine, control, selection(studies).studies)
    listed, lines = [], []
    for name, study in found.items():
        entry = {"study": name, "on_demand": study.on_demand}
        title = Text.assemble(terminal.line(name, "bold"), " (on demand): " if study.on_demand else ": ")
        if isinstance(study, Trouble):
            listed.append(entry | {"status": study.status, "reason": study.reason, "cases": (), "variants": ()})
            lines.append(Text.assemble(title, terminal.word(study.status), terminal.line(f": {study.reason}")))
            continue
        cases = study.profiles[profile]
        listed.append(entry | {"status": "ok", "reason": None, "cases": cases, "variants": study.variants})
        if study.cells:  # which fill no grid
            listed[-1] |= {"cells": [{"variant": variant, "case": case} for case, variant in study.cells]}
            lines.append(Text.assemble(title, count(len(study.cells), "cell")))
            lines += [terminal.line(f"  {variant} {spell_case(case)}".rstrip()) for case, variant in study.cells]
            continue
        lines.append(Text.assemble(title, f"{count(len(cases), 'case')} in profile {profile}"))
        for variant in study.variants:
            marks = ["reference"] * variant.reference + ["advisory"] * variant.advisory
            marks += [f"skipped: {variant.skip}"] if variant.skip else []
            lines.append(terminal.line(f"  variant {variant.name}" + (f" ({', '.join(marks)})" if marks else "")))
        lines += [terminal.line(f"  case {spell_case(case)}") for case in cases if case]
    answer(as_json, {"studies": listed}, lines)
    raise typer.Exit(3 if any(entry["status"] not in ("ok", "skipped") for entry in listed) else 0)

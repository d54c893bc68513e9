"""init, list, trigger and compare. Commands import what they need late, so that each starts quickly."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from watchd.admin import scaffold
from watchd.cli import common
from watchd.cli.common import (
    Budget,
    Cases,
    Json,
    OneMachine,
    Profile,
    ProfileOption,
    ProjectOption,
    Studies,
    Threshold,
    Variants,
    answer,
    tell,
)
from watchd.config.project import Project, open_project
from watchd.errors import BadInput, unknown
from watchd.files import write_atomically
from watchd.host.control import new_id, now
from watchd.judge.findings.symptoms import CAN_FAIL, FAILING, exit_status
from watchd.records.builds import spell_case
from watchd.records.evidence import Trouble
from watchd.records.requests import Options, Request
from watchd.records.results import RunReport, as_one
from watchd.report import documents, terminal
from watchd.scheduling import queue
from watchd.text.patterns import expanded
from watchd.text.phrases import count

FailOn = Annotated[
    list[str] | None,
    typer.Option(
        "--fail-on",
        metavar="VERDICT,...",
        help=f"Verdicts that give status 1 besides {','.join(FAILING)}. With none among them, only those named.",
    ),
]
Junit = Annotated[
    Path | None, typer.Option("--junit", metavar="FILE", dir_okay=False, help="Also write a JUnit XML report.")
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Also print quantiles, stages, memory and metrics.")]
Ref = Annotated[str | None, typer.Option("--ref", help="Measure this commit, branch or tag.")]


def init(
    example: Annotated[
        str, typer.Option(metavar="NAME", help="A shipped study or example project to copy.")
    ] = scaffold.STARTER,
    project: Annotated[Path | None, typer.Option(metavar="DIR", help="Where; by default here.")] = None,
    as_json: Json = False,
) -> None:
    """Start a project with a small study, or a copy of a shipped one."""
    root = project or Path()
    written = scaffold.init(root, example)
    lines = [f"wrote {path}" for path in written] or ["This project has that study already."]
    named = f" {example}" if scaffold.must_be_named(example) else ""
    where = f" --project {shlex.quote(str(project))}" if project else ""
    answer(as_json, {"written": written}, [*lines, f"Next: watchd trigger{named}{where}"])


def list_studies(
    studies: Studies = None,
    profile: ProfileOption = Profile.quick,
    machine: OneMachine = None,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Show studies, cases and variants, and what would be skipped here."""
    from watchd.run import comparing

    with common.progress() as control:
        found = comparing.list_studies(open_project(project), machine, control, common.selection(studies).studies)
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
        lines.append(Text.assemble(title, f"{count(len(cases), 'case')} in profile {profile}"))
        for variant in study.variants:
            marks = [
                *["reference"] * variant.reference,
                *["advisory"] * variant.advisory,
                *([f"skipped: {variant.skip}"] if variant.skip else []),
            ]
            lines.append(terminal.line(f"  variant {variant.name}" + (f" ({', '.join(marks)})" if marks else "")))
        lines += [terminal.line(f"  case {spell_case(case)}") for case in cases if case]
    answer(as_json, {"studies": listed}, lines)
    raise typer.Exit(
        3 if any(isinstance(study, Trouble) and study.status != "skipped" for study in found.values()) else 0
    )


def trigger(
    studies: Studies = None,
    ref: Ref = None,
    profile: ProfileOption = Profile.quick,
    budget: Budget = None,
    threshold: Threshold = None,
    cases: Cases = None,
    variants: Variants = None,
    machines: Annotated[
        list[str] | None, typer.Option("--machine", metavar="NAME", help="Only these machines; may be repeated.")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Only queue the run, for the daemon.")] = False,
    fail_on: FailOn = None,
    junit: Junit = None,
    verbose: Verbose = False,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Run the studies against their goldens, then store, publish and alert."""
    opened, failing = open_project(project), _failing(fail_on)
    selection, names = common.selection(studies, cases, variants), tuple(sorted(set(machines or ())))
    options = Options(selection, profile.value, budget, threshold, ref, names)
    if detach:
        _detach(opened, options, as_json)
        return
    from watchd.goldens import importing
    from watchd.run import pipeline

    with common.progress() as control, control.catching_signals():
        reports = pipeline.trigger(opened, options, control)
    _print(reports, as_json, verbose, [f"site: {opened.site / 'index.html'}"])
    if passed := [cell for report in reports for cell in importing.passed_over(report, opened.root / "baselines")]:
        tell(
            f"Warning: {count(len(passed), 'cell')} got a first golden from this run, unchecked against the exported "
            "goldens in baselines/. To judge against those: watchd baseline import"
        )
    _conclude(reports, failing, junit)


def _detach(project: Project, options: Options, as_json: bool) -> None:
    from watchd.remote.dispatch import machines_for

    machines_for(project, options)
    source = project.settings.source
    if not (source.repo or source.ref or options.ref):  # otherwise only the run can tell which studies there are
        known = [path.stem for path in (project.root / "studies").glob("[!_]*.py")]
        if stray := next((name for name in expanded(options.selection.studies, known) if name not in known), None):
            raise BadInput(unknown("study", stray, known))
    asked = Request(new_id(), now(), options)
    request, _ = queue.submit(project, asked)
    merged = request.id != asked.id
    answer(
        as_json,
        {"run": request.id, "merged": merged},
        [f"Run {request.id} {'was already' if merged else 'is'} queued."],
    )
    if queue.daemon_of(project) is None:
        tell("No daemon is running: the run waits until `watchd daemon` starts.")


def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="The commit that stands in for the golden.")],
    second: Annotated[
        str | None, typer.Argument(metavar="[B]", help="The candidate; by default the working tree.")
    ] = None,
    studies: Annotated[
        list[str] | None, typer.Option("--study", metavar="NAME", help="Only these studies; may be repeated.")
    ] = None,
    profile: ProfileOption = Profile.quick,
    budget: Budget = None,
    threshold: Threshold = None,
    cases: Cases = None,
    variants: Variants = None,
    machine: OneMachine = None,
    fail_on: FailOn = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a pull-request comment.")] = False,
    junit: Junit = None,
    verbose: Verbose = False,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Pair two commits, or one and the working tree. Records and alerts nothing."""
    from watchd.run import comparing

    if markdown and as_json:
        raise BadInput("--markdown and --json both print to standard output; choose one")
    opened, failing = open_project(project), _failing(fail_on)
    options = Options(common.selection(studies, cases, variants), profile.value, budget, threshold)
    with common.progress() as control:
        report = comparing.compare(opened, machine, control, options, first, second)
    if markdown:
        print(documents.markdown(report), end="")
    else:
        _print([report], as_json, verbose, [])
    _conclude([report], failing, junit)


def _failing(asked: list[str] | None) -> tuple[str, ...]:
    words = [word.strip().lower() for text in asked or () for word in text.split(",") if word.strip()]
    if stray := next((word for word in words if word not in (*CAN_FAIL, "none")), None):
        raise BadInput(f"--fail-on: {unknown('verdict', stray, (*CAN_FAIL, 'none'))}")
    return tuple(words) if "none" in words else (*FAILING, *words)


def _print(reports: Sequence[RunReport], as_json: bool, verbose: bool, footer: list[str]) -> None:
    lines = [] if as_json else terminal.request_report(reports, verbose=verbose)
    answer(as_json, documents.request_json(reports), [*lines, *footer])


def _conclude(reports: Sequence[RunReport], failing: tuple[str, ...], junit: Path | None) -> None:
    if junit:
        write_atomically(junit, documents.junit(reports, failing))
    raise typer.Exit(exit_status(as_one(reports), failing))

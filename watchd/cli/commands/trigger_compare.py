"""watchd trigger and compare."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from watchd.cli.options import (
    Budget,
    Cases,
    Json,
    OneMachine,
    Profile,
    ProfileOption,
    ProjectOption,
    Studies,
    StudiesFrom,
    Threshold,
    Variants,
    argument,
    option,
    selection,
    verdicts,
)
from watchd.cli.printing import answer, progress, tell
from watchd.config.project import Project, open_project
from watchd.errors import BadInput, unknown
from watchd.files import write_atomically
from watchd.host.control import new_id, now
from watchd.judge.findings.symptoms import CAN_FAIL, FAILING, exit_status
from watchd.records.requests import Options, Request
from watchd.records.results import RunReport, as_one
from watchd.report import comment, documents, terminal
from watchd.scheduling import queue
from watchd.text.patterns import expanded
from watchd.text.phrases import count

_FAIL_ON = f"Verdicts that give status 1 besides {','.join(FAILING)}. With none among them, only those named."
FailOn = Annotated[list[str] | None, option("--fail-on VERDICT,...", _FAIL_ON)]
Junit = Annotated[Path | None, option("--junit FILE", "Also write a JUnit XML report.", dir_okay=False)]
OutputsOnly = Annotated[bool, option("--outputs-only", "Check the bits, and time nothing.")]
Verbose = Annotated[bool, option("--verbose -v", "Also print quantiles, stages, memory and metrics.")]
Ref = Annotated[str | None, option("--ref", "Measure this commit, branch or tag.")]


def trigger(
    studies: Studies = None,
    ref: Ref = None,
    profile: ProfileOption = Profile.quick,
    budget: Budget = None,
    threshold: Threshold = None,
    cases: Cases = None,
    variants: Variants = None,
    machines: Annotated[list[str] | None, option("--machine NAME", "Only these machines; may be repeated.")] = None,
    detach: Annotated[bool, option("--detach", "Only queue the run, for the daemon.")] = False,
    outputs_only: OutputsOnly = False,
    fail_on: FailOn = None,
    junit: Junit = None,
    verbose: Verbose = False,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Run the studies against their goldens, then store, publish and alert."""
    opened, failing = open_project(project), failing_verdicts(fail_on)
    chosen, names = selection(studies, cases, variants), tuple(sorted(set(machines or ())))
    options = Options(chosen, profile.value, budget, threshold, ref, names, outputs_only)
    if detach:
        _detach(opened, options, as_json)
        return
    from watchd.run import pipeline

    with progress() as control, control.catching_signals():
        reports = pipeline.trigger(opened, options, control)
    print_reports(reports, as_json, verbose, [f"site: {opened.site / 'index.html'}"])
    warn_of_first_goldens(opened, reports)
    conclude(reports, failing, junit)


def warn_of_first_goldens(project: Project, reports: Sequence[RunReport]) -> None:
    """They may hold a regression that goldens kept elsewhere would have shown."""
    from watchd.goldens import importing

    if passed := [cell for report in reports for cell in importing.passed_over(report, project.root / "baselines")]:
        tell(
            f"Warning: {count(len(passed), 'cell')} got a first golden from this run, unchecked against the exported "
            "goldens in baselines/. To judge against those: watchd baseline import"
        )
    first = [cell for report in reports for cell in importing.first_goldens(report)]
    if first and (elder := importing.elder_worktree(project)):
        folder = ["--folder", str(project.state / "exported")]
        export = shlex.join(["watchd", "baseline", "export", "--project", str(elder), "--sources", *folder])
        take = shlex.join(["watchd", "baseline", "import", "--project", str(project.root), *folder])
        tell(
            f"Warning: {count(len(first), 'cell')} got a first golden from this run, unchecked against the goldens "
            f"of the git worktree {elder}. To judge against those: {export} && {take}"
        )


def _detach(project: Project, options: Options, as_json: bool) -> None:
    from watchd.builds.studies import studies_in
    from watchd.remote.dispatch import machines_for

    machines_for(project, options)
    source = project.settings.source
    if not (source.repo or source.ref or options.ref):  # otherwise only the run can tell which studies there are
        known = studies_in(project.root)
        if (
            stray := next((name for name in expanded(options.selection.studies, known) if name not in known), None)
        ) is not None:
            raise BadInput(unknown("study", stray, known))
    asked = Request(new_id(), now(), options)
    request, _ = queue.submit(project, asked)
    merged = request.id != asked.id
    queued = f"Run {request.id} {'was already' if merged else 'is'} queued."
    answer(as_json, {"run": request.id, "merged": merged}, [queued])
    if queue.daemon_of(project) is None:
        tell("No daemon is running: the run waits until `watchd daemon` starts.")


def compare(
    first: Annotated[str, argument("A", "The commit that stands in for the golden.")],
    second: Annotated[str | None, argument("[B]", "The candidate; by default the working tree.")] = None,
    studies: Annotated[list[str] | None, option("--study NAME", "Only these studies; may be repeated.")] = None,
    profile: ProfileOption = Profile.quick,
    budget: Budget = None,
    threshold: Threshold = None,
    cases: Cases = None,
    variants: Variants = None,
    machine: OneMachine = None,
    studies_from: StudiesFrom = None,
    outputs_only: OutputsOnly = False,
    fail_on: FailOn = None,
    markdown: Annotated[bool, option("--markdown", "Print a pull-request comment.")] = False,
    junit: Junit = None,
    verbose: Verbose = False,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Pair two commits, or one and the working tree. Records and alerts nothing."""
    from watchd.run import comparing

    if markdown and as_json:
        raise BadInput("--markdown and --json both print to standard output; choose one")
    opened, failing = open_project(project), failing_verdicts(fail_on)
    chosen = selection(studies, cases, variants)
    options = Options(chosen, profile.value, budget, threshold, outputs_only=outputs_only, studies_from=studies_from)
    with progress() as control:
        report = comparing.compare(opened, machine, control, options, first, second)
    if markdown:
        print(comment.markdown(report, options), end="")
    else:
        print_reports([report], as_json, verbose, [])
    conclude([report], failing, junit)


def failing_verdicts(asked: list[str] | None) -> tuple[str, ...]:
    words = verdicts(asked, (*CAN_FAIL, "none"), "verdict")
    return words if "none" in words else (*FAILING, *words)


def print_reports(reports: Sequence[RunReport], as_json: bool, verbose: bool, footer: list[str]) -> None:
    lines = [] if as_json else terminal.request_report(reports, verbose=verbose)
    answer(as_json, documents.request_json(reports), [*lines, *footer])


def conclude(reports: Sequence[RunReport], failing: tuple[str, ...], junit: Path | None) -> None:
    if junit:
        write_atomically(junit, documents.junit(reports, failing))
    raise typer.Exit(exit_status(as_one(reports), failing))

"""watchd explain."""

import shlex
from typing import Annotated

import typer
from rich.text import Text

from watchd.cli.options import (
    AnyMachine,
    Budget,
    Cases,
    Json,
    Profile,
    ProfileOption,
    ProjectOption,
    StudiesFrom,
    Threshold,
    Variants,
    argument,
    option,
    selection,
)
from watchd.cli.printing import answer, progress
from watchd.config.project import Project, open_project
from watchd.errors import BadInput, unknown
from watchd.judge.findings.symptoms import FAILING, exit_status, symptoms_of, worst_first
from watchd.records.builds import Selection, grouped
from watchd.records.requests import Options
from watchd.report import documents, explanations, terminal
from watchd.report.headline import headline, reproduce_command
from watchd.text.patterns import expanded


def explain(
    study: Annotated[str, argument("STUDY", "A name, or a pattern with *.")],
    first: Annotated[str | None, argument("[A]", "A commit to measure against; by default, open findings.")] = None,
    second: Annotated[str | None, argument("[B]", "The candidate; by default the working tree.")] = None,
    profile: ProfileOption = Profile.quick,
    budget: Budget = None,
    threshold: Threshold = None,
    cases: Cases = None,
    variants: Variants = None,
    machine: AnyMachine = None,
    studies_from: StudiesFrom = None,
    outputs_only: Annotated[bool, option("--outputs-only", "Of two commits, explain only the bits.")] = False,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Say where a study got slower or its bits changed: for its open findings, or between two commits."""
    from watchd.run import comparing

    opened, chosen = open_project(project), selection([study], cases, variants)
    if first is None:
        if budget or threshold or outputs_only or studies_from or profile != Profile.quick:
            raise BadInput("without a commit nothing is measured, so only --case, --variant and --machine apply")
        _open_findings(opened, chosen, machine, as_json)
        return
    options = Options(
        chosen, profile.value, budget, threshold, outputs_only=outputs_only, studies_from=studies_from, explain="full"
    )
    with progress() as control:
        report = comparing.compare(opened, machine, control, options, first, second)
    verdict, tone = headline(report)
    lines = [terminal.line(verdict, terminal.TONES[tone]), *map(terminal.line, filter(None, [report.run.reason]))]
    for result in report.results:
        lines += explanations.in_full(result, FAILING)
        lines += [terminal.line(f"{result.status} {result.cell.label}: {result.reason}")] * (result.status != "ok")
    answer(as_json, documents.request_json([report]), lines)
    raise typer.Exit(exit_status(report))


def _open_findings(project: Project, chosen: Selection, machine: str | None, as_json: bool) -> None:
    from watchd.builds.studies import studies_in
    from watchd.store import alerts, runs
    from watchd.store.database import open_store

    documented, lines = [], list[Text]()
    with open_store(project, machine) as store:
        known = sorted({*runs.measured_studies(store), *studies_in(project.root)})
        studies = tuple(expanded(chosen.studies, known))
        if stray := next((name for name in studies if name not in known), None):
            raise BadInput(unknown("study", stray, known))
        chosen = Selection(studies, chosen.cases, chosen.variants)
        findings = [one for one in alerts.findings(store, machine) if chosen.allows(one.symptom.cell)]
        findings = sorted(
            (f for f in findings if explanations.explainable(f.symptom)), key=lambda f: worst_first(f.symptom)
        )
        for (name, cell), own in grouped(findings, lambda one: (one.run, one.symptom.cell.id)).items():
            run = runs.named_run(store, name)
            for _, result in runs.results_of(store, {name: [cell]}):
                more = {"run": run.id, "machine": run.machine.name, "findings": [one.id for one in own]}
                documented.append(documents.result_json(result) | more)
                lines += explanations.in_full(result, [one.symptom.kind for one in own])
                lines.append(terminal.line(f"    from run {run.id} on {run.machine.name}", "dim"))
                if not all(one.explanation for one in symptoms_of(result) if explanations.explainable(one)):
                    lines += _again(reproduce_command(run, own[0].symptom))
    answer(as_json, {"results": documented}, lines[1:] or ["No open finding is about its time or its bits."])


def _again(command: str) -> list[Text]:
    """The command that measures a finding again, turned into one that explains it."""
    match shlex.split(command):
        case ["watchd", "compare", first, second, "--study", study, *rest]:
            again = shlex.join(["watchd", "explain", study, first, second, *rest])
            return [terminal.line(f"    To look again, with more time: {again}")]
    return []

"""watchd bisect: the commit to blame."""

from typing import Annotated

import typer

from watchd.cli.options import (
    Budget,
    Cases,
    Json,
    Profile,
    ProjectOption,
    StudiesFrom,
    Threshold,
    Variants,
    selection,
    verdicts,
)
from watchd.cli.printing import answer, progress
from watchd.config.project import open_project
from watchd.errors import BadInput
from watchd.records.bisections import BISECTED, BisectRequest
from watchd.records.requests import Options
from watchd.report.terminal import TONES, line

STATUS = {"same": 0, "inconclusive": 3, "failed": 3, "stopped": 3}
TONE = {"found": "bad", "spread": "bad", "failed": "bad", "same": "good"}


def bisect(
    study: Annotated[str, typer.Argument(metavar="STUDY", show_default=False)],
    good: Annotated[
        str | None, typer.Option(metavar="REF", help="A commit from before the change; by default the golden's.")
    ] = None,
    bad: Annotated[
        str | None,
        typer.Option(metavar="REF", help="One that has it; by default the open finding's, or the watched one."),
    ] = None,
    profile: Annotated[
        Profile | None, typer.Option(case_sensitive=False, help="Which grid; by default the finding's, or quick.")
    ] = None,
    budget: Budget = None,
    threshold: Threshold = None,
    cases: Cases = None,
    variants: Variants = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(metavar="VERDICT,...", help=f"What makes a commit bad. By default {','.join(BISECTED)}."),
    ] = None,
    machine: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where; by default the finding's, the local one or the only one.")
    ] = None,
    studies_from: StudiesFrom = None,
    restart: Annotated[bool, typer.Option("--restart", help="Forget what an interrupted try measured.")] = False,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Find the first commit that is slower, or those that changed bits. --budget holds for each pairing of commits."""
    from watchd.bisection import bisecting, requests
    from watchd.report import bisections as report

    if any(ref is not None and not ref.strip() for ref in (good, bad)):
        raise BadInput("--good and --bad can't be empty; leave the option out for its default")
    opened, chosen = open_project(project), selection([study], cases, variants)
    asked = verdicts(fail_on, BISECTED, "verdict to bisect") or BISECTED
    wanted = BisectRequest(chosen.studies[0], good, bad, tuple(k for k in BISECTED if k in asked), machine=machine)
    options = Options(chosen, (profile or Profile.quick).value, budget, threshold, studies_from=studies_from)
    wanted, options = requests.completed(opened, wanted, options, profile)
    with progress() as control, control.catching_signals():
        found = bisecting.bisect(opened, control, options, wanted, restart=restart)
    lines = [line(report.headline(found), TONES[TONE.get(found.outcome, "unsure")])]
    lines += [line("The same command goes on from here.")] * (found.outcome == "stopped")
    for number, paragraph in enumerate(report.paragraphs(found)):
        lines += map(line, [""] * bool(number) + paragraph)
    answer(as_json, report.bisection_json(found), [*lines, line(""), line(report.footer(found), "dim")])
    raise typer.Exit(STATUS.get(found.outcome, 1))

"""watchd alerts: triage."""

from typing import Annotated

import typer
from rich.text import Text

from watchd.cli.options import AnyMachine, Json, ProjectOption, Reason, Who, argument, expiry, option
from watchd.cli.printing import answer
from watchd.config.project import Project, open_project
from watchd.errors import BadInput, unknown
from watchd.host.control import now, user
from watchd.judge.findings.culprits import culprit_of
from watchd.judge.findings.following import silencing
from watchd.judge.findings.symptoms import worst_first
from watchd.records.alerts import Finding, Silence
from watchd.records.bisections import Culprit
from watchd.report.bisections import culprit_line
from watchd.report.documents import finding_json
from watchd.report.messages import trial_message
from watchd.report.terminal import line, word
from watchd.text.phrases import count, moment

app = typer.Typer(no_args_is_help=True, help="List, acknowledge and mute findings; test the webhooks.")
Until = Annotated[str | None, option("--for --until WHEN", "When it ends: 12h, 3d, 2w, or a date.")]


def _describe(silence: Silence) -> str:
    until = f" until {moment(silence.until)}" if silence.until else ""
    reason = f": {silence.reason}" if silence.reason else ""
    return f"{'muted' if silence.kind == 'mute' else 'acknowledged'} by {silence.who}{until}{reason}"


@app.command("list")
def list_findings(
    closed: Annotated[bool, option("--all", "Closed findings too.")] = False,
    machine: AnyMachine = None,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """List open findings, worst first, and the mutes in force."""
    from watchd.store import alerts
    from watchd.store.bisections import answered_bisections
    from watchd.store.database import open_store

    opened = open_project(project)
    with open_store(opened, machine) as store:
        findings, silences = alerts.findings(store, closed_too=closed), alerts.silences(store)
        bisections = answered_bisections(store)
    findings.sort(key=lambda finding: (finding.closed is not None, worst_first(finding.symptom)))
    mutes = [silence for silence in silences if silence.kind == "mute" and silence.in_force(now())]
    listed = [(finding, silencing(finding, silences, now()), culprit_of(finding, bisections)) for finding in findings]
    lines: list[Text | str] = [count(sum(finding.closed is None for finding in findings), "open finding")]
    lines += [text for one in listed for text in _finding_lines(opened, *one)]
    lines += [f"{mute.target} is {_describe(mute)}" for mute in mutes]
    answer(as_json, {"findings": [finding_json(*one) for one in listed], "mutes": mutes}, lines)


def _finding_lines(project: Project, finding: Finding, silences: list[Silence], culprit: Culprit | None) -> list[Text]:
    symptom, facts = finding.symptom, [f"since {moment(finding.opened)}"]
    if project.settings.machine:
        facts.insert(0, f"on {finding.machine}")
    if finding.closed:
        facts.append(f"{finding.ending} {moment(finding.closed)}")
    elif finding.clear_runs:
        facts.append("one clear run since")
    indent = " " * (len(finding.id) + 2)
    return [
        Text.assemble(f"{finding.id}  ", word(symptom.kind), " ", line(symptom.cell.label or "the whole run", "bold")),
        line(indent + symptom.text),
        *([line(indent + culprit_line(culprit))] if culprit else []),
        line(indent + "; ".join([*facts, *map(_describe, silences)]), "dim"),
    ]


@app.command()
def ack(
    findings: Annotated[list[str], argument("FINDING...", "Ids from `watchd alerts list`.")],
    reason: Reason = "",
    until: Until = None,
    who: Who = None,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Say that a finding is known. It is announced again only if it gets clearly worse, recovers, or outlasts this."""
    from watchd.alerts import triage

    _print(triage.acknowledge(open_project(project), findings, who or user(), reason, expiry(until)), as_json)


@app.command()
def mute(
    pattern: Annotated[str, argument("PATTERN", "STUDY, STUDY/VARIANT or a finding's id; * matches anything.")],
    reason: Reason = "",
    until: Until = None,
    who: Who = None,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Announce nothing about these cells. What is still open when this ends is announced then."""
    from watchd.alerts import triage

    _print(triage.mute(open_project(project), pattern, who or user(), reason, expiry(until)), as_json)


@app.command()
def unmute(
    name: Annotated[str, argument("PATTERN", "As it was muted, or a finding's whole id.")],
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """End a mute or an acknowledgement now."""
    from watchd.alerts import triage

    lifted = triage.lift(open_project(project), name)
    answer(as_json, {"silences": lifted}, [f"{silence.target} is no longer silenced." for silence in lifted])


def _print(silences: list[Silence], as_json: bool) -> None:
    answer(as_json, {"silences": silences}, [f"{silence.target} is {_describe(silence)}" for silence in silences])


@app.command()
def test(
    names: Annotated[list[str] | None, argument("[WEBHOOK]...", "By default, all.")] = None,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Send a test message to each webhook, once."""
    import anyio

    from watchd.alerts.delivery import note_repair, send, unusable
    from watchd.store.alerts import new_delivery

    opened = open_project(project)
    known = {webhook.label: webhook for webhook in opened.settings.webhook}
    if not known:
        raise BadInput("watchd.toml has no [[webhook]]")
    if strays := [name for name in names or () if name not in known]:
        raise BadInput(unknown("webhook", strays[0], known))
    errors = {}
    for name in names or known:
        message = new_delivery(None, name, trial_message(known[name].kind, opened.home_name, now()))
        errors[name] = unusable(known[name])
        if errors[name] is None:
            message = anyio.run(send, opened, known[name], message)
            errors[name] = message.error
        if message.state == "delivered":
            note_repair(opened, message)
    tried = [{"name": name, "delivered": error is None, "error": error} for name, error in errors.items()]
    answer(as_json, {"webhooks": tried}, [f"{name}: {error or 'delivered'}" for name, error in errors.items()])
    raise typer.Exit(3 if any(errors.values()) else 0)

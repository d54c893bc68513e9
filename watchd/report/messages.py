"""A run's one message, for Slack or as JSON: worst first, and small enough to arrive."""

import html
import json
import shlex
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain
from typing import Any

from watchd.judge.findings.symptoms import worst_first
from watchd.records.alerts import Finding, Notice, Symptom
from watchd.records.builds import fields_of
from watchd.records.results import Run
from watchd.report.accepting import ACCEPTABLE, accept_command, ack_command, offers
from watchd.report.documents import symptom_json
from watchd.report.headline import commit_range, reproduce_command, retire_command
from watchd.report.page_paths import run_page
from watchd.text import phrases

# Slack takes 50 blocks, 3,000 characters in a text and 150 in a header; a reader takes fewer.
SLACK_LINES = 10
SLACK_MACHINES = 4
SLACK_OFFERS = 6
SLACK_COMMAND = 700  # a command that was cut short would name the wrong cells
SLACK_TEXT = 3000
SLACK_HEADER = 150
FALLBACK_TEXT = 700  # of each block, so that all fit in one of Mattermost's posts
JSON_LINES = 500
ACKNOWLEDGED = ("step", "unwatched")  # no golden moves: these are accepted by a word
Part = dict[str, Any]  # a text object of Slack's
_EVENTS = {
    "new": "{kind}",
    "worse": "{kind} (further than announced)",
    "still open": "{kind} (still open)",
    "recovered": "recovered from {kind}",
}
# These have no interval, so `worse` means that their mark or their extent changed.
_AGAIN = {
    "changed": "changed again",
    **dict.fromkeys(("wrong", "unstable", "hardware"), "{kind} (changed again)"),
    **dict.fromkeys(("broken", "failed", "unfinished", "incomparable", "skipped"), "{kind} (for another reason)"),
    "unwatched": "unwatched (more cells)",
}


def message_for(
    kind: str, runs: Sequence[Run], notices: Sequence[Notice], site: str, known: Sequence[Finding] = ()
) -> str:
    """`runs` are those of one request, a machine each. The one with the worst finding leads.

    `known` are all open findings, since a command accepts those of its cells that this message leaves out, too.
    """
    ordered = in_order(notices)
    by_id = {run.id: run for run in runs}
    told = {notice.run: by_id[notice.run] for notice in ordered}
    return _slack(told, ordered, site, known) if kind == "slack" else _json(told, ordered, site)


def in_order(notices: Sequence[Notice]) -> list[Notice]:
    """Worst first, and recoveries last."""
    return sorted(notices, key=lambda notice: (notice.event == "recovered", worst_first(notice.symptom)))


def counted(notices: Sequence[Notice]) -> str:
    counts = Counter("recovered" if notice.event == "recovered" else notice.symptom.kind for notice in notices)
    return ", ".join(f"{number} {word}" for word, number in counts.items())


def _link(site: str, run: Run) -> str:
    return f"{site.rstrip('/')}/{run_page(run.id)}"


def trial_message(kind: str, machine: str, time: datetime) -> str:
    text = f"watchd: a test message from {machine}. Alerts will arrive here."
    if kind == "slack":  # with each kind of block that an alert has
        command = command_text("Open findings", "watchd alerts list")
        return slack_message(text, "watchd: a test", [command], [[plain(text)]])
    return _bare_message(kind, "watchd.test", machine, text, time)


def outage_message(kind: str, machine: str, trouble: str | None, time: datetime) -> str:
    """That the daemon can't run its queue, or with no `trouble`, that it can again."""
    if trouble is None:
        return _bare_message(kind, "watchd.up", machine, f"watchd on {machine}: runs work again.", time)
    text = f"watchd on {machine}: nothing is being measured, since {trouble}. The daemon's log has the cause."
    return _bare_message(kind, "watchd.down", machine, text, time)


def upload_message(kind: str, machine: str, trouble: str | None, time: datetime) -> str:
    """That the site could not be uploaded, or with no `trouble`, that it was again."""
    event = "watchd.upload.recovered" if trouble is None else "watchd.upload.failed"
    text = f"watchd on {machine}: {trouble or 'the site is up to date again.'}"
    return _bare_message(kind, event, machine, text, time)


def _bare_message(kind: str, event: str, machine: str, text: str, time: datetime) -> str:
    if kind == "slack":
        return json.dumps({"text": escape(text, SLACK_TEXT), "mrkdwn": False})
    return json_message(event, time, {"machine": machine, "summary": text})


def json_message(event: str, time: datetime, data: dict[str, Any]) -> str:
    return json.dumps({"type": event, "timestamp": time.isoformat(), "data": data})


def _summary(runs: Mapping[str, Run], notices: Sequence[Notice]) -> str:
    names = sorted(run.machine.name for run in runs.values())
    where = ", ".join(names) if len(names) <= SLACK_MACHINES else f"{len(names)} machines"
    return f"watchd on {where}: {counted(notices)}"


def _open(run: Run, notices: Sequence[Notice]) -> list[Notice]:
    return [notice for notice in notices if notice.run == run.id and notice.event != "recovered"]


def _commands(run: Run, notices: Sequence[Notice]) -> tuple[str | None, str | None]:
    """To reproduce the run's worst finding, and to accept all of these that can be."""
    own = _open(run, notices)
    acceptable = [one.symptom.cell for one in own if one.symptom.kind in ACCEPTABLE]
    # A fall in accuracy is never accepted along with something else.
    fallen = [one.symptom.cell for one in own if one.symptom.less_accurate]
    acceptable = [cell for cell in acceptable if cell not in fallen] or acceptable
    retire = retire_command(run) if any(one.symptom.kind == "vanished" for one in own) else None
    steps = [one.finding for one in own if one.symptom.kind in ACKNOWLEDGED]
    ack = f"watchd alerts ack {' '.join(steps)}" if 0 < len(steps) <= SLACK_LINES else None
    reproduce = _reproduce(run, own[0].symptom) if own else None
    return reproduce, accept_command(run, acceptable) if acceptable else retire or ack


def _accept_one(run: Run, notice: Notice) -> str | None:
    symptom = notice.symptom
    if notice.event == "recovered" or symptom.kind not in (*ACCEPTABLE, *ACKNOWLEDGED):
        return None
    return accept_command(run, [symptom.cell]) if symptom.kind in ACCEPTABLE else ack_command(notice.finding)


def _offers(run: Run, notices: Sequence[Notice], known: Sequence[Finding]) -> list[tuple[str, str]]:
    """What each command accepts, and the command."""
    own = _open(run, notices)
    events = {one.symptom.key: one.event for one in own}
    cells = {one.symptom.cell.id for one in own if one.symptom.kind in ACCEPTABLE}
    shown = (one.symptom for one in known if one.run == run.id and one.symptom.cell.id in cells)
    symptoms = [*(one.symptom for one in own), *(symptom for symptom in shown if symptom.key not in events)]
    grouped = offers(run, symptoms, onset=lambda symptom: events.get(symptom.key))
    found = [(offer.what, offer.command) for offer in grouped]
    found += [("that the vanished cells are gone", retire_command(run))] * any(
        o.symptom.kind == "vanished" for o in own
    )
    return found + [(f"finding {o.finding}", ack_command(o.finding)) for o in own if o.symptom.kind in ACKNOWLEDGED]


def _reproduce(run: Run, symptom: Symptom) -> str:
    """A step lies in the past: pair the commits on its two sides, or if they are not to blame, show it."""
    if symptom.between is None:
        return reproduce_command(run, symptom)
    if symptom.cause == "code" and all(source.commit and not source.dirty for source in symptom.between):
        return reproduce_command(*_at_step(run, symptom))
    return shlex.join(["watchd", "changes", *filter(None, [symptom.cell.study]), "--worse"])


def _at_step(run: Run, symptom: Symptom) -> tuple[Run, Symptom]:
    """As if the source after the step had been paired with the one before it."""
    assert run.build and symptom.between
    before, after = symptom.between
    return replace(run, build=replace(run.build, source=after)), replace(symptom, golden=before)


def _commits(run: Run, symptom: Symptom) -> str | None:
    if symptom.between is None:
        return commit_range(run, symptom)
    before, after = symptom.between
    return f"{after.label} before and after" if before.digest == after.digest else commit_range(*_at_step(run, symptom))


def _json(runs: Mapping[str, Run], notices: Sequence[Notice], site: str) -> str:
    lead = runs[notices[0].run]
    findings = [
        symptom_json(notice.symptom)
        | fields_of(notice.symptom, "change", "low", "high", "cause")
        | {
            "id": notice.finding,
            "run": notice.run,
            "machine": runs[notice.run].machine.name,
            "event": notice.event,
            "accept": _accept_one(runs[notice.run], notice),
            "figure": notice.symptom.subject or None,
            "golden_commit": notice.symptom.golden and notice.symptom.golden.commit,
            "between": notice.symptom.between and [source.commit for source in notice.symptom.between],
        }
        for notice in notices[:JSON_LINES]
    ]
    each = [
        {"run": run.id, "machine": run.machine.name, "url": _link(site, run)}
        | dict(zip(("reproduce", "accept"), _commands(run, notices), strict=True))
        for run in runs.values()
    ]
    data = {
        **each[0],
        "commit": next((run.build.source.commit for run in runs.values() if run.build), None),
        "summary": _summary(runs, notices),
        "runs": each,
        "findings": findings,
        "more": len(notices) - len(findings),
    }
    return json_message("watchd.run", lead.finished or lead.started, data)


def _slack(runs: Mapping[str, Run], notices: Sequence[Notice], site: str, known: Sequence[Finding]) -> str:
    summary, several = _summary(runs, notices), len(runs) > 1
    texts = [plain(_notice_text(runs[notice.run], notice, several)) for notice in notices[:SLACK_LINES]]
    if len(notices) > SLACK_LINES:
        texts.append(plain(f"and {len(notices) - SLACK_LINES} more; `watchd alerts list` has all"))
    shown = list(runs.values())[:SLACK_MACHINES]
    if reproduce := _commands(shown[0], notices)[0]:
        texts.append(command_text("Reproduce", phrases.printable(reproduce)))
    offered = [(run, *offer) for run in shown for offer in _offers(run, notices, known)]
    fitting = [one for one in offered if len(one[2]) <= SLACK_COMMAND][:SLACK_OFFERS]
    for run, what, command in fitting:
        texts.append(plain(phrases.printable(f"If intended, accept {what}" + f" on {run.machine.name}" * several)))
        texts.append(command_text("Accept", phrases.printable(command)))
    if len(fitting) < len(offered):
        texts.append(plain("The run's page has the commands that accept the others."))
    return slack_message(summary, summary, texts, [_context(run, _link(site, run)) for run in shown])


def slack_message(summary: str, header: str, sections: Sequence[Part], contexts: Sequence[Sequence[Part]]) -> str:
    """Mattermost shows only `text`, as Markdown with live mentions. So that repeats the blocks, indented as code."""
    blocks = [
        {"type": "header", "text": plain(header, SLACK_HEADER)},
        *({"type": "section", "text": part} for part in sections),
        *({"type": "context", "elements": parts} for parts in contexts),
    ]
    code, links = list[str](), list[str]()
    for part in chain(sections, *contexts):
        if part["type"] == "plain_text":
            code.append(escape(html.unescape(part["text"]), FALLBACK_TEXT))
        else:  # users' own < is escaped
            (links if part["text"].startswith("<") else code).append(part["text"])
    title = escape(summary, SLACK_TEXT).replace("@", "@\u200b")
    text = "\n\n".join([title, textwrap.indent("\n\n".join(code), "    "), *links])
    return json.dumps({"text": text, "mrkdwn": False, "blocks": blocks})


def _context(run: Run, link: str) -> list[Part]:
    source = run.build and run.build.source
    facts = f"run {run.id}, profile {run.profile}"
    facts += f", at {source.label} {source.subject or ''}".rstrip() if source else ""
    page = escape(link.replace("|", "%7C"), SLACK_TEXT - 30)
    shown = _marked(f"<{page}|Open the run's page>") if link.startswith("http") else plain(link)
    return [shown, plain(phrases.printable(facts))]


def _notice_text(run: Run, notice: Notice, name_machine: bool) -> str:
    symptom = notice.symptom
    again = _AGAIN.get(symptom.kind) if notice.event == "worse" else None
    title = (again or _EVENTS[notice.event]).format(kind=symptom.kind)
    title += ", and less accurate" * (symptom.less_accurate and notice.event != "recovered")
    title += f" on {run.machine.name}" if name_machine else ""
    title += f": {phrases.shorten(symptom.cell.label, 300)}" if symptom.cell.study else ""
    where = ", ".join(filter(None, (_commits(run, symptom), f"finding {notice.finding}")))
    told = (title, symptom.text, *filter(None, [symptom.explanation]), where)
    lines = (title, f"it was: {symptom.text}") if notice.event == "recovered" else told
    return "\n".join(map(phrases.printable, lines))


def command_text(name: str, command: str) -> Part:
    if "`" in command:  # Slack has no way to escape one inside code
        return plain(f"{name}: {command}")
    return _marked(f"{name}: `{escape(command, SLACK_TEXT - 20)}`")


def plain(text: str, most: int = SLACK_TEXT) -> Part:
    return {"type": "plain_text", "text": escape(text, most), "emoji": False}


def _marked(text: str) -> Part:
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def escape(text: str, most: int) -> str:
    """Cut before escaping, so that no entity is cut in two."""
    length = most
    while True:
        escaped = html.escape(phrases.shorten(text, length), quote=False)
        if len(escaped.encode("utf-16-le", "replace")) <= 2 * most:  # Slack counts an emoji as two
            return escaped
        length = length * 3 // 4

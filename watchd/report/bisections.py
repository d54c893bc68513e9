"""A bisection in words and as JSON, for the terminal and for the follow-up to an alert."""

import math
import shlex
from collections.abc import Sequence
from statistics import median
from typing import Any

from watchd.records.alerts import Finding
from watchd.records.bisections import Answer, Bisection, Culprit, Pairing, Part, Target
from watchd.records.builds import fields_of
from watchd.report import messages
from watchd.report.documents import cell_json
from watchd.report.headline import tally
from watchd.text import phrases

MOST_SHOWN = 8
MOST_SENT = 500
_IS = {"wrong": "whose outputs are wrong", "changed": "whose bits changed", "slower": "that is slower"}
_CHANGE = {"wrong": "fault", "changed": "change of bits", "slower": "slowdown"}
_PARTS = {
    "commit": "against its parent",
    "merge": "the merge itself, not a commit that it brings in",
    "hidden": "they could not be told apart",
    "stretch": "confirmed, but not narrowed to a commit",
    "unsure": "not confirmed",
    "creep": "too small for a verdict",
}
_ENDS = {
    "same": "Nothing to bisect",
    "inconclusive": "Nothing was bisected",
    "failed": "The bisection failed",
    "stopped": "Stopped early",
}


def headline(bisection: Bisection) -> str:
    if bisection.outcome in _ENDS:
        return f"{_ENDS[bisection.outcome]}: {bisection.reason}" if bisection.reason else "Not finished"
    return _verdict(bisection.answers[0])


def _verdict(answer: Answer) -> str:
    kind, number = answer.targets[0].kind, phrases.count(len(answer.suspects), "commit")
    first = answer.commit and f"{answer.commit[:8]} is the first commit {_IS.get(kind, 'that is worse')}"
    change = _CHANGE.get(kind, "change")
    if kind == "changed" and answer.outcome == "spread" and answer.commit:
        share = next(_share(part) for part in answer.parts if part.commit == answer.commit)
        first = f"{answer.commit[:8]} changes them most" + (f", by {share}" if share else "")
    return {
        "found": f"{first}",
        "range": f"No commit could be confirmed: the {change} lies within {number}",
        "spread": f"The {change} is spread over several commits" + (f"; {first}" if first else ""),
        "diverged": "The bad commit is no worse than its fork from the good one: the difference lies on the good side",
        "stopped": f"So far, the {change} probably lies within {number}",
    }[answer.outcome]


def culprit_line(culprit: Culprit) -> str:
    if culprit.commit is None:
        hashes = " ".join(commit[:8] for commit in culprit.suspects[:MOST_SHOWN])
        more = " …" * (len(culprit.suspects) > MOST_SHOWN)
        return f"Bisected to {phrases.count(len(culprit.suspects), 'suspect')}: {hashes}{more}"
    words = (culprit.commit[:8], culprit.subject, culprit.author and f"({culprit.author})")
    return f"Bisected to {' '.join(filter(None, words))}" + ", among others" * (culprit.outcome == "spread")


def paragraphs(bisection: Bisection) -> list[list[str]]:
    """What follows the headline."""
    found: list[list[str]] = []
    for answer in bisection.answers:
        lines = [] if _verdict(answer) == headline(bisection) and not found else [_verdict(answer)]
        for part in answer.parts:
            lines += _commit_lines(bisection, part.suspects)
            lines += [f"    {_share(part)}"] if part.share is not None and len(answer.parts) > 1 else []
            lines.append(f"    {_measured(part)} ({_PARTS[part.state]})")
        lines += [] if answer.parts else _commit_lines(bisection, answer.suspects)
        found.append([*lines, "Between the two ends:", *_target_lines(answer.targets)])
    if bisection.left:
        found.append(["Not bisected; --case and --variant choose among these:", *_target_lines(bisection.left)])
    if bisection.skipped:
        lines = [f"  {commit[:8]} {phrases.shorten(why, 300)}" for commit, why in bisection.skipped.items()]
        found.append([f"Skipped {phrases.count(len(lines), 'commit')}:", *_some(lines, len(lines))])
    return found


def _share(part: Part) -> str:
    if part.share is None:
        return ""
    return ("under 0.1%" if part.share < 0.001 else f"{part.share:,.1%}") + " of the difference between the ends"


def _measured(part: Part) -> str:
    span = "" if part.commit else f"{part.before[:8]} → {part.after[:8]}: "
    return span + (part.text or "no measurement")


def _commit_lines(bisection: Bisection, suspects: Sequence[str]) -> list[str]:
    named = [(commit, bisection.commits[commit]) for commit in suspects[:MOST_SHOWN]]
    return _some([f"  {commit[:8]} {about.subject} ({about.author})" for commit, about in named], len(suspects))


def _target_lines(targets: Sequence[Target]) -> list[str]:
    return _some([f"  {one.kind} {phrases.shorten(one.cell.label, 120)}: {one.text}" for one in targets], len(targets))


def _some(lines: list[str], total: int) -> list[str]:
    return lines[:MOST_SHOWN] + [f"  and {total - MOST_SHOWN:,} more"] * (total > MOST_SHOWN)


def shown_commits(bisection: Bisection) -> set[str]:
    """Those whose author and subject a report needs."""
    groups = [answer.suspects for answer in bisection.answers]
    groups += [part.suspects for answer in bisection.answers for part in answer.parts]
    return {commit for suspects in groups for commit in suspects[:MOST_SHOWN]}


def footer(bisection: Bisection) -> str:
    span = f"{bisection.good[:8]}..{bisection.bad[:8]}"
    where = bisection.study + (f" on {bisection.machine}" if bisection.machine else "")
    return f"{where}, {span}, profile {bisection.profile}, {phrases.count(bisection.pairings, 'pairing')}"


def pairing_line(base: str, commit: str, pairing: Pairing, *, decided: bool) -> str:
    ratios = [series["median"] for series in pairing.ratios.values() if series.get("median")]
    troubled = next((result for result in pairing.results if result.status != "ok"), None)
    if pairing.trouble or (troubled and len(pairing.results) == 1):
        seen = pairing.trouble or f"{troubled and troubled.status}: {troubled and troubled.reason}"
    elif len(pairing.results) == 1 and ratios:
        seen = f"{phrases.percent(math.expm1(median(ratios[0])))} in {phrases.count(len(ratios[0]), 'round')}"
        seen += f", {tally(pairing.results)}" if decided else ""
    else:
        seen = tally(pairing.results)
    return f"{commit[:8]} against {base[:8]}: {seen}"


def bisection_json(bisection: Bisection, most: int | None = None) -> dict[str, Any]:
    """`most` cuts the long lists."""

    def culprit(commit: str | None, suspects: Sequence[str]) -> dict[str, Any]:
        about = bisection.commits.get(commit or "")
        names = {"author": about and about.author, "subject": about and about.subject}
        return {"commit": commit, "suspects": suspects[:most], **names}

    def cells(targets: Sequence[Target]) -> list[dict[str, Any]]:
        return [cell_json(one.cell) | {"kind": one.kind, "text": one.text} for one in targets[:most]]

    answers = [
        culprit(answer.commit, answer.suspects)
        | {
            "outcome": answer.outcome,
            "cells": cells(answer.targets),
            "parts": [culprit(p.commit, p.suspects) | fields_of(p, "state", "share", "text") for p in answer.parts],
        }
        for answer in bisection.answers
    ]
    worst = bisection.answers[0] if bisection.answers else Answer((), bisection.outcome, None, ())
    return culprit(worst.commit, worst.suspects) | {
        **fields_of(bisection, "outcome", "study", "machine", "profile", "good", "bad", "pairings"),
        "summary": headline(bisection),
        "answers": answers,
        "left": cells(bisection.left),
        "skipped": [{"commit": commit, "reason": why} for commit, why in bisection.skipped.items()][:most],
    }


def follow_up_message(
    kind: str, bisection: Bisection, run: str, machine: str, findings: Sequence[Finding], commit_url: str | None
) -> str:
    document, names = bisection_json(bisection, MOST_SENT), [finding.id for finding in findings]
    link = commit_url.replace("{commit}", document["commit"]) if commit_url and document["commit"] else None
    if kind != "slack":
        data = document | {"run": run, "machine": machine, "findings": names[:MOST_SENT], "url": link}
        return messages.json_message("watchd.bisection", bisection.time, data)
    title = f"watchd on {machine}: bisection of {bisection.study}"
    first, *others = paragraphs(bisection) or [[]]
    sections = ([headline(bisection), *first], *others)
    texts = [messages.plain("\n".join(map(phrases.printable, lines))) for lines in sections]
    if bisection.outcome == "stopped":
        where = ["--machine", bisection.machine] if bisection.machine else []
        command = shlex.join(["watchd", "bisect", bisection.study, *where])
        texts.append(messages.command_text("Go on", phrases.printable(command)))
    facts = ", ".join(filter(None, (f"run {run}, finding {' '.join(names[:MOST_SHOWN])}", footer(bisection), link)))
    summary, context = phrases.printable(f"{title}: {headline(bisection)}"), messages.plain(phrases.printable(facts))
    return messages.slack_message(summary, phrases.printable(title), texts, [[context]])

"""A comparison as a pull-request comment in Markdown. Users' text stands only in code spans."""

import re
import shlex
from collections.abc import Iterator, Sequence

from watchd.records.builds import Source
from watchd.records.requests import Options
from watchd.records.results import Result, RunReport, StudyReport
from watchd.report import caveats
from watchd.report.headline import ORDER, findings_in, headline, next_steps, probably_slower, word_for
from watchd.text import phrases

# GitHub refuses a comment of more than 65,536 characters.
MOST_BYTES = 60_000
MOST_LISTED = 12
LONGEST_COMMAND = 4000
_HEADER = ("cell", "time", "latency", "change [95%]", "outputs", "against the reference", "notes")


def markdown(report: RunReport, options: Options | None = None) -> str:
    """`options` are those of the comparison, for the command that repeats it."""
    parts = [
        [f"### watchd: {headline(report)[0]}"],
        *([step] for step in next_steps(report, quote=_code)),
        _findings(report),
        _facts(report, options or Options()),
        _some([f"> - {_code(note)}" for note in _notes(report)], "> - "),
        [f"<details><summary>All {_extent(report)}</summary>"],
        [_row(_HEADER), _row(["---"] * len(_HEADER))],
    ]
    lines = ["\n\n".join("\n".join(part) for part in parts if part)]
    size = len(lines[0].encode())
    # Worst first, so that what does not fit matters least.
    results = [(study, result) for study in report.studies for result in study.results]
    results.sort(key=lambda pair: (*ORDER, "ok").index(word_for(pair[1])))
    for number, (study, result) in enumerate(results):
        text = _row(_columns(study, result))
        if (size := size + len(text.encode()) + 1) > MOST_BYTES:
            lines += ["", f"{len(results) - number} more do not fit in a comment."]
            break
        lines.append(text)
    return "\n".join([*lines, "", "</details>", ""])


def _extent(report: RunReport) -> str:
    """A study that did not load has a row, but is no cell."""
    cells = all(result.cell.variant is not None for result in report.results)
    return phrases.count(len(report.results), "cell" if cells else "result")


def _findings(report: RunReport) -> list[str]:
    lines = [
        f"- **{one.kind}{', and less accurate' * one.less_accurate}** {_code(one.cell.label)}: {_code(one.text)}"
        + (f"  \n  {_code(one.explanation)}" if one.explanation else "")
        for one in findings_in(report)
    ]
    lines += [
        f"- **probably slower** {_code(result.cell.label)}: {_code(phrases.latency(result.latency))}"
        for result in probably_slower(report)
        if result.latency
    ]
    return _some(lines, "- ")


def _some(lines: list[str], bullet: str) -> list[str]:
    return lines[:MOST_LISTED] + [f"{bullet}and {len(lines) - MOST_LISTED} more"] * (len(lines) > MOST_LISTED)


def _facts(report: RunReport, options: Options) -> list[str]:
    run, candidate = report.run, report.run.build.source if report.run.build else None
    machine = ", ".join([run.machine.name, *(f"{name} {fact}" for name, fact in run.machine.hardware.items())])
    sides = (("Base", report.rival), ("Candidate", candidate))
    lines = [f"**{name}:** {one.label} {_code(one.subject or '')}".rstrip() for name, one in sides if one]
    lines.append(f"**Machine:** {_code(machine)}, profile {run.profile}")
    if command := _reproduce(report, candidate, options):
        lines.append(f"**To reproduce:** {_code(command, LONGEST_COMMAND)}")
    return [f"{line}  " for line in lines[:-1]] + lines[-1:]  # two blanks end a line


def _reproduce(report: RunReport, candidate: Source | None, options: Options) -> str | None:
    if not (report.rival and report.rival.commit):
        return None
    committed = [candidate.commit[:12]] if candidate and candidate.commit and not candidate.dirty else []
    chosen, run = options.selection, report.run
    pairs = [
        *(("--study", name) for name in chosen.studies),
        *(("--variant", name) for name in chosen.variants),
        *(("--case", f"{key}={text}") for key, texts in chosen.cases.items() for text in texts),
        ("--machine", run.remote and run.machine.name),
        ("--studies-from", options.studies_from),
        ("--profile", run.profile != "quick" and run.profile),
        ("--budget", options.budget and f"{options.budget:g}"),
        ("--threshold", options.threshold and f"{options.threshold:g}"),
    ]
    words = [str(word) for pair in pairs if pair[1] for word in pair] + ["--outputs-only"] * options.outputs_only
    return shlex.join(["watchd", "compare", report.rival.commit[:12], *committed, *words])


def _notes(report: RunReport) -> Iterator[str]:
    yield from caveats.of_run(report)
    for study in report.studies:
        yield from (f"{study.study}: {note}" for note in study.notes if note != study.sharing_note)


def _columns(study: StudyReport, result: Result) -> tuple[str, ...]:
    time, change = phrases.time_and_change(result)
    return (
        _code(result.cell.label) + " (advisory)" * result.advisory,
        time,
        phrases.latency_word(result),
        change,
        result.outputs.verdict if result.outputs else "",
        phrases.speedup_and_words(result),
        "; ".join(filter(None, (caveats.outlook(study, result), *map(_code, caveats.of_result(result))))),
    )


def _row(columns: Sequence[str]) -> str:
    return "| " + " | ".join(text.replace("|", "\\|") for text in columns) + " |"


def _code(text: str, most: int = 400) -> str:
    """In a code span nothing is markup, and no @name pings anyone."""
    text = phrases.shorten(phrases.printable(text), most)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`" if text else ""

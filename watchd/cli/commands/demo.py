"""watchd demo."""

import shlex
from pathlib import Path
from typing import Annotated

from rich.text import Text

from watchd.cli.options import Json, argument, option
from watchd.cli.printing import answer, progress
from watchd.config.project import open_project
from watchd.errors import BadInput
from watchd.report import documents, terminal
from watchd.report.headline import findings_in, headline

TRY_NEXT = (
    ("watchd alerts list", "what is open"),
    ("watchd explain norm", "where the time went"),
    ("watchd bisect norm --good HEAD~3 --bad HEAD", "find the commit that slowed it"),
    ("watchd baseline promote softmax --reason 'only rounding'", "accept the new bits"),
    ("watchd compare HEAD", "after an edit of your own to ops.py"),
)


def demo(
    folder: Annotated[Path | None, argument("[FOLDER]", "A new or empty folder; by default watchd-demo.")] = None,
    project: Annotated[Path | None, option("--project DIR", "The same as FOLDER.")] = None,
    as_json: Json = False,
) -> None:
    """Make a small repository with a harmless commit, a slowdown and a bit change, and measure each."""
    from watchd.admin.demo import play

    if folder and project:
        raise BadInput("FOLDER and --project both name the demo's folder; give one")
    root = (folder or project or Path("watchd-demo")).expanduser()
    with progress() as control, control.catching_signals():
        played = list(play(root.absolute(), control))
    opened = open_project(root)
    site, rows = opened.site / "index.html", []
    for commit, report in played:
        verdict, tone = headline(report)
        label = report.run.build.source.label if report.run.build else ""
        rows.append((label, commit.subject, commit.intent, terminal.line(verdict, terminal.TONES[tone])))
    findings: list[tuple[Text | str, ...]] = []
    for one in findings_in(played[-1][1]):
        findings.append((terminal.word(one.kind), one.cell.label, one.text))
        findings += [("", "", terminal.line(one.explanation, "cyan"))] * bool(one.explanation)
    lines: list[Text | str] = [
        *terminal.table(("commit", "subject", "meant as", "measured"), rows, ""),
        "",
        *terminal.table(("", "", ""), findings, ""),
        "",
        f"Open {site.as_uri()}",
        "",
        f"Then try these, after cd {shlex.quote(str(root))}",
        *terminal.table(("", ""), [(command, terminal.line(f"# {why}", "dim")) for command, why in TRY_NEXT]),
    ]
    runs = [{"subject": one.subject, "intent": one.intent} | documents.run_json(report) for one, report in played]
    answer(as_json, {"project": opened.root, "site": site, "runs": runs}, lines)

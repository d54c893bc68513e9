"""Steps in history, for a terminal and as JSON."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC
from typing import Any

from rich.text import Text

from watchd.judge.steps.detection import SHORTEST
from watchd.judge.steps.step_alerts import also_changed
from watchd.records.alerts import WHOLE_RUN
from watchd.records.history import Examined, Step
from watchd.report.documents import cell_json
from watchd.report.terminal import line, table
from watchd.text import phrases

BASES = {"values": "", "paired": "against the golden", "golden": "on both sides"}


def changes_json(examined: Sequence[Examined]) -> dict[str, Any]:
    changes = [
        {"series": one.name, "unit": one.unit, "machine": one.machine, "figure": one.figure}
        | asdict(step)
        | cell_json(one.cell or WHOLE_RUN)
        for one in examined
        for step in one.steps
    ]
    return {"changes": changes, "examined": len(examined), "too_short": _too_short(examined)}


def _too_short(examined: Sequence[Examined]) -> int:
    return sum(one.points < 2 * SHORTEST for one in examined)


def changes_report(examined: Sequence[Examined], limit: int) -> list[Text | str]:
    """Newest first, and the largest first among those of one moment."""
    if not examined:
        return ["There is no history yet. `watchd trigger` measures, and `watchd import` brings in another tool's."]
    found = [(one, step) for one in examined for step in one.steps]
    found.sort(key=lambda pair: (pair[1].time, abs(pair[1].change or 0)), reverse=True)
    short = _too_short(examined)
    unjudged = f"Too short to judge, with under {2 * SHORTEST} points: {phrases.count(short, 'series', 'series')}."
    if short == len(examined):
        return [unjudged]
    series = phrases.count(len(examined) - short, "series", "series")
    lines: list[Text | str] = [line(f"No step in {series}", "bold green")]
    if found:
        words = Counter(phrases.step_word(step.worse) for _, step in found)
        stepped = sum(bool(one.steps) for one in examined)
        ways = f"{words['worse']:,} worse, {words['better']:,} better" + f", {words['moved']:,} moved" * (
            "moved" in words
        )
        opening = f"{phrases.count(len(found), 'step')} in {stepped:,} of {series}: "
        several = len({one.machine for one in examined}) > 1
        header = ("since", "series", "machine", "step", "", "level", "seen", "commits", "")
        rows = [_row(one, step, several) for one, step in found[:limit]]
        lines = [line(opening + ways, "bold"), "", *table(header, rows)]
    if len(found) > limit:
        lines.append(line(f"  and {len(found) - limit:,} older; --all shows them", "dim"))
    return [*lines, unjudged] if short else lines


def _row(one: Examined, step: Step, several: bool) -> list[str | Text]:
    style = {True: "red", False: "green", None: ""}[step.worse]
    commits = dict.fromkeys(commit[:8] for commit in (step.previous_commit, step.commit) if commit)
    return [
        f"{step.time.astimezone(UTC):%Y-%m-%d %H:%M}",
        one.name,
        (one.machine or "") if several else "",
        line(phrases.step_size(step.change), style),
        line(phrases.step_word(step.worse), style),
        f"{phrases.amount(step.before, one.unit)} → {phrases.amount(step.after, one.unit)}",
        BASES[step.basis],
        "..".join(commits),
        also_changed(step),
    ]

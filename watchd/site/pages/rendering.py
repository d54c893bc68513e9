"""Templates, and what every page shares. Users' text is escaped here, once."""

import hashlib
import math
import re
import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from os.path import commonprefix
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from jinja2 import Environment, FileSystemLoader, MemcachedBytecodeCache, StrictUndefined
from markupsafe import Markup

from watchd.config.project import shipped
from watchd.files import children, write_atomically
from watchd.judge.findings.following import silencing
from watchd.judge.findings.symptoms import worst_first
from watchd.records.alerts import KINDS, Finding, Symptom
from watchd.records.bisections import Answer, Bisection
from watchd.records.builds import grouped, spell_case
from watchd.records.results import Result, Run
from watchd.records.site import Snapshot
from watchd.report import headline, page_paths
from watchd.report.sheets import FORMULA
from watchd.report.terminal import value
from watchd.site.pages import columns
from watchd.site.pages.onsets import Onset, onsets
from watchd.text import phrases

T = TypeVar("T")
File = tuple[str, bytes]
SPARK_POINTS = 40


@dataclass(frozen=True)
class _Compiled:
    """Compiled templates, with zlib's checksum. Jinja takes any error here for a miss, and compiles again."""

    folder: Path

    def get(self, key: str) -> bytes:
        return zlib.decompress((self.folder / key).read_bytes())

    def set(self, key: str, value: bytes) -> None:
        write_atomically(self.folder / key, zlib.compress(value))


class Site:
    """A snapshot, with the indexes that pages look things up in."""

    def __init__(self, snapshot: Snapshot, compiled: Path) -> None:
        self.snapshot, self.ledger = snapshot, snapshot.ledger
        self.runs = {run.id: run for run in self.ledger.runs}
        self.paged = {run.id for run in self.ledger.runs if not run.pruned}
        self.by_run = columns.rows_by_run(self.ledger)
        self.trends = columns.trends(self.ledger, self.by_run)
        self.charted = {r.cell.id for own in snapshot.latest.values() for _, r in own if r.cell.variant is not None}
        self.studies = {study for _, study in snapshot.studies}
        self.findings = sorted(snapshot.findings, key=lambda finding: worst_first(finding.symptom))
        self.silences = {f.id: silencing(f, snapshot.silences, snapshot.time) for f in self.findings}
        # A machine that has left keeps its history, but says nothing of now, unless it is all that there is.
        present = [machine for machine in snapshot.machines if machine in snapshot.latest] or snapshot.latest
        self.current = {machine: self._current(machine) for machine in present}
        self.machines = sorted({run.machine.name for run in self.ledger.runs})
        self.accepted = {
            (machine, result.cell.id)
            for machine, own in self.current.items()
            for run, result in own
            if (golden := snapshot.goldens.get((machine, result.cell.id)))
            and (golden.run, golden.action) == (run, "promote")
            and columns.tone(headline.word_for(result)) in ("bad", "unsure")
        }
        # In the address of data/site.js, or a browser's cached copy could call a run overdue that has happened.
        self.edition = version(_json([design(), len(self.runs), len(self.paged), snapshot.dues]))
        self._onsets: dict[tuple[str, str, str], dict[str, Onset]] = {}
        self.templates = _templates()
        self.templates.bytecode_cache = MemcachedBytecodeCache(_Compiled(compiled), prefix="")  # type: ignore[arg-type]

    def _current(self, machine: str) -> list[tuple[str, Result]]:
        """Without the cells that were retired, or that their study no longer has."""
        latest = self.snapshot.latest[machine]
        newest = {result.cell.study: run for run, result in reversed(latest)}
        return [
            (run, result)
            for run, result in latest
            if (machine, result.cell.id) in self.snapshot.goldens
            or (run == newest[result.cell.study] and not result.vanished)
        ]

    def word(self, machine: str, result: Result) -> str:
        """Of a cell's last result, as things stand: a promotion since has settled it."""
        return "accepted" if (machine, result.cell.id) in self.accepted else headline.word_for(result)

    def tally(self, current: Sequence[tuple[str, Result]]) -> str:
        """Of cells' last results, each with its machine."""
        rest = [result for machine, result in current if (machine, result.cell.id) not in self.accepted]
        accepted = len(current) - len(rest)
        return ", ".join([headline.tally(rest)] * bool(rest) + [f"{accepted} accepted"] * bool(accepted))

    def onset(self, run: Run, symptom: Symptom) -> Onset | None:
        place = run.machine.name, symptom.cell.id
        if (key := (*place, symptom.kind)) not in self._onsets:
            self._onsets[key] = onsets(self.ledger, self.trends[place], symptom.kind) if place in self.trends else {}
        return self._onsets[key].get(run.id)

    def bundles(self, findings: Sequence[Finding], most: int) -> list[list[Finding]]:
        """Those of one kind that one run opened in one study are probably one fault."""

        def key(finding: Finding) -> Hashable:
            symptom, first = finding.symptom, self.snapshot.first_runs.get(finding.id)
            return symptom.kind, symptom.cell.study, finding.machine, first, bool(self.silences[finding.id])

        return bundled(findings, key, most)

    def culprit(self, finding: Finding) -> tuple[Answer, Bisection] | None:
        """What the last bisection found that covered this finding while it was open."""
        wanted = finding.symptom.cell, finding.symptom.kind
        answers = (
            (answer, bisection)
            for bisection in self.snapshot.bisections
            for answer in bisection.answers
            if bisection.time >= finding.opened and any((one.cell, one.kind) == wanted for one in answer.targets)
        )
        return next(answers, None)

    def render(self, page: str, template: str, **values: Any) -> File:
        text = self.templates.get_template(template).render(site=self, up="../" * page.count("/"), **values)
        return page, text.encode()

    def commit_link(self, commit: str | None) -> str | None:
        pattern = self.snapshot.commit_url
        return pattern.replace("{commit}", quote(commit, safe="")) if pattern and commit else None

    def range_link(self, before: str | None, after: str | None) -> str | None:
        """GitHub, GitLab and Gitea all spell it so."""
        base, known, rest = (self.snapshot.commit_url or "").rpartition("/commit/{commit}")
        return f"{base}/compare/{before}...{after}" if known and not rest and before and after else None


def bundled(items: Sequence[T], key: Callable[[T], Hashable], most: int) -> list[list[T]]:
    """By key, in the order of each key's first. Past `most`, large bundles give way, so that none hides another."""
    kept, each = list(grouped(items, key).values())[:most], most
    while sum(min(len(bundle), each) for bundle in kept) > most:
        each -= 1
    return [bundle[:each] for bundle in kept]


def shared_files(site: Site) -> Iterator[File]:
    for asset in children(shipped("templates") / "site" / "assets"):
        yield f"assets/{asset.name}", asset.read_bytes()
    words = dict.fromkeys((*columns.WORDS, *KINDS, "better", "accepted", "finished", "stopped", "running"))
    facts = {
        "published": site.snapshot.time,
        "dues": site.snapshot.dues,
        "commitUrl": site.snapshot.commit_url,
        "formula": FORMULA.pattern,
        "words": [(word, columns.tone(word), columns.glyph(word)) for word in words],
        "pages": [(run.id, run.machine.name) for run in site.ledger.runs if not run.pruned],
    }
    yield "data/site.js", script("SITE", facts)


def script(name: str, data: Any) -> bytes:
    """Data that pages share is a script, since a page opened from a file may fetch nothing else."""
    return b"const %s = %s;\n" % (name.encode(), _json(data))


def version(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@cache
def design() -> str:
    """Changes with anything that shapes a page, so that pages of an older watchd are not kept."""
    paths = [*(shipped("templates") / "site").rglob("*.*"), *Path(__file__).parent.glob("*.py")]
    return version(b"".join(path.read_bytes() for path in sorted(paths)) + repr(columns.WORDS).encode())


def sparkline(values: Sequence[float], least: float) -> Markup:
    """`least` is the smallest span that fills the height, so that noise looks like noise."""
    shown = [value for value in values[-SPARK_POINTS:] if math.isfinite(value)]
    if len(shown) < 2:
        return Markup()
    middle, span = (max(shown) + min(shown)) / 2, max(max(shown) - min(shown), least) or 1
    heights = [12 - round(18 * (value - middle) / span) for value in shown]
    points = " ".join(f"{2 + 92 * i // (len(shown) - 1)},{height}" for i, height in enumerate(heights))
    return Markup(
        f'<svg class="spark" viewBox="0 0 98 24" aria-hidden="true"><polyline points="{points}"/>'
        f'<circle cx="94" cy="{heights[-1]}" r="2"/></svg>'
    )


def _json(data: Any) -> bytes:
    return msgspec.json.encode(data).replace(b"<", b"\\u003c")


@cache
def _verdict(word: str | None) -> Markup:
    html = Markup('<span class="verdict {}"><i aria-hidden="true">{}</i>{}</span>')
    return html.format(columns.tone(word), columns.glyph(word), word) if word else Markup()


def _when(time: datetime) -> Markup:
    return Markup(f'<time datetime="{time.isoformat(timespec="seconds")}">{phrases.moment(time)}</time>')


def _printable(shown: Any) -> Any:
    return phrases.printable(shown) if type(shown) is str else "" if shown is None else shown


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(shipped("templates") / "site"),
        autoescape=True,
        finalize=_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals.update(
        phrases=phrases,
        headline=headline,
        pages=page_paths,
        design=design(),
        tone=columns.tone,
        glyph=columns.glyph,
        verdict=_verdict,
        when=_when,
        spell_case=spell_case,
        value=value,
        embedded=lambda data: Markup(_json(data).decode()),
        commands_in=re.compile(r"(?<=: )(watchd .*)|`([^`]+)`").split,
        common=lambda *texts: len(commonprefix(texts)),  # noqa: RUF071 (these are no paths)
    )
    templates.filters["word_for"] = headline.word_for
    return templates

"""What every page shares."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from datetime import datetime
from functools import cache, lru_cache
from os.path import commonprefix
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from markupsafe import Markup

from watchd.config.project import shipped
from watchd.files import children
from watchd.judge.findings.culprits import culprit_of
from watchd.judge.findings.following import silencing
from watchd.judge.findings.symptoms import TROUBLES, worst_first
from watchd.judge.steps.detection import SHORTEST
from watchd.records.alerts import Finding, Symptom
from watchd.records.bisections import Culprit
from watchd.records.builds import Cell, grouped, spell_case
from watchd.records.results import Result, Run
from watchd.records.site import CommitLog, Snapshot
from watchd.report import caveats, headline, page_paths
from watchd.report.accepting import ACCEPTABLE, Offer, ack_command, offers
from watchd.report.sheets import FORMULA
from watchd.report.terminal import value
from watchd.site.pages import columns
from watchd.site.pages.fates import Fate, fates_of
from watchd.site.pages.onsets import Onset, onsets
from watchd.site.pages.templating import Templates
from watchd.text import phrases

T = TypeVar("T")
File = tuple[str, bytes]
SPARK_POINTS = 40
QUIET_CHANGE = 0.1  # a sparkline's height stands for at least this
FEWEST_POINTS = 2 * SHORTEST  # in which a step can be found


class Site:
    """A snapshot, with the indexes that pages look things up in."""

    def __init__(self, snapshot: Snapshot, log: CommitLog, compiled: Path) -> None:
        self.snapshot, self.ledger, self.log = snapshot, snapshot.ledger, log
        columns.shorten_all(self.ledger.columns)
        self.runs = {run.id: run for run in self.ledger.runs}
        self.places = {run.id: place for place, run in enumerate(self.ledger.runs)}
        self.paged = {run.id for run in self.ledger.runs if not run.pruned}
        self.by_run = columns.rows_by_run(self.ledger)
        self.trends = columns.trends(self.ledger, self.by_run)
        # In the order of the ledger's rows, so that one cell's page finds its numbers in the cache lines of the last.
        self.charted = dict.fromkeys(
            result.cell.id for own in snapshot.latest.values() for _, result in own if result.cell.variant is not None
        )
        self.studies = {study for _, study in snapshot.studies}
        self.findings = sorted((one for one in snapshot.findings if not one.closed), key=_failures_first)
        self.silences = {f.id: silencing(f, snapshot.silences, snapshot.time) for f in self.findings}
        # A machine that has left keeps its history, but says nothing of now, unless it is all that there is.
        present = [machine for machine in snapshot.machines if machine in snapshot.latest] or snapshot.latest
        self.current = {machine: self._current(machine) for machine in present}
        self.machines = sorted({run.machine.name for run in self.ledger.runs})
        self.old = {
            (machine, cell): run for machine in snapshot.latest for cell, run in self._overtaken(machine).items()
        }
        self.accepted = {
            (machine, result.cell.id)
            for machine, own in self.current.items()
            for run, result in own
            if (golden := snapshot.goldens.get((machine, result.cell.id)))
            and (golden.run, golden.action) == (run, "promote")
            and columns.tone(headline.word_for(result)) in ("bad", "unsure")
        }
        # In the address of shared data, or a browser's cached copy could call a run overdue that has happened.
        ended = [(run.state, run.machine.name) for run in self.ledger.runs]
        self.edition = version(
            _json([design(), len(self.runs), len(self.paged), snapshot.dues, ended, len(self.ledger.columns["run"])])
        )
        self._onsets: dict[tuple[str, str, str], dict[str, Onset]] = {}
        self._bisections = grouped(snapshot.bisections, lambda one: one.study)
        self._moves = {golden.batch: golden for golden in self.ledger.goldens}
        self._variants: dict[bytes, dict[tuple[str, str | None], list[Cell]]] = {}
        self._open = grouped(self.findings, lambda one: (one.machine, one.symptom.cell.study, one.symptom.cell.variant))
        self._offers: dict[Hashable, dict[str, list[Offer]]] = {}
        self.templates = _templates()
        self.templates.keep_compiled_in(compiled)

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

    def _overtaken(self, machine: str) -> dict[str, Run]:
        """By cell id: a run after the cell's last result that should have measured it, and could not."""
        latest = self.snapshot.latest[machine]
        failed = [
            run for run in self.ledger.runs if (run.machine.name, run.state, run.side) == (machine, "failed", False)
        ]
        unloaded = {result.cell.study: self.runs[run] for run, result in latest if result.cell.variant is None}
        return {
            result.cell.id: later
            for run, result in latest
            for later in (*failed[-1:], unloaded.get(result.cell.study))
            if later and result.cell.variant is not None and self.places[later.id] > self.places[run]
        }

    def word(self, machine: str, result: Result) -> str:
        """Of a cell's last result, as things stand: a later run may have failed, or a promotion settled it."""
        place = machine, result.cell.id
        return "old" if place in self.old else "accepted" if place in self.accepted else headline.word_for(result)

    def tally(self, current: Sequence[tuple[str, Result]]) -> str:
        """Of last results, each with its machine. A study that did not load is no cell, and comes first."""
        whole = Counter(self.word(*one) for one in current if one[1].cell.variant is None)
        parts = [f"{phrases.count(number, 'study', 'studies')} {word}" for word, number in whole.items()]
        cells = [(self.word(*one), one[1]) for one in current if one[1].cell.variant is not None]
        rest = [result for word, result in cells if word not in ("old", "accepted")]
        parts += [headline.tally(rest)] * bool(rest)
        apart = Counter(word for word, _ in cells if word in ("old", "accepted"))
        return ", ".join(parts + [f"{number} {word}" for word, number in apart.items()])

    def cells_of(self, run: Run) -> dict[tuple[str, str | None], list[Cell]]:
        """By study and variant. Most runs have the same."""
        places = self.ledger.columns["cell"][self.by_run[run.id]]
        if (key := places.tobytes()) not in self._variants:
            cells = (self.ledger.cells[place] for place in places.tolist())
            self._variants[key] = grouped(cells, lambda cell: (cell.study, cell.variant))
        return self._variants[key]

    def offers(self, run: Run, symptoms: Sequence[Symptom]) -> dict[str, list[Offer]]:
        """By cell id: the command that accepts it alone, then the one for all that went wrong with it."""

        def began(symptom: Symptom) -> str | None:
            return onset.first.id if (onset := self.onset(run, symptom)) else None

        found = {}
        for key, alike in grouped(symptoms, lambda one: (one.cell.study, one.cell.variant)).items():
            measured, own = self.cells_of(run)[key], grouped(alike, lambda one: one.cell.id)
            for group in offers(run, alike, measured, began):
                for cell in group.cells:
                    found[cell.id] = [*offers(run, own[cell.id], measured), group] if group.cells[1:] else [group]
        return found

    def offers_for(self, finding: Finding) -> list[Offer]:
        """Those that accept an open finding as its last run showed it."""
        cell, run = finding.symptom.cell, self.runs.get(finding.run)
        if run is None or run.pruned:
            return []
        alike = finding.machine, cell.study, cell.variant
        if (key := (run.id, *alike)) not in self._offers:
            self._offers[key] = self.offers(run, [one.symptom for one in self._open[alike] if one.run == run.id])
        return self._offers[key].get(cell.id, []) if finding.symptom.kind in ACCEPTABLE else []

    def fates(self, finding: Finding) -> list[Fate]:
        return fates_of(finding, self.snapshot.silences, self._moves, self.snapshot.time)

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

    def culprit(self, finding: Finding) -> Culprit | None:
        return culprit_of(finding, self._bisections[finding.symptom.cell.study])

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


def _failures_first(finding: Finding) -> tuple[bool, tuple[int, float, str]]:
    """While a run or a study fails, all else that is known of it is out of date."""
    symptom = finding.symptom
    return not (symptom.cell.variant is None and symptom.kind in ("broken", *TROUBLES)), worst_first(symptom)


def bundled(items: Sequence[T], key: Callable[[T], Hashable], most: int) -> list[list[T]]:
    """By key, in the order of each key's first. Past `most`, large bundles give way, so that none hides another."""
    kept, each = list(grouped(items, key).values())[:most], most
    while sum(min(len(bundle), each) for bundle in kept) > most:
        each -= 1
    return [bundle[:each] for bundle in kept]


def shared_files(site: Site) -> Iterator[File]:
    for asset in children(shipped("templates") / "site" / "assets"):
        yield f"assets/{asset.name}", asset.read_bytes()
    facts = {
        "published": site.snapshot.time,
        "dues": site.snapshot.dues,
        "commitUrl": site.snapshot.commit_url,
        "shortest": FEWEST_POINTS,
        "formula": FORMULA.pattern,
        "words": [(word, columns.tone(word), columns.glyph(word)) for word in columns.ALL_WORDS],
        "pages": [(run.id, run.machine.name) for run in site.ledger.runs if not run.pruned],
    }
    yield "data/site.js", script("SITE", facts)


def script(name: str, data: Any) -> bytes:
    """Data that pages share is a script, since a page opened from a file may fetch nothing else."""
    return b"const %s = %s;\n" % (name.encode(), _json(data))


def loadable(page: str, data: Any) -> File:
    """Data that a page asks for by its path, when it needs it."""
    return page, b"(globalThis.DATA ??= {})[%s] = %s;\n" % (_json(page), _json(data))


def version(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@cache
def design() -> str:
    """Changes with anything that shapes a page, so that pages of an older watchd are not kept."""
    paths = [*(shipped("templates") / "site").rglob("*.*"), *Path(__file__).parent.glob("*.py")]
    return version(b"".join(path.read_bytes() for path in sorted(paths)) + repr(columns.ALL_WORDS).encode())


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


@lru_cache(maxsize=1024)
def _when(time: datetime) -> Markup:
    return Markup(f'<time datetime="{time.isoformat(timespec="seconds")}">{phrases.moment(time)}</time>')


@cache
def _templates() -> Templates:
    templates = Templates(shipped("templates") / "site")
    templates.globals.update(
        phrases=phrases,
        headline=headline,
        caveats=caveats,
        acceptable=ACCEPTABLE,
        ack_command=ack_command,
        fewest_points=FEWEST_POINTS,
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

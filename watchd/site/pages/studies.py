"""A study's page: its variants side by side, as each machine last measured them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from watchd.records.builds import grouped, spell, spell_case
from watchd.records.results import Figure, Reference, Result
from watchd.report import page_paths
from watchd.site.pages.columns import shortened
from watchd.site.pages.downloads import result_row, table_files
from watchd.site.pages.means import geometric_mean
from watchd.site.pages.rendering import QUIET_CHANGE, SPARK_POINTS, File, Site, sparkline
from watchd.text import phrases


class Section:
    """One machine's part of the page. `own` has each cell's last result with its run's id, newest first."""

    def __init__(self, site: Site, study: str, machine: str, own: Sequence[tuple[str, Result]]) -> None:
        self.machine, self.run, self.report = machine, site.runs[own[0][0]], site.snapshot.studies[machine, study]
        self.results = results = [result for _, result in own]
        self.older = {result.cell.id: site.runs[run] for run, result in own if run != self.run.id}
        self.tally = site.tally([(machine, result) for result in results])
        self.mean = geometric_mean(site, machine, results)
        self.failure = next(filter(None, (site.old.get((machine, result.cell.id)) for result in results)), None)
        self.variants = _roles(results)
        by_case = grouped((r for r in results if r.cell.variant is not None), lambda r: spell_case(r.cell.case))
        self.cases = {case: {result.cell.variant: result for result in row} for case, row in by_case.items()}
        recent = {result.cell.id: site.trends[machine, result.cell.id][-SPARK_POINTS:] for result in results}
        changes = site.ledger.columns["change"]
        self.sparks = {cell: sparkline(changes[rows].tolist(), QUIET_CHANGE) for cell, rows in recent.items()}
        figures = dict.fromkeys(figure.name for result in results for figure in result.figures)
        self.stages = [name for name in figures if name.startswith("stage:")]
        self.metrics = [name for name in figures if name not in self.stages]
        self.scaling = [_point(r) for r in results if r.cell.case and r.cell.variant] if len(by_case) > 1 else []


def files(site: Site) -> Iterator[File]:
    current = {machine: grouped(own, lambda one: one[1].cell.study) for machine, own in site.current.items()}
    for study in site.studies:
        machines = {machine: own[study] for machine, own in current.items() if study in own}
        sections = [Section(site, study, machine, own) for machine, own in machines.items()]
        findings = [finding for finding in site.findings if finding.symptom.cell.study == study]
        yield site.render(
            page_paths.study_page(study),
            "study.html",
            study=study,
            sections=sections,
            bundles=site.bundles(findings, len(findings)),
            words={site.word(section.machine, result) for section in sections for result in section.results}
            | {finding.symptom.kind for finding in findings},
            means=[_mean(section) for section in sections if section.mean],
            stages_of=_stages,
            fastest=_fastest,
        )
        rows = [result_row(site, run, result) for own in machines.values() for run, result in own]
        yield from table_files(page_paths.study_page(study, "csv"), "results", rows)


def _mean(section: Section) -> dict[str, Any]:
    mean = section.mean
    assert mean
    points = {"run": mean.runs.tolist(), "seconds": shortened(mean.seconds).tolist(), "timed": mean.timed.tolist()}
    return {"machine": section.machine, "cells": mean.cells, "interpreted": mean.interpreted, **points}


def _roles(results: Sequence[Result]) -> dict[str, str]:
    """The reference is the one measured variant that is not compared with it. Most variants have no role."""
    compared = {result.cell.variant for result in results if result.reference}
    alone = {result.cell.variant for result in results if result.status == "ok"} - compared
    reference = alone if compared and len(alone) == 1 else set()
    advisory = {result.cell.variant for result in results if result.advisory}
    return {
        variant: "reference" if variant in reference else "advisory" * (variant in advisory)
        for result in results
        if (variant := result.cell.variant) is not None
    }


def _point(result: Result) -> dict[str, Any]:
    """A cell in the scaling chart, with each of its measures as (value, unit)."""
    measures: dict[str, tuple[float | None, str]] = {
        "time": (result.latency.seconds if result.latency else None, "s"),
        "speed-up": (result.reference.speedup if result.reference else None, "×"),
        **{f"{kind} a second": (rate, "") for kind, rate in result.rates.items()},
    }
    for figure in result.figures:
        kind = "" if figure.kind == "measured" else f" ({figure.kind})"
        measures.setdefault(phrases.figure_name(figure.name) + kind, (figure.value, figure.unit))
    return {
        "case": {key: phrases.printable(spell(value)) for key, value in (result.cell.case or {}).items()},
        "variant": phrases.printable(result.cell.variant or "") + " (interpreted)" * result.interpreted,
        "measures": {name: (value, unit) for name, (value, unit) in measures.items() if value},
    }


def _stages(result: Result) -> list[Figure]:
    return [figure for figure in result.figures if figure.name.startswith("stage:") and figure.value]


def _fastest(row: dict[str, Result]) -> str | None:
    """Only where outputs are right, no interpreter ran, and the lead is more than the intervals allow for.

    An advisory variant, such as a pure read of the weights, need not do the work at all.
    """
    fair = [
        (result.latency.seconds, variant, result.reference)
        for variant, result in row.items()
        if result.latency
        and result.latency.seconds
        and not (result.interpreted or result.advisory)
        and not (result.outputs and result.outputs.verdict in ("wrong", "unstable"))
    ]
    if len(fair) < 2 or not any(reference and reference.speedup for _, _, reference in fair):
        return None
    (_, best, ours), *others = sorted(fair, key=lambda entry: entry[0])

    def bounds(found: Reference | None) -> tuple[float, float]:
        """The reference itself has no speed-up."""
        return (found.low or 0, found.high or math.inf) if found and found.speedup else (1, 1)

    return best if all(bounds(ours)[0] > bounds(theirs)[1] for _, _, theirs in others) else None

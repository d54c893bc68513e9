"""Holds what a run and the settings cover against what each study's last run stored."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from watchd.judge.findings.coverage import departures, is_back, with_schedules
from watchd.records.alerts import Symptom
from watchd.records.builds import Golden
from watchd.records.results import Coverage, StudyReport
from watchd.store import alerts
from watchd.store.database import Store
from watchd.text.patterns import matcher


def review_study(
    store: Store, machine: str, report: StudyReport, goldens: Collection[Golden]
) -> tuple[StudyReport, list[Symptom]]:
    """The report with all that is known of its coverage, and what has left that."""
    if report.coverage is None:
        return report, []
    since, before = alerts.last_coverage(store, machine, report.study).get(report.study, ("", {}))
    after = _scheduled(store, machine, report.study, before | report.coverage)
    there = [one.cell for one in goldens if report.cells is None or one.cell.id in report.cells]
    left = departures(before, after, {cell.id: cell for cell in there}, machine, since)
    return replace(report, coverage=after), _untold(store, machine, left)


def review_source(
    store: Store, machine: str, studies: Collection[str], idle: Mapping[str, Coverage], goldens: Sequence[Golden]
) -> tuple[list[Symptom], list[Symptom]]:
    """At a run's end, for the studies that it left out too: the symptoms that stand, and those that are over."""
    cells, left, latest = {golden.cell.id: golden.cell for golden in goldens}, [], {}
    for study, (since, before) in alerts.last_coverage(store, machine).items():
        if study in studies:
            latest[study] = _scheduled(store, machine, study, before | idle.get(study, {}))
            left += departures(before, latest[study], cells, machine, since)
    known = [one.symptom for one in alerts.findings(store, machine) if one.symptom.kind == "unwatched"]
    over = [one for one in known if is_back(one, latest.get(one.cell.study, {}))]
    standing = [one for one in known if one.cell.study in latest and one not in over]
    return [*{one.key: one for one in (*standing, *_untold(store, machine, left))}.values()], over


def _scheduled(store: Store, machine: str, study: str, coverage: Coverage) -> Coverage:
    profiles = {
        one.profile
        for one in store.project.settings.schedules_of(machine)
        if study in one.studies or (coverage["default"] and matcher(one.studies or ["*"])(study))
    }
    return with_schedules(coverage, profiles)


def _untold(store: Store, machine: str, symptoms: list[Symptom]) -> list[Symptom]:
    """A study that no longer runs shows the same departure at every run's end, also once that was acknowledged."""
    findings = alerts.findings(store, machine, closed_too=True) if symptoms else []
    told = {(f.symptom.key, f.symptom.mark) for f in findings if f.ending != "recovered"}
    return [one for one in symptoms if (one.key, one.mark) not in told]

"""Stores a finished study with its goldens and findings, and a finished run with its message."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from watchd.alerts.announcing import add_messages, deaf_webhooks
from watchd.alerts.step_search import review_steps
from watchd.builds.caches import output_blobs, source_blobs
from watchd.config.project import Project
from watchd.goldens.earning import earned_goldens
from watchd.host.control import now
from watchd.judge.causes import changes_between
from watchd.judge.findings.following import Outlook, follow, outlook_from, silencing
from watchd.judge.findings.symptoms import cause_mark, study_symptoms
from watchd.records.alerts import HEARTBEAT, WHOLE_RUN, Finding, Notice, Symptom
from watchd.records.builds import Golden, Machine
from watchd.records.results import Coverage, Run, StudyReport, common_id
from watchd.run.coverage import review_source, review_study
from watchd.run.golden_history import with_history
from watchd.store import alerts
from watchd.store.database import Store, open_store
from watchd.store.goldens import add_goldens, current_goldens
from watchd.store.runs import add_run, add_study
from watchd.store.spool import Entry
from watchd.text.phrases import count


@dataclass(frozen=True)
class Ending:
    """What a request knows at its end, besides its runs."""

    watched: bool = True  # they ran the watched source, and not another ref
    studies: Collection[str] | None = None  # all that the watched source has, if the request got that far
    idle: Mapping[str, Coverage] = field(default_factory=dict)  # those on demand, or with no cell in the profile
    undone: Mapping[str, Symptom | None] = field(default_factory=dict)  # by run: what its schedule left undone
    beat: bool = False  # the heartbeat is due


@dataclass(frozen=True)
class _Transaction:
    store: Store
    entry: Entry = field(default_factory=Entry)
    notices: list[Notice] = field(default_factory=list)

    def follow(self, run: Run, symptoms: Sequence[Symptom], outlook: Callable[[Symptom], Outlook]) -> list[Finding]:
        """Adds the findings that changed, and their notices. Returns those that are now open and not silenced."""
        known, silences = alerts.findings(self.store, run.machine.name), alerts.silences(self.store)
        changed, notices = follow(known, symptoms, outlook, silences, run, now())
        alerts.add_findings(self.entry, changed)
        self.notices.extend(notices)
        latest = {finding.id: finding for finding in (*known, *changed)}
        return [one for one in latest.values() if not one.closed and not silencing(one, silences, now())]


def record_study(project: Project, run: Run, report: StudyReport, *, watched: bool = True) -> StudyReport:
    """Returns the report as stored. One transaction, so a result never stands without its finding.

    A run of another source than the `watched` one may open findings and make first goldens, but ends neither.
    """
    assert run.build
    entry = Entry(blobs=source_blobs(project, run.build.source))
    add_run(entry, run)
    entry.blobs |= {digest for result in report.results for digest in output_blobs(project, result.capture)}
    entry.blobs |= {artefact.digest for result in report.results for artefact in result.artefacts}
    if run.side or not watched:
        report = replace(report, coverage=None)
    with open_store(project) as store:
        if not run.side:
            goldens = {golden.cell.id: golden for golden in current_goldens(store, run.machine.name)}
            report = with_history(store, run, report, goldens)
            earned = earned_goldens(store, run, report, goldens)
            add_goldens(store, entry, [golden for golden in earned if watched or golden.cell.id not in goldens])
            report, left = review_study(store, run.machine.name, report, goldens.values())
            symptoms, outlook = _findings_in(run, report, goldens)
            changes = _Transaction(store, entry)
            changes.follow(run, [*symptoms, *left], outlook if watched else _unseen)
            alerts.add_notices(entry, changes.notices, sent=False)
        add_study(entry, run.id, report)
        store.commit(entry)
    return report


def _unseen(_: Symptom) -> Outlook:
    return "unseen"


def _findings_in(
    run: Run, report: StudyReport, goldens: dict[str, Golden]
) -> tuple[list[Symptom], Callable[[Symptom], Outlook]]:
    # A golden may have moved while the study ran, and what was just accepted must not be announced again.
    standing = {None, *(golden.id for golden in goldens.values())}
    report = replace(report, results=tuple(result for result in report.results if result.golden in standing))
    if not report.results:
        return [], _unseen
    symptoms = study_symptoms(report, any(golden.cell.study == report.study for golden in goldens.values()))
    # New hardware is one finding, not one for each cell whose bits it changes on both sides alike.
    moved = {cell for cell, golden in goldens.items() if golden.machine.hardware != run.machine.hardware}
    moved &= {result.cell.id for result in report.results if result.outputs and result.outputs.like_golden_today}
    symptoms = [symptom for symptom in symptoms if symptom.kind != "changed" or symptom.cell.id not in moved]
    return symptoms, outlook_from(report)


def record_ending(store: Store, ended: Sequence[Run], ending: Ending) -> list[Notice]:
    """Stores how the runs of one request ended, with one message about them all for each webhook."""
    project, changes, standing = store.project, _Transaction(store), []
    entry, notices, studies = changes.entry, changes.notices, ending.studies
    for run in ended:
        add_run(entry, run)
        notices += alerts.unsent_notices(store, run.id)
        standing += [] if run.side else _close_run(changes, run, ending)
    ran = {run.machine.name for run in ended}
    for name in project.machine_names if studies is not None and not ended[0].side else ():
        if name not in ran and not project.settings.schedules_of(name):  # it may never have a run of its own again
            left, _ = review_source(store, name, studies or (), ending.idle, current_goldens(store, name))
            changes.follow(replace(ended[0], machine=Machine(name, {})), left, _unseen)
    if project.settings.machine and ending.watched:  # no run will ever clear those
        alerts.add_findings(entry, (replace(f, closed=now(), ending="gone") for f in alerts.orphaned_findings(store)))
    alerts.add_notices(entry, notices, sent=True)
    add_messages(store, entry, ended, notices, standing)
    # When alerts don't arrive, a missing ping is the only way left to tell anyone.
    unheard = alerts.failing_webhooks(store) & {webhook.label for webhook in project.settings.webhook}
    if ending.beat and project.settings.heartbeat and any(run.state != "failed" for run in ended) and not unheard:
        alerts.add_delivery(entry, alerts.new_delivery(common_id(ended), HEARTBEAT, ""))
    store.commit(entry)
    return notices


def _close_run(changes: _Transaction, run: Run, ending: Ending) -> list[Finding]:
    """Follows the findings that only a whole run can show."""
    store, studies = changes.store, ending.studies
    goldens = current_goldens(store, run.machine.name)
    left, back = review_source(store, run.machine.name, studies or (), ending.idle, goldens)
    symptoms = _hardware(goldens, run) if run.machine.hardware else []
    symptoms += [broken(run, run.reason or "")] if run.state == "failed" else []
    symptoms += filter(None, [ending.undone.get(run.id)])
    symptoms += deaf_webhooks(store.project, studies) if studies is not None else []
    steps = review_steps(store, changes.entry, run)

    def outlook(one: Symptom) -> Outlook:
        if one in back:
            return "clear"
        return steps.outlooks.get((one.cell.id, one.step)) or _run_outlook(one, run, store.project, studies)

    return changes.follow(run, [*symptoms, *left, *steps.symptoms], outlook if ending.watched else _unseen)


def broken(run: Run, reason: str) -> Symptom:
    """Each schedule has its own, since one may fail every night while another works."""
    schedule = "" if run.origin == "manual" else run.origin
    return Symptom(WHOLE_RUN, "broken", reason, mark=cause_mark(reason), schedule=schedule)


def _hardware(goldens: Sequence[Golden], run: Run) -> list[Symptom]:
    elsewhere = [golden for golden in goldens if golden.machine.hardware != run.machine.hardware]
    if not elsewhere:
        return []
    changes = ", ".join(changes_between(elsewhere[-1].machine.hardware, run.machine.hardware))
    text = f"{count(len(elsewhere), 'golden')} came from other hardware ({changes}), which may give other bits"
    return [Symptom(WHOLE_RUN, "hardware", text, mark=repr(run.machine.hardware))]


def _run_outlook(symptom: Symptom, run: Run, project: Project, studies: Collection[str] | None) -> Outlook:
    if symptom.cell != WHOLE_RUN or symptom.kind == "step":
        deleted = studies is not None and symptom.cell.study not in (WHOLE_RUN.study, *studies)
        return "gone" if deleted and symptom.kind != "vanished" else "unseen"
    schedules = [schedule.label for schedule in project.settings.schedules_of(run.machine.name)]
    if symptom.kind == "hardware" or (symptom.kind == "unfinished" and symptom.schedule not in schedules):
        return "gone"
    if symptom.webhook:
        return "unseen" if studies is None else "clear"
    speaks_for_it = symptom.schedule == run.origin or symptom.schedule not in schedules
    return "clear" if run.state == "finished" and speaks_for_it else "unseen"

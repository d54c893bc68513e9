"""Moves goldens on a user's word: promote, roll back, retire."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from watchd.config.project import Project
from watchd.errors import BadInput, unknown
from watchd.goldens.earning import golden_from
from watchd.host.control import new_id, now
from watchd.judge.findings.following import silencing
from watchd.judge.findings.symptoms import FAILING, TROUBLES, symptoms_of
from watchd.judge.selection import resolved
from watchd.records.alerts import WHOLE_RUN, Finding
from watchd.records.builds import Cell, Golden, Selection
from watchd.records.results import Result, Run
from watchd.site.publishing import republish
from watchd.store import alerts, runs
from watchd.store.database import Store, open_store
from watchd.store.goldens import add_goldens, current_goldens, departed_machines, golden_history
from watchd.store.spool import Entry
from watchd.text.patterns import expanded
from watchd.text.phrases import moment

SHORTEST_ID = 8


@dataclass(frozen=True)
class Promotion:
    accepted: list[tuple[Golden, Result]]
    refused: list[tuple[Result, str]]
    unchanged: int  # cells whose golden was this build already
    muted: list[Cell]  # left alone, since no message showed what is wrong with them


def promote(
    project: Project,
    selection: Selection,
    run_name: str | None,
    who: str,
    reason: str,
    cell_ids: Sequence[str] = (),
    machine: str | None = None,
) -> Promotion:
    with open_store(project, machine) as store:
        chosen = _results(store, selection, run_name)
        selection = resolved(selection, [result.cell for _, result in chosen])
        current = {golden.place: golden for golden in current_goldens(store)}
        chosen = [(run, result) for run, result in chosen if selection.allows(result.cell)]
        ids = {result.cell.id for _, result in chosen}
        wanted = {_full_id(text, ids) for text in cell_ids} or ids
        spared = _muted_cells(store)
        if cell_ids or ((selection.cases or selection.variants) and wanted <= {cell for _, cell in spared}):
            spared = set()
        accepted, refused, muted, unchanged, batch = [], [], [], 0, new_id()
        for run, result in chosen:
            if result.cell.id not in wanted or result.status == "skipped":
                continue
            if result.capture is None or run.build is None:
                where = f"on {run.machine.name}, " if len(store.machine_names) > 1 else ""
                refused.append((result, where + _objection(result)))
                continue
            golden = golden_from(run, result, who, reason, "promote", batch)
            if (old := current.get(golden.place)) and _essence(old) == _essence(golden):
                unchanged += 1
            elif golden.place in spared:
                muted.append(result.cell)
            else:
                accepted.append((golden, result))
        move(store, [golden for golden, _ in accepted], f"accepted by {who}", _arisen_since(store, accepted))
        return Promotion(accepted, refused, unchanged, muted)


def _arisen_since(store: Store, accepted: Sequence[tuple[Golden, Result]]) -> set[str]:
    """The ids of findings that only later runs showed. Whoever accepts an earlier run has not accepted those."""
    later = {run: runs.runs_after(store, run) for run in {golden.run for golden, _ in accepted} if run}
    moved = {golden.place: (later[golden.run or ""], result) for golden, result in accepted}
    found = set()
    for finding in alerts.findings(store):
        symptom, (after, result) = finding.symptom, moved.get((finding.machine, finding.symptom.cell.id), ((), None))
        shown = [one.key for one in symptoms_of(result)] if result else []
        if finding.run in after and symptom.kind in (*FAILING, *TROUBLES) and symptom.key not in shown:
            found.add(finding.id)
    return found


def _full_id(text: str, ids: set[str]) -> str:
    if len(text) < SHORTEST_ID:
        raise BadInput(f"--cell takes a cell's id, or at least its first {SHORTEST_ID} characters, not {text!r}")
    found = [one for one in ids if one.startswith(text.lower())]
    if len(found) != 1:
        raise BadInput(f"--cell {text!r} matches {len(found) or 'none'} of the run's selected cells")
    return found[0]


def _muted_cells(store: Store) -> set[tuple[str, str]]:
    silences = [silence for silence in alerts.silences(store) if silence.kind == "mute"]
    findings = alerts.findings(store)
    return {(one.machine, one.symptom.cell.id) for one in findings if silencing(one, silences, now())}


def _essence(golden: Golden) -> tuple[object, ...]:
    return golden.build.id, golden.capture, golden.machine.hardware


def _results(store: Store, selection: Selection, run_name: str | None) -> list[tuple[Run, Result]]:
    """Each named study comes from each machine's last run that measured it."""
    machines, chosen = store.machine_names, []
    for study in _studies_to_promote(store, selection.studies, run_name) or (None,):
        if run_name:
            found = [run for run in runs.named_runs(store, run_name) if run.machine.name in machines]
            if not found:
                raise BadInput(f"run {run_name} was not made on {' or '.join(machines)}")
        else:
            found = [run for machine in machines if (run := runs.last_main_run(store, machine, study))]
        if not found and study and study not in (known := runs.measured_studies(store)):
            raise BadInput(unknown("study", study, known))
        if not found:
            side = runs.recent_runs(store, 1)
            raise BadInput(
                f"there are only side runs; commit and run again, or promote one with --run {side[0].id}"
                if side and side[0].side
                else "no run has measured anything yet; `watchd trigger` makes one"
            )
        if pruned := next((run for run in found if run.pruned), None):
            raise BadInput(
                f"run {pruned.id} was pruned, so its build is gone; run that commit again with `watchd trigger --ref`"
            )
        results = [(run, result) for run in found for result in runs.load_report(store, run).results]
        results = [(run, result) for run, result in results if study in (None, result.cell.study)]
        if not results:
            raise BadInput(f"run {found[0].id} did not measure {study or 'anything'}")
        chosen += results
    return chosen


def _studies_to_promote(store: Store, asked: Sequence[str], run_name: str | None) -> tuple[str, ...]:
    """A pattern stands for the studies that the run measured, or any main run did, but brings back no retired one."""
    if not any("*" in name for name in asked):
        return expanded(asked, ())
    if run_name:
        reports = [runs.load_report(store, run) for run in runs.named_runs(store, run_name)]
        measured = {study.study for report in reports for study in report.studies}
    else:
        measured = {study for machine in store.machine_names for study in runs.last_measured(store, machine)}
    retired = {golden.cell.study for golden in golden_history(store) if golden.action == "retire" and not golden.undone}
    retired -= {golden.cell.study for golden in current_goldens(store)}
    names = expanded(asked, measured - retired)
    if stray := next((name for name in names if "*" in name and expanded([name], measured) != (name,)), None):
        raise BadInput(f"every study that {stray!r} matches is retired; to bring one back, name it")
    return names


def _objection(result: Result) -> str:
    if result.outputs and result.outputs.verdict in ("wrong", "unstable"):
        return f"its outputs are {result.outputs.verdict}: {result.outputs.reason}"
    return result.reason or "its outputs could not be compared with the reference's"


def move(store: Store, goldens: Sequence[Golden], ending: str, staying: Collection[str] = ()) -> None:
    """Stores new goldens, and closes their cells' findings without a message, but for those that are `staying`."""
    entry = Entry()
    add_goldens(store, entry, goldens)
    for machine in {golden.machine.name for golden in goldens}:
        settled = _settled(store, [golden for golden in goldens if golden.machine.name == machine])
        batch, settled = goldens[0].batch, [one for one in settled if one.id not in staying]
        closed = (replace(one, closed=now(), ending=f"{ending} (move {batch})", move=batch) for one in settled)
        alerts.add_findings(entry, closed)
    store.commit(entry)
    republish(store)


def _settled(store: Store, goldens: Sequence[Golden]) -> list[Finding]:
    """The findings that these moves, all of one machine, put an end to."""
    machine, cells = goldens[0].machine, {golden.cell.id for golden in goldens}
    after = {golden.cell.id: golden for golden in (*current_goldens(store, machine.name), *goldens)}
    left = [golden for golden in after.values() if golden.action != "retire"]
    one_hardware = all(golden.machine.hardware == machine.hardware for golden in left)
    ended = {golden.cell.study for golden in goldens} - {golden.cell.study for golden in left}
    return [
        finding
        for finding in alerts.findings(store, machine.name)
        if (cell := finding.symptom.cell).id in cells
        or cell.study in ended
        or (cell == WHOLE_RUN and finding.symptom.kind == "hardware" and one_hardware)
    ]


def _reopened(store: Store, undone: Sequence[Golden], history: Sequence[Golden]) -> list[Finding]:
    """What the undone move closed, unless a later run has opened the same finding again."""
    staying = {g.place for g in history if g.batch == undone[0].batch} - {g.place for g in undone}
    studies = {(golden.machine.name, study) for golden in undone for study in (WHOLE_RUN.study, golden.cell.study)}
    findings = alerts.findings(store, closed_too=True)
    still_open = {(f.machine, f.symptom.key) for f in findings if f.closed is None}
    return [
        replace(f, closed=None, ending=None, move=None, announced=None, announced_at=None)  # the next run alerts again
        for f in findings
        if f.move == undone[0].batch
        and (f.machine, f.symptom.cell.study) in studies
        and (f.machine, f.symptom.cell.id) not in staying
        and (f.machine, f.symptom.key) not in still_open
    ]


def roll_back(
    project: Project, selection: Selection, who: str, reason: str, machine: str | None = None
) -> list[tuple[Golden, Golden | None]]:
    """Undoes the last command that moved a selected golden. Returns each undone move, and the golden that is back."""
    with open_store(project, machine) as store:
        history = golden_history(store)
        selection = resolved(selection, [golden.cell for golden in history])
        tops = {golden.place: golden for golden in history if not golden.undone and selection.allows(golden.cell)}
        moves = [golden for golden in history if tops.get(golden.place) is golden and golden.action != "new"]
        if not moves:
            raise BadInput("there is no promotion, import or retirement to undo")
        note = f"rolled back by {who}, {moment(now())}" + (f": {reason}" if reason else "")
        undone = [replace(golden, undone=note) for golden in moves if golden.batch == moves[-1].batch]
        entry = Entry()
        add_goldens(store, entry, undone)
        alerts.add_findings(entry, _reopened(store, undone, history))
        store.commit(entry)
        republish(store)
        back = {golden.place: golden for golden in current_goldens(store)}
        return [(golden, back.get(golden.place)) for golden in undone]


def retire(project: Project, selection: Selection, who: str, reason: str, machine: str | None = None) -> list[Golden]:
    """With an empty selection, the cells that runs have reported as vanished, or all of a machine that has left."""
    with open_store(project) as store:
        departed = machine in departed_machines(store)
        store = replace(store, only=machine if departed else machine and project.machine(machine).name)
        goldens = chosen_goldens(store, selection)
        if selection == Selection() and not departed:
            gone = {(f.machine, f.symptom.cell.id) for f in alerts.findings(store) if f.symptom.kind == "vanished"}
            goldens = [golden for golden in goldens if golden.place in gone]
        if not goldens:
            raise BadInput("no cell has vanished; to retire one that is still there, name its study")
        batch = new_id()
        ends = [
            replace(g, id=secrets.token_hex(8), time=now(), who=who, reason=reason, action="retire", batch=batch)
            for g in goldens
        ]
        move(store, ends, f"retired by {who}")
        return ends


def chosen_goldens(store: Store, selection: Selection, *, history: bool = False) -> list[Golden]:
    goldens = (golden_history if history else current_goldens)(store)
    if selection.studies and not goldens:
        raise BadInput("there is no golden yet; `watchd trigger` records the first")
    selection = resolved(selection, [golden.cell for golden in goldens])
    return [golden for golden in goldens if selection.allows(golden.cell)]

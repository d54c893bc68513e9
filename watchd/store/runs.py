"""Runs, their results and their raw trials."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

from msgspec.json import decode

from watchd.errors import BadInput, unknown
from watchd.records.alerts import Notice
from watchd.records.builds import Build, Cell, Environment, Machine, Source, digest_of, fields_of
from watchd.records.results import Result, Run, RunReport, StudyReport
from watchd.store.database import AMONG, Store
from watchd.store.spool import Entry


def utc(time: datetime) -> datetime:
    """Columns hold UTC with no zone."""
    return time.replace(tzinfo=UTC)


def add_machine(entry: Entry, machine: Machine) -> str:
    key = digest_of(asdict(machine))[:16]
    entry.add("machines", id=key, name=machine.name, hardware=machine.hardware, system=machine.system)
    return key


def add_build(entry: Entry, build: Build) -> str:
    """A row for each commit that gave the build."""
    environment = asdict(build.environment)
    key, environment_id = digest_of(build.id, asdict(build.source))[:16], digest_of(environment)[:16]
    entry.add("environments", id=environment_id, **environment)
    origin = {"source": build.source, "commit_hash": build.source.commit, "dirty": build.source.dirty}
    entry.add("builds", key=key, id=build.id, environment=environment_id, **origin)
    return key


def add_cell(entry: Entry, cell: Cell) -> str:
    entry.add("cells", id=cell.id, study=cell.study, params=cell.case, variant=cell.variant)
    return cell.id


def cell_from(study: str, params: str | None, variant: str | None) -> Cell:
    return Cell(study, json.loads(params or "null"), variant)


def add_run(entry: Entry, run: Run) -> None:
    build, machine = run.build and add_build(entry, run.build), add_machine(entry, run.machine)
    entry.add("runs", **vars(run) | {"machine": run.machine.name, "machine_record": machine, "build": build})


def add_study(entry: Entry, run: str, report: StudyReport) -> None:
    entry.add("study_runs", run=run, study=report.study, record=replace(report, results=(), rounds={}, cells=None))
    for position, result in enumerate(report.results):
        latency, outputs = result.latency, result.outputs
        timing = {name: getattr(latency, name, None) for name in ("change", "low", "high", "seconds", "golden_seconds")}
        entry.add(
            "results",
            run=run,
            cell=add_cell(entry, result.cell),
            position=position,
            **fields_of(result, "status", "reason", "golden", "interpreted", "advisory", "vanished"),
            latency=latency and latency.verdict,
            **timing,
            outputs=outputs and outputs.verdict,
            cause=outputs and outputs.cause,
            speedup=result.reference and result.reference.speedup,
            speed=result.reference and result.reference.speed,
            bit_equal=result.reference and result.reference.bit_equal,
            record=result,
            artefacts=len(result.artefacts),
            figures=_worst_figure(result),
        )
    for cell, rounds in report.rounds.items():
        for index, one in enumerate(rounds):
            row = fields_of(one, "calls", "placements", "confirms", "discarded", "device", "reference")
            for name, side in fields_of(one, "candidate", "golden").items():
                row[name] = side and side.trials
                row[f"{name}_singles"] = side and side.singles
                row[f"{name}_figures"] = side and side.figures
            entry.add("rounds", run=run, cell=cell, round=index, **row)


def _worst_figure(result: Result) -> str | None:
    verdicts = {figure.verdict for figure in result.figures}
    leaning = "inconclusive" if any(figure.leaning for figure in result.figures) else None
    return "slower" if "slower" in verdicts else "worse" if "worse" in verdicts else leaning


def rows_as_fields(store: Store, query: str, *parameters: Any) -> list[dict[str, Any]]:
    """Rows of runs or goldens, with a Build and a Machine in place of their keys, and with times in UTC."""
    found = store.execute(query, *parameters)
    names = [column[0] for column in found.description]
    if not (rows := [dict(zip(names, row, strict=True)) for row in found.fetchall()]):
        return []
    builds = {
        key: Build(name, decode(source, type=Source), Environment(python, json.loads(packages), json.loads(compiler)))
        for key, name, source, python, packages, compiler in store.rows(
            "SELECT key, builds.id, source, python, packages, compiler "
            f"FROM builds JOIN environments ON environments.id = environment WHERE key IN ({AMONG})",
            {row["build"] for row in rows},
        )
    }
    machines = {
        key: Machine(name, json.loads(hardware), json.loads(system))
        for key, name, hardware, system in store.rows("SELECT id, name, hardware, system FROM machines")
    }
    for row in rows:
        row |= {name: utc(value) for name, value in row.items() if isinstance(value, datetime)}
        row |= {"build": builds.get(row["build"]), "machine": machines[row.pop("machine_record")]}
    return rows


def find_runs(store: Store, where: str = "true", *parameters: Any, limit: int | None = None) -> list[Run]:
    """Newest first."""
    query = f"SELECT * EXCLUDE (sequence) FROM runs WHERE {where} ORDER BY sequence DESC LIMIT ?"
    return [Run(**row) for row in rows_as_fields(store, query, *parameters, limit)]


def run_with_id(store: Store, name: str) -> Run | None:
    return next(iter(find_runs(store, "id = ?", name)), None)


def named_run(store: Store, name: str) -> Run:
    """A run by its id, or by an end of it that fits no other."""
    found = find_runs(store, "id = ?", name)
    found = found or find_runs(store, "starts_with(id, ?) OR ends_with(id, ?)", name, name, limit=2)
    if not found:
        raise BadInput(unknown("run", name, [run.id for run in recent_runs(store, 12)]))
    if len(found) > 1:
        raise BadInput(f"{name!r} fits several runs")
    return found[0]


def runs_of(store: Store, request: str) -> list[Run]:
    """One for each machine that the request went to."""
    return sorted(find_runs(store, "split_part(id, '.', 1) = ?", request), key=lambda run: run.id)


def named_runs(store: Store, name: str) -> list[Run]:
    """As `named_run`, or each machine's run of the request with this id."""
    return runs_of(store, name) or [named_run(store, name)]


def runs_after(store: Store, name: str) -> set[str]:
    return set(store.column("SELECT id FROM runs WHERE sequence > (SELECT sequence FROM runs WHERE id = ?)", name))


def last_run(store: Store, machine: str) -> Run | None:
    return next(iter(find_runs(store, "machine = ?", machine, limit=1)), None)


def recent_runs(store: Store, limit: int | None) -> list[Run]:
    return find_runs(store, limit=limit)


def unfinished_runs(store: Store) -> list[Run]:
    return find_runs(store, "state = 'running'")


def unpruned_runs(store: Store) -> list[Run]:
    return find_runs(store, "NOT pruned")


def last_main_run(store: Store, machine: str, study: str | None) -> Run | None:
    """The last run that has ended, was no side run, and measured this study, or any."""
    where = (
        "machine = ? AND NOT side AND state <> 'running' "
        "AND id IN (SELECT run FROM study_runs WHERE study = coalesce(?, study))"
    )
    return next(iter(find_runs(store, where, machine, study, limit=1)), None)


def last_measured(store: Store, machine: str) -> dict[str, int]:
    """By study: the place of its last run among all runs."""
    query = (
        "SELECT study, max(sequence) FROM study_runs JOIN runs ON runs.id = study_runs.run"
        " WHERE machine = ? AND NOT side GROUP BY study"
    )
    return dict(store.rows(query, machine))


def last_ended(store: Store, machine: str, schedule: str) -> str | None:
    """The id of a schedule's last run that is no longer under way."""
    query = "SELECT id FROM runs WHERE machine = ? AND origin = ? AND state <> 'running' ORDER BY sequence DESC LIMIT 1"
    return next(iter(store.column(query, machine, schedule)), None)


def measured_studies(store: Store) -> list[str]:
    return store.column("SELECT DISTINCT study FROM study_runs")


def load_report(store: Store, run: Run) -> RunReport:
    """With no raw trials."""
    results = store.records(Result, "SELECT record FROM results WHERE run = ? ORDER BY position", run.id)
    studies = store.records(StudyReport, "SELECT record FROM study_runs WHERE run = ? ORDER BY study", run.id)
    accepted = store.column("SELECT cell FROM goldens WHERE run = ? AND action IN ('new', 'ratchet')", run.id)
    notices = store.records(Notice, "SELECT record FROM notices WHERE run = ? AND sent ORDER BY id", run.id)
    whole = (replace(study, results=tuple(r for r in results if r.cell.study == study.study)) for study in studies)
    return RunReport(run, tuple(whole), tuple(accepted), notices=tuple(notices))


def results_of(store: Store, cells: Mapping[str, Collection[str]]) -> list[tuple[str, Result]]:
    """Takes cells' ids by run. Asked by `rowid`, DuckDB unpacks no records but these."""
    if not cells:
        return []
    rows = store.rows(
        "SELECT run, position, record FROM results WHERE rowid IN ("
        f"SELECT rowid FROM results WHERE run BETWEEN ? AND ? AND run || cell IN ({AMONG}))",
        min(cells),
        max(cells),
        [run + cell for run, own in cells.items() for cell in own],
    )
    places = {run: place for place, run in enumerate(cells)}
    rows.sort(key=lambda row: (places[row[0]], row[1]))
    return [(run, decode(text, type=Result)) for run, _, text in rows]


def latest_results(store: Store, machine: str) -> list[tuple[str, Result]]:
    """Each cell's last result that was no side run's, with that run's id. Newest first."""
    rows = store.rows(
        "SELECT run, list(cell) FROM ("
        " SELECT cell, arg_max(run, sequence) AS run, max(sequence) AS last FROM results JOIN runs ON runs.id = run"
        " WHERE machine = ? AND NOT side GROUP BY cell"
        ") GROUP BY run ORDER BY max(last) DESC",
        machine,
    )
    return results_of(store, dict(rows))

"""A long history, made up in SQL: each night repeats one stored run's records, with other numbers and verdicts."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from watchd.config.project import Project
from watchd.goldens.earning import golden_from
from watchd.judge.findings.symptoms import symptoms_of
from watchd.records.alerts import Finding
from watchd.records.builds import Array, Build, Capture, Cell, Environment, Machine, Output, Source, digest_of
from watchd.records.results import Figure, Latency, Outputs, Reference, Result, Run, Spread, StudyReport
from watchd.store import alerts, runs
from watchd.store.database import Store, open_store
from watchd.store.goldens import add_goldens
from watchd.store.spool import Entry

STUDIES = 20
FIRST_NIGHT = datetime(2025, 1, 1, 2, tzinfo=UTC)
NIGHTS_AT_ONCE = 60
MACHINE = Machine("local", {"cpu": "a generated one"}, {"threads": "1"})
# Each cell is slower on one night in a hundred, in spells of five, and undecided on as many.
_NIGHTS = """
INSERT INTO results BY NAME
SELECT * EXCLUDE (draw) REPLACE (json_merge_patch(record, {latency: {
    verdict: latency, change: change, low: low, high: high, seconds: seconds, golden_seconds: golden_seconds
}}::JSON) AS record) FROM (
  SELECT * REPLACE (golden_seconds * (1 + change) AS seconds, change - 0.006 AS low, change + 0.006 AS high) FROM (
    SELECT * REPLACE (
        CASE draw WHEN 0 THEN 'slower' WHEN 1 THEN 'inconclusive' ELSE 'same' END AS latency,
        (draw = 0)::INT * 0.06 + (hash(cell, run) % 1000) / 1e5 - 0.005 AS change,
        seconds * (0.95 + (hash(run, cell, 1) % 1000) / 1e4) AS golden_seconds
    ) FROM (
        SELECT r.* EXCLUDE (place) REPLACE (runs.id AS run),
            hash(cell, epoch(started)::BIGINT // 432000) % 100 AS draw
        FROM runs, model r WHERE runs.id BETWEEN $1 AND $2 ORDER BY run, place
    )
  )
)
"""
_FIGURES = """
INSERT INTO figure_values BY NAME
SELECT f.* REPLACE (runs.id AS run, value + 4096 * (hash(cell, runs.id) % 16) AS value)
FROM runs, figure_values f WHERE runs.id BETWEEN $1 AND $2 AND f.run = $3 ORDER BY runs.id
"""
_ROUNDS = """
INSERT INTO rounds BY NAME
SELECT run, cell, round, 100 AS calls, 1 AS placements, [] AS confirms, false AS device,
    list_transform(range(32), lambda i: seconds * (0.98 + (hash(run, cell, round, i) % 1000) / 25e3)) AS candidate,
    list_transform(range(32), lambda i: golden_seconds * (0.98 + (hash(cell, run, round, i) % 1000) / 25e3)) AS golden,
    [] AS candidate_singles, [] AS golden_singles, '{}' AS candidate_figures, '{}' AS golden_figures
FROM results, range(10) AS rounds(round) WHERE run BETWEEN $1 AND $2 AND latency <> 'same' ORDER BY run
"""


def extend_history(project: Project, cells: int, nights: range) -> None:
    """No run is pruned, so each has a page. Only cells that stand out have trials, as only theirs are plotted."""
    with open_store(project) as store:
        if nights.start == 0:
            _first_night(store, cells)
        store.rows("SET threads = 2")
        first = _run(0).id
        store.rows("CREATE TEMP TABLE model AS SELECT *, rowid AS place FROM results WHERE run = ?", first)
        for start in range(max(nights.start, 1), nights.stop, NIGHTS_AT_ONCE):
            batch, entry = [_run(night) for night in range(start, min(start + NIGHTS_AT_ONCE, nights.stop))], Entry()
            for run in batch:
                runs.add_run(entry, run)
            store.commit(entry)
            span = batch[0].id, batch[-1].id
            store.rows(_NIGHTS, *span)
            store.rows(_ROUNDS, *span)
            store.rows(_FIGURES, *span, first)
            store.rows(
                "INSERT INTO study_runs SELECT id, study, record FROM runs, study_runs "
                "WHERE run = ? AND id BETWEEN ? AND ? ORDER BY id",
                first,
                *span,
            )
        _open_findings(store, _run(nights[-1]))


def _run(night: int) -> Run:
    started = FIRST_NIGHT + timedelta(days=night)
    source = Source(digest_of(night), digest_of(night, "commit")[:40], f"Generated commit {night}")
    packages = {f"package-{i}": f"1.{(night + 40 * i) // 6000}" for i in range(150)}
    build = Build(source.digest[:16], source, Environment("3.11", packages))
    finished = started + timedelta(hours=1)
    return Run(f"{started:%Y%m%d-%H%M%S}-0000", started, MACHINE, "full", "nightly", "finished", None, finished, build)


def generated_result(cell: Cell, golden: Source) -> Result:
    seconds = 1e-5 * (1 + int(cell.id[:2], 16))
    spread = Spread(seconds, 1.1 * seconds, 1.3 * seconds, 0.9 * seconds, 2 * seconds, "batches", 320)
    output = Output(digest_of(cell.id), "array", (Array("", "float32", (64, 64), digest_of(cell.id, 0), 16384),))
    return Result(
        cell,
        latency=Latency("same", 0, -0.006, 0.006, seconds, 10, 0.01, "median", seconds, 0.01, 0.02, spread=spread),
        outputs=Outputs("exact"),
        reference=Reference(1.5, 1.4, 1.6, False, 1e-6, 1e-7, 1.0),
        figures=(Figure("peak_memory", "B", "measured", 1 << 20, 1 << 20, "same"),),
        golden_source=golden,
        capture=Capture(digest_of(cell.study), digest_of(cell.case), {"clock": "wall"}, output),
    )


def _first_night(store: Store, cells: int) -> None:
    entry, run, goldens = Entry(), _run(0), []
    assert run.build
    runs.add_run(entry, run)
    for study in (f"study_{number:02}" for number in range(STUDIES)):
        cases = [{"rows": 2 ** (i % 5), "width": 1024 * (1 + i // 5)} for i in range(cells // STUDIES // 4)]
        names = ("eager", "compiled", "fused", "triton")
        results = [generated_result(Cell(study, {**case}, name), run.build.source) for case in cases for name in names]
        own = [golden_from(run, result, "watchd", "first run", "new", run.id) for result in results]
        paired = (replace(result, golden=golden.id) for result, golden in zip(results, own, strict=True))
        runs.add_study(entry, run.id, StudyReport(study, tuple(paired)))
        goldens += own
    add_goldens(store, entry, goldens)
    store.commit(entry)


def _open_findings(store: Store, run: Run) -> None:
    store.rows("DELETE FROM findings")
    entry = Entry()
    symptoms = [symptom for result in runs.load_report(store, run).results for symptom in symptoms_of(result)]
    alerts.add_findings(entry, (Finding(one.cell.id[:8], MACHINE.name, one, run.started, run.id) for one in symptoms))
    store.commit(entry)

"""Asks a study for its tables across cells."""

from collections.abc import Sequence

from watchd.builds.building import Built
from watchd.measure.pool import WorkerPool
from watchd.measure.worker_process import WorkerError
from watchd.records.results import Result, Summary
from watchd.records.worker_protocol import WorkerCalls


def summarise(pool: WorkerPool, candidate: Built, results: Sequence[Result], notes: list[str]) -> tuple[Summary, ...]:
    cells = [
        {
            "case": result.cell.case,
            "variant": result.cell.variant,
            "seconds": result.latency and result.latency.seconds,
            "speedup": result.reference and result.reference.speedup,
            "speedup_low": result.reference and result.reference.low,
            "speedup_high": result.reference and result.reference.high,
            "speed": result.reference and result.reference.speed,
            "bit_equal": result.reference and result.reference.bit_equal,
            "figures": {figure.name: figure.value for figure in result.figures},
            "rates": result.rates,
            "interpreted": result.interpreted,
        }
        for result in results
        if result.status == "ok" and not (result.outputs and result.outputs.verdict == "wrong")
    ]
    if not cells:
        return ()
    try:
        return pool.any_worker(candidate).ask(WorkerCalls.summarise, cells=cells)
    except WorkerError as error:
        notes.append(f"a summary failed: {error.trouble.reason}")
        return ()

"""Counts the kernels that cells launch, as the last work of the process that has checked them.

Once the profiler has run, its process keeps some memory for each launch. A later stretch would take that for a leak.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from watchd.builds.building import Built
from watchd.measure.pool import WorkerPool
from watchd.measure.worker_process import Worker, WorkerError
from watchd.records.builds import Cell
from watchd.records.evidence import Check
from watchd.records.worker_protocol import WorkerCalls

Checked = Sequence[tuple[Cell, Check]]
Uncounted = deque[tuple[Worker | None, Checked]]  # each worker that is still sound has its cells compiled


def with_launches(pool: WorkerPool, built: Built, left: Uncounted) -> dict[str, Check]:
    """The checks that have gained a count or a note, by cell id. It empties `left`, and retires the workers."""
    found: dict[str, Check] = {}
    if left:
        pool.side_by_side(lambda: found.update(_counted(pool, built, *left.popleft())), len(left))
    return found


def _counted(pool: WorkerPool, built: Built, worker: Worker | None, cells: Checked) -> dict[str, Check]:
    found, placed = {}, None
    for number, (cell, check) in enumerate(cells, 1):
        pool.context.show(f"{pool.study}: counting launches, {number} of {len(cells)}")
        try:
            if worker is None:
                worker, placed = pool.start(built), None
            if placed != repr(cell.case):
                worker.ask(WorkerCalls.place, case=cell.case or {}, layout=0)
                placed = repr(cell.case)
            if launches := worker.ask(WorkerCalls.launches, variant=cell.variant or ""):
                found[cell.id] = replace(check, figures=check.figures | {"launches": launches})
        except WorkerError as error:
            found[cell.id] = replace(
                check, notes=(*check.notes, f"its launches went uncounted: {error.trouble.reason}")
            )
            pool.dismiss([worker] if worker else [])
            worker = None
    if worker:
        pool.retire(worker)
    return found

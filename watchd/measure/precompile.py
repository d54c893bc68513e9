"""Fills a build's compile caches with several workers side by side, so that its check finds them warm."""

from collections import deque
from collections.abc import Sequence

from watchd.builds.building import Built
from watchd.measure.pool import WorkerPool
from watchd.measure.worker_process import Worker, WorkerError
from watchd.records.builds import Cell
from watchd.records.worker_protocol import WorkerCalls


def precompile(pool: WorkerPool, built: Built, cells: Sequence[Cell]) -> None:
    """Failures are ignored: the check meets them again, and reports them."""
    marks = built.caches / "filled"  # among the caches, so that they go when those do
    left = deque(cell for cell in cells if not (marks / cell.id).exists())
    # In this order: a crossed build has not been loaded yet, so it has no description, and one compiler.
    if pool.compilers(built, len(left)) < 2 or not pool.descriptions[built.build.id].compile_cache:
        return
    total = len(left)
    marks.mkdir(parents=True, exist_ok=True)

    def compile_cells() -> None:
        worker: Worker | None = None
        placed = None
        # A worker that died may have left a lock, which can be cleared only once all the others have ended.
        while left and built.folder not in pool.locked:
            cell = left.popleft()
            pool.context.show(f"{pool.study}: compiling, {total - len(left)} of {total}")
            try:
                if worker is None:
                    worker, placed = pool.start(built), None
                if placed != repr(cell.case):
                    worker.ask(WorkerCalls.place, case=cell.case or {}, layout=0)
                    placed = repr(cell.case)
                worker.ask(WorkerCalls.call, variant=cell.variant or "")
            except WorkerError as error:
                pool.log.write(f"[{cell.label}: {error.trouble.status} while compiling]\n".encode(errors="replace"))
                placed = None
                if worker is None:  # it did not load, so neither would the next
                    left.clear()
                    return
                if not worker.alive:
                    pool.dismiss([worker])
                    worker = None
            (marks / cell.id).touch()
        pool.dismiss([worker] if worker else [])

    while left:
        pool.side_by_side(compile_cells, pool.compilers(built, len(left)))

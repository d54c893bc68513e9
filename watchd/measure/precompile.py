"""Has several workers make a build's first calls side by side, so that its check finds all compiled."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from watchd.builds.building import Built
from watchd.measure.pool import WorkerPool
from watchd.measure.replies import forget_secret_outputs
from watchd.measure.worker_process import Worker, WorkerError
from watchd.records.builds import Cell
from watchd.records.worker_protocol import WorkerCalls


def precompile(pool: WorkerPool, built: Built, cells: Sequence[Cell]) -> dict[Worker, list[Cell]]:
    """The workers that are still sound, each with the cells that it has called and can now check without tracing again.

    Failures are ignored: the check meets them again, and reports them.
    """
    left, ready = deque(cells), dict[Worker, list[Cell]]()
    # In this order: a crossed build has not been loaded yet, so it has no description, and one compiler.
    if pool.compilers(built, len(left)) < 2 or not pool.descriptions[built.build.id].compile_cache:
        return ready

    def compile_cells() -> None:
        worker: Worker | None = None
        placed = None
        # A worker that died may have left a lock, which can be cleared only once all the others have ended.
        while left and built.folder not in pool.locked:
            cell = left.popleft()
            pool.context.show(f"{pool.study}: compiling, {len(cells) - len(left)} of {len(cells)}")
            try:
                if worker is None:
                    worker, placed = pool.start(built), None
                if placed != repr(cell.case):
                    worker.ask(WorkerCalls.place, case=cell.case or {}, layout=0)
                    placed = repr(cell.case)
                check = worker.ask(
                    WorkerCalls.check,
                    variant=cell.variant or "",
                    deep=False,
                    attach=False,
                    former=None,
                    stretch=None,
                )
                forget_secret_outputs(pool.context.project, built.build.source, check.samples)
                sound = not check.taints
            except WorkerError as error:
                pool.log.write(f"[{cell.label}: {error.trouble.status} while compiling]\n".encode(errors="replace"))
                placed, sound = None, error.trouble.status == "skipped"
                if worker is None:  # it did not load, so neither would the next
                    left.clear()
                    return
            if sound:
                ready.setdefault(worker, []).append(cell)
            else:
                ready.pop(worker, None)
                pool.dismiss([worker])
                worker = None
        if worker:
            with suppress(WorkerError):
                worker.ask(WorkerCalls.collect)  # which gives the inputs' memory back

    while left:
        pool.side_by_side(compile_cells, pool.compilers(built, len(left)))
        pool.clear_dead_locks(built)
    return {worker: its for worker, its in ready.items() if worker.alive}

"""The untimed pass over a study's cells in one build. A failing cell stops no other."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace

from watchd.builds.building import Built
from watchd.judge.latency.stretches import FULL_READINGS
from watchd.measure.launches import Uncounted, with_launches
from watchd.measure.pool import WorkerPool
from watchd.measure.precompile import precompile
from watchd.measure.replies import keep_artefacts, without_secrets
from watchd.measure.worker_process import Worker, WorkerError
from watchd.records.builds import Cell
from watchd.records.evidence import Check, Reading, Trouble
from watchd.records.worker_protocol import WorkerCalls

# For one cell's stretch and for a study's, and then for those whose memory is still growing.
STRETCH_SECONDS, STRETCHES_SECONDS = 1.0, 4.0
FURTHER_SECONDS, FURTHER_IN_ALL = 15.0, 60.0


def check_cells(
    pool: WorkerPool,
    built: Built,
    cells: Sequence[Cell],
    doing: str,
    *,
    worker: Worker | None = None,
    cold: bool = False,
    deep: bool = True,
    artefacts: bool = True,
    former: str | None = None,
    stretched: Mapping[str, Sequence[Reading]] | None = None,
) -> dict[str, Check | Trouble]:
    """Checks by cell id. Without `deep` they only read outputs. So does `cold`, on empty compile caches.

    With `former`, a build's id, paths in inputs and outputs are spelled as they were when builds lay in .watchd/.
    The cells in `stretched` get a long stretch of calls too, which repeats the one given, if any.
    """
    found: dict[str, Check | Trouble] = {}
    left, project = deque(cells), pool.context.project
    spelling = (f"{project.state}/cache/builds/{former}", f"{project.state}/cache/environments") if former else None
    deep = deep and not cold and not former
    uncounted: Uncounted = deque()
    further = FURTHER_IN_ALL

    def stretch_of(cell: Cell) -> tuple[float, float, list[int]] | None:
        if not stretched or cell.id not in stretched:
            return None
        if like := stretched[cell.id]:
            return 2 * like[-1].seconds + STRETCH_SECONDS, 0.0, [reading.calls for reading in like[1:]]
        most = min(FURTHER_SECONDS, project.settings.measure.timeout / 8)  # the worker is silent meanwhile
        return min(STRETCH_SECONDS, STRETCHES_SECONDS / len(stretched)), max(0.0, min(most, further)), []

    def take_cells(worker: Worker | None = None) -> None:
        nonlocal further
        case, placed, unplaceable, countable = None, False, None, []
        while left:
            cell = left.popleft()
            variant = cell.variant or ""
            pool.context.show(f"{pool.study}: {doing}, {len(found) + 1} of {len(cells)}")
            if case != repr(cell.case):
                case, placed, unplaceable = repr(cell.case), False, None
            if unplaceable:
                found[cell.id] = unplaceable
                continue
            if worker is None:
                try:
                    worker, placed = pool.start(built, cold=cold), False
                except WorkerError as error:
                    found.update({one.id: error.trouble for one in (cell, *left)})
                    left.clear()
                    return
            try:
                if not placed:
                    worker.ask(WorkerCalls.place, case=cell.case or {}, layout=pool.draw.getrandbits(32))
                    placed = True
                attach = artefacts and not cold and pool.descriptions[built.build.id].artefacts
                check = worker.ask(
                    WorkerCalls.check,
                    variant=variant,
                    deep=deep,
                    attach=attach,
                    former=spelling,
                    stretch=stretch_of(cell),
                )
                further -= check.stretch[-1].seconds if len(check.stretch) >= FULL_READINGS else 0.0
                check = without_secrets(worker, check, check.samples)
                found[cell.id] = check = _with_artefacts(worker, check) if attach else check
                tainted = check.taints
                if deep and check.countable and not check.mutated:
                    countable.append((cell, check))
            except WorkerError as error:
                found[cell.id] = located(error.trouble, cell)
                unplaceable, placed = None if placed else found[cell.id], False
                pool.log.write(f"[{cell.label}: {error.trouble.status}]\n".encode(errors="replace"))
                tainted = error.trouble.status != "skipped"
            if tainted:
                pool.dismiss([worker])
                worker = None
        if countable:
            uncounted.append((worker, countable))
        elif worker and cold:
            pool.dismiss([worker])
        elif worker:
            pool.retire(worker)

    if not cold:
        for compiler, its in precompile(pool, built, cells).items():
            left = deque(its)
            take_cells(compiler)
        found |= with_launches(pool, built, uncounted)
        left = deque(cell for cell in cells if cell.id not in found or _lacked_memory(found[cell.id]))
    elif (count := pool.compilers(built, len(cells))) > 1:
        pool.side_by_side(take_cells, count)
        left.extend(cell for cell in cells if _lacked_memory(found[cell.id]))
    take_cells(worker)
    found |= with_launches(pool, built, uncounted)
    return {cell.id: found[cell.id] for cell in cells}


def _lacked_memory(seen: Check | Trouble) -> bool:
    """The workers beside it may have held that memory, so such a cell gets a turn alone."""
    return isinstance(seen, Trouble) and seen.out_of_memory


def _with_artefacts(worker: Worker, check: Check) -> Check:
    try:
        made = worker.ask(WorkerCalls.attach)
    except WorkerError as error:
        return replace(check, notes=(f"its artefacts failed: {error.trouble.reason}",))
    kept, notes = keep_artefacts(worker.context.project, worker.built.build.source, made.artefacts)
    return replace(check, artefacts=tuple(kept), notes=(*made.notes, *notes))


def located(trouble: Trouble, cell: Cell) -> Trouble:
    """A crash or a hang has no traceback to name its file. Stored findings know a failure by these very words."""
    named = trouble.status == "skipped" or ".py" in trouble.reason
    return trouble if named else replace(trouble, reason=f"studies/{cell.study}.py: {trouble.reason}")

"""The untimed pass over a study's cells in one build. A failing cell stops no other."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from watchd.builds.building import Built
from watchd.measure.pool import WorkerPool
from watchd.measure.precompile import precompile
from watchd.measure.replies import keep_artefacts
from watchd.measure.waiting import Waiting, together
from watchd.measure.worker_process import Worker, WorkerError
from watchd.records.builds import Artefact, Cell
from watchd.records.evidence import Check, Trouble


def check_cells(
    pool: WorkerPool,
    built: Built,
    cells: Sequence[Cell],
    doing: str,
    *,
    worker: Worker | None = None,
    cold: bool = False,
    artefacts: bool = True,
    former: str | None = None,
) -> dict[str, Check | Trouble]:
    """Checks by cell id. With `cold` it is the quick second look, in a process with empty compile caches.

    With `former`, a build's id, paths in inputs and outputs are spelled as they were when builds lay in .watchd/.
    """
    found: dict[str, Check | Trouble] = {}
    left, cache = deque(cells), pool.context.project.state / "cache"
    spelling = former and (f"{cache}/builds/{former}", f"{cache}/environments")

    def take_cells(worker: Worker | None) -> Waiting[None]:
        case, placed, unplaceable = None, False, None
        while left:
            cell = left.popleft()
            pool.context.show(f"{pool.study}: {doing}, {len(cells) - len(left)} of {len(cells)}")
            if case != repr(cell.case):
                case, placed, unplaceable = repr(cell.case), False, None
            if unplaceable:
                found[cell.id] = unplaceable
                continue
            if worker is None:
                try:
                    worker, placed = (yield from pool.another(built, cold=cold)), False
                except WorkerError as error:
                    found.update({one.id: error.trouble for one in (cell, *left)})
                    left.clear()
                    return
            try:
                if not placed:
                    yield from worker.asking("place", case=cell.case, layout=pool.draw.getrandbits(32))
                    placed = True
                attach = artefacts and not cold and pool.descriptions[built.build.id].artefacts
                reply = yield from worker.asking(
                    "check", variant=cell.variant, deep=not cold and not former, attach=attach, former=spelling
                )
                check = pool.context.project.secrets.cut_from(msgspec.convert(reply, Check))
                found[cell.id] = check = _with_artefacts(worker, check) if attach else check
                tainted = check.mutated or bool(check.notes)
            except WorkerError as error:
                found[cell.id] = located(error.trouble, cell)
                unplaceable, placed = None if placed else found[cell.id], False
                pool.log.write(f"[{cell.label}: {error.trouble.status}]\n".encode(errors="replace"))
                tainted = error.trouble.status != "skipped"
            if tainted:  # it may have spoiled a shared value, a global or the device for the cells after it
                pool.dismiss([worker])
                worker = None
        pool.dismiss([worker] if worker else [])

    if not cold:
        precompile(pool, built, cells)
    elif (count := pool.compilers(built, len(cells))) > 1:
        together([take_cells(None) for _ in range(count)])
        # The others may have taken the memory that a cell lacked, so it gets a turn alone.
        left.extend(cell for cell in cells if isinstance(seen := found[cell.id], Trouble) and seen.out_of_memory)
    together([take_cells(worker)])
    return {cell.id: found[cell.id] for cell in cells}


def _with_artefacts(worker: Worker, check: Check) -> Check:
    try:
        made = worker.ask("attach")
    except WorkerError as error:
        return replace(check, notes=(f"its artefacts failed: {error.trouble.reason}",))
    files = msgspec.convert(made["artefacts"], list[Artefact])
    kept, notes = keep_artefacts(worker.context.project, worker.built.build.source, files)
    return replace(check, artefacts=tuple(kept), notes=(*made["notes"], *notes))


def located(trouble: Trouble, cell: Cell) -> Trouble:
    """A crash or a hang has no traceback to name its file."""
    named = trouble.status == "skipped" or ".py" in trouble.reason
    return trouble if named else replace(trouble, reason=f"studies/{cell.study}.py: {trouble.reason}")

"""The untimed evidence on a study's cells: from the candidate, from each golden, and from a second process."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from watchd.builds.building import Built
from watchd.builds.tuning import inherit_choices, restore_choices
from watchd.errors import Failure
from watchd.judge.cells import Evidence
from watchd.judge.latency.stretches import to_repeat
from watchd.judge.selection import all_cells, cells_of
from watchd.measure.checks import check_cells, located
from watchd.measure.pool import WorkerPool
from watchd.measure.worker_process import Worker, WorkerError
from watchd.records.builds import Array, Capture, Cell, Source, grouped
from watchd.records.evidence import Check, Trouble
from watchd.records.requests import Workload
from watchd.records.results import Result

Builder = Callable[[Source], Built]


def check_candidate(pool: WorkerPool, worker: Worker, asked: Sequence[Cell], workload: Workload) -> dict[str, Evidence]:
    """By cell id. A case's reference is checked for the others' sake, also where it was not asked for."""
    description = pool.descriptions[worker.built.build.id]
    declared, reference = {variant.name: variant for variant in description.variants}, description.reference
    wanted = (one for cell in asked for one in (replace(cell, variant=reference or cell.variant), cell))
    cells = list({cell.id: cell for cell in wanted}.values())
    skips = {cell.id: Trouble("skipped", skip) for cell in cells if (skip := declared[cell.variant or ""].skip)}
    runnable = [cell for cell in cells if cell.id not in skips]
    proven = {golden.cell.id for golden in workload.goldens if golden.build.id == worker.built.build.id}
    stretched, artefacts = {cell.id for cell in asked} - proven - skips.keys(), workload.rival is None
    checks = skips | check_cells(
        pool,
        worker.built,
        runnable,
        "checking",
        worker=worker,
        artefacts=artefacts,
        stretched=dict.fromkeys(stretched, ()),
    )
    evidence = {}
    for cell in cells:
        theirs = checks[replace(cell, variant=reference).id] if reference not in (None, cell.variant) else None
        evidence[cell.id] = Evidence(cell, checks[cell.id], declared[cell.variant or ""].advisory, theirs)
    return evidence


def hand_on_choices(workload: Workload, cells: Sequence[Cell], candidate: Built, build: Builder) -> None:
    """The candidate starts from the goldens' autotuning, as far as their packages are its own."""
    asked = {cell.id for cell in cells}
    goldens = [golden for golden in workload.goldens if golden.cell.id in asked]
    for group in grouped(goldens, lambda golden: repr(golden.build.source)).values():
        with suppress(Failure):  # `check_goldens` reports it
            built = build(group[0].build.source)
            if built.build.environment == candidate.build.environment:
                restore_choices(candidate, [golden.capture for golden in group])
                inherit_choices(candidate, [built])


def check_goldens(
    pool: WorkerPool, workload: Workload, evidence: dict[str, Evidence], asked: set[str], ours: Built, build: Builder
) -> dict[str, Built]:
    """Runs each cell's golden build again, and returns those builds by cell id."""
    goldens = {golden.cell.id: golden for golden in workload.goldens}
    for key in asked:
        golden = goldens.get(key)
        source = golden.build.source if golden else workload.rival
        evidence[key] = replace(evidence[key], golden=golden, golden_source=source)
    paired = [seen for seen in evidence.values() if seen.golden_source and isinstance(seen.check, Check)]
    builds: dict[str, Built] = {}
    for group in grouped(paired, lambda seen: repr(seen.golden_source)).values():
        assert group[0].golden_source
        cells = [seen.cell for seen in group]
        try:
            built = build(group[0].golden_source)
            restore_choices(built, [seen.golden.capture for seen in group if seen.golden])
            inherit_choices(built, [ours])
            same = built.build.id == ours.build.id
            reruns = {s.cell.id: s.check for s in group} if same else _rerun(pool, built, group, bool(workload.rival))
        except Failure as error:
            evidence |= {seen.cell.id: replace(seen, rerun=Trouble("failed", str(error))) for seen in group}
            continue
        group = [replace(seen, golden_build=built.build, rerun=reruns.get(seen.cell.id)) for seen in group]
        evidence |= {seen.cell.id: seen for seen in group} | _respelled(pool, built, group)
        builds |= {cell.id: built for cell in cells}
    reference = pool.descriptions[ours.build.id].reference
    for key in asked:
        if theirs := evidence.get(replace(evidence[key].cell, variant=reference).id):
            evidence[key] = replace(evidence[key], golden_reference=theirs.today or theirs.stored)
    return builds


def _respelled(pool: WorkerPool, built: Built, cells: Sequence[Evidence]) -> dict[str, Evidence]:
    """Early goldens hashed their build's path as it was. What that path alone explains is taken from today's run."""
    found = {}
    doubtful: dict[str, list[Evidence]] = {}
    for seen in cells:
        if seen.golden and isinstance(seen.rerun, Check) and seen.rerun.holds_path:
            kept, again = seen.golden.capture, seen.rerun.capture
            if (kept.inputs, _texts(kept)) != (again.inputs, _texts(again)):
                doubtful.setdefault(seen.golden.build.id, []).append(seen)
    for name, group in doubtful.items():
        checks = check_cells(pool, built, [s.cell for s in group], "checking the golden", artefacts=False, former=name)
        for seen in group:
            if isinstance(then := checks[seen.cell.id], Check) and seen.golden and (today := seen.today):
                stored = seen.golden.capture
                if then.capture.inputs == stored.inputs:
                    stored = replace(today, study=stored.study, output=stored.output)
                if then.capture.output == stored.output:
                    stored = replace(stored, output=today.output)
                elif stored.output and _texts(then.capture) == _texts(stored):  # its numbers need not repeat
                    texts = dict(zip(_texts(stored), _texts(today), strict=False))
                    arrays = tuple(texts.get(array, array) for array in stored.output.arrays)
                    stored = replace(stored, output=replace(stored.output, arrays=arrays))
                found[seen.cell.id] = replace(seen, golden=replace(seen.golden, capture=stored))
    return found


def _texts(capture: Capture) -> list[Array]:
    arrays = capture.output.arrays if capture.output else ()
    return [array for array in arrays if array.dtype in ("str", "bytes") or "/" in array.name]


def _rerun(pool: WorkerPool, built: Built, group: list[Evidence], rival: bool) -> dict[str, Check | Trouble]:
    """A rival commit, unlike a golden, may lack a cell: that one is new."""
    cells = [seen.cell for seen in group]
    growing = {s.cell.id: like for s in group if isinstance(s.check, Check) and (like := to_repeat(s.check.stretch))}
    if rival and not (built.tree / "studies" / f"{pool.study}.py").exists():
        return {}
    try:
        worker = pool.start(built)
    except WorkerError as error:
        return {cell.id: located(error.trouble, cell) for cell in cells}
    known = all_cells(pool.study, pool.descriptions[built.build.id])
    cells = [cell for cell in cells if cell.id in known or not rival]
    return check_cells(pool, built, cells, "checking the golden", worker=worker, artefacts=False, stretched=growing)


def dropped(pool: WorkerPool, workload: Workload, build: Builder, present: frozenset[str]) -> list[Result]:
    """The rival's cells that the candidate lacks. Otherwise a change could delete the case that it slows."""
    try:
        built = build(workload.rival) if workload.rival else None
        if built is None or not (built.tree / "studies" / f"{pool.study}.py").exists():
            return []
        if built.build.id not in pool.descriptions:
            pool.dismiss([pool.start(built)])
    except (Failure, WorkerError):
        return []  # each cell that needed the rival says so
    return [
        Result(cell, "skipped", f"it is in {built.build.source.label}, but no longer in the studies", vanished=True)
        for cell in cells_of(pool.study, pool.descriptions[built.build.id], [workload.options.profile])
        if cell.id not in present and workload.options.selection.allows(cell)
    ]


def repeat_new_bits(pool: WorkerPool, evidence: dict[str, Evidence], asked: set[str], candidate: Built) -> None:
    """Bits that are not the golden's must repeat in a second process, on cold caches, where autotuning starts anew."""

    cells = [seen.cell for key, seen in evidence.items() if key in asked and _has_new_bits(seen)]
    for key, again in check_cells(pool, candidate, cells, "repeating on cold caches", cold=True).items():
        seen = evidence[key]
        evidence[key] = replace(seen, later=again.samples) if isinstance(again, Check) else replace(seen, trouble=again)


def _has_new_bits(seen: Evidence) -> bool:
    ours, stored = seen.check.capture if isinstance(seen.check, Check) else None, seen.stored
    return ours is not None and (not stored or (stored.inputs, stored.output) != (ours.inputs, ours.output))

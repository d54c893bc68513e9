"""The workers of one study: treated alike, and all gone at the end."""

import random
import select
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self, TypeVar

import psutil

from watchd.builds.building import Built, clear_locks, in_use
from watchd.builds.studies import literal_env
from watchd.files import remove
from watchd.host.environment import usable_cores
from watchd.host.processes import POLL
from watchd.measure.copies import Copies
from watchd.measure.fork_servers import ForkServers
from watchd.measure.replies import names_a_secret
from watchd.measure.starting import Descent, Imports, Starter
from watchd.measure.worker_process import Worker, WorkerError
from watchd.records.evidence import Description, Trouble
from watchd.records.worker_protocol import WorkerCalls

# Where starting is slow and cores are many, the pairs of several rounds start together and wait, stopped.
SLOW_START = 0.5
MOST_PAIRS = 5
CUDA_CONTEXT = 1 << 30
# A worker that compiles and calls is taken to need so many times the memory that it held when it had loaded.
COMPILER_GROWTH = 4

T = TypeVar("T")


class WorkerPool:
    def __init__(self, servers: ForkServers, study: str) -> None:
        self.context, self.study = servers.context, study
        self.draw = random.Random()
        self.descriptions: dict[str, Description] = {}  # by build
        self.startup = 0.0  # seconds for each round, as last seen
        self.device = False
        self.workers: list[Worker] = []
        self.spares: dict[tuple[Path, ...], list[list[Worker]]] = {}
        self.resting: dict[tuple[Path, ...], list[Worker]] = {}  # pairs that have played a round, and may play more
        self.copies = Copies(self.context)
        self.used: set[Path] = set()
        self.harmed: set[Path] = set()
        self.locked: set[Path] = set()  # builds in whose caches a dead worker's locks may still lie
        self.resident = 0  # bytes that a loaded worker holds, as last seen
        self.crowded = False  # memory has run out, so no worker starts ahead of its round
        self.lock = threading.Lock()  # held except while waiting, so threads share the pool and its log safely
        self.lock.acquire()
        self.abandoned = False  # one thread has failed, so the others must end
        self.stack = ExitStack()
        self.log = self.stack.enter_context(self.context.log(study))
        self.starter = Starter(servers, self.log, self.descriptions)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.stack:
            self._kill(self.workers)
            self.starter.close()
            remove(self.context.project.cache / "copies")

    def start(self, built: Built, *, cold: bool = False) -> Worker:
        """One worker, with a fixed hash seed. With `cold` it has another, and empty compile caches."""
        if built.build.id not in self.descriptions:
            worker = self._scout(built, env := literal_env(built.tree / "studies" / f"{self.study}.py"))
            description = self.descriptions[built.build.id]
            if restart := description.env != env:  # its variables must be set before the study's imports run
                self.dismiss([worker])
                worker = self._scout(built, description.env)
            if description.compilers > 1:
                self.starter.go_on(built)
            # A script that has run to find its cells may not run twice in one process.
            if (restart or description.compile_cache) and not cold and not description.cells:
                return worker
            self.dismiss([worker])
        seed = self.draw.randrange(1, 2**32) if cold else 0
        worker = self._spawn(built, Descent(seed, self.starter.imports[built.build.id].route), cold)
        self._load({worker: seed}, checks=not cold)
        return worker

    def _scout(self, built: Built, env: dict[str, str]) -> Worker:
        """Loads a build for the first time. Each framework that it meets goes into a server, and it starts over."""
        known = self.starter.imports[built.build.id] = Imports(env)
        scouting = self.starter.forks(built)
        while True:
            worker, start = self._spawn(built, Descent(0, known.route), False), time.monotonic()
            try:
                loaded = self._load({worker: 0}, checks=True, scout=scouting, describe=True)
                seconds, imported = time.monotonic() - start, worker.ask(WorkerCalls.imported)
            except WorkerError as error:
                self.dismiss([worker])
                if not known.route or error.trouble.status != "failed":
                    raise
                loaded, imported = True, None
            changes = known.route[-1][-1].changes if known.route else ()
            if loaded and imported and set(changes) <= set(imported.changes):
                self.starter.note(built, imported)
                self.startup, self.resident = seconds, worker.resident()
                return worker
            self.dismiss([worker])
            if imported and not loaded:
                scouting = self.starter.follow(built, imported)
            else:  # it may have looked whether the framework was imported yet
                known.route, known.closed, scouting = (), True, False

    def retire(self, worker: Worker) -> None:
        """Dismisses a worker that has checked cells. What it imported for them, a server can import for the rounds."""
        with suppress(WorkerError):
            self.starter.note(worker.built, worker.ask(WorkerCalls.imported))
        self.dismiss([worker])

    def side_by_side(self, work: Callable[[], None], count: int) -> None:
        """Untimed work in `count` threads. What one raises ends them all, and leaves their workers to `__exit__`."""

        def locked() -> None:
            with self.lock:
                work()

        with self._unlocked(), ThreadPoolExecutor(count) as threads:
            try:
                for done in as_completed([threads.submit(locked) for _ in range(count)]):
                    done.result()
            except BaseException:
                self.abandoned = True
                threads.shutdown()
                self.abandoned = False
                raise

    def shares_well(self, built: Built) -> bool:
        return self.descriptions[built.build.id].compilers > 1 and usable_cores() > 1

    def compilers(self, built: Built, cells: int) -> int:
        """How many workers may share so many cells' untimed calls."""
        description = self.descriptions.get(built.build.id)
        if description is None or description.compilers == 1:
            return 1
        room = [psutil.virtual_memory().available // (COMPILER_GROWTH * self.resident + 1)]
        if self.context.gpu:
            room.append(self.context.gpu.free_memory() // (COMPILER_GROWTH * (CUDA_CONTEXT + description.resident)))
        return max(1, min(description.compilers, cells, usable_cores(), *room))

    def pairs_at_once(self) -> int:
        quick = self.startup < SLOW_START and not self.device
        if quick or self.crowded or usable_cores() < 8 or any(one.apart for one in self.descriptions.values()):
            return 1
        limits = [MOST_PAIRS, usable_cores() // 3, psutil.virtual_memory().available // (8 * self.resident + 1)]
        if self.context.gpu:
            resident = max(one.resident for one in self.descriptions.values())
            limits.append(self.context.gpu.free_memory() // (12 * (CUDA_CONTEXT + resident)))
        return max(1, min(limits))

    def pair(self, sides: Sequence[Built], descent: Descent, ahead: int) -> list[Worker]:
        """Workers for one round, in the order of `sides`. Up to `ahead` pairs may start together."""
        key = tuple(built.folder for built in sides)
        if key in self.resting:
            return self.resting.pop(key)
        if not (spares := self.spares.setdefault(key, [])):
            count = min(ahead, self.pairs_at_once()) if len(self.workers) <= 2 * MOST_PAIRS else 1
            start, layouts = time.monotonic(), dict[Worker, int]()
            for layout in [self.draw.getrandbits(32) for _ in range(count)]:
                own = descent if all(map(self.starter.forks, sides)) else Descent(layout)
                started = {side: self._spawn(sides[side], own, False) for side in self.shuffled(range(len(sides)))}
                spares.append([started[side] for side in range(len(sides))])
                layouts |= dict.fromkeys(spares[-1], layout)
            try:
                self._load(layouts)
            except WorkerError:
                spares.clear()
                raise
            self.startup = time.monotonic() - start
        return spares.pop()

    def has_spares(self, sides: Sequence[Built]) -> bool:
        return bool(self.spares.get(tuple(built.folder for built in sides)))

    def rest(self, pair: list[Worker]) -> None:
        self.resting[tuple(worker.built.folder for worker in pair)] = pair

    def drop_resting(self, sides: Sequence[Built]) -> None:
        self.dismiss(self.resting.pop(tuple(built.folder for built in sides), []))

    def any_worker(self, built: Built) -> Worker:
        """For untimed work: a spare one, if one is left."""
        spare = (worker for worker in self.workers if worker.alive and worker.built.build.id == built.build.id)
        return next(spare, None) or self.start(built)

    def dismiss(self, workers: Sequence[Worker]) -> None:
        for worker in workers:
            worker.close()
        self._kill(workers)
        self.workers = [worker for worker in self.workers if worker.alive]

    def drop_spares(self) -> None:
        self.crowded = True
        pairs = [*self.resting.values(), *(pair for pairs in self.spares.values() for pair in pairs)]
        self.dismiss([worker for pair in pairs for worker in pair])
        self.spares.clear()
        self.resting.clear()

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self.draw.sample(items, len(items))

    @contextmanager
    def _unlocked(self) -> Iterator[None]:
        self.lock.release()
        try:
            yield
        finally:
            self.lock.acquire()

    def _readable(self, descriptors: list[int]) -> list[int]:
        if self.abandoned:
            raise CancelledError
        with self._unlocked():
            return select.select(descriptors, [], [], POLL)[0]

    def _spawn(self, built: Built, descent: Descent, cold: bool) -> Worker:
        if built.folder not in self.used:
            self.used.add(built.folder)
            self.stack.enter_context(in_use(self.context, built, self.harmed))
        self.workers.append(worker := self.starter.start(built, descent, self._readable, cold=cold))
        return worker

    def _load(
        self, layouts: dict[Worker, int], *, checks: bool = False, scout: bool = False, describe: bool = False
    ) -> bool:
        """False if a scout wants a framework first."""
        project, workers = self.context.project, list(layouts)
        for worker in self.shuffled(workers):
            worker.send(
                WorkerCalls.load,
                study=self.study,
                paths=list(worker.built.build.source.import_paths),
                checkout=str(project.root),
                data=list(worker.built.build.source.data),
                blobs=str(project.blobs),
                layout=layouts[worker],
                device=self.device,
                scout=scout,
                checks=checks,
                describe=describe,
            )
        try:
            for worker in workers:
                if (description := worker.receive(WorkerCalls.load)) is None:
                    return False
                names = description.profiles, [variant.name for variant in description.variants]
                if names_a_secret(project, worker.built.build.source, names):
                    reason = "a case or a variant's name holds a secret; read its variable in set-up instead"
                    raise WorkerError(Trouble("failed", reason), worker)
                worker.loading = description.figures
                self.descriptions.setdefault(worker.built.build.id, description)
        except WorkerError:
            self.dismiss(workers)
            raise
        return True

    def _kill(self, workers: Sequence[Worker]) -> None:
        for worker in workers:  # a process that holds a GPU is slow to end, so all end together
            worker.process.kill()
        for worker in workers:
            worker.kill()
            if worker.working:
                self.harmed.add(worker.built.folder)
                self.locked.add(worker.built.folder)
        for built in {worker.built.folder: worker.built for worker in workers}.values():
            self.clear_dead_locks(built)

    def clear_dead_locks(self, built: Built) -> None:
        """They can't be told from those of a worker that still works, so they stay until none does."""
        busy = (worker.built.folder for worker in self.workers if worker.alive and worker.working)
        if built.folder in self.locked and built.folder not in busy:
            self.locked.remove(built.folder)
            clear_locks(built)

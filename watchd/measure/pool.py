"""The workers of one study: started fresh, treated alike, and all gone at the end."""

import random
import secrets
import select
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self, TypeVar

import psutil

from watchd.builds.building import Built, clear_locks, fresh_copy, in_use
from watchd.files import remove
from watchd.host.addresses import fixed_addresses
from watchd.host.context import RunContext
from watchd.host.environment import build_variables, usable_cores, worker_variables
from watchd.host.processes import POLL
from watchd.measure.replies import names_a_secret
from watchd.measure.worker_process import Worker, WorkerError
from watchd.records.evidence import Description, Trouble
from watchd.records.worker_protocol import WorkerCalls

# Where starting is slow and cores are many, the pairs of several rounds start together and wait, stopped.
SLOW_START = 1.0
MOST_PAIRS = 4
CUDA_CONTEXT = 1 << 30
# A worker that compiles and calls is taken to need so many times the memory that it held when it had loaded.
COMPILER_GROWTH = 4

T = TypeVar("T")


class WorkerPool:
    def __init__(self, context: RunContext, study: str) -> None:
        self.context, self.study = context, study
        self.draw = random.Random()
        self.descriptions: dict[str, Description] = {}  # by build
        self.startup = 0.0  # seconds for each round, as last seen
        self.device = False
        self.workers: list[Worker] = []
        self.seeds: dict[Worker, int] = {}  # until they have loaded
        self.spares: dict[tuple[Path, ...], list[list[Worker]]] = {}
        self.copies: dict[tuple[str, int], tuple[Built, bool]] = {}  # and whether another costs little
        self.kept: set[Path] = set()  # copies that are slow to start for the first time
        self.used: set[Path] = set()
        self.harmed: set[Path] = set()
        self.locked: set[Path] = set()  # builds in whose caches a dead worker's locks may still lie
        self.resident = 0  # bytes that a loaded worker holds, as last seen
        self.pairs_at_once = 1
        self.lock = threading.Lock()  # held except while waiting, so threads share the pool and its log safely
        self.lock.acquire()
        self.abandoned = False  # one thread has failed, so the others must end
        self.stack = ExitStack()
        self.log = self.stack.enter_context(context.log(study))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.stack:
            for worker in self.workers:
                self._kill(worker)
            remove(self.context.project.cache / "copies")

    def start(self, built: Built, *, cold: bool = False) -> Worker:
        """One worker, with a fixed hash seed. With `cold` it has another, and empty compile caches."""
        known = built.build.id in self.descriptions
        start = time.monotonic()
        (worker,) = self._load([self._spawn(built, self.draw.randrange(1, 2**32) if cold else 0, cold)])
        if not known:
            description = self.descriptions[built.build.id]
            self.startup, self.resident = time.monotonic() - start, worker.resident()
            self.pairs_at_once = self._room_for(description)
            if description.env or not description.compile_cache:
                self.dismiss([worker])  # its variables must be set before the study's imports run
                return self.start(built, cold=cold)
        return worker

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

    def compilers(self, built: Built, cells: int) -> int:
        """How many workers may share so many cells' untimed calls."""
        description = self.descriptions.get(built.build.id)
        if description is None or description.compilers == 1:
            return 1
        room = [psutil.virtual_memory().available // (COMPILER_GROWTH * self.resident + 1)]
        if self.context.gpu:
            room.append(self.context.gpu.free_memory() // (COMPILER_GROWTH * (CUDA_CONTEXT + description.resident)))
        return max(1, min(description.compilers, cells, usable_cores(), *room))

    def fresh(self, sides: Sequence[Built]) -> list[Worker]:
        """Workers for one round, in the order of `sides`, with one hash seed among them."""
        spares = self.spares.setdefault(tuple(built.folder for built in sides), [])
        if not spares:
            start, count = time.monotonic(), self.pairs_at_once if len(self.workers) <= 2 * MOST_PAIRS else 1
            for seed in [self.draw.randrange(2**32) for _ in range(count)]:
                started = {side: self._spawn(sides[side], seed, False) for side in self.shuffled(range(len(sides)))}
                spares.append([started[side] for side in range(len(sides))])
            try:
                self._load([worker for pair in spares for worker in pair])
            except WorkerError:
                spares.clear()
                raise
            self.startup = (time.monotonic() - start) / count
        return spares.pop()

    def any_worker(self, built: Built) -> Worker:
        """For untimed work: a spare one, if one is left."""
        spare = (worker for worker in self.workers if worker.alive and worker.built.build.id == built.build.id)
        return next(spare, None) or self.start(built)

    def copy_of(self, built: Built, side: int) -> Built:
        """A fresh copy for confirming rounds: a new one each time, unless copying is slow."""
        copy, cheap = self.copies.get((built.build.id, side), (None, True))
        if copy is None or (cheap and self.pairs_at_once == 1 and copy.folder not in self.kept):
            if copy:
                remove(copy.folder)
            start = time.monotonic()
            copy = fresh_copy(self.context, built)
            self.copies[built.build.id, side] = copy, time.monotonic() - start < self.startup / 2
        return copy

    def keep_copies(self, copies: Sequence[Built]) -> bool:
        """No further copy of these builds is made. False if that was so already."""
        new = not self.kept.issuperset(copy.folder for copy in copies)
        self.kept.update(copy.folder for copy in copies)
        return new

    def dismiss(self, workers: Sequence[Worker]) -> None:
        for worker in workers:
            worker.close()
            self._kill(worker)
        self.workers = [worker for worker in self.workers if worker.alive]

    def drop_spares(self) -> None:
        self.pairs_at_once = 1
        self.dismiss([worker for pairs in self.spares.values() for pair in pairs for worker in pair])
        self.spares.clear()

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

    def _spawn(self, built: Built, seed: int, cold: bool) -> Worker:
        if built.folder not in self.used:
            self.used.add(built.folder)
            self.stack.enter_context(in_use(self.context, built, self.harmed))
        description = self.descriptions.get(built.build.id)
        caches = built.caches
        if cold or (description and not description.compile_cache):
            caches = self.context.project.cache / "copies" / secrets.token_hex(8) / "caches"
        of_build = build_variables(self.context, built.build.source, built.python, caches)
        variables = worker_variables(self.context.project, of_build, seed, description.env if description else {})
        # The environment lies on top of the stack, so its size gives each round another alignment.
        variables["WATCHD_PADDING"] = "-" * (seed % 4096)
        with fixed_addresses():  # here, since it holds for the calling thread alone
            self.workers.append(worker := Worker(self.context, built, variables, self.log, self._readable))
        self.seeds[worker] = seed
        return worker

    def _load(self, workers: list[Worker]) -> list[Worker]:
        project = self.context.project
        for worker in self.shuffled(workers):
            worker.send(
                WorkerCalls.load,
                study=self.study,
                paths=list(worker.built.build.source.import_paths),
                checkout=str(project.root),
                data=list(worker.built.build.source.data),
                blobs=str(project.blobs),
                layout=self.seeds.pop(worker),
                device=self.device,
            )
        try:
            for worker in workers:
                description = worker.receive(WorkerCalls.load)
                names = description.profiles, [variant.name for variant in description.variants]
                if names_a_secret(project, worker.built.build.source, names):
                    reason = "a case or a variant's name holds a secret; read its variable in set-up instead"
                    raise WorkerError(Trouble("failed", reason), worker)
                self.descriptions.setdefault(worker.built.build.id, description)
        except WorkerError:
            self.dismiss(workers)
            raise
        return workers

    def _kill(self, worker: Worker) -> None:
        worker.kill()
        folder = worker.built.folder
        if worker.working:
            self.harmed.add(folder)
            self.locked.add(folder)
        # A dead worker's locks can't be told from those of one that still works, so the last to end clears them.
        if folder in self.locked and not any(w.alive and w.working and w.built.folder == folder for w in self.workers):
            self.locked.remove(folder)
            clear_locks(worker.built)

    def _room_for(self, description: Description) -> int:
        if self.startup < SLOW_START or description.apart or usable_cores() < 8:
            return 1
        limits = [MOST_PAIRS, usable_cores() // 4, psutil.virtual_memory().available // (8 * self.resident + 1)]
        if self.context.gpu:
            limits.append(self.context.gpu.free_memory() // (16 * (CUDA_CONTEXT + description.resident)))
        return max(1, min(limits))

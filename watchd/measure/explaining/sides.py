"""The workers that explain a study's findings, and the time that they have."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Concatenate, ParamSpec, TypeVar

from watchd.builds.building import Built
from watchd.measure.pool import WorkerPool
from watchd.measure.worker_process import Worker, WorkerError
from watchd.records.builds import Cell
from watchd.records.worker_protocol import Flow, Inspected, WorkerCalls

P = ParamSpec("P")
T = TypeVar("T")


class OutOfTime(Exception):
    pass


@dataclass
class Sides:
    pool: WorkerPool
    deadline: float  # on the monotonic clock
    watching: float  # CPU seconds for one watched call
    workers: dict[str, Worker] = field(default_factory=dict)  # by build
    in_turns: bool = False  # the cell's output is so large that only one side may hold it at a time

    def left(self) -> float:
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise OutOfTime
        return seconds

    def groups(self, builds: Sequence[Built]) -> Iterator[list[Worker]]:
        """Their workers together; or one after the other, where two don't fit the machine."""
        apart = any(self.pool.descriptions[built.build.id].apart for built in builds)
        for group in [[built] for built in builds] if apart else [builds]:
            self.dismiss(keep=[built.build.id for built in group])
            yield [self._worker(built) for built in group]

    def _worker(self, built: Built) -> Worker:
        if built.build.id not in self.workers:
            self.workers[built.build.id] = self.start(built)
        return self.workers[built.build.id]

    def start(self, built: Built, *, cold: bool = False) -> Worker:
        if self.left() < self.pool.startup:
            raise OutOfTime
        return self.pool.start(built, cold=cold)

    def dismiss(self, keep: Sequence[str] = ()) -> None:
        kept = {key: worker for key, worker in self.workers.items() if key in keep and worker.alive}
        self.pool.dismiss([worker for worker in self.pool.workers if worker not in kept.values()])
        self.workers = kept

    def ask(
        self,
        workers: Sequence[Worker],
        request: Callable[Concatenate[WorkerCalls, P], T],
        /,
        *_: P.args,
        **arguments: P.kwargs,
    ) -> list[T]:
        """All work at once, unless `in_turns`."""
        if self.in_turns and len(workers) > 1:
            return [self.ask([worker], request, *_, **arguments)[0] for worker in workers]
        self.left()
        for worker in workers:
            worker.send(request, *_, **arguments)
        try:
            return [worker.receive(request, max(self.deadline - time.monotonic(), 0.01)) for worker in workers]
        except WorkerError as error:
            if error.trouble.status == "timeout":
                raise OutOfTime from None
            raise

    def inspect(self, workers: Sequence[Worker], cell: Cell) -> list[Inspected]:
        self.ask(workers, WorkerCalls.place, case=cell.case or {}, layout=self.pool.draw.getrandbits(32))
        return self.ask(workers, WorkerCalls.inspect, variant=cell.variant or "")

    def follow(self, workers: Sequence[Worker], lines: bool, prepare: bool) -> list[Flow]:
        return self.ask(workers, WorkerCalls.follow, lines=lines, prepare=prepare, seconds=self.watching)

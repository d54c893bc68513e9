"""The fork servers of a workload. They form trees: each is a fork of another that has imported a little more."""

import os
import random
import select
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, takewhile
from pathlib import Path
from typing import Self, TypeVar

from watchd.builds.building import Built
from watchd.host.context import RunContext
from watchd.host.environment import CACHE_VARIABLES
from watchd.host.processes import POLL, Log
from watchd.measure.fork_server import ForkServer
from watchd.measure.worker_process import Worker, WorkerError, afresh
from watchd.records.worker_protocol import Import, Preloaded, WorkerCalls

T = TypeVar("T")
Route = tuple[tuple[Import, ...], ...]  # from a tree's root to a server: what each on the way imported


@dataclass(frozen=True)
class Root:
    """What a process can't change once it runs."""

    python: Path
    variables: frozenset[tuple[str, str]]


def new_seed() -> int:
    return random.SystemRandom().randrange(1, 2**32)


def can_fork(context: RunContext, own: Mapping[str, str]) -> bool:
    """Metal does not survive a fork. A study's variables for the loader or for Python may name files of its build."""
    early = any(name.startswith(("LD_", "PYTHON")) for name in own)
    return sys.platform == "linux" and context.project.settings.measure.fork and not early


def root_of(built: Built, variables: Mapping[str, str], scratch: Path) -> tuple[Root, dict[str, str | None]]:
    """The root that a worker with these variables descends from, and the variables that it must change."""
    shared = dict(variables)
    shared |= {name: str(scratch / name) for name in CACHE_VARIABLES if name in variables}
    if "PYTHONPATH" in variables:
        shared["PYTHONPATH"] = os.pathsep.join(path for path in shared["PYTHONPATH"].split(":") if path[:1] == "/")
    own: dict[str, str | None] = {name: value for name, value in variables.items() if shared[name] != value}
    return Root(built.python, frozenset(shared.items())), own


def shared_route(routes: Sequence[Route], later: Sequence[Sequence[Import]]) -> Route:
    """For the sides of a round: all that each of them imports, as it loads or `later`, under the same variables."""
    common = tuple(_common_start(routes))
    rests = [[*chain(*route[len(common) :]), *more] for route, more in zip(routes, later, strict=True)]
    if any(one.changes for rest in rests for one in rest):  # then their order matters
        rest = _common_start(rests)
    else:
        everywhere = set.intersection(*map(set, rests))
        rest = [one for one in rests[0] if one in everywhere]
    return (*common, tuple(rest)) if rest else common


def _common_start(rows: Sequence[Sequence[T]]) -> list[T]:
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))]


class ForkServers:
    def __init__(self, context: RunContext) -> None:
        self.context = context
        self.servers: dict[tuple[Root, Route], ForkServer] = {}
        self.second_seed = new_seed()  # for hashes, beside the checks' 0
        self.unfit: dict[tuple[Path, Route], int] = {}  # how many of the route's last imports can be preloaded

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.drop(self.all())

    def all(self) -> list[ForkServer]:
        return list(self.servers.values())

    def drop(self, unwanted: Collection[ForkServer]) -> None:
        for key, server in reversed(list(self.servers.items())):  # each before the one that it was forked from
            if server in unwanted:
                server.worker.kill()
                del self.servers[key]

    def along(self, root: Root, route: Route, built: Built, log: Log) -> list[ForkServer]:
        """The servers from the root on, as far along the route as forking is safe. Those that are missing start."""
        line = [self._server(root, (), built, log, None)]
        for length in range(1, len(route) + 1):
            step = route[:length]
            while (fit := self.unfit.get((root.python, step))) != 0:
                if fit is not None:
                    step = (*step[:-1], step[-1][:fit])
                elif self._settled(root, step, server := self._server(root, step, built, log, line[-1])):
                    line.append(server)
                    break
            if step != route[:length] or fit == 0:
                break
        return line

    def start_ahead(self, root: Root, route: Route, built: Built, log: Log) -> None:
        """Has the route's last server import in the background, until it is needed or `settle` is called."""
        line = self.along(root, route[:-1], built, log)
        if len(line) == len(route) and (root.python, route) not in self.unfit:
            self._server(root, route, built, log, line[-1])

    def settle(self) -> None:
        for (root, route), server in self.servers.items():
            self._settled(root, route, server)

    def _server(self, root: Root, route: Route, built: Built, log: Log, parent: ForkServer | None) -> ForkServer:
        if (server := self.servers.get((root, route))) and server.worker.alive and server.worker.process.poll() is None:
            server.worker.log = log
            return server
        if server:
            server.worker.kill()
        folder, variables = self.context.project.cache, dict(root.variables)
        start = parent.forking({}, folder) if parent else afresh(self.context, root.python, variables, folder)
        server = self.servers[root, route] = ForkServer(Worker(self.context, built, start, log, _readable))
        if parent:
            server.asked, server.seconds = parent.asked, parent.seconds
            server.worker.send(WorkerCalls.preload, imports=[(one.module, list(one.changes)) for one in route[-1]])
        return server

    def _settled(self, root: Root, route: Route, server: ForkServer) -> bool:
        """Waits for a server's imports. False if they leave it unfit."""
        if server.worker.alive and server.worker.working:
            try:
                loaded = server.worker.receive(WorkerCalls.preload)
            except WorkerError:
                loaded = Preloaded(0, (), 0.0)
            server.asked, server.seconds = server.asked.union(loaded.asked), server.seconds + loaded.seconds
            if loaded.done < len(route[-1]):
                self.unfit[root.python, route] = loaded.done
                server.worker.kill()
        return server.worker.alive


def _readable(descriptors: list[int]) -> list[int]:
    """Unlike a worker's wait, this lets no other thread in, which could ask the same server."""
    return select.select(descriptors, [], [], POLL)[0]

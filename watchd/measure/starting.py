"""How one study's workers come to be: forked from which server and with which hash seed, or started afresh."""

import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from watchd.builds.building import Built
from watchd.host.environment import build_variables, usable_cores, worker_variables
from watchd.host.processes import Log
from watchd.measure.fork_server import ForkServer
from watchd.measure.fork_servers import ForkServers, Root, Route, can_fork, new_seed, root_of, shared_route
from watchd.measure.worker_process import Readable, Worker, WorkerError, afresh
from watchd.records.evidence import Description
from watchd.records.worker_protocol import Import, Imported

# Forks share their server's hash seed and heap. So a server is replaced once the rounds have taken so many times as
# long as its imports, or for each round if those are quick.
RENEWAL = 8
QUICK_IMPORTS = 0.4


@dataclass(frozen=True)
class Descent:
    """What a worker is forked from."""

    seed: int = 0  # for hashes
    route: Route = ()


@dataclass(frozen=True)
class Turn:
    """What a round's descent depends on."""

    sweep: tuple[int, int]  # a timing, and how often it has gone round its cells. A cell plays once in each
    confirming: bool
    device_clock: bool
    idle: bool  # no worker is alive


@dataclass
class Imports:
    """What is known of one build's imports."""

    env: dict[str, str]  # the study's own variables, as far as they are known
    route: Route = ()  # those that it imports as it loads
    later: dict[Import, None] = field(default_factory=dict)  # their other modules, in the order of import
    offered: frozenset[str] = frozenset()
    closed: bool = False  # nothing more may be imported ahead of it


class Starter:
    def __init__(self, servers: ForkServers, log: Log, descriptions: Mapping[str, Description]) -> None:
        self.servers, self.context, self.log, self.descriptions = servers, servers.context, log, descriptions
        self.imports: dict[str, Imports] = {}  # by build
        self.screening = [0, servers.second_seed]  # the seeds that take turns
        self.renewed = time.monotonic()
        self.single: tuple[object, int] = (None, 0)  # the last sweep that got a seed of its own, and that seed
        self.paired = False  # some golden is another build
        self.used: dict[ForkServer, Descent] = {}

    def forks(self, built: Built) -> bool:
        return can_fork(self.context, self.imports[built.build.id].env)

    def start(self, built: Built, descent: Descent, wait: Readable, *, cold: bool = False) -> Worker:
        """A `cold` worker is no fork, so it also shows that new bits owe nothing to forking."""
        variables = self._variables(built, descent.seed, cold)
        if self.forks(built) and not cold:
            with suppress(WorkerError):  # a server has died, and a fresh worker will say why if it can't start either
                server, own = self._line(built, descent, variables)
                return Worker(self.context, built, server[-1].forking(own, built.tree), self.log, wait)
        return Worker(self.context, built, afresh(self.context, built.python, variables, built.tree), self.log, wait)

    def follow(self, built: Built, wanted: Imported) -> bool:
        """Takes a build's route on to what its scout wanted. False if no server can have that imported for it."""
        known = self.imports[built.build.id]
        known.offered = known.offered.union(wanted.offered)
        if wanted.patched or known.closed or any(step[0].module == wanted.imports[0].module for step in known.route):
            return False
        further = Descent(0, (*known.route, wanted.imports))
        with suppress(WorkerError):
            if self.paired and usable_cores() > 1:  # on a core that would be idle
                root, _ = self._root(built, self._variables(built, self.servers.second_seed, False))
                self.servers.start_ahead(root, further.route, built, self.log)
            if len(self._line(built, further, self._variables(built, 0, False))[0]) > len(further.route):
                known.route = further.route
                return True
        return False

    def note(self, built: Built, imported: Imported) -> None:
        known = self.imports[built.build.id]
        known.offered = known.offered.union(imported.offered)
        known.closed |= imported.patched
        known.later = {} if known.closed else known.later | dict.fromkeys(imported.imports)

    def go_on(self, built: Built) -> None:
        """Takes a build's route on to all that it has imported so far, for the sake of its further workers."""
        known = self.imports[built.build.id]
        if known.later and self.forks(built) and self.follow(built, Imported(tuple(known.later))):
            known.later.clear()

    @property
    def import_seconds(self) -> float:
        return max((server.seconds for server in self.used), default=0.0)

    @property
    def shares_servers(self) -> bool:
        """Whether screening rounds may. A framework that is first imported by a call is not in any server yet."""
        late = any("." not in one.module for known in self.imports.values() for one in known.later)
        return late or self.import_seconds >= QUICK_IMPORTS

    def descent_of_round(self, sides: Sequence[Built], turn: Turn) -> Descent:
        """One for both sides, with its servers started."""
        self.servers.settle()  # nothing may import while a round is timed
        if not all(map(self.forks, sides)):
            return Descent()
        known = [self.imports[built.build.id] for built in sides]
        route = shared_route([one.route for one in known], [list(one.later) for one in known])
        descent = Descent(self._seed(turn, len(sides) > 1), route)
        if turn.idle:
            live = {0, self.single[1], *self.screening}
            self.servers.drop([server for server, its in self.used.items() if its.seed not in live])
        for built in sides:
            with suppress(WorkerError):
                self._line(built, descent, self._variables(built, descent.seed, False))
        return descent

    def _seed(self, turn: Turn, paired: bool) -> int:
        if turn.device_clock:  # which owes nothing to the host's hashes
            return self.screening[turn.confirming]
        if turn.confirming or self.import_seconds < QUICK_IMPORTS:
            if self.single[0] != turn.sweep:
                self.single = turn.sweep, new_seed()
            return self.single[1]
        if not paired:
            return 0
        if turn.sweep[1] == 0:
            self.renewed = time.monotonic()
        elif time.monotonic() - self.renewed > (RENEWAL + 1) * self.import_seconds:
            self.screening[turn.sweep[1] % 2], self.renewed = new_seed(), time.monotonic()
        return self.screening[turn.sweep[1] % 2]

    def close(self) -> None:
        """The next study may well import the same frameworks."""
        routes = {known.route[:length] for known in self.imports.values() for length in range(len(known.route) + 1)}
        kept = {server for server, its in self.used.items() if its.seed == 0 and its.route in routes}
        self.servers.drop([server for server in self.servers.all() if server not in kept])

    def _root(self, built: Built, variables: Mapping[str, str]) -> tuple[Root, dict[str, str | None]]:
        return root_of(built, variables, self.context.project.cache / "copies" / "servers")

    def _line(
        self, built: Built, descent: Descent, variables: Mapping[str, str]
    ) -> tuple[list[ForkServer], dict[str, str | None]]:
        root, own = self._root(built, variables)
        line = self.servers.along(root, descent.route, built, self.log)
        self.used |= {server: Descent(descent.seed, descent.route[:length]) for length, server in enumerate(line)}
        # In a fresh worker, a framework would get the build's own copy of a module that it asks for.
        offered = frozenset().union(*(known.offered for known in self.imports.values()))
        return [server for server in line if not server.asked & offered], own

    def _variables(self, built: Built, seed: int, cold: bool) -> dict[str, str]:
        description, caches = self.descriptions.get(built.build.id), built.caches
        if cold or (description and not description.compile_cache):
            caches = self.context.project.cache / "copies" / secrets.token_hex(8) / "caches"
        of_build = build_variables(self.context, built.build.source, built.python, caches)
        variables = worker_variables(self.context.project, of_build, seed, self.imports[built.build.id].env)
        # The environment lies on top of the stack, so its size gives each seed another alignment.
        return variables | {"WATCHD_PADDING": "-" * (seed % 4096)}

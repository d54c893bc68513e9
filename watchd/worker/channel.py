"""A worker's requests and answers: one JSON line each, on two pipes of their own, since studies print."""

import json
import os
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from watchd.study import Skip
from watchd.worker import adapters
from watchd.worker.faults import Refusal, explain, lacked_memory, missing_framework, print_traceback
from watchd.worker.forking import Forked
from watchd.worker.records import Reply, Trouble


class SkipOnDemand(Skip):
    """A study that cannot run here, and that a run wants only if it names it."""


class Request(NamedTuple):
    name: str
    arguments: dict[str, Any]


class Channel:
    def __init__(self, lines: IO[bytes], answers: IO[bytes]) -> None:
        self.lines, self.answers, self.pid = lines, answers, os.getpid()
        self.open: Request | None = None

    def peek(self) -> Request | None:
        """The request that is to be answered next; None at the end."""
        if self.open is None and (line := self.lines.readline()):
            self.open = Request(*json.loads(line))
        return self.open

    def answer(self, work: Callable[[], Any]) -> None:
        reply, self.open = _reply(work), None
        if os.getpid() != self.pid:  # a fork of the study's that came back here
            os._exit(0)
        self.answers.write(json.dumps(reply, default=vars).encode() + b"\n")
        self.answers.flush()


def _reply(work: Callable[[], Any]) -> Reply:
    try:
        return Reply(value=work())
    except Forked:
        raise
    except Skip as skip:
        reason = str(skip) or "no reason given"
        return Reply(trouble=Trouble(status="skipped", reason=reason, on_demand=isinstance(skip, SkipOnDemand)))
    except BaseException as error:
        if absent := missing_framework(error):
            return Reply(trouble=Trouble(status="skipped", reason=absent))
        if not isinstance(error, Refusal):
            print_traceback(error)
        trouble = Trouble(status="failed", reason=explain(error), out_of_memory=lacked_memory(error))
        return Reply(trouble=trouble, broken=not adapters.healthy())
